// Matrix products through cuBLASLt or hipBLASLt, which loads at the first one.

import { DTYPES } from '../../../base/dtype.js';
import type { Matmul, MatrixStrides, Work } from '../../../command/command.js';
import { out, pointerTo, Struct } from '../../native.js';
import type { Driver } from '../driver/driver.js';
import type { Memory } from '../memory/memory.js';
import { DATA_TYPES, EPILOGUES, findLt, type Lt, type LtTable } from './lt.js';

const MOST_WORKSPACE_BYTES = 32 << 20;
const MOST_BATCH = 65535;

interface Operand {
  readonly transposed: boolean;
  readonly leading: number;
}

/** The library is column-major, so it sees a row-major matrix as its transpose. Undefined if it cannot see it at all. */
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
  readonly #table: LtTable;
  readonly #driverVersion: number;
  readonly #calls = new Map<number, Matmul>();
  readonly #plans = new Map<number, Plan>();
  /** Zero, then one as f32, then one as f64. */
  readonly #scales = new Struct(24).set32(8, 0x3f800000).set32(20, 0x3ff00000);
  readonly #count = new Struct(4);
  #api: Lt | null | undefined;
  #handle = 0;

  constructor(memory: Memory, { vendor, version }: Driver) {
    this.#memory = memory;
    this.#table = vendor.lt;
    this.#driverVersion = version;
  }

  supports(call: Matmul, arch: number | undefined): boolean {
    const { dtype, batch, m, n, k, a, b } = call;
    if (DATA_TYPES[dtype] === undefined || (dtype === 'bf16' && arch !== undefined && arch < 80)) return false;
    if (batch > MOST_BATCH || Math.max(m, n, k, a.row, a.column, b.row, b.column) >= 2 ** 31) return false;
    if (!operand(a, m, k) || !operand(b, k, n)) return false;
    if (this.#api === undefined) {
      try {
        this.#api = findLt(this.#table, this.#driverVersion).api;
      } catch {
        this.#api = null;
      }
    }
    return (
      this.#api !== null && ((this.#table.complete && call.ending === undefined) || this.#hasAlgorithm(this.#api, call))
    );
  }

  define(id: number, call: Matmul): void {
    this.#calls.set(id, call);
  }

  forget(id: number): void {
    const plan = this.#plans.get(id);
    if (plan) this.#destroy(plan);
    this.#plans.delete(id);
    this.#calls.delete(id);
  }

  workspaceBytes(work: Work): number {
    return this.#algorithmOf(this.#planOf(work), work).get64(this.#table.heuristicResult.workspaceBytes);
  }

  /** `workspace` is the address of `workspaceBytes`. */
  enqueue(stream: number, work: Work, workspace: number): void {
    const api = this.#api as Lt;
    const plan = this.#planOf(work);
    const algorithm = this.#algorithmOf(plan, work);
    const [a, b, third, c = third] = work.accesses.map((range) => this.#memory.address(range));
    const LT = this.#table.constants;
    if (plan.call.ending) api.descriptionSet(plan.description, LT.MATMUL_DESC_BIAS_POINTER, pointerTo(third), 8);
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
      workspace,
      algorithm.get64(this.#table.heuristicResult.workspaceBytes),
      stream,
    );
  }

  close(): void {
    for (const id of [...this.#plans.keys()]) this.forget(id);
    if (this.#handle !== 0) this.#api?.destroy(this.#handle);
  }

  #planOf({ target }: Work): Plan {
    const plan = this.#plans.get(target) ?? this.#plan(this.#api as Lt, this.#calls.get(target) as Matmul);
    this.#plans.set(target, plan);
    return plan;
  }

  #algorithmOf(plan: Plan, { accesses }: Work): Struct {
    let bits = 256;
    for (const range of accesses) bits |= this.#memory.address(range);
    return plan.algorithms.get(bits & -bits) ?? this.#choose(this.#api as Lt, plan, bits & -bits);
  }

  /** An algorithm for the worst alignment would serve any other. */
  #hasAlgorithm(api: Lt, call: Matmul): boolean {
    let plan: Plan | undefined;
    try {
      plan = this.#plan(api, call);
      this.#choose(api, plan, DTYPES[call.dtype].bytes);
      return true;
    } catch {
      return false;
    } finally {
      if (plan) this.#destroy(plan);
    }
  }

  #destroy({ description, layouts }: Plan): void {
    this.#api?.descriptionDestroy(description);
    for (const layout of layouts) this.#api?.layoutDestroy(layout);
  }

  /** Row-major C = A B is column-major Cᵀ = Bᵀ Aᵀ, so the operands change places. */
  #plan(api: Lt, call: Matmul): Plan {
    this.#handle ||= out(api.create);
    const { dtype, batch, m, n, k } = call;
    const LT = this.#table.constants;
    const compute = dtype === 'f64' ? LT.COMPUTE_64F : (call.tf32 && LT.COMPUTE_32F_FAST_TF32) || LT.COMPUTE_32F;
    const description = out(api.descriptionCreate, compute, DATA_TYPES[dtype === 'f64' ? 'f64' : 'f32'] as number);
    if (call.ending) api.descriptionSet(description, LT.MATMUL_DESC_EPILOGUE, pointerTo(EPILOGUES[call.ending]), 4);
    const layout = (strides: MatrixStrides, rows: number, columns: number, attribute?: number): number => {
      const { transposed, leading } = operand(strides, rows, columns) as Operand;
      if (attribute !== undefined)
        api.descriptionSet(description, attribute, pointerTo(transposed ? LT.OP_T : LT.OP_N), 4);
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
    return { call, description, layouts, algorithms: new Map() };
  }

  #choose(api: Lt, plan: Plan, alignment: number): Struct {
    const LT = this.#table.constants;
    const preference = out(api.preferenceCreate);
    try {
      api.preferenceSet(preference, LT.MATMUL_PREF_MAX_WORKSPACE_BYTES, pointerTo(MOST_WORKSPACE_BYTES), 8);
      const half = plan.call.dtype === 'f16' || plan.call.dtype === 'bf16';
      if (half && LT.MATMUL_PREF_REDUCTION_SCHEME_MASK && LT.REDUCTION_SCHEME_COMPUTE_TYPE) {
        // Partial sums must not be rounded to 16 bits.
        api.preferenceSet(
          preference,
          LT.MATMUL_PREF_REDUCTION_SCHEME_MASK,
          pointerTo(LT.REDUCTION_SCHEME_COMPUTE_TYPE),
          4,
        );
      }
      for (let i = 0; i < 4 && LT.MATMUL_PREF_MIN_ALIGNMENT_A_BYTES; i++) {
        api.preferenceSet(preference, LT.MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, pointerTo(alignment), 4);
      }
      // The heuristic looks at the bias's address only for its alignment.
      if (plan.call.ending)
        api.descriptionSet(plan.description, LT.MATMUL_DESC_BIAS_POINTER, pointerTo(2 ** 32 + alignment), 8);
      const result = new Struct(this.#table.heuristicResult.bytes);
      const [b, a, c] = plan.layouts;
      api.heuristic(this.#handle, plan.description, b, a, c, c, preference, 1, result.address, this.#count.address);
      if (this.#count.get32(0) === 0) throw new Error(`${this.#table.library.name} has no algorithm for this product`);
      plan.algorithms.set(alignment, result);
      return result;
    } finally {
      api.preferenceDestroy(preference);
    }
  }
}
