// compile(fn): a cache of traces, each fused and replayed as one graph.

import { Lru } from '../../base/containers/lru.js';
import { identityOf } from '../../base/containers/memoise.js';
import { describe } from '../../base/errors.js';
import { atOnce, eachStepIn, type Sliced } from '../../base/slices.js';
import { type Storage, scope, scopeInSlices, unscoped } from '../../runtime/api/array.js';
import { openDevices } from '../../runtime/api/device.js';
import type { Stream } from '../../runtime/api/stream.js';
import { Arenas } from '../../runtime/graph/arenas.js';
import { recording } from '../../runtime/graph/recording.js';
import { mapTree } from '../../runtime/tree.js';
import { tapes } from '../autograd/tape.js';
import { currentTrace } from '../dispatch.js';
import { layoutOfNumber } from '../layout.js';
import { type Call, MOST_RANGES, Ranges } from '../ranges/ranges.js';
import { Tensor } from '../tensor.js';
import type { Outline } from './outline.js';
import { NONE_PLAIN, type Plain, PlainNumbers, textOfPlain } from './plain-numbers.js';
import { isParameter, Signature } from './signature.js';
import { WrongDevice } from './trace.js';
import { Traced } from './traced.js';
import { callGuarded, passTestsOutwards, trialOutline, Untraced } from './traced-call.js';

/** Traces of one shape each that are kept for each function. */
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
type Place = { main: Stream; guessed: boolean };

/** The main stream of the arguments' device. With no array among them, that of the device opened last. */
export function mainStreamFor({ arrays }: Signature): Stream {
  const trace = currentTrace();
  const device =
    arrays[0]?.device ?? openDevices().findLast(({ context }) => trace === undefined || context === trace.context);
  if (device === undefined) throw new Error('A compiled function was called with no device open.');
  return device.main;
}

/**
 * Calls `attempt` with the device of the function's array arguments. If it has none, a device is guessed, and `attempt`
 * is retried if the function turns out to use another.
 */
function* onItsDevice<T>(signature: Signature, attempt: (place: Place) => Sliced<T>): Sliced<T> {
  try {
    return yield* attempt({ main: mainStreamFor(signature), guessed: signature.arrays.length === 0 });
  } catch (error) {
    if (!(error instanceof WrongDevice)) throw error;
    error.context.checkOpen();
    return yield* attempt({
      main: openDevices().find(({ context }) => context === error.context)?.main as Stream,
      guessed: false,
    });
  }
}

function checkedSignature(args: unknown[]): Signature {
  const signature = new Signature(args);
  const { arrays } = signature;
  for (const array of arrays) array.check(arrays[0].storage.context, 'An argument of the compiled function');
  return signature;
}

const callOf = (traced: Traced, signature: Signature): Call => ({ traced, run: () => traced.replay(signature) });

/** @internal */
export class Traces {
  readonly #exact = new Lru<string, Traced>(MOST_TRACES, (traced) => traced.free());
  readonly #ranged = new Lru<string, Traced>(MOST_RANGES, (traced) => traced.free());
  readonly #arenas = new Arenas();
  readonly #fn: AnyFunction;
  readonly #numbers: PlainNumbers;
  readonly #ranges: Ranges;
  /** The indices of the number arguments for which a dtype has depended on whether they are integers. */
  readonly #sensitive = new Set<number>();
  /**
   * Whether a new trace has revealed more about how the numbers are used, so that the plain ones must be chosen again.
   */
  #learnt = false;
  #warned = false;
  #mayTrace = true;

  constructor(fn: AnyFunction) {
    this.#fn = fn;
    this.#numbers = new PlainNumbers(fn);
    this.#ranges = new Ranges(fn, (...request) => this.#tracedFor(...request));
  }

