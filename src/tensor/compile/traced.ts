// One trace of a compiled function: its graph, and how a call's arguments and results are bound to it.

import type { Sliced } from '../../base/slices.js';
import { type Access, covers, Mode } from '../../command/command.js';
import { DeviceArray, Storage } from '../../runtime/api/array.js';
import type { Stream } from '../../runtime/api/stream.js';
import type { Context } from '../../runtime/context.js';
import { Arenas } from '../../runtime/graph/arenas.js';
import { toDot } from '../../runtime/graph/dot.js';
import { type Bindings, Graph, planGraph } from '../../runtime/graph/graph.js';
import type { Step } from '../../runtime/graph/recording.js';
import type { Allocation } from '../../runtime/memory/memory.js';
import { leavesOf, mapTree } from '../../runtime/tree.js';
import { reads } from '../autograd/tape.js';
import type { Tuning } from '../fusion/tuning.js';
import { refuseHiddenCopy } from '../hidden-copy.js';
import { Tensor } from '../tensor.js';
import type { Parameter } from '../value.js';
import { Outline } from './outline.js';
import { Replays } from './replays.js';
import type { Signature } from './signature.js';
import { inlineSteps, wordsOf } from './splice.js';
import { Trace } from './trace.js';
import { rebind, type TracedCall, type TraceRequest, traceCall } from './traced-call.js';

function noteWrite(storage: Storage, what: string): void {
  refuseHiddenCopy(storage, what);
  storage.write(what);
}

/** A pending launch was ordered by the declared accesses, so a graph that went beyond them could race. */
function checkDeclared(slots: readonly Access<Allocation>[], declared: readonly Access<Allocation>[]): void {
  const bounds = new Map(declared.map((access) => [access.memory, access]));
  for (const slot of slots) {
    const bound = bounds.get(slot.memory);
    if (bound && covers(bound, slot) && (slot.mode & ~bound.mode & Mode.Write) === 0) continue;
    throw new Error('Its graph uses memory in a way that its trace did not declare. This is a bug in Freshet.');
  }
}

export class Traced {
  readonly context: Context;
  readonly parameters: readonly Parameter[];
  readonly outline: Outline | undefined;
  readonly main: Stream;
  readonly #replays: Replays;
  readonly #holds: boolean;
  /** Kept only with `holds`, so that it can be inlined into another trace. */
  #steps: readonly Step[] | undefined;
  readonly #scalars: Trace['scalars'];
  readonly captured: ReadonlySet<Storage>;
  /** Those that the function chose itself, by what it captured or by `on`. */
  readonly #streams: readonly Stream[];
  readonly #constants: readonly Storage[];
  /** The placeholder memory for each argument's storage, and then for each output's. */
  readonly #placeholders: Allocation[] = [];
  readonly #places = new Map<Allocation, number>();
  readonly #written: ReadonlySet<Allocation>;
  /** What is written, and what a gradient is found for. */
  readonly #distinct: ReadonlySet<Allocation>;
  readonly #result: unknown;

  static *make(request: TraceRequest): Sliced<Traced> {
    const { main, guessed, outlines, holds = false } = request;
    const { context } = main;
    const trace = new Trace(context, guessed, holds, outlines ? new Outline() : undefined);
    try {
      const call = yield* traceCall(trace, request);
      yield;
      return new Traced(request, trace, call);
    } catch (error) {
      for (const constant of trace.constants) context.allocator.free(constant.allocation);
      if (holds) for (const storage of trace.captured) storage.release();
      throw error;
    } finally {
      trace.end();
    }
  }

