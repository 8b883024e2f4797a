// Runs one command on the CPU, as a generator that pauses between slices of a long one.

import { DTYPES, type DType, type HostArray } from '../../base/dtype.js';
import { fromBits } from '../../base/elements.js';
import {
  bindNode,
  type Definition,
  type GraphDefinition,
  type KernelDefinition,
  Kind,
  Launch,
  type LibraryCall,
  type Range,
  Trait,
  type Work,
} from '../../command/command.js';
import { fitResident, scalarType, tripleAt } from '../../command/launch.js';
import type { Printed } from '../../command/protocol.js';
import { type CpuKernel, type CpuLaunch, PRINT_LOG } from '../../kernel/abi.js';
import { buildCpuKernel } from '../../kernel/print-js.js';
import type { FaultSink } from '../backend.js';
import type { Convolutions } from './convolution/convolutions.js';
import { RESIDENT_BLOCKS } from './info.js';
import type { Products } from './matmul/products.js';

export interface Memory {
  readonly buffer: SharedArrayBuffer;
  readonly address: number;
  readonly bytes: number;
  /** Else it is the host's, which WebAssembly cannot reach. */
  readonly inHeap: boolean;
}

const SLICE_MS = 0.5;
const FILL_TYPES: Readonly<Record<number, DType>> = { 1: 'u8', 2: 'u16', 4: 'u32', 8: 'u64' };

export class Executor {
  readonly blocks = new Map<number, Memory>();
  readonly definitions = new Map<number, Definition>();
  readonly #kernels = new WeakMap<KernelDefinition, CpuKernel>();
  /** When each timer ran. */
  readonly times = new WeakMap<Definition, number>();
  readonly #orderOf: (graph: GraphDefinition) => Iterable<number>;
  readonly #products: Products;
  readonly #convolutions: Convolutions;

  constructor(products: Products, convolutions: Convolutions, orderOf: (graph: GraphDefinition) => Iterable<number>) {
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
  *run(work: Work, sink: FaultSink, number: number, node?: number): Generator<void> {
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
      case Kind.Launch:
        yield* this.#launch(definition as KernelDefinition, work, sink, number, node);
        break;
      case Kind.Library: {
        const spans = accesses.map(({ memory, offset, bytes }) => {
          const block = this.blocks.get(memory) as Memory;
          return { ...block, address: block.address + offset, bytes };
        });
        const call = definition as LibraryCall;
        yield* call.type === 'matmul' ? this.#products.run(call, spans) : this.#convolutions.run(call, spans);
        break;
      }
      case Kind.Timestamp:
        this.times.set(definition as Definition, performance.now());
        break;
      case Kind.Poison:
        this.poison(accesses[0]);
        break;
      case Kind.Graph:
        for (const place of this.#orderOf(definition as GraphDefinition)) {
          const inner = (definition as GraphDefinition).nodes[place];
          yield* this.run(bindNode(inner, work), sink, number, inner.id);
        }
        break;
    }
  }

  compiled(definition: KernelDefinition): CpuKernel {
    let kernel = this.#kernels.get(definition);
    if (kernel === undefined) {
      kernel = buildCpuKernel(definition.program);
      this.#kernels.set(definition, kernel);
    }
    return kernel;
  }

  #view(dtype: DType, { memory, offset, bytes }: Range<number>): HostArray {
    const { storage, bytes: width } = DTYPES[dtype];
    if (bytes === 0) return new storage(0);
    const { buffer, address } = this.blocks.get(memory) as Memory;
    return new storage(buffer, address + offset, bytes / width);
  }

  *#launch(
    definition: KernelDefinition,
    { accesses, values: given }: Work,
    sink: FaultSink,
    number: number,
    node: number | undefined,
  ): Generator<void> {
    const kernel = this.compiled(definition);
    const { cooperative } = definition.program;
    const values = cooperative || given[Launch.Variant] & Trait.AnyBlocks ? fitResident(given, RESIDENT_BLOCKS) : given;
    const lines: Printed[] = [];
    let dropped = false;
    let array = 0;
    let word: number = Launch.Scalars;
    let faulted = false;
    const launch: CpuLaunch = {
      args: definition.program.params.map((param) =>
        param.array
          ? this.#view(param.dtype, accesses[array++])
          : fromBits(scalarType(param.dtype), values[word++], values[word++]),
      ),
      blocks: tripleAt(values, Launch.Blocks),
      block: tripleAt(values, Launch.Block),
      threads: tripleAt(values, Launch.Threads),
      sharedBytes: values[Launch.SharedBytes],
      fault(site, index, bound, thread, block, row) {
        if (!faulted) sink.failure(number, { cause: 'check', node, site, index, bound, row, thread, block });
        faulted = true;
      },
      print(print, values) {
        if (lines.length < PRINT_LOG.records) lines.push({ number, node, print, values, raw: false });
        else dropped = true;
      },
    };
    const total = launch.blocks[0] * launch.blocks[1] * launch.blocks[2];
    for (let first = 0, count = cooperative ? total : 4; ; ) {
      const startedAt = performance.now();
      const end = Math.min(total, first + count);
      kernel(launch, first, end);
      if (end === total) break;
      first = end;
      if (performance.now() - startedAt < SLICE_MS) count *= 4;
      else yield;
    }
    if (lines.length > 0) sink.printed(lines, dropped);
  }
}
