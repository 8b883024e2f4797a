// Matmuls through cuBLASLt or hipBLASLt.

import { DTYPES, isFp8 } from '../../../base/dtype.js';
import type { Work } from '../../../command/command.js';
import type { Matmul, MatrixStrides } from '../../../command/library-calls.js';
import { pointerTo, Struct } from '../../native.js';
import { padded } from '../memory/workspace.js';
import type { Library, LibraryHost, Plan, Planner } from './library.js';
import { EPILOGUES, findLt, type Lt, type LtTable } from './lt.js';
import { realignedBytes, withRealigned } from './realigned.js';

const MOST_WORKSPACE_BYTES = 32 << 20;
const MOST_BATCH = 65535;
const FP8_FROM_ARCH = 89;
const FP8_ALIGNMENT_BYTES = 16;

/** The least alignment that the library may have algorithms for. */
function leastAlignment({ dtype }: Matmul): number {
  return isFp8(dtype) ? FP8_ALIGNMENT_BYTES : DTYPES[dtype].bytes;
}

interface Operand {
  readonly transposed: boolean;
  readonly leading: number;
}

/**
 * The library is column-major, so it sees a row-major matrix as its transpose. Returns undefined if the strides fit
 * neither layout.
 */
function operand({ row, column }: MatrixStrides, rows: number, columns: number): Operand | undefined {
  if ((column === 1 || columns === 1) && (row >= columns || rows === 1)) {
    return { transposed: false, leading: rows === 1 ? columns : row };
  }
  if ((row === 1 || rows === 1) && (column >= rows || columns === 1)) {
    return { transposed: true, leading: columns === 1 ? rows : column };
  }
  return undefined;
}

/** Zero, then one as f32, then one as f64. */
const SCALES = new Struct(24).set32(8, 0x3f800000).set32(20, 0x3ff00000);
const count = new Struct(4);

interface Blas extends LibraryHost {
  readonly api: Lt;
  readonly table: LtTable;
  readonly handle: number;
}

class MatmulPlan implements Plan {
  readonly #blas: Blas;
  readonly #call: Matmul;
  readonly #description: number;
  readonly #layouts: readonly [b: number, a: number, c: number];
  /** The chosen algorithm for each alignment that the operands have in common. */
  readonly #algorithms = new Map<number, Struct>();

