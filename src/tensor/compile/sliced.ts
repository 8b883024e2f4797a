// A compiled function that is traced in slices between turns of the event loop, for functions too long to trace in one.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { inSlices, type Sliced } from '../../base/slices.js';
import { Traces } from './compile.js';
import { Steps, Untraced } from './traced-call.js';

/** Why a call cannot be made at once: it needs a trace of its own or for a range, or other calls are waiting. */
export type Delay = 'exact' | 'range' | 'queue';

export class SlicedFunction<Args extends unknown[], Result extends object> {
  readonly #traces: Traces;
  #last: Promise<unknown> = Promise.resolve();
  #waiting = 0;

  /** `fn` takes no numbers. Ambient state, such as a scope, must not be held across its pauses. */
  constructor(name: string, fn: (...args: Args) => Sliced<Result>) {
    const steps = (...args: unknown[]): Steps => new Steps(fn(...(args as Args)));
    this.#traces = new Traces(Object.defineProperty(steps, 'name', { value: name }));
  }

  /** Makes the call if its trace is ready. */
  now(...args: Args): Result | Delay {
    if (this.#waiting > 0) return 'queue';
    try {
      return this.#traces.callIfTraced(args) as Result;
    } catch (error) {
      if (error instanceof Untraced) return error.ranged ? 'range' : 'exact';
      throw error;
    }
  }

  /** Makes the call in a later turn, after those that are waiting. The arguments must stay as they are until then. */
  later(...args: Args): Promise<Result> {
    this.#waiting++;
    const result = this.#last
      .then(() => nextTurn())
      .then(() => inSlices(this.#traces.callInSlices(args)) as Promise<Result>)
      .finally(() => this.#waiting--);
    this.#last = result.catch(() => {});
    return result;
  }

  /** No call may be waiting. */
  free(): void {
    this.#traces.free();
  }
}
