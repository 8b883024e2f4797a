// A piece of work on a stream, with what it must wait for.

import type { Allocation } from '../memory/allocation.js';

/** `spinning` waits for memory that others must change, and `away` is on the host until it is resumed. */
export type Progress = 'done' | 'running' | 'spinning' | 'away';

export interface Job {
  /** The memory that it was given, which is a guess at what it will touch. */
  readonly given?: readonly Allocation[];
  run(ms: number): Progress;
  /** Ends it unfinished, or before it has begun. */
  abandon?(): void;
}

export class Task {
  /** Absent for a mark, such as an event's record, which is done as soon as what it follows is. */
  job: Job | undefined;
  /** Its place in the program's order. */
  readonly serial: number;
  /** What it follows and is not done. */
  blockers: Task[];
  unfinishedBlockers: number;
  followers: Task[] = [];
  done = false;
  doneAtMs = 0;
  /** Above 0 if the host is waiting for it, or for something that follows it. The adversary runs the lowest first. */
  need = 0;
  polls = 0;
  /** When it last had to give way, as a count of such times. 0 if it never has. */
  stall = 0;
  /** What it follows by explicit edges, until the program has waited for it. */
  #explicit: readonly Task[] | undefined;
  #whenDone: (() => void)[] | undefined;
  #whenWaited: (() => void)[] | undefined;

  constructor(serial: number, explicit: readonly Task[], implicit: readonly Task[]) {
    this.serial = serial;
    this.#explicit = explicit.filter((task) => task.#explicit !== undefined);
    this.blockers = [...explicit, ...implicit].filter(({ done }) => !done);
    this.unfinishedBlockers = this.blockers.length;
    for (const blocker of this.blockers) blocker.followers.push(this);
  }

  whenDone(action: () => void): void {
    if (this.done) action();
    else if (this.#whenDone) this.#whenDone.push(action);
    else this.#whenDone = [action];
  }

  whenWaited(action: () => void): void {
    if (this.#explicit === undefined) action();
    else if (this.#whenWaited) this.#whenWaited.push(action);
    else this.#whenWaited = [action];
  }

  /** Returns the tasks that followed it. */
  finish(): Task[] {
    const { followers } = this;
    this.done = true;
    this.doneAtMs = performance.now();
    this.job = undefined;
    this.blockers = this.followers = [];
    for (const action of this.#whenDone ?? []) action();
    this.#whenDone = undefined;
    return followers;
  }

  /** The program now knows that this is done, and so is all that it follows by explicit edges. */
  markWaited(): void {
    const pending: Task[] = [this];
    for (let task = pending.pop(); task; task = pending.pop()) {
      if (task.#explicit === undefined) continue;
      for (const earlier of task.#explicit) pending.push(earlier);
      task.#explicit = undefined;
      for (const action of task.#whenWaited ?? []) action();
      task.#whenWaited = undefined;
    }
  }
}