  private constructor(request: TraceRequest, trace: Trace, { result, placeholders, parameters }: TracedCall) {
    const { fn, main, holds = false, arenas = new Arenas() } = request;
    this.outline = trace.outline;
    this.context = main.context;
    this.main = main;
    this.#holds = holds;
    this.#result = result;
    this.parameters = parameters;
    const outputs = new Set(leavesOf(this.#result, DeviceArray).map(({ storage }) => storage.allocation));
    this.#placeholders.push(...placeholders, ...outputs);
    for (const [place, memory] of this.#placeholders.entries()) this.#places.set(memory, place);
    const accesses = trace.finish(this.#placeholders);
    this.#written = new Set(accesses.filter(({ mode }) => mode & Mode.Write).map(({ memory }) => memory));
    this.#replays = new Replays(main, { accesses, callsHost: trace.callsHost }, (tuning) =>
      this.#build(String(fn.name), trace, accesses, tuning, arenas),
    );
    this.#scalars = trace.scalars;
    this.captured = trace.captured;
    this.#streams = [...trace.streams];
    this.#constants = trace.constants;
    this.#distinct = new Set([...this.#written, ...trace.differentiated]);
  }

  /** False once its device has closed, or one of its constants could not be allocated. */
  get usable(): boolean {
    return !this.context.closed && this.#constants.every(({ allocation }) => allocation.block.fault === undefined);
  }

  /**
   * Returns the arguments that the function also captures, if either use is written or differentiated. The trace
   * assumed that they were separate memory.
   */
  clashes({ storages }: Signature): Storage[] {
    return storages.filter(
      (storage, i) =>
        this.captured.has(storage) &&
        (this.#distinct.has(storage.allocation) || this.#distinct.has(this.#placeholders[i])),
    );
  }

  /** Whether it writes this memory or finds a gradient for it, as one of the arguments or by capturing it. */
  singlesOut(storage: Storage, { storages }: Signature): boolean {
    return this.#distinct.has(storage.allocation) || this.#distinct.has(this.#placeholders[storages.indexOf(storage)]);
  }

  get temporaryBytes(): number {
    return this.#replays.finish().arenaBytes;
  }

  streamFor({ arrays }: Signature): Stream {
    return (
      arrays.find((array) => array.stream !== this.main)?.stream ??
      this.#streams.find(({ state }) => state.open) ??
      this.main
    );
  }

  replay(signature: Signature, stream: Stream = this.streamFor(signature)): unknown {
    this.context.admit(stream.state);
    const scalars = this.#scalars;
    let known = wordsOf(scalars, signature.numbers);
    // Building the graph may add scalars, but none that a number could fail to fit.
    const words = (): number[] => {
      if (known.length < 2 * scalars.length) known = wordsOf(scalars, signature.numbers);
      return known;
    };
    return this.#bind(signature, stream, (of) => this.#replays.launch(stream, { of, words }));
  }

  /** Adds its steps to another trace. Each of `numbers` is a number, or a number parameter of that trace. */
  inline(trace: Trace, signature: Signature, numbers: readonly unknown[]): unknown {
    this.#replays.finish();
    for (const storage of [...this.captured, ...this.#constants]) trace.capture({ storage, stream: this.main });
    return this.#bind(signature, this.main, (bindingOf) =>
      inlineSteps(trace, this.#steps as Step[], bindingOf, this.#scalars, numbers),
    );
  }

  toDot(): string {
    return toDot(this.#replays.finish());
  }

  free(): void {
    this.#replays.free();
    // Another graph that has taken in this one's steps may hold the constants too.
    for (const constant of this.#constants) constant.release();
    if (this.#holds) for (const storage of this.captured) storage.release();
  }

  *#build(
    name: string,
    trace: Trace,
    declared: readonly Access<Allocation>[],
    tuning: Tuning,
    arenas: Arenas,
  ): Sliced<Graph> {
    const { context } = this;
    const steps = yield* trace.lower(tuning);
    if (this.#holds) this.#steps ??= steps;
    const plan = yield* planGraph(steps, (memory) => memory.stream === undefined && !this.#places.has(memory));
    yield checkDeclared(plan.slots, declared);
    yield* context.timeline.subjects.defineAhead(plan.steps);
    return new Graph(context, name, plan, arenas);
  }

  /** Makes the outputs, has `run` do the work, and gives the result. A temporary has no binding. */
  #bind({ arrays, storages, spans }: Signature, stream: Stream, run: (bindingOf: Bindings['of']) => void): unknown {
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
    const bound = this.#placeholders.map((memory, place) => {
      if (place >= storages.length) return Storage.allocate(stream, memory.bytes);
      if (this.#written.has(memory)) noteWrite(storages[place], 'An argument that this function writes to');
      return storages[place];
    });
    run((memory) => {
      // Captured memory has no placeholder, and is bound to itself.
      if (memory.stream) return { memory, offset: 0 };
      const place = this.#places.get(memory);
      return place === undefined ? undefined : { memory: bound[place].allocation, offset: spans[place]?.start ?? 0 };
    });
    const leaf = (value: unknown): unknown =>
      value instanceof DeviceArray
        ? rebind(value, stream, bound[this.#places.get(value.storage.allocation) as number])
        : value;
    return mapTree(this.#result, { leaf, copy: true });
  }
}
