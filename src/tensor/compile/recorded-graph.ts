// gpu.graph(fn): work recorded once, with parameters that each launch may replace.

import { describe } from '../../base/errors.js';
import { atOnce } from '../../base/slices.js';
import { DeviceArray, type Storage, unscoped } from '../../runtime/api/array.js';
import type { Device } from '../../runtime/api/device.js';
import { Stream } from '../../runtime/api/stream.js';
import { Arenas } from '../../runtime/graph/arenas.js';
import { refuseInRecording } from '../../runtime/graph/recording.js';
import { isPlain, mapTree, OPAQUE } from '../../runtime/tree.js';
import { tapes } from '../autograd/tape.js';
import { currentTrace } from '../dispatch.js';
import { Tensor } from '../tensor.js';
import { type NumberTests, testsOf } from './number-tests.js';
import { isNumber, leavesWithPaths, NONE_PLAIN } from './plain-numbers.js';
import { isParameter, Signature } from './signature.js';
import type { Trace } from './trace.js';
import { Traced } from './traced.js';
import { passTestsOutwards, rebind } from './traced-call.js';

export interface GraphMemory {
  /** The buffers from outside that it keeps alive. */
  readonly heldBytes: number;
  /** Its temporaries, which it has once for each stream that it is launched on. */
  readonly temporaryBytes: number;
}

/** Inside the function, a number is a scalar tensor: an operand, a kernel's scalar, or a launch's size along x. */
export type Recorded<P> = { [Name in keyof P]: P[Name] extends number ? Tensor : P[Name] };

function typeOf(value: unknown): string {
  if (value instanceof Tensor) return `a tensor of ${value.dtype}[${value.shape}]`;
  return value instanceof DeviceArray
    ? `a buffer of ${value.dtype}[${value.extent}]`
    : typeof value === 'number'
      ? 'a number'
      : `the constant ${describe(value)} (only numbers and arrays can change)`;
}

/** A number parameter that the function tests in JavaScript. */
interface Tested {
  readonly index: number;
  readonly name: string;
  readonly tests: NumberTests;
}

const nameOf = ([, ...keys]: readonly unknown[]): string => keys.map(String).join('.');

/**
 * A graph is recorded once, with a tensor for each number. So a value for which a JavaScript test would have gone the
 * other way is refused.
 */
function refuseTested(tested: readonly Tested[], numbers: readonly unknown[]): void {
  for (const { index, name, tests } of tested) {
    const value = numbers[index] instanceof Tensor ? numbers[index].storage.number : (numbers[index] as number);
    if (value === undefined || !tests.decides(value)) continue;
    throw new TypeError(
      `A graph's function tests the number ${name} in JavaScript, and a graph cannot follow that test for ${value}. ` +
        'Decide with cond(), or use compile, which traces again.',
    );
  }
}

export class DeviceGraph<P extends object = object, Result = unknown> {
  readonly #parameters: P;
  readonly #key: string;
  readonly #held: Storage[];
  readonly #tested: readonly Tested[];
  readonly #device: Device;
  readonly #arenas: Arenas;
  #traced: Traced | undefined;

