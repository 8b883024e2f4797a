// The CPU device's matmul and convolution: writes each float type's kernels when first needed, and gives the pool its jobs.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES, type DType } from '../../base/dtype.js';
import type { Convolution, Matmul } from '../../command/library-calls.js';
import { gathers } from './convolution/gathers.js';
import { phasesOf } from './convolution/implicit-matmul.js';
import { planPhase } from './convolution/job.js';
import type { Memory } from './executor.js';
import type { Heap } from './heap.js';
import { runInHeap } from './in-heap.js';
import { copies } from './matmul/copies.js';
import { PLAN_FIELDS, planMatmul } from './matmul/plan.js';
import { packedTiles, tiles } from './matmul/tiles.js';
import type { Pool, Program } from './pool/pool.js';
import { encodeModule } from './wasm/encoding.js';

export class CpuLibrary {
  readonly #heap: Heap;
  readonly #pool: Pool;
  readonly #program = memoise((type: 'matmul' | 'convolution', dtype: DType): Program => {
    const procedures = type === 'matmul' ? [copies(dtype), tiles(dtype)] : [gathers(dtype), packedTiles(dtype)];
    return this.#pool.load(encodeModule(procedures.flat()), type);
  });

  constructor(heap: Heap, pool: Pool) {
    this.#heap = heap;
    this.#pool = pool;
  }

  /** `spans` are the operands and the result. It pauses now and then, so that other streams get their turn. */
  run(call: Matmul | Convolution, spans: readonly Memory[]): Generator<void> {
    return runInHeap(this.#heap, `a ${call.type}`, spans, (addresses) =>
      call.type === 'matmul' ? this.#multiply(call, addresses) : this.#convolve(call, addresses, spans),
    );
  }

  #multiply(call: Matmul, addresses: readonly number[]): Generator<void> {
    const { plan, chunks, costUs } = planMatmul(call, addresses, this.#pool.threads);
    const args = PLAN_FIELDS.map((field) => plan[field]);
    return this.#pool.run({ program: this.#program(call.type, call.dtype), args, chunks, costUs });
  }

  *#convolve(call: Convolution, addresses: readonly number[], spans: readonly Memory[]): Generator<void> {
    const program = this.#program(call.type, call.dtype);
    const { bytes } = DTYPES[call.dtype];
    const extents = spans.map((span) => span.bytes);
    const [down, across] = phasesOf(call);
    for (let y = 0; y < down; y++) {
      for (let x = 0; x < across; x++) {
        const job = planPhase({ call, phase: [y, x], bytes, addresses, extents }, this.#pool.threads);
        yield* this.#pool.run({ program, ...job });
      }
    }
  }
}
