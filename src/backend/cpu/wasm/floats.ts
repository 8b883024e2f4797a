// Vector code for each float type: arithmetic, and moving between elements as stored and the type that sums them.

import type { DType } from '../../../base/dtype.js';
import { type Code, encodeModule } from './encoding.js';
import { validates } from './engine.js';
import { f32x4, f64x2, i16x8, i32, i32x4, v128 } from './instructions.js';
import { type Declare, type Local, procedure, set } from './procedure.js';

export const ZERO = v128.repeat(0);

type Operations = Pick<typeof f64x2, 'add' | 'sub' | 'mul' | 'div' | 'abs' | 'eq' | 'lt' | 'pmin' | 'pmax' | 'madd'>;

/** Vectors of f32 or f64. */
export interface Arithmetic extends Omit<Operations, 'madd'> {
  readonly bytes: number;
  readonly lanes: number;
  /** a × b + c, fused where the engine can. */
  multiplyAdd(a: Code, b: Code, c: Code): Code;
  loadSplat(address: Code, offset?: number): Code;
  /** Into the first lane, with zeros in the others. */
  loadOne(address: Code, offset?: number): Code;
  storeOne(address: Code, value: Code, offset?: number): Code;
}

/** Statements that move elements, either one or a group: as many as fill two vectors once they are wide. */
export interface Elements {
  readonly wide: Arithmetic;
  loadGroup(into: readonly Local[], address: Code): Code;
  /** Into the first lane, with zeros in the others. */
  loadOne(into: Local, address: Code): Code;
  storeGroup(address: Code, low: Code, high: Code): Code;
  storeOne(address: Code, value: Code): Code;
}

const FUSES = validates(
  encodeModule([procedure('probe', [], (_, local) => set(local('v128'), f32x4.madd(ZERO, ZERO, ZERO)))]),
);

function operations(all: Operations): Operations & Pick<Arithmetic, 'multiplyAdd'> {
  return { ...all, multiplyAdd: FUSES ? all.madd : (a, b, c) => all.add(c, all.mul(a, b)) };
}

const SINGLE: Arithmetic = {
  bytes: 4,
  lanes: 4,
  ...operations(f32x4),
  loadSplat: v128.load32Splat,
  loadOne: v128.load32Zero,
  storeOne: v128.store32,
};

const DOUBLE: Arithmetic = {
  bytes: 8,
  lanes: 2,
  ...operations(f64x2),
  loadSplat: v128.load64Splat,
  loadOne: v128.load64Zero,
  storeOne: v128.store64,
};

function asStored(wide: Arithmetic): Elements {
  return {
    wide,
    loadGroup: ([low, high], address) => [set(low, v128.load(address)), set(high, v128.load(address, 16))],
    loadOne: (into, address) => set(into, wide.loadOne(address)),
    storeGroup: (address, low, high) => [v128.store(address, low), v128.store(address, high, 16)],
    storeOne: wide.storeOne,
  };
}

export interface HalfFormat {
  /** Four f32 from eight halves. `join` interleaves the wanted four of its operands' 16-bit lanes, low bits first. */
  widen(halves: Code, join: (low: Code, high: Code) => Code): Code;
  /** Rounds four f32 that are not NaN to nearest even, each into the low bits of its lane. */
  round(value: Code): Code;
  /** Past this many rows of a matmul, packing costs less than widening the right operand again for each tile. */
  readonly mostThinRows: number;
}

const powerOfTwo = (exponent: number): Code => v128.repeat((127 + exponent) << 23);

const BF16: HalfFormat = {
  mostThinRows: 12,
  widen: (halves, join) => join(ZERO, halves),
  round(value) {
    const odd = v128.and(i32x4.shrU(value, 16), v128.repeat(1));
    return i32x4.shrU(i32x4.add(i32x4.add(value, v128.repeat(0x7fff)), odd), 16);
  },
};

