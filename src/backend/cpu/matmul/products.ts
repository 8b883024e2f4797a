// The CPU device's matrix product: writes each float type's kernels when first needed, and gives the pool its jobs.

import { formatBytes } from '../../../base/errors.js';
import type { Matmul } from '../../../command/command.js';
import type { Memory } from '../executor.js';
import type { Heap } from '../heap.js';
import type { Pool, Program } from '../pool/pool.js';
import { encodeModule } from '../wasm/encoding.js';
import type { FloatType } from '../wasm/floats.js';
import { copies } from './copies.js';
import { LINE_BYTES } from './layout.js';
import { PLAN_FIELDS, planProduct } from './plan.js';
import { tiles } from './tiles.js';

const bytesOf = ({ buffer, address, bytes }: Memory): Uint8Array => new Uint8Array(buffer, address, bytes);

export class Products {
  readonly #heap: Heap;
  readonly #pool: Pool;
  readonly #programs = new Map<FloatType, Program>();

  constructor(heap: Heap, pool: Pool) {
    this.#heap = heap;
    this.#pool = pool;
  }

  /** `spans` are the operands and the result. It pauses now and then, so that other streams get their turn. */
  run(call: Matmul, spans: readonly Memory[]): Generator<void> {
    if (!spans.every(({ inHeap }) => inHeap)) return this.#runOnCopies(call, spans);
    const addresses = spans.map(({ address }) => address);
    const { plan, chunks, costUs } = planProduct(call, addresses, this.#pool.threads);
    const args = PLAN_FIELDS.map((field) => plan[field]);
    return this.#pool.run({ program: this.#program(call.dtype as FloatType), args, chunks, costUs });
  }

  #program(dtype: FloatType): Program {
    let program = this.#programs.get(dtype);
    if (program === undefined) {
      program = this.#pool.load(encodeModule([...copies(dtype), ...tiles(dtype)]), 'matmul');
      this.#programs.set(dtype, program);
    }
    return program;
  }

  *#runOnCopies(call: Matmul, spans: readonly Memory[]): Generator<void> {
    const sizes = spans.map(({ inHeap, bytes }) => (inHeap ? 0 : Math.ceil(bytes / LINE_BYTES) * LINE_BYTES));
    const total = sizes[0] + sizes[1] + sizes[2];
    const start = this.#heap.allocate(total);
    if (start === undefined) {
      throw new Error(`a product of host memory needs ${formatBytes(total)} on the device, which is full`);
    }
    try {
      const addresses = [start, start + sizes[0], start + sizes[0] + sizes[1]];
      const moved = spans.map((span, i) =>
        span.inHeap ? span : { buffer: this.#heap.buffer, address: addresses[i], bytes: span.bytes, inHeap: true },
      );
      for (const i of [0, 1]) if (!spans[i].inHeap) bytesOf(moved[i]).set(bytesOf(spans[i]));
      yield* this.run(call, moved);
      if (!spans[2].inHeap) bytesOf(spans[2]).set(bytesOf(moved[2]));
    } finally {
      this.#heap.free(start, total);
    }
  }
}
