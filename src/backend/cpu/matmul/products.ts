// The CPU device's matrix product: writes each float type's kernels when first needed, and gives the pool its jobs.

import { memoise } from '../../../base/containers/memoise.js';
import type { DType } from '../../../base/dtype.js';
import type { Matmul } from '../../../command/library-calls.js';
import type { Memory } from '../executor.js';
import type { Heap } from '../heap.js';
import { runInHeap } from '../in-heap.js';
import type { Pool, Program } from '../pool/pool.js';
import { encodeModule } from '../wasm/encoding.js';
import { copies } from './copies.js';
import { PLAN_FIELDS, planProduct } from './plan.js';
import { tiles } from './tiles.js';

export class Products {
  readonly #heap: Heap;
  readonly #pool: Pool;
  readonly #program = memoise(
    (dtype: DType): Program => this.#pool.load(encodeModule([...copies(dtype), ...tiles(dtype)]), 'matmul'),
  );

  constructor(heap: Heap, pool: Pool) {
    this.#heap = heap;
    this.#pool = pool;
  }

  /** `spans` are the operands and the result. It pauses now and then, so that other streams get their turn. */
  run(call: Matmul, spans: readonly Memory[]): Generator<void> {
    return runInHeap(this.#heap, 'a product', spans, (addresses) => {
      const { plan, chunks, costUs } = planProduct(call, addresses, this.#pool.threads);
      const args = PLAN_FIELDS.map((field) => plan[field]);
      return this.#pool.run({ program: this.#program(call.dtype), args, chunks, costUs });
    });
  }
}
