// Runs one command on the CPU, as a generator that pauses between slices of a long one.

import { DTYPES, type DType, type HostArray } from '../../base/dtype.js';
import { fromBits } from '../../base/elements.js';
import { formatBytes } from '../../base/errors.js';
import {
  bindNode,
  type Definition,
  type GraphDefinition,
  type GraphNode,
  type KernelDefinition,
  Kind,
  misplaced,
  type Range,
  type Work,
} from '../../command/command.js';
import { bindFallback, type Fallback } from '../../command/fallback.js';
import type { CommandHazard, KernelHazard } from '../../command/hazard.js';
import { type LibraryCall, NO_LIBRARY } from '../../command/library-calls.js';
import type { RaceCheck } from '../../command/protocol.js';
import { isRaw } from '../../kernel/raw.js';
import type { FaultSink } from '../backend.js';
import type { MpiCollectives } from '../group/mpi-collectives.js';
import type { Adversary } from './adversary.js';
import type { Heap } from './heap.js';
import { CheckedLaunches } from './launch/checked.js';
import type { Launches } from './launch/launches.js';
import type { Span } from './launch/script.js';
import { type CpuLibrary, countOperands } from './library.js';
import { overlapped, until } from './overlap.js';
import { RawKernels } from './raw/raw-kernels.js';
import { readsWhole, Unwritten } from './unwritten.js';

export interface Memory extends Span {
  /** False for host memory, which WebAssembly cannot reach. */
  readonly inHeap: boolean;
}

/** Wraps the execution of each node of a graph, so that the profiler can time it. */
export type NodeWrapper = (node: number, body: Generator<void>) => Generator<void>;

/** An empty array may have no block. */
const NOWHERE: Memory = { buffer: new SharedArrayBuffer(0), address: 0, bytes: 0, inHeap: true };
const SCRATCH_UNIT_BYTES = 256;
const FILL_TYPES: Readonly<Record<number, DType>> = { 1: 'u8', 2: 'u16', 4: 'u32', 8: 'u64' };

export class Executor {
  readonly blocks = new Map<number, Memory>();
  readonly definitions = new Map<number, Definition>();
  readonly fallbacks = new Map<number, Fallback<number>>();
  readonly raw = new RawKernels();
  /** When each timer ran. */
  readonly times = new WeakMap<Definition, number>();
  /** Set when the device joins a group. */
  collectives: MpiCollectives | undefined;
  /**
   * The blocks that have been lent to another device. Its writes are not seen here, so they always count as written.
   */
  readonly exposed = new Set<number>();
  readonly #adversary: Adversary | undefined;
  readonly #unwritten = new Unwritten();
  readonly #check: RaceCheck;
  readonly #launches: CheckedLaunches;
  readonly #library: CpuLibrary;
  readonly #heap: Heap;
  /** Scratch memory is a block while its fallback runs, under a negative number, which no other block has. */
  #lastScratch = 0;

  constructor(heap: Heap, launches: Launches, library: CpuLibrary, check: RaceCheck, adversary: Adversary | undefined) {
    this.#check = check;
    this.#launches = new CheckedLaunches(launches, this.#unwritten, check, adversary?.shuffle);
    this.#library = library;
    this.#heap = heap;
    this.#adversary = adversary;
  }

  word(range: Range<number>): number {
    return this.#view('i32', range)[0] as number;
  }

