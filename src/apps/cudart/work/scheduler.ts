// Runs a process's tasks behind its back, in slices between its calls, in the order that the schedule chooses.

import { type Job, Task } from './task.js';

const SLICE_MS = 4;
/** A kernel that runs for this long gives way to other streams. */
const TURN_MS = 1000;
/** How long work lies before it starts unasked. The adversary delays it for as long as is practical. */
const START_AFTER_MS = { normal: 5, adversarial: 500 };
/** A call waits while this many tasks are unfinished, as it does when CUDA's queues are full. */
const MOST_QUEUED = 8192;

const oldestFirst = (a: Task, b: Task): number => a.serial - b.serial;

export class Scheduler {
  /** Set under the adversarial schedule. */
  readonly seed: number | undefined;
  /** The devices have failed, so tasks end without running. */
  abandoning = false;
  readonly #fail: (error: unknown) => void;
  readonly #ready = new Set<Task>();
  readonly #unfinished = new Set<Task>();
  #serial = 0;
  #stalls = 0;
  #needs = 0;
  #needed = 0;
  #random: number;
  #current: Task | undefined;
  #turnEndsAt = 0;
  #unasked = false;
  #scheduled = false;
  #timer: NodeJS.Timeout | undefined;
  /** Tasks that have found nothing to do since anything last made progress. */
  readonly #spinning = new Set<Task>();
  #whenStuck: (() => void) | undefined;

  constructor(seed: number | undefined, fail: (error: unknown) => void) {
    this.seed = seed;
    this.#random = seed ?? 0;
    this.#fail = fail;
  }

