// The CPU device's convolution: writes each float type's kernels when first needed, and gives the pool its jobs.

import { memoise } from '../../../base/containers/memoise.js';
import { DTYPES, type DType } from '../../../base/dtype.js';
import type { Convolution } from '../../../command/library-calls.js';
import type { Memory } from '../executor.js';
import type { Heap } from '../heap.js';
import { runInHeap } from '../in-heap.js';
import { packedTiles } from '../matmul/tiles.js';
import type { Pool, Program } from '../pool/pool.js';
import { encodeModule } from '../wasm/encoding.js';
import { gathers } from './gathers.js';
import { planPhase } from './job.js';
import { phasesOf } from './product.js';

export class Convolutions {
  readonly #heap: Heap;
  readonly #pool: Pool;
  readonly #program = memoise(
    (dtype: DType): Program => this.#pool.load(encodeModule([...gathers(dtype), ...packedTiles(dtype)]), 'convolution'),
  );

  constructor(heap: Heap, pool: Pool) {
    this.#heap = heap;
    this.#pool = pool;
  }

  /** `spans` are the operands and the result. It pauses now and then, so that other streams get their turn. */
  run(call: Convolution, spans: readonly Memory[]): Generator<void> {
    const extents = spans.map(({ bytes }) => bytes);
    return runInHeap(this.#heap, 'a convolution', spans, (addresses) => this.#runPhases(call, addresses, extents));
  }

  *#runPhases(call: Convolution, addresses: readonly number[], extents: readonly number[]): Generator<void> {
    const program = this.#program(call.dtype);
    const { bytes } = DTYPES[call.dtype];
    const [down, across] = phasesOf(call);
    for (let y = 0; y < down; y++) {
      for (let x = 0; x < across; x++) {
        const job = planPhase({ call, phase: [y, x], bytes, addresses, extents }, this.#pool.threads);
        yield* this.#pool.run({ program, ...job });
      }
    }
  }
}
