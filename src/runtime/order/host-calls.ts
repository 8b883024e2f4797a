// Tracks the program's functions that hold up commands until they settle: callbacks, accesses, the sources of writes
// and so on. A function that waits for work which it is itself holding up would deadlock, so that is detected and made
// an error.

import { captureStack } from '../faults/fault-text.js';
import type { Link } from '../link.js';
import type { Command, StreamState } from './stream-state.js';

const CHECK_EVERY_MS = 500;
/** A function may race a result against a short timer, so it is given this long to settle. */
const GRACE_MS = 1000;
const MOST_FRAMES = 200;

interface HostCall {
  readonly hold: Command;
  /** Describes the call, as the subject of an error message. */
  readonly what: string;
  /** The name of the async function that awaits it, by which it is found in a stack trace. */
  readonly frame: string;
  fail(error: Error): void;
}

let callsMade = 0;

/**
 * Returns the names of the async functions that are awaiting the running one, directly or not. Only the engine knows
 * them, and it lists them in an async stack trace. The list stops at a promise that has several handlers.
 */
function awaiters(): Set<string> {
  return new Set(String(captureStack(MOST_FRAMES)).match(/\w+/g));
}

/** Whether the promise settles in this time. The timer does not keep the process alive. */
function settlesWithin(promise: Promise<unknown>, ms: number): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms, false).unref();
    const settled = (): void => {
      clearTimeout(timer);
      resolve(true);
    };
    promise.then(settled, settled);
  });
}

export class HostCalls {
  /**
   * The number of pending reads that an AbortSignal may end. The signal's timer may not keep the process alive, so
   * these reads do.
   */
  abortable = 0;
  readonly #link: Link;
  readonly #streams: () => Iterable<StreamState>;
  readonly #running = new Set<HostCall>();
  #timer: NodeJS.Timeout | undefined;

  constructor(link: Link, streams: () => Iterable<StreamState>) {
    this.#link = link;
    this.#streams = streams;
  }

  /** Calls `fn` at once, and settles as it does. Rejects sooner if `fn` is found to wait for what is behind `hold`. */
  run<T>(hold: Command, what: string, fn: () => T | PromiseLike<T>): Promise<T> {
    const frame = `freshetHostCall${++callsMade}`;
    const { [frame]: awaitIt } = { [frame]: async (): Promise<T> => await fn() };
    let call: HostCall;
    return new Promise<T>((resolve, fail) => {
      call = { hold, what, frame, fail };
      this.#begin(call);
      awaitIt().then(resolve, fail);
    }).finally(() => this.#end(call));
  }

  /**
   * Wraps `result`, which cannot settle before `commands` have run, so that a host call which deadlocks by awaiting it
   * is detected.
   */
  watch<T>(result: Promise<T>, commands: readonly Command[]): Promise<T> {
    if (this.#running.size === 0) return result;
    const ahead = [...this.#running].filter(({ hold }) => commands.some((command) => command.isBehind(hold)));
    return ahead.length === 0 ? result : this.#failAwaiters(result, ahead);
  }

  /**
   * Merely asking for such a result is harmless, so a call is failed only if a stack trace shows it awaiting the
   * result.
   */
  async #failAwaiters<T>(result: Promise<T>, ahead: readonly HostCall[]): Promise<T> {
    for (let ms = GRACE_MS; ahead.some((call) => this.#running.has(call)); ms = Math.min(2 * ms, 8 * GRACE_MS)) {
      if (await settlesWithin(result, ms)) break;
      const names = awaiters();
      for (const call of ahead.filter(({ frame }) => names.has(frame))) {
        call.fail(
          new Error(
            `${call.what} waits for work that cannot start until it has settled: a read, finished() or the like, ` +
              'on its own stream or of its own arrays. Use another stream, or ask before or after it.',
          ),
        );
      }
    }
    return result;
  }

  #begin(call: HostCall): void {
    if (this.#running.add(call).size === 1) this.#timer = setInterval(() => this.#check(), CHECK_EVERY_MS).unref();
  }

  #end(call: HostCall): void {
    this.#running.delete(call);
    if (this.#running.size > 0) return;
    clearInterval(this.#timer);
    process.off('beforeExit', this.#failOldest);
  }

  #check(): void {
    this.#link.poll();
    if (!this.#stalled()) return;
    // Only the program can move the device on. If the event loop now empties, it never will.
    this.#link.rest();
    process.off('beforeExit', this.#failOldest).once('beforeExit', this.#failOldest);
  }

  /** Whether every unfinished command is behind one of these calls. */
  #stalled(): boolean {
    const holds = new Set([...this.#running].map(({ hold }) => hold));
    const fronts = [...this.#streams()].flatMap(({ unfinished }) => unfinished.at(0) ?? []);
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