  /** `makeJob` is left out for a mark. */
  add(explicit: readonly Task[], implicit: readonly Task[], makeJob?: (task: Task) => Job): Task {
    const task = new Task(this.#serial++, explicit, implicit);
    task.job = makeJob?.(task);
    this.#unfinished.add(task);
    if (task.unfinishedBlockers === 0) this.#release([task]);
    if (makeJob) this.#startLater();
    return task;
  }

  /** Makes the devices work towards these tasks. What they follow is numbered depth first, and the newest first. */
  need(tasks: readonly Task[]): void {
    const pending = tasks.toSorted(oldestFirst);
    for (let task = pending.pop(); task; task = pending.pop()) {
      if (task.done || task.need > 0) continue;
      task.need = ++this.#needs;
      this.#needed++;
      for (const blocker of task.blockers.toSorted(oldestFirst)) pending.push(blocker);
    }
    this.#wake();
  }

  /** Whether the tasks are done. A program that keeps asking gets them done. */
  poll(tasks: readonly Task[]): boolean {
    const unfinished = tasks.filter(({ done }) => !done);
    this.need(unfinished.filter((task) => task.polls++ > 0 || this.seed === undefined));
    return unfinished.length === 0;
  }

  async finish(tasks: readonly Task[]): Promise<void> {
    this.need(tasks);
    for (const task of tasks) if (!task.done) await new Promise<void>((resolve) => task.whenDone(resolve));
  }

  /** Undefined if there is room for more work now. */
  room(): Promise<void> | undefined {
    if (this.#unfinished.size < MOST_QUEUED) return undefined;
    return this.finish([...this.#unfinished].slice(0, MOST_QUEUED / 2));
  }

  /** Ends a task that was away. */
  resume(task: Task): void {
    if (!task.done) this.#release(this.#complete(task));
    this.#wake();
  }

  /** Runs what an ended program has left, for `ms` at most, and abandons the rest. */
  async drain(ms: number): Promise<void> {
    const all = [...this.#unfinished];
    if (all.length > 0) {
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, ms);
        this.#whenStuck = () => {
          clearTimeout(timer);
          resolve();
        };
        this.finish(all).then(this.#whenStuck);
      });
    }
    this.abandon();
    clearTimeout(this.#timer);
  }

  /** Ends all work that is queued now or later, until `abandoning` is cleared. */
  abandon(): void {
    this.abandoning = true;
    for (const task of this.#ready) {
      task.job?.abandon?.();
      this.#release(this.#complete(task));
    }
  }

  #startLater(): void {
    const adversarial = this.seed !== undefined;
    if (adversarial) this.#unasked = false;
    if (this.#timer) {
      if (adversarial) this.#timer.refresh();
    } else if (!this.#unasked) {
      const start = (): void => {
        this.#timer = undefined;
        this.#unasked = true;
        this.#wake();
      };
      this.#timer = setTimeout(start, START_AFTER_MS[adversarial ? 'adversarial' : 'normal']);
    }
  }

  #wake(): void {
    if (this.#scheduled || !this.#hasWork()) return;
    this.#scheduled = true;
    const turn = (): void => {
      try {
        this.#work();
      } catch (error) {
        this.#fail(error);
      }
      this.#scheduled = false;
      this.#wake();
    };
    if (this.#spinning.size < this.#ready.size) setImmediate(turn);
    else if (this.#whenStuck) this.#whenStuck();
    else setTimeout(turn, 1);
  }

  #hasWork(): boolean {
    if (this.#unfinished.size === 0) this.#unasked = false;
    return this.#ready.size > 0 && (this.#needed > 0 || this.#unasked);
  }

  #work(): void {
    const endsAt = performance.now() + SLICE_MS;
    for (let now = 0; now < endsAt && this.#hasWork() && !this.abandoning; now = performance.now()) {
      if (this.#current === undefined) this.#turnEndsAt = performance.now() + TURN_MS;
      const task = this.#current ?? this.#choose();
      const progress = task.job?.run(SLICE_MS);
      this.#current = undefined;
      if (progress === 'spinning') this.#spinning.add(task);
      else this.#spinning.clear();
      if (progress === 'done') this.#release(this.#complete(task));
      else if (progress === 'away') this.#ready.delete(task);
      else if (progress === 'running' && performance.now() < this.#turnEndsAt) this.#current = task;
      else task.stall = ++this.#stalls;
      if (this.#spinning.size >= this.#ready.size) break;
    }
    if (this.abandoning) this.abandon();
  }

  /** The normal schedule keeps the program's order. The adversary runs only what it must, and the newest first. */
  #choose(): Task {
    const ready = [...this.#ready];
    if (ready.length === 1) return ready[0];
    const fresh = ready.filter(({ stall }) => stall === 0).sort(oldestFirst);
    if (fresh.length === 0) return ready.reduce((a, b) => (a.stall < b.stall ? a : b));
    if (this.seed === undefined) return fresh[0];
    const needed = fresh.filter(({ need }) => need > 0).sort((a, b) => a.need - b.need);
    const choices = needed.length > 0 ? needed : fresh.toReversed();
    const chosen = choices[choices.length > 2 && this.#below(4) === 0 ? this.#below(choices.length - 1) : 0];
    // Running a later use of the same memory first shows a missing wait between streams, and leaving it shows one
    // on the host, so the seed decides.
    const shares = ({ job }: Task): boolean => job?.given?.some((one) => chosen.job?.given?.includes(one)) === true;
    const rival = fresh.findLast((task) => task.need === 0 && task.serial > chosen.serial && shares(task));
    return rival && this.#below(2) === 0 ? rival : chosen;
  }

  #below(limit: number): number {
    this.#random = (this.#random + 0x9e3779b9) | 0;
    const mixed = Math.imul(this.#random ^ (this.#random >>> 16), 0x21f0aaad);
    return ((mixed ^ (mixed >>> 15)) >>> 0) % limit;
  }

  /** Returns the tasks that now wait for nothing. */
  #complete(task: Task): Task[] {
    for (const set of [this.#ready, this.#unfinished, this.#spinning]) set.delete(task);
    if (task === this.#current) this.#current = undefined;
    if (task.need > 0) this.#needed--;
    return task.finish().filter((follower) => --follower.unfinishedBlockers === 0);
  }

  #release(tasks: Task[]): void {
    for (let task = tasks.pop(); task; task = tasks.pop()) {
      if (task.job) this.#ready.add(task);
      else for (const follower of this.#complete(task)) tasks.push(follower);
    }
  }
}
