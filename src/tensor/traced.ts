// One trace of a compiled function: its graph, and how a call's arguments and results meet that.

import { DTYPES } from '../base/dtype.js';
import { allNodes, Mode } from '../command/command.js';
import { DeviceArray, Storage, scope } from '../runtime/array.js';
import { DeviceBuffer } from '../runtime/buffer.js';
import type { Context } from '../runtime/context.js';
import { toDot } from '../runtime/dot.js';
import { type Binding, Graph } from '../runtime/graph.js';
import type { Allocation } from '../runtime/memory.js';
import { recordWith, type Step } from '../runtime/recording.js';
import type { Stream } from '../runtime/stream.js';
import { leavesOf, mapTree, refusePromise } from '../runtime/tree.js';
import { tuningOf } from './fusion/tuning.js';
import { refuseHiddenCopy } from './hidden-copy.js';
import { layoutOfNumber } from './layout.js';
import { Replays } from './replays.js';
import { isParameter, isSealed, type Signature } from './signature.js';
import { inlineSteps, wordsOf } from './splice.js';
import { reads } from './tape.js';
import { Tensor } from './tensor.js';
import { Trace } from './trace.js';
import type { Parameter } from './value.js';

/** A handle like `array`, on other storage. */
export function rebind(array: DeviceArray, stream: Stream, storage: Storage, skippedBytes = 0): DeviceArray {
  const offset = array.offset - skippedBytes / DTYPES[array.dtype].bytes;
  if (array instanceof Tensor)
    return new Tensor(
      stream,
      storage,
      offset,
      array.layout,
      array.detached ? array.identity : undefined,
      array.detachment,
    );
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

function noteWrite(storage: Storage, what: string): void {
  refuseHiddenCopy(storage, what);
  storage.write(what);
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
  /** It keeps what it captures alive, and can become part of another trace. */
  readonly holds?: boolean;
}

export class Traced {
  readonly context: Context;
  readonly parameters: Parameter[] = [];
  readonly main: Stream;
  readonly #replays: Replays;
  /** Kept only by a trace that holds. */
  readonly #steps: readonly Step[] | undefined;
  readonly #scalars: Trace['scalars'];
  readonly captured: ReadonlySet<Storage>;
  /** Those that the function chose itself, by what it captured or by `on`. */
  readonly #streams: readonly Stream[];
  readonly #constants: readonly Storage[];
  /** The memory that stood for each argument's storage, and then for each output's. */
  readonly #standIns: Allocation[] = [];
  readonly #places = new Map<Allocation, number>();
  readonly #written: ReadonlySet<Allocation>;
  /** What is written, and what a gradient is found for. */
  readonly #distinct: ReadonlySet<Allocation>;
  readonly #result: unknown;

  constructor({ fn, args, signature, main, guessed, pinned, holds = false }: TraceRequest) {
    const { context } = main;
    const trace = new Trace(context, guessed, holds);
    this.context = context;
    this.main = main;
    try {
      this.#result = recordWith(trace, () => scope(() => this.#call(trace, fn, args, signature, pinned)));
      // The result is only a pattern, for the handles that each call makes.
      const outputs = new Set(leavesOf(this.#result, DeviceArray).map(({ storage }) => storage.allocation));
      this.#standIns.push(...outputs);
      for (const [place, memory] of this.#standIns.entries()) this.#places.set(memory, place);
      const tuning = tuningOf(context);
      const graphOf = (steps: readonly Step[]): Graph =>
        new Graph(context, String(fn.name), steps, (memory) => memory.queue === undefined && !this.#places.has(memory));
      const steps = trace.finish(this.#standIns, tuning);
      this.#steps = holds ? steps : undefined;
      const heavy = tuning.parallel && allNodes(steps).some((step) => step.heavy);
      this.#replays = new Replays(
        main,
        graphOf(steps),
        heavy ? () => graphOf(trace.finish(this.#standIns, { ...tuning, segmented: true })) : undefined,
      );
    } catch (error) {
      for (const constant of trace.constants) context.allocator.free(constant.allocation);
      if (holds) for (const storage of trace.captured) storage.release();
      throw error;
    } finally {
      trace.end();
    }
    this.#scalars = trace.scalars;
    this.captured = trace.captured;
    this.#streams = [...trace.streams];
    this.#constants = trace.constants;
    this.#written = new Set(
      this.#replays.graphs[0].slots.filter(({ mode }) => mode & Mode.Write).map(({ memory }) => memory),
    );
    this.#distinct = new Set([...this.#written, ...trace.differentiated]);
  }

  /** False once its device has closed, or one of its constants could not be allocated. */
  get usable(): boolean {
    return !this.context.closed && this.#constants.every(({ allocation }) => allocation.block.fault === undefined);
  }

  /** The arguments that are captured too, where one of the two is written or differentiated. The trace took them to be separate. */
  clashes({ storages }: Signature): Storage[] {
    return storages.filter(
      (storage, i) =>
        this.captured.has(storage) && (this.#distinct.has(storage.allocation) || this.#distinct.has(this.#standIns[i])),
    );
  }

  get temporaryBytes(): number {
    return this.#replays.graphs[0].arenaBytes;
  }

  replay(signature: Signature, chosen?: Stream): unknown {
    const stream =
      chosen ??
      signature.arrays.find((array) => array.stream !== this.main)?.stream ??
      this.#streams.find(({ queue }) => queue.open) ??
      this.main;
    this.context.admit(stream.queue);
    const words = wordsOf(this.#scalars, signature.numbers);
    return this.#bind(signature, stream, (bindingOf) =>
      this.#replays.launch(stream, (graph) =>
        graph.launch(
          stream.queue,
          graph.slots.map(({ memory }) => bindingOf(memory) as Binding),
          words,
        ),
      ),
    );
  }

  /** Adds its steps to another trace. Each of `numbers` is a number, or a number parameter of that trace. */
  inline(trace: Trace, signature: Signature, numbers: readonly unknown[]): unknown {
    for (const storage of [...this.captured, ...this.#constants]) trace.capture({ storage, stream: this.main });
    return this.#bind(signature, this.main, (bindingOf) =>
      inlineSteps(trace, this.#steps as Step[], bindingOf, this.#scalars, numbers),
    );
  }

  toDot(): string {
    return toDot(this.#replays.graphs[0]);
  }

  free(): void {
    this.#replays.free();
    // Another graph that has taken in this one's steps may hold the constants too.
    for (const constant of this.#constants) constant.release();
    if (this.#steps) for (const storage of this.captured) storage.release();
  }

  /** Makes the outputs, has `run` do the work, and gives the result. A temporary has no binding. */
  #bind(
    { arrays, storages, spans }: Signature,
    stream: Stream,
    run: (bindingOf: (memory: Allocation) => Binding | undefined) => void,
  ): unknown {
    for (const storage of this.captured) {
      if (!storage.allocation.live) {
        throw new Error(
          'An array that this function or graph captured is used after free(). Keep it, and its stream, while they are in use.',
        );
      }
      if (this.#written.has(storage.allocation)) noteWrite(storage, 'An array that this function captured');
    }
    if (reads.watch) {
      for (const storage of this.captured) reads.watch(storage);
      for (const array of arrays) if (array instanceof Tensor) reads.watch(array.storage, array);
    }
    const bound = this.#standIns.map((memory, place) => {
      if (place >= storages.length) return Storage.allocate(stream, memory.bytes);
      if (this.#written.has(memory)) noteWrite(storages[place], 'An argument that this function writes to');
      return storages[place];
    });
    run((memory) => {
      // Real memory is its own stand-in.
      if (memory.queue) return { memory, offset: 0 };
      const place = this.#places.get(memory);
      return place === undefined ? undefined : { memory: bound[place].allocation, offset: spans[place]?.start ?? 0 };
    });
    const leaf = (value: unknown): unknown =>
      value instanceof DeviceArray
        ? rebind(value, stream, bound[this.#places.get(value.storage.allocation) as number])
        : value;
    return mapTree(this.#result, { leaf, copy: true });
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
        return rebind(value, this.main, standIns.get(value.storage) as Storage, skippedBytes);
      }
      if (!isParameter(value, owned)) return value;
      const parameter = { index: this.parameters.length, sensitive: false };
      this.parameters.push(parameter);
      return new Tensor(this.main, trace.number(parameter), 0, layoutOfNumber(value));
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
