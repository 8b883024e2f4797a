// Matrix products through cuBLASLt, which loads at the first one.

import type { Matmul, MatrixStrides, Work } from '../../command/command.js';
import { out, pointerTo, Struct } from '../native.js';
import { type Cublas, DATA_TYPES, findCublas, HEURISTIC_RESULT, LT } from './cublas.js';
import type { Memory } from './memory.js';
import type { Workspace } from './workspace.js';

const MOST_WORKSPACE_BYTES = 32 << 20;
const MOST_BATCH = 65535;

interface Operand {
  readonly transposed: boolean;
  readonly leading: number;
}

/** cuBLAS is column-major, so it sees a row-major matrix as its transpose. Undefined if it cannot see it at all. */
function operand({ row, column }: MatrixStrides, rows: number, columns: number): Operand | undefined {
  if ((column === 1 || columns === 1) && (row >= columns || rows === 1)) {
    return { transposed: false, leading: rows === 1 ? columns : row };
  }
  if ((row === 1 || rows === 1) && (column >= rows || columns === 1)) {
    return { transposed: true, leading: columns === 1 ? rows : column };
  }
  return undefined;
}

interface Plan {
  readonly call: Matmul;
  readonly description: number;
  readonly layouts: readonly [b: number, a: number, c: number];
  /** By the operands' common alignment. */
  readonly algorithms: Map<number, Struct>;
}

export class Blas {
  readonly #memory: Memory;
  readonly #driverVersion: number;
  readonly #calls = new Map<number, Matmul>();
  readonly #plans = new Map<number, Plan>();
  /** Zero, then one as f32, then one as f64. */
  readonly #scales = new Struct(24).set32(8, 0x3f800000).set32(20, 0x3ff00000);
  readonly #count = new Struct(4);
  #api: Cublas | null | undefined;
  #handle = 0;

  constructor(memory: Memory, driverVersion: number) {
    this.#memory = memory;
    this.#driverVersion = driverVersion;
  }

  supports({ dtype, batch, m, n, k, a, b }: Matmul, arch: number): boolean {
    if (DATA_TYPES[dtype] === undefined || (dtype === 'bf16' && arch < 80)) return false;
    if (batch > MOST_BATCH || Math.max(m, n, k, a.row, a.column, b.row, b.column) >= 2 ** 31) return false;
    if (!operand(a, m, k) || !operand(b, k, n)) return false;
    if (this.#api === undefined) {
      try {
        this.#api = findCublas(this.#driverVersion).api;
      } catch {
        this.#api = null;
      }
    }
    return this.#api !== null;
  }

  define(id: number, call: Matmul): void {
    this.#calls.set(id, call);
  }

  forget(id: number): void {
    const plan = this.#plans.get(id);
    if (plan) this.#api?.descriptionDestroy(plan.description);
    for (const layout of plan?.layouts ?? []) this.#api?.layoutDestroy(layout);
    this.#plans.delete(id);
    this.#calls.delete(id);
  }

  run(stream: number, work: Work, workspace: Workspace): void {
    const api = this.#api as Cublas;
    const plan = this.#plans.get(work.target) ?? this.#plan(api, work.target);
    const [a, b, c] = work.accesses.map((range) => this.#memory.address(range));
    const bits = a | b | c | 256;
    const algorithm = plan.algorithms.get(bits & -bits) ?? this.#choose(api, plan, bits & -bits);
    workspace.reserve(algorithm.get64(HEURISTIC_RESULT.workspaceBytes));
    const zero = this.#scales.address;
    const one = zero + (plan.call.dtype === 'f64' ? 16 : 8);
    const [bLayout, aLayout, cLayout] = plan.layouts;
    api.matmul(
      this.#handle,
      plan.description,
      one,
      b,
      bLayout,
      a,
      aLayout,
      zero,
      c,
      cLayout,
      c,
      cLayout,
      algorithm.address,
      workspace.address,
      workspace.bytes,
      stream,
    );
  }

  close(): void {
    for (const id of [...this.#plans.keys()]) this.forget(id);
    if (this.#handle !== 0) this.#api?.destroy(this.#handle);
  }

  /** Row-major C = A B is column-major Cᵀ = Bᵀ Aᵀ, so the operands change places. */
  #plan(api: Cublas, id: number): Plan {
    this.#handle ||= out(api.create);
    const call = this.#calls.get(id) as Matmul;
    const { dtype, batch, m, n, k } = call;
    const compute = dtype === 'f64' ? LT.COMPUTE_64F : call.tf32 ? LT.COMPUTE_32F_FAST_TF32 : LT.COMPUTE_32F;
    const description = out(api.descriptionCreate, compute, DATA_TYPES[dtype === 'f64' ? 'f64' : 'f32'] as number);
    const layout = (strides: MatrixStrides, rows: number, columns: number, attribute?: number): number => {
      const { transposed, leading } = operand(strides, rows, columns) as Operand;
      if (attribute !== undefined) api.descriptionSet(description, attribute, pointerTo(Number(transposed)), 4);
      const extent = transposed ? [rows, columns] : [columns, rows];
      const handle = out(api.layoutCreate, DATA_TYPES[dtype] as number, ...extent, leading);
      if (batch > 1) {
        api.layoutSet(handle, LT.MATRIX_LAYOUT_BATCH_COUNT, pointerTo(batch), 4);
        api.layoutSet(handle, LT.MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, pointerTo(strides.batch), 8);
      }
      return handle;
    };
    const layouts = [
      layout(call.b, k, n, LT.MATMUL_DESC_TRANSA),
      layout(call.a, m, k, LT.MATMUL_DESC_TRANSB),
      layout({ batch: m * n, row: n, column: 1 }, m, n),
    ] as const;
    const plan = { call, description, layouts, algorithms: new Map() };
    this.#plans.set(id, plan);
    return plan;
  }

  #choose(api: Cublas, plan: Plan, alignment: number): Struct {
    const preference = out(api.preferenceCreate);
    try {
      api.preferenceSet(preference, LT.MATMUL_PREF_MAX_WORKSPACE_BYTES, pointerTo(MOST_WORKSPACE_BYTES), 8);
      if (plan.call.dtype === 'f16' || plan.call.dtype === 'bf16') {
        // Partial sums must not be rounded to 16 bits.
        api.preferenceSet(
          preference,
          LT.MATMUL_PREF_REDUCTION_SCHEME_MASK,
          pointerTo(LT.REDUCTION_SCHEME_COMPUTE_TYPE),
          4,
        );
      }
      for (let i = 0; i < 4; i++) {
        api.preferenceSet(preference, LT.MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, pointerTo(alignment), 4);
      }
      const result = new Struct(HEURISTIC_RESULT.bytes);
      const [b, a, c] = plan.layouts;
      api.heuristic(this.#handle, plan.description, b, a, c, c, preference, 1, result.address, this.#count.address);
      if (this.#count.get32(0) === 0) throw new Error('cuBLASLt has no algorithm for this product');
      plan.algorithms.set(alignment, result);
      return result;
    } finally {
      api.preferenceDestroy(preference);
    }
  }
}