  /** Makes the contents undefined. */
  poison(range: Range<number>): void {
    if (!this.exposed.has(range.memory)) this.#unwritten.add(this.#spans([range])[0]);
    // All ones is NaN as any float, and out of range as any index.
    if (this.#adversary) this.#view('u8', range).fill(0xff as never);
  }

  /** Has a whole block count as written. */
  trust(block: number): void {
    this.#unwritten.remove(this.blocks.get(block) as Memory);
  }

  /** `number` is that of the command, and `node` the work's place in it, if that is a graph. */
  *run(work: Work, sink: FaultSink, number: number, node?: number, wrap?: NodeWrapper): Generator<void> {
    const { accesses, values } = work;
    const definition = this.definitions.get(work.target);
    switch (work.kind) {
      case Kind.Copy: {
        const [from, to] = this.#spans(accesses);
        if (this.#checking && !to.inHeap) sink.hazards(number, node, this.#unwrittenIn(from, 0));
        this.#unwritten.copy(from, to);
        (this.#view('u8', accesses[1]) as Uint8Array).set(this.#view('u8', accesses[0]) as Uint8Array);
        break;
      }
      case Kind.Fill: {
        const dtype = FILL_TYPES[values[0]];
        this.#unwritten.remove(this.#spans(accesses)[0]);
        this.#view(dtype, accesses[0]).fill(fromBits(dtype, values[1], values[2]) as never);
        break;
      }
      case Kind.Launch:
        yield* this.#launch(work, sink, number, node);
        break;
      case Kind.Library: {
        const fallback = this.fallbacks.get(work.target);
        if (fallback) return yield* this.#fallBack(fallback, work, sink, number, node);
        const spans = this.#spans(accesses);
        const call = definition as LibraryCall | undefined;
        if (call === undefined || call.type === 'fourier') throw new Error(NO_LIBRARY);
        if (call.type === 'collective') {
          for (const span of spans) this.#unwritten.remove(span);
          const [source, target] = [0, accesses.length - 2].map((i) => this.#view('u8', accesses[i]) as Uint8Array);
          const steps = (this.collectives as MpiCollectives).run(call, source, target);
          // Inside a graph, the graph polls the collective between its other nodes.
          yield* node === undefined ? until(() => steps.next().done === true) : steps;
        } else {
          const operands = countOperands(call);
          for (let operand = 0; this.#checking && operand < operands; operand++) {
            if (readsWhole(call, operand, spans[operand].bytes))
              sink.hazards(number, node, this.#unwrittenIn(spans[operand], operand));
          }
          for (let i = operands; i < spans.length; i++) this.#unwritten.remove(spans[i]);
          yield* this.#library.run(call, spans);
        }
        break;
      }
      case Kind.Timestamp:
        this.times.set(definition as Definition, performance.now());
        break;
      case Kind.Poison:
        this.poison(accesses[0]);
        break;
      case Kind.Graph: {
        const { nodes } = definition as GraphDefinition;
        const order = this.#adversary?.order(definition as GraphDefinition) ?? nodes.keys();
        const start = (inner: GraphNode): Generator<void> => {
          const body = this.run(bindNode(inner, work), sink, number, inner.id);
          return wrap ? wrap(inner.id, body) : body;
        };
        if (this.collectives) yield* overlapped(nodes, order, this.#collectivesIn(nodes), start);
        else for (const place of order) yield* start(nodes[place]);
        break;
      }
      case Kind.Advise:
        break;
      default:
        throw misplaced(work.kind);
    }
  }

  /** Whether hazards are reported as the checker's findings, rather than as faults. */
  get #checking(): boolean {
    return this.#check === 'all';
  }

  *#launch(work: Work, sink: FaultSink, number: number, node: number | undefined, part?: number): Generator<void> {
    const { program } = this.definitions.get(work.target) as KernelDefinition;
    if (isRaw(program)) return yield* this.#launchRaw(work, sink, number, node);
    const outcome = yield* this.#launches.run(program, this.#spans(work.accesses), work.values);
    const { fault, lines, dropped } = outcome;
    const hazards = part === undefined ? outcome.hazards : outcome.hazards?.map((hazard) => ({ ...hazard, part }));
    if (fault) sink.failure(number, { cause: 'check', node, part, ...fault });
    else if (hazards && this.#checking) sink.hazards(number, node, hazards);
    else if (hazards?.length) sink.failure(number, { cause: 'hazard', node, hazard: hazards[0] as KernelHazard });
    if (lines.length > 0)
      sink.printed(
        lines.map((line) => ({ number, node, part, ...line, raw: false })),
        dropped,
      );
  }

  *#launchRaw(work: Work, sink: FaultSink, number: number, node: number | undefined): Generator<void> {
    const setting = { check: this.#check, unwritten: this.#unwritten, seed: this.#adversary?.seed() };
    const kernel = this.raw.get(work.target);
    const { error, hazards, outgrown, output } = yield* kernel.run(this.#spans(work.accesses), work.values, setting);
    if (error !== undefined) sink.failure(number, { cause: 'error', node, message: error });
    else if (this.#checking) sink.hazards(number, node, outgrown ? [...hazards, { kind: 'too-large' }] : hazards);
    else if (hazards.length > 0) sink.failure(number, { cause: 'hazard', node, hazard: hazards[0] });
    const text = output.replace(/\n$/, '');
    if (output !== '') sink.printed([{ number, node, print: 0, values: [], raw: false, text }], false);
  }

  *#fallBack(
    { scratchBytes, launches }: Fallback<number>,
    call: Work,
    sink: FaultSink,
    number: number,
    node: number | undefined,
  ): Generator<void> {
    const bytes = Math.ceil(scratchBytes / SCRATCH_UNIT_BYTES) * SCRATCH_UNIT_BYTES;
    const address = bytes > 0 ? this.#heap.allocate(bytes) : 0;
    if (address === undefined) throw new Error(`there is no room for ${formatBytes(bytes)} of workspace`);
    const memory = --this.#lastScratch;
    this.blocks.set(memory, { buffer: this.#heap.buffer, address, bytes, inHeap: true });
    try {
      // Undefined memory has Freshet's own kernels checked as they read it, which only a test should pay for.
      if (bytes > 0 && (this.#checking || this.#adversary)) this.poison({ memory, offset: 0, bytes });
      for (const [part, launch] of launches.entries())
        yield* this.#launch(bindFallback(launch, call, 0, memory), sink, number, node, part);
    } finally {
      if (bytes > 0) {
        this.trust(memory);
        this.#heap.free(address, bytes);
      }
      this.blocks.delete(memory);
    }
  }

  #unwrittenIn(span: Memory, argument: number): CommandHazard[] {
    const offset = this.#unwritten.firstIn(span);
    return offset === undefined ? [] : [{ kind: 'unwritten-operand', argument, offset }];
  }

  #collectivesIn(nodes: readonly GraphNode[]): number[] {
    return nodes.flatMap(({ target }, place) => (this.definitions.get(target)?.type === 'collective' ? place : []));
  }

  #spans(ranges: readonly Range<number>[]): Memory[] {
    return ranges.map(({ memory, offset, bytes }) => {
      if (bytes === 0) return NOWHERE;
      const { buffer, address, inHeap } = this.blocks.get(memory) as Memory;
      return { buffer, address: address + offset, bytes, inHeap };
    });
  }

  #view(dtype: DType, { memory, offset, bytes }: Range<number>): HostArray {
    const { storage, bytes: width } = DTYPES[dtype];
    if (bytes === 0) return new storage(0);
    const { buffer, address } = this.blocks.get(memory) as Memory;
    return new storage(buffer, address + offset, bytes / width);
  }
}
