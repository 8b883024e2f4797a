// Runs one command on the CPU, as a generator that pauses between slices of a long one.

import { DTYPES, type DType, type HostArray } from '../../base/dtype.js';
import { fromBits } from '../../base/elements.js';
import {
  bindNode,
  type Definition,
  type GraphDefinition,
  type GraphNode,
  type KernelDefinition,
  Kind,
  type LibraryCall,
  type Range,
  type Work,
} from '../../command/command.js';
import type { FaultSink } from '../backend.js';
import type { MpiCollectives } from '../group/mpi-collectives.js';
import type { Convolutions } from './convolution/convolutions.js';
import type { Launches } from './launch/launches.js';
import type { Products } from './matmul/products.js';
import { overlapped, until } from './overlap.js';

export interface Memory {
  readonly buffer: SharedArrayBuffer;
  readonly address: number;
  readonly bytes: number;
  /** Else it is the host's, which WebAssembly cannot reach. */
  readonly inHeap: boolean;
}

/** Stands between a graph and each of its nodes. */
export type NodeWrapper = (node: number, body: Generator<void>) => Generator<void>;

/** An empty array may have no block. */
const NOWHERE: Memory = { buffer: new SharedArrayBuffer(0), address: 0, bytes: 0, inHeap: true };
const FILL_TYPES: Readonly<Record<number, DType>> = { 1: 'u8', 2: 'u16', 4: 'u32', 8: 'u64' };

export class Executor {
  readonly blocks = new Map<number, Memory>();
  readonly definitions = new Map<number, Definition>();
  /** When each timer ran. */
  readonly times = new WeakMap<Definition, number>();
  /** Set when the device joins a group. */
  collectives: MpiCollectives | undefined;
  readonly #orderOf: (graph: GraphDefinition) => Iterable<number>;
  readonly #launches: Launches;
  readonly #products: Products;
  readonly #convolutions: Convolutions;

  constructor(
    launches: Launches,
    products: Products,
    convolutions: Convolutions,
    orderOf: (graph: GraphDefinition) => Iterable<number>,
  ) {
    this.#launches = launches;
    this.#products = products;
    this.#convolutions = convolutions;
    this.#orderOf = orderOf;
  }

  word(range: Range<number>): number {
    return this.#view('i32', range)[0] as number;
  }

  poison(range: Range<number>): void {
    // All ones is NaN as any float, and out of range as any index.
    this.#view('u32', range).fill(0xffffffff as never);
  }

  /** `number` is that of the command, and `node` the work's place in it, if that is a graph. */
  *run(work: Work, sink: FaultSink, number: number, node?: number, wrap?: NodeWrapper): Generator<void> {
    const { accesses, values } = work;
    const definition = this.definitions.get(work.target);
    switch (work.kind) {
      case Kind.Copy:
        (this.#view('u8', accesses[1]) as Uint8Array).set(this.#view('u8', accesses[0]) as Uint8Array);
        break;
      case Kind.Fill: {
        const dtype = FILL_TYPES[values[0]];
        this.#view(dtype, accesses[0]).fill(fromBits(dtype, values[1], values[2]) as never);
        break;
      }
      case Kind.Launch: {
        const { program } = definition as KernelDefinition;
        const { fault, lines, dropped } = yield* this.#launches.run(program, this.#spans(accesses), values);
        if (fault) sink.failure(number, { cause: 'check', node, ...fault });
        if (lines.length > 0)
          sink.printed(
            lines.map((line) => ({ number, node, ...line, raw: false })),
            dropped,
          );
        break;
      }
      case Kind.Library: {
        const spans = this.#spans(accesses);
        const call = definition as LibraryCall;
        if (call.type === 'collective') {
          const [source, target] = [0, accesses.length - 2].map((i) => this.#view('u8', accesses[i]) as Uint8Array);
          const steps = (this.collectives as MpiCollectives).run(call, source, target);
          // A graph does its own waiting, between its other nodes.
          yield* node === undefined ? until(() => steps.next().done === true) : steps;
        } else {
          yield* call.type === 'matmul' ? this.#products.run(call, spans) : this.#convolutions.run(call, spans);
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
        const order = this.#orderOf(definition as GraphDefinition);
        const start = (inner: GraphNode): Generator<void> => {
          const body = this.run(bindNode(inner, work), sink, number, inner.id);
          return wrap ? wrap(inner.id, body) : body;
        };
        if (this.collectives) yield* overlapped(nodes, order, this.#collectivesIn(nodes), start);
        else for (const place of order) yield* start(nodes[place]);
        break;
      }
    }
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
