// A compiled function that is traced in slices between turns of the event loop, for functions too long to trace in one.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { inSlices, type Sliced } from '../../base/slices.js';
import { Traces } from './compile.js';
import { Steps, Untraced } from './traced-call.js';

export class SlicedFunction<Args extends unknown[], Result extends object> {
  readonly #traces: Traces;
  #last: Promise<unknown> = Promise.resolve();
  #waiting = 0;

  /** `fn` takes no numbers. Ambient state, such as a scope, must not be held across its pauses. */
  constructor(name: string, fn: (...args: Args) => Sliced<Result>) {
    const steps = (...args: unknown[]): Steps => new Steps(fn(...(args as Args)));
    this.#traces = new Traces(Object.defineProperty(steps, 'name', { value: name }));
  }

  /** Makes the call if its trace is ready and no other call is waiting. */
  now(args: Args): Result | undefined {
    const result = this.#waiting > 0 ? undefined : this.#traces.callIfTraced(args);
    return result instanceof Untraced ? undefined : (result as Result);
  }

  /**
   * Makes the call in a later turn, after those that are waiting, so the arguments must stay as they are. If it needs a trace
   * for its own sizes alone, and that is not `isWorthTracing`, it does nothing.
   */
  later(args: Args, isWorthTracing: () => boolean): Promise<Result | undefined> {
    const call = (): unknown => {
      const result = this.#traces.callIfTraced(args);
      if (!(result instanceof Untraced)) return result;
      return result.ranged || isWorthTracing() ? inSlices(this.#traces.callInSlices(args)) : undefined;
    };
    this.#waiting++;
    const result = this.#last
      .then(() => nextTurn())
      .then(call)
      .finally(() => this.#waiting--);
    this.#last = result.catch(() => {});
    return result as Promise<Result | undefined>;
  }

  /** No call may be waiting. */
  free(): void {
    this.#traces.free();
  }
}
