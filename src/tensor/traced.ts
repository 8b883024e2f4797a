// One trace of a compiled function: its graph, and how a call's arguments and results meet that.

import { DTYPES } from '../base/dtype.js';
import { pushBits } from '../base/elements.js';
import { Mode } from '../command/command.js';
import { DeviceArray, Storage, scope } from '../runtime/array.js';
import { DeviceBuffer } from '../runtime/buffer.js';
import type { Context } from '../runtime/context.js';
import { Graph } from '../runtime/graph.js';
import type { Allocation } from '../runtime/memory.js';
import { recordWith } from '../runtime/recording.js';
import type { Stream } from '../runtime/stream.js';
import { mapTree, refusePromise } from '../runtime/tree.js';
import { layoutOfNumber } from './layout.js';
import { isParameter, isSealed, type Signature } from './signature.js';
import { Tensor } from './tensor.js';
import { Trace } from './trace.js';
import type { Parameter } from './value.js';

/** A handle like `array`, on other storage. */
function rebind(array: DeviceArray, stream: Stream, storage: Storage, skippedBytes = 0): DeviceArray {
  const offset = array.offset - skippedBytes / DTYPES[array.dtype].bytes;
  if (array instanceof Tensor) return new Tensor(stream, storage, offset, array.layout);
  return new DeviceBuffer(stream, storage, array.dtype, offset, array.extent);
}

/** An output must be fresh memory, so one that came from outside is copied. */
function detach(array: DeviceArray, outside: (storage: Storage) => boolean): DeviceArray {
  array.check(array.storage.context, 'A result of the compiled function');
  if (array instanceof Tensor) return outside(array.storage) || array.layout.weak ? array.copy() : array;
  if (!outside(array.storage)) return array;
  const copy = array.stream.empty(array.dtype, array.extent);
  array.stream.copy(copy, array);
  return copy;
}

export interface TraceRequest {
  readonly fn: (...args: unknown[]) => unknown;
  readonly args: readonly unknown[];
  readonly signature: Signature;
  readonly main: Stream;
  /** No argument told the device. */
  readonly guessed: boolean;
  /** Arguments that the function also captures, and so must see as themselves. */
  readonly pinned: ReadonlySet<Storage>;
}

export class Traced {
  readonly context: Context;
  readonly parameters: Parameter[] = [];
  readonly #main: Stream;
  readonly #graph: Graph;
  readonly #scalars: Trace['scalars'];
  readonly #captured: ReadonlySet<Storage>;
  /** Those that the function chose itself, by what it captured or by `on`. */
  readonly #streams: readonly Stream[];
  readonly #constants: readonly Storage[];
  /** The memory that stood for each argument's storage, and then for each output's. */
  readonly #standIns: Allocation[] = [];
  /** For each of the graph's slots, its place among those, or -1 if it is fixed. */
  readonly #places: readonly number[];
  readonly #written: ReadonlySet<Allocation>;
  readonly #result: unknown;

