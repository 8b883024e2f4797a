// The CPU device's matmul, convolution and attention: writes each float type's kernels when first needed, and gives the
// pool its jobs.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES, type DType } from '../../base/dtype.js';
import type { Section } from '../../base/packing.js';
import type { Attention, Convolution, LibraryCall, Matmul } from '../../command/library-calls.js';
import { addressesOf, scheduleOf } from './attention/plan.js';
import { rowKernels } from './attention/rows.js';
import { gathers } from './convolution/gathers.js';
import { phasesOf } from './convolution/implicit-matmul.js';
import { planPhase } from './convolution/job.js';
import type { Memory } from './executor.js';
import type { Heap } from './heap.js';
import { runInHeap, withWorkspace } from './in-heap.js';
import { copies } from './matmul/copies.js';
import { THIN_PITCH } from './matmul/layout.js';
import { PLAN_FIELDS, planMatmul } from './matmul/plan.js';
import { gridTiles, packedTiles, thinTiles } from './matmul/tiles.js';
import { unpackRow } from './matmul/unpack.js';
import type { Pool, Program } from './pool/pool.js';
import { encodeModule } from './wasm/encoding.js';
import { VECTOR_TYPES } from './wasm/floats.js';

type Call = Matmul | Convolution | Attention;

/** A command's accesses are the call's operands, and then its results. */
export function countOperands(call: Call): number {
  return call.type === 'attention' ? scheduleOf(call).operands : 2;
}

export class CpuLibrary {
  readonly #heap: Heap;
  readonly #pool: Pool;
  readonly #program = memoise((type: 'matmul' | 'convolution', dtype: DType): Program => {
    const procedures = type === 'matmul' ? [copies(dtype), thinTiles(dtype, THIN_PITCH)] : [gathers(dtype)];
    return this.#pool.load(encodeModule([...procedures, packedTiles(dtype)].flat()), type);
  });
  readonly #packedProgram = memoise((sections: readonly Section[]): Program => {
    const procedures = [copies('f32'), thinTiles('f32', THIN_PITCH), packedTiles('f32'), unpackRow(sections)];
    return this.#pool.load(encodeModule(procedures.flat()), 'matmul');
  });
  readonly #attentionProgram = memoise((dtype: DType, pitch: number): Program => {
    const procedures = [copies(dtype), gridTiles(dtype, pitch), thinTiles(dtype, pitch), rowKernels(dtype, pitch)];
    return this.#pool.load(encodeModule(procedures.flat()), 'attention');
  });

  static takes(call: LibraryCall): boolean {
    if (call.type === 'matmul' && call.epilogue) return false;
    if (call.type === 'attention' && !call.extended) return false;
    return ['matmul', 'convolution', 'attention'].includes(call.type) && VECTOR_TYPES.includes(call.dtype);
  }

  constructor(heap: Heap, pool: Pool) {
    this.#heap = heap;
    this.#pool = pool;
  }

  /** `spans` are the command's accesses. It pauses now and then, so that other streams get their turn. */
  run(call: Call, spans: readonly Memory[]): Generator<void> {
    const what = call.type === 'attention' ? call.type : `a ${call.type}`;
    return runInHeap(this.#heap, what, spans, countOperands(call), (addresses) => {
      if (call.type === 'attention') return this.#attend(call, addresses);
      return call.type === 'matmul' ? this.#multiply(call, addresses) : this.#convolve(call, addresses, spans);
    });
  }

  #attend(call: Attention, addresses: readonly number[]): Generator<void> {
    const schedule = scheduleOf(call);
    const [pool, program] = [this.#pool, this.#attentionProgram(call.dtype, schedule.pitch)];
    return withWorkspace(this.#heap, 'attention', schedule.workspaceBytes, function* (workspace) {
      const places = addressesOf(schedule, addresses, workspace);
      for (const { args, chunks, costUs } of schedule.jobs)
        yield* pool.run({ program, args: args.concat(places), chunks, costUs });
    });
  }

  #multiply(call: Matmul, addresses: readonly number[]): Generator<void> {
    const { plan, chunks, costUs } = planMatmul(call, addresses, this.#pool.threads);
    const args = PLAN_FIELDS.map((field) => plan[field]);
    const program = call.packed ? this.#packedProgram(call.packed) : this.#program(call.type, call.dtype);
    return this.#pool.run({ program, args, chunks, costUs });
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