  /** Finds or makes the trace that serves these arguments, and gives what `use` does with it. */
  withCall<T>(args: unknown[], use: (call: Call) => T): T {
    const signature = checkedSignature(args);
    if (this.#ranges.isExact(signature)) return use(this.#exactCall(args, signature));
    return scope(() => use(atOnce(this.#callFor(args, signature))));
  }

  /** Gives an `Untraced` if the call needs a new trace. */
  callIfTraced(args: unknown[]): unknown {
    this.#mayTrace = false;
    try {
      return this.withCall(args, (call) => call.run());
    } catch (error) {
      if (error instanceof Untraced) return error;
      throw error;
    } finally {
      this.#mayTrace = true;
    }
  }

  /** It pauses where the function's `Steps` do. No other call may be made until it has finished. */
  callInSlices(args: unknown[]): Sliced<unknown> {
    const finding = this.#callFor(args, checkedSignature(args));
    return scopeInSlices(
      (function* () {
        return (yield* finding).run();
      })(),
    );
  }

  free(): void {
    this.#exact.clear();
    this.#ranged.clear();
    this.#ranges.clear();
  }

  *#callFor(args: unknown[], signature: Signature): Sliced<Call> {
    const ranged = this.#ranges.isExact(signature) ? undefined : yield* this.#ranges.callFor(args, signature);
    return ranged ?? callOf(yield* this.#tracedFor(this.#fn, args, signature), signature);
  }

  /** This is the hot path, so it starts no generator for a trace that is ready. */
  #exactCall(args: unknown[], signature: Signature): Call {
    const known = this.#cached(this.#fn, signature);
    const isReady = known?.usable && known.clashes(signature).length === 0;
    return callOf(isReady ? known : atOnce(this.#tracedFor(this.#fn, args, signature)), signature);
  }

  #cached(fn: AnyFunction, signature: Signature): Traced | undefined {
    if (this.#numbers.mayMatter(signature.numbers)) return undefined;
    return this.#cacheOf(fn).get(this.#key(signature, NONE_PLAIN, []));
  }

  /** `fn` is the compiled function, or what stands for it over a range of lengths. */
  *#tracedFor(fn: AnyFunction, args: unknown[], signature: Signature): Sliced<Traced> {
    let plain = NONE_PLAIN;
    let traced = this.#cached(fn, signature);
    while (!traced?.usable) {
      this.#learnt = false;
      const base = (shown: Plain): Outline | undefined => atOnce(this.#find(fn, args, signature, shown, [])).outline;
      plain = this.#numbers.choose(args, signature, base, (tried) => this.#trial(fn, args, signature, tried));
      traced = yield* this.#find(fn, args, signature, plain, []);
      if (this.#learnt) traced = undefined;
      else break;
    }
    const clashes = traced.clashes(signature);
    return clashes.length === 0 ? traced : yield* this.#find(fn, args, signature, plain, clashes);
  }

  /** Inside another trace or under a gradient, the function's ops simply become part of that. */
  inline(given: unknown[]): unknown {
    const trace = currentTrace();
    const plainOnly = { isLeaf: () => true };
    // A constant that an outer compiled function was given is a number again, so that this one can test it.
    const asNumber = (value: unknown): unknown =>
      value instanceof Tensor && value.shape.length === 0 ? (value.storage.number ?? value) : value;
    const args = mapTree(given, { ...plainOnly, leaf: asNumber }) as unknown[];
    const signature = new Signature(args);
    const main = mainStreamFor(signature);
    if (trace) passTestsOutwards(trace, args, (path) => this.#numbers.testsAt(path));
    const trial = (tried: Plain): Outline => this.#trial(this.#fn, args, signature, tried);
    const base = (shown: Plain): Outline | undefined => {
      try {
        return trial(shown);
      } catch {
        // A trial cannot use the outer trace's numbers. Any other error comes again from the call itself.
        return undefined;
      }
    };
    const plain = this.#numbers.choose(args, signature, base, trial);
    let count = 0;
    const leaf = (value: unknown, owned: boolean): unknown => {
      if (!isParameter(value, owned) || plain.includes(count++)) return value;
      const storage = trace?.number(value) ?? main.tensor(value, { dtype: 'f64' }).storage;
      storage.number = value;
      return new Tensor(main, storage, 0, layoutOfNumber(value));
    };
    return scope(() => {
      const result = atOnce(callGuarded(this.#fn, mapTree(args, { ...plainOnly, leaf }) as unknown[], plain));
      return mapTree(result, { leaf: (value) => (value instanceof Tensor ? value.copy() : value) });
    });
  }

  #trial(fn: AnyFunction, args: unknown[], signature: Signature, plain: Plain): Outline {
    const request = { fn, args, signature, plain, pinned: new Set<Storage>() };
    return atOnce(onItsDevice(signature, (place) => trialOutline({ ...request, ...place })));
  }

  #cacheOf(fn: AnyFunction): Lru<string, Traced> {
    return fn === this.#fn ? this.#exact : this.#ranged;
  }

  #warnOfEviction(fn: AnyFunction, args: unknown[], { key }: Signature): void {
    const most = fn === this.#fn ? MOST_TRACES : MOST_RANGES;
    if (this.#warned || this.#cacheOf(fn).size < most) return;
    this.#warned = true;
    const pins = this.#ranges.pinsOf(args);
    const advice =
      pins.length > 0
        ? `${pins.join(' ')} See "Lengths that change" in docs/tensors.md, or pad the arguments to a few shapes.`
        : 'Pad its arguments to a few shapes, and test no number that keeps changing.';
    process.emitWarning(
      `The compiled function ${this.#fn.name || '(anonymous)'} has been traced for more than ${most} kinds of arguments, ` +
        `so old traces are being dropped. ${advice} The latest: ${key.trim().slice(0, 200)}`,
      { code: 'FRESHET_RETRACE' },
    );
  }

  #key({ key, arrays, storages, spans, numbers }: Signature, plain: Plain, pinned: readonly Storage[]): string {
    let full = arrays.length > 0 ? `${identityOf(arrays[0].device)}${key}` : key;
    for (const index of this.#sensitive) full += Number.isInteger(numbers[index]) ? 'i' : 'f';
    if (plain.length > 0) full += textOfPlain(plain, numbers);
    for (const storage of pinned)
      full += ` ${storages.indexOf(storage)}=${identityOf(storage)}+${spans[storages.indexOf(storage)].start}`;
    return full;
  }

  *#find(
    fn: AnyFunction,
    args: unknown[],
    signature: Signature,
    plain: Plain,
    pinned: readonly Storage[],
  ): Sliced<Traced> {
    const known = this.#cacheOf(fn).get(this.#key(signature, plain, pinned));
    if (known?.usable) return known;
    if (!this.#mayTrace) throw new Untraced(fn !== this.#fn);
    // Also evict the traces of closed devices, since each keeps all of its device's objects alive.
    for (const cache of [this.#exact, this.#ranged]) cache.evictIf((traced) => !traced.usable);
    const outlines = this.#numbers.compares(args, signature);
    const request = { fn, args, signature, plain, outlines, pinned: new Set(pinned), arenas: this.#arenas };
    const traced = yield* onItsDevice(signature, (place) =>
      eachStepIn(unscoped, Traced.make({ ...request, ...place })),
    );
    for (const { index, sensitive } of traced.parameters) if (sensitive) this.#sensitive.add(index);
    if (this.#numbers.learn(args, signature, traced.parameters, traced.outline)) this.#learnt = true;
    this.#warnOfEviction(fn, args, signature);
    return this.#cacheOf(fn).set(this.#key(signature, plain, pinned), traced);
  }
}

/**
 * Traces `fn` once for each range of its arguments' shapes, fuses it, and replays it as one graph. Captured tensors are used
 * by reference, number arguments arrive as scalar tensors unless it tests them, and other JavaScript runs only while tracing.
 */
export function compile<Args extends unknown[], Result>(fn: (...args: Args) => Result): Compiled<Args, Result> {
  if (typeof fn !== 'function') throw new TypeError(`compile takes a function, not ${describe(fn)}.`);
  const traces = new Traces(fn as AnyFunction);
  const free = (): void => traces.free();
  const compiled = (...args: unknown[]): unknown => {
    if (recording.current || tapes.length > 0) return traces.inline(args);
    return traces.withCall(args, (call) => call.run());
  };
  const toDot = (...args: unknown[]): string => traces.withCall(args, ({ traced }) => traced.toDot());
  return Object.assign(compiled, { toDot, free, [Symbol.dispose]: free }) as Compiled<Args, Result>;
}