  /** Row-major C = A B is column-major Cᵀ = Bᵀ Aᵀ, so the operands change places. */
  constructor(blas: Blas, call: Matmul) {
    const { api, table, driver } = blas;
    const { dtype, batch, m, n, k } = call;
    const LT = table.constants;
    const compute = dtype === 'f64' ? LT.COMPUTE_64F : (call.tf32 && LT.COMPUTE_32F_FAST_TF32) || LT.COMPUTE_32F;
    const scale = DTYPES[DTYPES[dtype].compute].blas as number;
    const description = driver.resources.create(api.descriptionCreate, api.descriptionDestroy, compute, scale);
    if (call.epilogue) api.descriptionSet(description, LT.MATMUL_DESC_EPILOGUE, pointerTo(EPILOGUES[call.epilogue]), 4);
    const layout = (strides: MatrixStrides, rows: number, columns: number, attribute?: number): number => {
      const { transposed, leading } = operand(strides, rows, columns) as Operand;
      if (attribute !== undefined)
        api.descriptionSet(description, attribute, pointerTo(transposed ? LT.OP_T : LT.OP_N), 4);
      const extent = transposed ? [rows, columns] : [columns, rows];
      const type = DTYPES[attribute === undefined ? call.result : dtype].blas as number;
      const handle = driver.resources.create(api.layoutCreate, api.layoutDestroy, type, ...extent, leading);
      if (batch > 1) {
        api.layoutSet(handle, LT.MATRIX_LAYOUT_BATCH_COUNT, pointerTo(batch), 4);
        api.layoutSet(handle, LT.MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, pointerTo(strides.batch), 8);
      }
      return handle;
    };
    this.#blas = blas;
    this.#call = call;
    this.#description = description;
    this.#layouts = [
      layout(call.b, k, n, LT.MATMUL_DESC_TRANSA),
      layout(call.a, m, k, LT.MATMUL_DESC_TRANSB),
      layout({ batch: m * n, row: n, column: 1 }, m, n),
    ];
  }

  workspaceBytes(work: Work): number {
    const bytes = this.#algorithmOf(work).get64(this.#blas.table.heuristicResult.workspaceBytes);
    return isFp8(this.#call.dtype) ? padded(bytes) + realignedBytes(this.#blas, work, FP8_ALIGNMENT_BYTES) : bytes;
  }

  enqueue(stream: number, work: Work, workspace: number): void {
    const algorithm = this.#algorithmOf(work);
    const spare = workspace + padded(algorithm.get64(this.#blas.table.heuristicResult.workspaceBytes));
    withRealigned(this.#blas, stream, work, { alignment: leastAlignment(this.#call), spare }, (addresses) =>
      this.#multiply(stream, algorithm, addresses, workspace),
    );
  }

  #multiply(stream: number, algorithm: Struct, [a, b, third, c = third]: readonly number[], workspace: number): void {
    const { api, table, handle } = this.#blas;
    const description = this.#description;
    if (this.#call.epilogue)
      api.descriptionSet(description, table.constants.MATMUL_DESC_BIAS_POINTER, pointerTo(third), 8);
    const zero = SCALES.address;
    const one = zero + (this.#call.dtype === 'f64' ? 16 : 8);
    const [bLayout, aLayout, cLayout] = this.#layouts;
    const bytes = algorithm.get64(table.heuristicResult.workspaceBytes);
    const operands = [one, b, bLayout, a, aLayout, zero, c, cLayout, c, cLayout];
    api.matmul(handle, description, ...operands, algorithm.address, workspace, bytes, stream);
  }

  destroy(): void {
    for (const handle of [this.#description, ...this.#layouts]) this.#blas.driver.resources.destroy(handle);
  }

  #algorithmOf({ accesses }: Work): Struct {
    let bits = 256;
    for (const range of accesses) bits |= this.#blas.memory.address(range);
    const alignment = Math.max(bits & -bits, leastAlignment(this.#call));
    return this.#algorithms.get(alignment) ?? this.choose(alignment);
  }

  /** Throws if the library has no algorithm for operands of this alignment. */
  choose(alignment: number): Struct {
    const { api, table, driver, handle } = this.#blas;
    const { dtype, epilogue } = this.#call;
    const LT = table.constants;
    const preference = driver.resources.create(api.preferenceCreate, api.preferenceDestroy);
    const prefer = (attribute: number, value: number, bytes: number): void =>
      api.preferenceSet(preference, attribute, pointerTo(value), bytes);
    try {
      prefer(LT.MATMUL_PREF_MAX_WORKSPACE_BYTES, MOST_WORKSPACE_BYTES, 8);
      // Partial sums must not be rounded to 16 bits.
      if (DTYPES[dtype].bytes < 4 && LT.MATMUL_PREF_REDUCTION_SCHEME_MASK && LT.REDUCTION_SCHEME_COMPUTE_TYPE)
        prefer(LT.MATMUL_PREF_REDUCTION_SCHEME_MASK, LT.REDUCTION_SCHEME_COMPUTE_TYPE, 4);
      for (let i = 0; i < 4 && LT.MATMUL_PREF_MIN_ALIGNMENT_A_BYTES; i++)
        prefer(LT.MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, alignment, 4);
      // The heuristic looks at the bias's address only for its alignment.
      if (epilogue)
        api.descriptionSet(this.#description, LT.MATMUL_DESC_BIAS_POINTER, pointerTo(2 ** 32 + alignment), 8);
      const result = new Struct(table.heuristicResult.bytes);
      const [b, a, c] = this.#layouts;
      api.heuristic(handle, this.#description, b, a, c, c, preference, 1, result.address, count.address);
      if (count.get32(0) === 0) throw new Error(`${table.library.name} has no algorithm for this matmul`);
      this.#algorithms.set(alignment, result);
      return result;
    } finally {
      driver.resources.destroy(preference);
    }
  }
}

function plan(blas: Blas, call: Matmul): Plan | undefined {
  const { dtype, batch, m, n, k, a, b } = call;
  if (dtype === 'bf16' && (blas.info.arch ?? 80) < 80) return undefined;
  if (batch > MOST_BATCH || Math.max(m, n, k, a.row, a.column, b.row, b.column) >= 2 ** 31) return undefined;
  const [left, right] = [operand(a, m, k), operand(b, k, n)];
  if (!left || !right) return undefined;
  if (isFp8(dtype)) {
    const steps = [k, 2 * n, left.leading, right.leading, ...(batch > 1 ? [a.batch, b.batch] : [])];
    if ((blas.info.arch ?? 0) < FP8_FROM_ARCH || steps.some((bytes) => bytes % FP8_ALIGNMENT_BYTES !== 0))
      return undefined;
  }
  const planned = new MatmulPlan(blas, call);
  try {
    // An algorithm for the worst alignment would serve any other.
    if (!blas.table.complete || call.epilogue || isFp8(dtype)) planned.choose(leastAlignment(call));
    return planned;
  } catch (error) {
    planned.destroy();
    throw error;
  }
}

export function ltLibrary(table: LtTable): Library<Matmul, Lt> {
  return {
    spec: table.library,
    serves: ['matmul'],
    accepts: ({ dtype, streams }) => DTYPES[dtype].blas !== undefined && !streams,
    find: (driverVersion) => findLt(table, driverVersion),
    open(api, host): Planner<Matmul> {
      const blas = { ...host, api, table, handle: host.driver.resources.create(api.create, api.destroy) };
      return { plan: (call) => plan(blas, call) };
    },
  };
}