  /** @internal */
  constructor(device: Device, fn: (parameters: Recorded<P>) => Result, parameters: P, arenas = new Arenas()) {
    refuseInRecording('gpu.graph', 'Record it outside, and launch it inside.');
    if (typeof fn !== 'function' || typeof parameters !== 'object' || parameters === null || !isPlain(parameters)) {
      throw new TypeError(
        `gpu.graph takes a function and then an object of parameters, not ${describe(fn)} and ${describe(parameters)}.`,
      );
    }
    const signature = this.#signatureOf(device.main, parameters);
    const request = { fn: fn as (...args: unknown[]) => unknown, args: [parameters], signature, main: device.main };
    const traced = unscoped(() =>
      atOnce(Traced.make({ ...request, guessed: false, plain: NONE_PLAIN, pinned: new Set(), holds: true, arenas })),
    );
    this.#device = device;
    this.#arenas = arenas;
    this.#tested = leavesWithPaths([parameters], isNumber).flatMap(([path], index) => {
      const tests = testsOf(fn, path);
      for (const inner of traced.parameters[index].tests ?? []) tests.absorb(inner);
      return tests.all || tests.values.size > 0 ? [{ index, name: nameOf(path), tests }] : [];
    });
    if (traced.clashes(signature).length > 0) {
      traced.free();
      throw new TypeError(
        "A graph's function both captures one of its parameters and writes to it or differentiates it. Use only the parameter inside the function.",
      );
    }
    this.#traced = traced;
    this.#key = signature.key;
    const own = (leaf: unknown): unknown =>
      leaf instanceof DeviceArray ? rebind(leaf, leaf.stream, leaf.storage) : leaf;
    this.#parameters = unscoped(() => mapTree(parameters, { leaf: own, copy: true })) as P;
    this.#held = [...new Set([...traced.captured, ...signature.storages])];
  }

  /** @internal */
  get [OPAQUE](): true {
    return true;
  }

  /** @internal Records another graph, which shares this one's memory for temporaries. */
  beside(fn: (parameters: Recorded<P>) => Result, parameters: P): DeviceGraph<P, Result> {
    return new DeviceGraph(this.#device, fn, parameters, this.#arenas);
  }

  get memory(): GraphMemory {
    const { temporaryBytes } = this.#live();
    return { heldBytes: this.#held.reduce((sum, { allocation }) => sum + allocation.bytes, 0), temporaryBytes };
  }

  /**
   * Replays it, with these parameters in place of those it was recorded with, and gives fresh copies of what the function
   * returned. Inside another recording, its steps become part of that.
   */
  launch(changes: { [Name in keyof P]?: P[Name] | Recorded<P>[Name] } = {}, options: { stream?: Stream } = {}): Result {
    const traced = this.#live();
    if (options instanceof Stream || changes instanceof Stream)
      throw new TypeError('A graph takes its stream as launch(changes, { stream }).');
    const { stream } = options;
    if (tapes.length > 0) throw new Error('A graph has no gradient. Launch it outside valueAndGrad, or use compile.');
    if (stream !== undefined && !(stream instanceof Stream && stream.context === traced.context)) {
      throw new TypeError(`A graph is launched on a stream of its own device, not on ${describe(stream)}.`);
    }
    for (const name in changes) {
      if (Object.hasOwn(this.#parameters, name)) continue;
      throw new TypeError(
        `This graph has no parameter ${name}. It has: ${Object.keys(this.#parameters).join(', ') || 'none'}.`,
      );
    }
    const trace = currentTrace();
    const given = { ...this.#parameters, ...changes };
    // An outer recording's numbers stand where plain ones would.
    const numbers: unknown[] = [];
    const asNumber = (leaf: unknown, owned: boolean): unknown => {
      const scalar = leaf instanceof Tensor && leaf.layout.weak !== undefined;
      if (scalar || isParameter(leaf, owned)) numbers.push(leaf);
      return scalar ? 0 : leaf;
    };
    const signature = this.#signatureOf(traced.main, trace ? mapTree(given, { leaf: asNumber }) : given);
    if (signature.key !== this.#key || traced.clashes(signature).length > 0) throw this.#mismatch(changes);
    refuseTested(this.#tested, trace ? numbers : signature.numbers);
    for (const { index, tests } of trace ? this.#tested : [])
      passTestsOutwards(trace as Trace, [numbers[index]], () => tests);
    return (trace ? traced.inline(trace, signature, numbers) : traced.replay(signature, stream)) as Result;
  }

  /** Its steps and edges, for Graphviz. */
  toDot(): string {
    return this.#live().toDot();
  }

  /** Launches that are in flight still finish. */
  free(): void {
    this.#traced?.free();
    this.#traced = undefined;
    mapTree(this.#parameters, { leaf: (leaf) => (leaf instanceof DeviceArray ? (leaf.free() ?? leaf) : leaf) });
  }

  [Symbol.dispose](): void {
    this.free();
  }

  #live(): Traced {
    if (this.#traced === undefined) throw new Error('This graph is used after free().');
    return this.#traced;
  }

  #signatureOf({ context }: Stream, parameters: unknown): Signature {
    const signature = new Signature([parameters]);
    for (const array of signature.arrays) array.check(context, "A graph's parameter");
    return signature;
  }

  #mismatch(changes: object): Error {
    for (const [name, value] of Object.entries(changes)) {
      const [was, is] = [this.#parameters[name as keyof P], value].map(typeOf);
      if (was !== is)
        return new TypeError(`The graph's parameter ${name} was recorded as ${was}, and cannot become ${is}.`);
    }
    return new TypeError(
      "A graph's parameters must keep the structure, the strides and the 16-byte alignment that they were recorded with, " +
        'and overlap each other as they did. None that is written or differentiated may be memory that the graph also captures.',
    );
  }
}
