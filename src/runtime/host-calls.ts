// The program's functions that hold up commands until they settle: callbacks, accesses, the sources of writes and so on.
// One that waits for work which it is itself holding up would hang, so that is found and made an error.

import { AsyncLocalStorage } from 'node:async_hooks';
import type { Link } from './link.js';
import type { Command, Queue } from './queue.js';

const CHECK_EVERY_MS = 500;
/** A function may ask for a result without awaiting it, so it is given at least a second to settle. */
const MOST_CHECKS = 2;

interface HostCall {
  readonly hold: Command;
  /** As the subject of a sentence. */
  readonly what: string;
  /** The call from which this one was made, until this one ends. */
  outer: HostCall | undefined;
  /** Checks since it asked for a result that is behind its hold. Undefined until it has. */
  checks: number | undefined;
  fail(error: Error): void;
}

/** Follows a function through its awaits. That slows every promise, so it is on only while one runs. */
const current = new AsyncLocalStorage<HostCall>();
let runningInAll = 0;

export class HostCalls {
  /** Reads that a signal may end. Its timer need not keep the process alive, so they do. */
  abortable = 0;
  readonly #link: Link;
  readonly #queues: () => Iterable<Queue>;
  readonly #running = new Set<HostCall>();
  #timer: NodeJS.Timeout | undefined;

  constructor(link: Link, queues: () => Iterable<Queue>) {
    this.#link = link;
    this.#queues = queues;
  }

  /** Calls `fn` at once, and settles as it does. Rejects sooner if `fn` is found to wait for what is behind `hold`. */
  run<T>(hold: Command, what: string, fn: () => T | PromiseLike<T>): Promise<T> {
    let call: HostCall;
    return new Promise<T>((resolve, fail) => {
      call = { hold, what, outer: current.getStore(), checks: undefined, fail };
      this.#begin(call);
      Promise.resolve(current.run(call, fn)).then(resolve, fail);
    }).finally(() => this.#end(call));
  }

  /** The program has asked to hear of this command's end. */
  noteWait(command: Command): void {
    if (this.#running.size === 0) return;
    for (let call = current.getStore(); call; call = call.outer) if (command.isBehind(call.hold)) call.checks ??= 0;
  }

  #begin(call: HostCall): void {
    runningInAll++;
    if (this.#running.add(call).size === 1) this.#timer = setInterval(() => this.#check(), CHECK_EVERY_MS).unref();
  }

  #end(call: HostCall): void {
    if (--runningInAll === 0) current.disable();
    this.#running.delete(call);
    call.outer = undefined;
    if (this.#running.size > 0) return;
    clearInterval(this.#timer);
    process.off('beforeExit', this.#failOldest);
  }

  #check(): void {
    this.#link.poll();
    for (const call of this.#running) {
      if (call.checks === undefined || ++call.checks <= MOST_CHECKS) continue;
      call.fail(
        new Error(
          `${call.what} waits for work that cannot start until it has settled: a read, finished() or the like, ` +
            'on its own stream or of its own arrays. Use another stream, or ask before or after it.',
        ),
      );
    }
    if (!this.#stalled()) return;
    // Only the program can move the device on. If the event loop now empties, it never will.
    this.#link.rest();
    process.off('beforeExit', this.#failOldest).once('beforeExit', this.#failOldest);
  }

  /** Whether every unfinished command is behind one of these calls. */
  #stalled(): boolean {
    const holds = new Set([...this.#running].map(({ hold }) => hold));
    const fronts = [...this.#queues()].flatMap(({ unfinished }) => unfinished.at(0) ?? []);
    return this.abortable === 0 && fronts.every((front) => holds.has(front) || front.source?.finished === false);
  }

  readonly #failOldest = (): void => {
    const [oldest] = [...this.#running].sort((a, b) => a.hold.number - b.hold.number);
    this.#link.watch();
    oldest.fail(
      new Error(
        `${oldest.what} can never settle, since the program has nothing else left to run. ` +
          'It may be waiting for work that cannot start until it has: on its own stream, or of its own arrays.',
      ),
    );
  };
}