  constructor({ fn, args, signature, main, guessed, pinned }: TraceRequest) {
    const { context } = main;
    const trace = new Trace(context, guessed);
    this.context = context;
    this.#main = main;
    try {
      this.#result = recordWith(trace, () => scope(() => this.#call(trace, fn, args, signature, pinned)));
      // The result is only a pattern, for the handles that each call makes.
      const outputs = new Set<Allocation>();
      mapTree(this.#result, {
        leaf(leaf) {
          if (leaf instanceof DeviceArray) outputs.add(leaf.storage.allocation);
          return leaf;
        },
      });
      this.#standIns.push(...outputs);
      const places = new Map(this.#standIns.map((memory, place) => [memory, place]));
      const steps = trace.finish(this.#standIns);
      this.#graph = new Graph(context, steps, (memory) => memory.queue === undefined && !places.has(memory));
      this.#places = this.#graph.slots.map(({ memory }) => places.get(memory) ?? -1);
    } catch (error) {
      for (const constant of trace.constants) context.allocator.free(constant.allocation);
      throw error;
    } finally {
      trace.end();
    }
    this.#scalars = trace.scalars;
    this.#captured = trace.captured;
    this.#streams = [...trace.streams];
    this.#constants = trace.constants;
    this.#written = new Set(this.#graph.slots.filter(({ mode }) => mode & Mode.Write).map(({ memory }) => memory));
  }

  /** False once its device has closed, or one of its constants could not be allocated. */
  get usable(): boolean {
    return !this.context.closed && this.#constants.every(({ allocation }) => allocation.block.fault === undefined);
  }

  /** The arguments that are captured too, where one of the two is written. The trace took them to be separate. */
  clashes({ storages }: Signature): Storage[] {
    return storages.filter(
      (storage, i) =>
        this.#captured.has(storage) && (this.#written.has(storage.allocation) || this.#written.has(this.#standIns[i])),
    );
  }

  replay({ arrays, storages, spans, numbers }: Signature): unknown {
    const { context } = this;
    const stream =
      arrays.find((array) => array.stream !== this.#main)?.stream ??
      this.#streams.find(({ queue }) => queue.open) ??
      this.#main;
    for (const storage of this.#captured) {
      if (!storage.allocation.live) {
        throw new Error(
          'A tensor that this compiled function captured is used after free(). Keep it while the function is in use.',
        );
      }
      if (this.#written.has(storage.allocation)) storage.version++;
    }

    context.admit(stream.queue);
    const words: number[] = [];
    for (const { parameter, dtype } of this.#scalars)
      pushBits(words, dtype, numbers[parameter.index], 'A number argument');
    const bound = this.#standIns.map((memory, place) => {
      if (place >= storages.length) return Storage.allocate(stream, memory.bytes);
      if (this.#written.has(memory)) storages[place].version++;
      return storages[place];
    });
    const slots = this.#graph.slots.map(({ memory }, slot) => {
      const place = this.#places[slot];
      // Real memory is its own stand-in.
      if (memory.queue) return { memory, offset: 0 };
      return { memory: bound[place].allocation, offset: spans[place]?.start ?? 0 };
    });
    this.#graph.launch(stream.queue, slots, words);
    const leaf = (value: unknown): unknown =>
      value instanceof DeviceArray
        ? rebind(value, stream, bound[this.#standIns.indexOf(value.storage.allocation, storages.length)])
        : value;
    return mapTree(this.#result, { leaf, copy: true });
  }

  free(): void {
    this.#graph.free();
    for (const constant of this.#constants) this.context.allocator.free(constant.allocation);
  }

  #call(
    trace: Trace,
    fn: TraceRequest['fn'],
    args: readonly unknown[],
    signature: Signature,
    pinned: ReadonlySet<Storage>,
  ): unknown {
    const { context } = this;
    const { storages, spans } = signature;
    const standIns = new Map(
      storages.map((storage, i) => [
        storage,
        pinned.has(storage) ? storage : new Storage(context, trace.allocate(context, spans[i].end - spans[i].start)),
      ]),
    );
    this.#standIns.push(...[...standIns.values()].map((storage) => storage.allocation));
    const leaf = (value: unknown, owned: boolean): unknown => {
      if (value instanceof DeviceArray) {
        const skippedBytes = pinned.has(value.storage) ? 0 : spans[storages.indexOf(value.storage)].start;
        return rebind(value, this.#main, standIns.get(value.storage) as Storage, skippedBytes);
      }
      if (!isParameter(value, owned)) return value;
      const parameter = { index: this.parameters.length, sensitive: false };
      this.parameters.push(parameter);
      return new Tensor(this.#main, trace.number(parameter), 0, layoutOfNumber(value));
    };
    const result = fn(...args.map((arg) => mapTree(arg, { leaf, isLeaf: isSealed })));
    refusePromise(result, 'compile');
    const given = new Set(standIns.values());
    const outside = (storage: Storage): boolean => !storage.virtual || given.has(storage);
    return mapTree(result, {
      leaf: (value) => (value instanceof DeviceArray ? detach(value, outside) : value),
      copy: true,
    });
  }
}