const F16: HalfFormat = {
  mostThinRows: 4,
  widen(halves, join) {
    const exponent = v128.repeat(0x7c007c00);
    const notFinite = v128.and(i16x8.eq(v128.and(halves, exponent), exponent), v128.repeat(0x70007000));
    const high = v128.or(v128.and(i16x8.shrS(halves, 3), v128.repeat(0x8fff8fff)), notFinite);
    // Scaling corrects the exponent's bias, even for subnormals.
    return f32x4.mul(join(i16x8.shl(halves, 13), high), powerOfTwo(112));
  },
  round(value) {
    // What is too large overflows here, to infinity.
    const size = f32x4.mul(f32x4.mul(f32x4.abs(value), powerOfTwo(112)), powerOfTwo(-110));
    // Adding a power of two whose last place equals the f16's last place makes the processor do the rounding.
    const exponent = i32x4.maxS(v128.and(value, v128.repeat(0x7f800000)), powerOfTwo(-14));
    const sum = f32x4.add(size, v128.and(i32x4.add(exponent, v128.repeat(15 << 23)), v128.repeat(0x7f800000)));
    const bits = i32x4.add(v128.and(i32x4.shrU(sum, 13), v128.repeat(0x7c00)), v128.and(sum, v128.repeat(0xfff)));
    return v128.or(bits, v128.and(i32x4.shrU(value, 16), v128.repeat(0x8000)));
  },
};

/** The narrow floats that vector code can convert. Any other runs as JavaScript, and its matmuls as the fallback kernel. */
export const HALF_FORMATS: Readonly<Partial<Record<DType, HalfFormat>>> = { f16: F16, bf16: BF16 };

export const VECTOR_TYPES: readonly string[] = ['f32', 'f64', ...Object.keys(HALF_FORMATS)];

const joinFirst = (low: Code, high: Code): Code => v128.shuffle(low, high, [0, 8, 1, 9, 2, 10, 3, 11]);
const joinLast = (low: Code, high: Code): Code => v128.shuffle(low, high, [4, 12, 5, 13, 6, 14, 7, 15]);

/** The engine computes a repeated expression once, so only what comes from memory is put in locals. */
function asHalves({ widen, round }: HalfFormat, local: Declare): Elements {
  const [first, second] = [local('v128'), local('v128')];
  const narrow = (value: Code): Code => v128.bitselect(v128.repeat(0x7fff), round(value), f32x4.ne(value, value));
  return {
    wide: SINGLE,
    loadGroup: ([low, high], address) => [
      set(first, v128.load(address)),
      set(low, widen(first, joinFirst)),
      set(high, widen(first, joinLast)),
    ],
    loadOne: (into, address) => [
      set(first, i32x4.replace(ZERO, 0, i32.load16U(address))),
      set(into, widen(first, joinFirst)),
    ],
    storeGroup: (address, low, high) => [
      set(first, low),
      set(second, high),
      v128.store(address, i16x8.narrowU(narrow(first), narrow(second))),
    ],
    storeOne: (address, value) => [set(first, value), v128.store16(address, narrow(first))],
  };
}

/** For use within the one procedure that `local` belongs to. */
export function elementsOf(dtype: DType, local: Declare): Elements {
  const format = HALF_FORMATS[dtype];
  return format ? asHalves(format, local) : asStored(dtype === 'f32' ? SINGLE : DOUBLE);
}

/** The columns of a square of two or four vectors. */
export function transpose(rows: readonly Code[]): Code[] {
  const halves = (a: Code, b: Code): Code[] => [v128.shuffle(a, b, [0, 2]), v128.shuffle(a, b, [1, 3])];
  if (rows.length === 2) return halves(rows[0], rows[1]);
  return [
    [0, 4, 1, 5],
    [2, 6, 3, 7],
  ].flatMap((lanes) => halves(v128.shuffle(rows[0], rows[1], lanes), v128.shuffle(rows[2], rows[3], lanes)));
}

/** Combines a vector's lanes, and leaves the result in all of them. */
export function foldLanes(wide: Arithmetic, combine: Arithmetic['add'], vector: Local): Code {
  const fold = (lanes: readonly number[]): Code => set(vector, combine(vector, v128.shuffle(vector, vector, lanes)));
  return [fold([2, 3, 0, 1]), wide.lanes === 4 ? fold([1, 0, 3, 2]) : []];
}
