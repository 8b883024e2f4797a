// compile(fn): a cache of traces, each fused and replayed as one graph.

import { describe } from '../base/errors.js';
import { Lru } from '../base/lru.js';
import { type Storage, scope, unscoped } from '../runtime/array.js';
import { openDevices } from '../runtime/device.js';
import { recording } from '../runtime/recording.js';
import type { Stream } from '../runtime/stream.js';
import { mapTree, refusePromise } from '../runtime/tree.js';
import { currentTrace } from './dispatch.js';
import { layoutOfNumber } from './layout.js';
import { identityOf, isParameter, Signature } from './signature.js';
import { tapes } from './tape.js';
import { Tensor } from './tensor.js';
import { WrongDevice } from './trace.js';
import { Traced } from './traced.js';

/** Traces kept for each function. */
const MOST_TRACES = 32;

type Given<T> = T extends Tensor ? Tensor | number : T;

export interface Compiled<Args extends unknown[], Result> {
  (...args: { [I in keyof Args]: Given<Args[I]> }): Result;
  /** The graph for arguments like these, for Graphviz. Nothing runs. */
  toDot(...args: { [I in keyof Args]: Given<Args[I]> }): string;
  /** Frees the graphs and their memory. A later call traces again. */
  free(): void;
  [Symbol.dispose](): void;
}

type AnyFunction = (...args: unknown[]) => unknown;

/** The main stream of the arguments' device. With no array among them, that of the device opened last. */
export function mainStreamFor({ arrays }: Signature): Stream {
  const trace = currentTrace();
  const device =
    arrays[0]?.device ?? openDevices().findLast(({ context }) => trace === undefined || context === trace.context);
  if (device === undefined) throw new Error('A compiled function was called with no device open.');
  return device.main;
}

/** Inside another trace or under a gradient, the function's ops simply become part of that. */
function inline(fn: AnyFunction, args: unknown[]): unknown {
  const main = mainStreamFor(new Signature(args));
  const leaf = (value: unknown, owned: boolean): unknown => {
    if (!isParameter(value, owned)) return value;
    const storage = currentTrace()?.number(value) ?? main.tensor(value, { dtype: 'f64' }).storage;
    storage.number = value;
    return new Tensor(main, storage, 0, layoutOfNumber(value));
  };
  return scope(() => {
    const result = fn(...args.map((arg) => mapTree(arg, { leaf, isLeaf: () => true })));
    refusePromise(result, 'compile');
    return mapTree(result, { leaf: (value) => (value instanceof Tensor ? value.copy() : value) });
  });
}

class Traces {
  readonly cache = new Lru<string, Traced>(MOST_TRACES, (traced) => traced.free());
  readonly #fn: AnyFunction;
  /** The number arguments whose being whole has decided a dtype. */
  readonly #sensitive = new Set<number>();
  #warned = false;

  constructor(fn: AnyFunction) {
    this.#fn = fn;
  }

  tracedFor(args: unknown[], signature: Signature): Traced {
    const { arrays } = signature;
    for (const array of arrays) array.check(arrays[0].storage.context, 'An argument of the compiled function');
    const traced = this.#find(args, signature, []);
    const clashes = traced.clashes(signature);
    return clashes.length === 0 ? traced : this.#find(args, signature, clashes);
  }

  #warnOfEviction({ key }: Signature): void {
    if (this.#warned || this.cache.size < MOST_TRACES) return;
    this.#warned = true;
    process.emitWarning(
      `The compiled function ${this.#fn.name || '(anonymous)'} has been traced for more than ${MOST_TRACES} kinds of arguments, ` +
        `so old traces are being dropped. Pad its arguments to a few shapes. The latest: ${key.trim().slice(0, 200)}`,
      { code: 'FRESHET_RETRACE' },
    );
  }

  #key({ key, arrays, storages, spans, numbers }: Signature, pinned: readonly Storage[]): string {
    let full = arrays.length > 0 ? `${identityOf(arrays[0].device)}${key}` : key;
    for (const index of this.#sensitive) full += Number.isInteger(numbers[index]) ? 'i' : 'f';
    for (const storage of pinned)
      full += ` ${storages.indexOf(storage)}=${identityOf(storage)}+${spans[storages.indexOf(storage)].start}`;
    return full;
  }

  #find(args: unknown[], signature: Signature, pinned: readonly Storage[]): Traced {
    const known = this.cache.get(this.#key(signature, pinned));
    if (known?.usable) return known;
    // Those of closed devices go too, since each keeps all of its device's objects alive.
    this.cache.evictIf((traced) => !traced.usable);
    const request = { fn: this.#fn, args, signature, pinned: new Set(pinned) };
    const trace = (main: Stream, guessed: boolean): Traced => unscoped(() => new Traced({ ...request, main, guessed }));
    let traced: Traced;
    try {
      traced = trace(mainStreamFor(signature), signature.arrays.length === 0);
    } catch (error) {
      if (!(error instanceof WrongDevice)) throw error;
      error.context.checkOpen();
      traced = trace(openDevices().find(({ context }) => context === error.context)?.main as Stream, false);
    }
    for (const { index, sensitive } of traced.parameters) if (sensitive) this.#sensitive.add(index);
    this.#warnOfEviction(signature);
    return this.cache.set(this.#key(signature, pinned), traced);
  }
}

/**
 * Traces `fn` once for each shape of its arguments, fuses it, and replays it as one graph. Captured tensors are used
 * by reference, number arguments arrive as scalar tensors, and other JavaScript runs only while tracing.
 */
export function compile<Args extends unknown[], Result>(fn: (...args: Args) => Result): Compiled<Args, Result> {
  if (typeof fn !== 'function') throw new TypeError(`compile takes a function, not ${describe(fn)}.`);
  const traces = new Traces(fn as AnyFunction);
  const free = (): void => traces.cache.clear();
  const compiled = (...args: unknown[]): unknown => {
    if (recording.current || tapes.length > 0) return inline(fn as AnyFunction, args);
    const signature = new Signature(args);
    return traces.tracedFor(args, signature).replay(signature);
  };
  const toDot = (...args: unknown[]): string => traces.tracedFor(args, new Signature(args)).toDot();
  return Object.assign(compiled, { toDot, free, [Symbol.dispose]: free }) as Compiled<Args, Result>;
}
