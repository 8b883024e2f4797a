// The typed form of a kernel: plain data that the analyses annotate and the printers read.

import { DTYPES, type DType, type NarrowFloat } from '../base/dtype.js';
import type { SharedTile, TileCall, Tiled, Tiling } from './tiles.js';

/** The types that arithmetic is done in. `index` is i32, or i64 in the wide variant. */
export type Type = 'bool' | 'i32' | 'u32' | 'index' | 'i64' | 'u64' | 'f32' | 'f64';

/** Element types that are only stored, and compute in i32 or f32. */
export type SmallType = 'i8' | 'u8' | 'i16' | 'u16' | NarrowFloat;

export const FLOAT_FUNCTIONS = [
  ...['sqrt', 'cbrt', 'exp', 'expm1', 'log', 'log1p', 'log2', 'log10'],
  ...['sin', 'cos', 'tan', 'asin', 'acos', 'atan', 'sinh', 'cosh', 'tanh'],
] as const;

/** These take and give u32. Each is a support function of its name in both printers. */
const WORD_FUNCTIONS = ['pair_f16', 'pair_bf16', 'pairFma_f16', 'pairFma_bf16', 'andOr', 'pickBytes'] as const;

export const isWordFunction = (operator: string): boolean => (WORD_FUNCTIONS as readonly string[]).includes(operator);

export type Comparison = 'lt' | 'le' | 'eq' | 'ne';
/** Integer only. `quot` rounds towards zero. */
export type Division = 'quot' | 'floorDiv' | 'ceilDiv';

/**
 * Operands have the result's type, except: a comparison's share another; a shift's count is i32; `select` starts
 * with a bool; `cast` and `bitcast` take any. `and`, `or` and `select` evaluate only the operands they need.
 */
export type Operator =
  | ('add' | 'sub' | 'mul' | 'div' | 'rem' | 'neg' | 'abs' | 'sign' | 'min' | 'max')
  | ('bitAnd' | 'bitOr' | 'bitXor' | 'shl' | 'shr' | 'clz' | 'popCount' | 'mulHi')
  | (
      | 'floor'
      | 'ceil'
      | 'trunc'
      | 'round'
      | 'pow'
      | 'atan2'
      | 'hypot'
      | 'erf'
      | 'fastExp'
      | 'fastExp2'
      | 'rsqrt'
      | 'fma'
    )
  | ('not' | 'and' | 'or' | 'select' | 'cast' | 'bitcast')
  | (typeof FLOAT_FUNCTIONS)[number]
  | (typeof WORD_FUNCTIONS)[number]
  | Comparison
  | Division;

export type Axis = 0 | 1 | 2;
export type Extent = 'global' | 'local' | 'block' | 'blockSize' | 'blocks' | 'threads';
export type Geometry = Extent | 'lane' | 'warp' | 'warpSize';

/** The `site` of an access that needs no check. */
export const PROVED = -1;

export interface Access {
  readonly array: number;
  /** Of any integer type. */
  readonly index: Expression;
  site: number;
  /** The access's index in the program's `origins`, unless the array is local. */
  readonly origin?: number;
}

export interface Constant {
  readonly kind: 'constant';
  readonly type: Type;
  /** A bigint for i64 and u64, unless loose. An f32 is rounded when printed. */
  readonly value: number | bigint | boolean;
  /**
   * If set, `type` is only a default, and the expression that uses the constant may choose another. Only the front end
   * reads this.
   */
  readonly loose?: boolean;
}

export interface Operation {
  readonly kind: 'operation';
  readonly type: Type;
  readonly operator: Operator;
  readonly operands: readonly Expression[];
  readonly loose?: boolean;
  /**
   * Set if analysis proved that a sum, difference or product does not overflow, or that a division is of a non-negative
   * by a positive.
   */
  plain?: boolean;
}

/** Expressions have no side effects, though a load can fault. */
export type Expression =
  | Constant
  | Operation
  | { readonly kind: 'variable'; readonly type: Type; readonly id: number }
  | { readonly kind: 'parameter'; readonly type: Type; readonly id: number }
  | { readonly kind: 'geometry'; readonly type: 'index'; readonly name: Geometry; readonly axis: Axis }
  | { readonly kind: 'length'; readonly type: 'index'; readonly array: number }
  | { readonly kind: 'load'; readonly type: Type; readonly access: Access }
  /** The operand as it would be after a store to `dtype` and a load; with `bits`, the float that those bits encode. */
  | {
      readonly kind: 'narrow';
      readonly type: Type;
      readonly dtype: SmallType;
      readonly operand: Expression;
      readonly bits?: boolean;
    };

export type AtomicOperator =
  'add' | 'min' | 'max' | 'bitAnd' | 'bitOr' | 'bitXor' | 'exchange' | 'compareExchange' | 'load' | 'store';

export interface Loop {
  readonly kind: 'loop';
  readonly test: Expression;
  readonly body: Statement[];
  /** The most iterations that the loop can run, if that is a known constant. */
  turns?: number;
  /** Whether a GPU's compiler must unroll it, or must not. Otherwise the printer decides. */
  readonly unroll?: boolean;
}

/**
 * A vector load or store, which moves a whole local array from or to `array` at `index`. With `to`, it instead copies
 * from `array` to that index of the shared array `local`. `body` does the same element by element.
 */
export interface Vector {
  readonly kind: 'vector';
  readonly direction: 'load' | 'store' | 'copy';
  readonly to?: Expression;
  readonly array: number;
  readonly index: Expression;
  readonly local: number;
  readonly body: Statement[];
  /** A power of two that is proved to divide `index`. */
  multiple: number;
  /** It loads 16-bit floats as they are, two to each u32 of `local`. */
  readonly paired?: boolean;
  /** It loads weights, which are read only once. */
  readonly streamed?: boolean;
}

export interface Atomic {
  readonly kind: 'atomic';
  readonly operator: AtomicOperator;
  readonly target: number;
  readonly access: Access;
  /** Constants or variables. */
  readonly operands: readonly Expression[];
}

/** Combines the variable `source`, which nothing else uses, over a warp or a block. A scan is inclusive. */
export interface Collective {
  readonly kind: 'collective';
  readonly scope: 'warp' | 'block';
  readonly operator: 'add' | 'min' | 'max';
  readonly scan: boolean;
  /** It sums u64 of which each is 0 or its lane's own bit, as one instruction of a GPU does. */
  readonly ballot?: boolean;
  readonly origin: number;
  readonly target: number;
  readonly source: number;
}

/** Starts one of the program's `kernels`, along x. Sets the i32 `target` to the device's error, or 0. */
export interface Launch {
  readonly kind: 'launch';
  readonly kernel: number;
  readonly target: number;
  /** Positive i32. */
  readonly blocks: Expression;
  readonly block: Expression;
  readonly threads: Expression;
  /** In the child's schema order: a scalar, or the number of an array. */
  readonly args: readonly (Expression | number)[];
}

/**
 * The side of a tensor-core tile, and how many of its elements each lane holds. As in PTX's mma.m16n8k16, element i of
 * lane 4g + q (modulo 32) is at row g + 4 * (i & 2) and column 2q + (i & 1) + 2 * (i & 4).
 */
export const TILE = { side: 16, perLane: 8 } as const;

/**
 * A row-major tile in memory, as a start and a stride of type `index`. The surrounding statements have checked its
 * bounds.
 */
export interface TilePlace {
  readonly array: number;
  readonly at: Expression;
  readonly stride: Expression;
  readonly origin: number;
}

/**
 * Adds the matmul of two `places` to an accumulator, or stores the accumulator in one place. `tile` is a local array of
 * f32.
 */
export interface TileStatement {
  readonly kind: 'mma' | 'storeTile';
  readonly tile: number;
  readonly places: readonly TilePlace[];
  /** Set where the second place is transposed: the length of the rows of both, and how many the second has. */
  readonly transposed?: { readonly terms: number; readonly rows: number };
  /** Set where the places are local arrays of words, with pairs of this type, and the accumulator has 8 columns. */
  readonly held?: DType;
}

/** Every `break`, `continue` and `return` is an `exit` from an enclosing `block`, and helpers are inlined. */
export type Statement =
  | Loop
  | Vector
  | Atomic
  | { readonly kind: 'assign'; readonly target: number; readonly value: Expression }
  | { readonly kind: 'store'; readonly access: Access; readonly value: Expression; readonly accumulates?: boolean }
  | { readonly kind: 'zero'; readonly array: number }
  | { readonly kind: 'if'; readonly test: Expression; readonly yes: Statement[]; readonly no: Statement[] }
  | { readonly kind: 'block'; readonly label: number; readonly body: Statement[] }
  | { readonly kind: 'exit'; readonly label: number }
  | Collective
  | Launch
  | TileStatement
  | Tiled
  | TileCall
  /** The race check does not count one that is `internal` to a tile's operation. */
  | { readonly kind: 'barrier'; readonly internal?: boolean }
  | { readonly kind: 'warpBarrier'; readonly origin: number }
  /** Sets the bool `target` if it gave up waiting. */
  | { readonly kind: 'gridBarrier'; readonly target: number }
  | { readonly kind: 'fence'; readonly scope: 'block' | 'device' }
  | { readonly kind: 'clock'; readonly target: number }
  | { readonly kind: 'print'; readonly print: number; readonly values: readonly Expression[] }
  /**
   * A warp shuffle. Reads the variable `source`, which nothing else uses, from `lane` (an i32), or from this lane if
   * that one does not exist.
   */
  | {
      readonly kind: 'shuffle';
      readonly target: number;
      readonly source: number;
      readonly lane: Expression;
      readonly origin: number;
    }
  | Failure;

export interface Failure {
  readonly kind: 'fail';
  site: number;
  readonly value: Expression;
  readonly bound: Expression;
  /** An i32: the row of a batch that the fault reports. */
  readonly row?: Expression;
}

export interface Parameter {
  readonly name: string;
  readonly dtype: DType;
  readonly array: boolean;
  /** For an array of vectors or matrices, the shape of each. */
  readonly shape?: readonly number[];
  readonly reads: boolean;
  readonly writes: boolean;
  readonly accumulates: boolean;
  /** `byThread`: every thread stores element `t.global.x`, and none reads the array. */
  readonly whole: 'always' | 'byThread' | 'no';
}

/** How a schema groups parameters, which are given by their numbers. */
export type Form =
  | { readonly kind: 'plain'; readonly parameter: number }
  | { readonly kind: 'vector'; readonly shape: readonly number[]; readonly parameters: readonly number[] }
  | { readonly kind: 'struct'; readonly fields: readonly (readonly [name: string, form: Form])[] };

export type ArrayInfo = {
  readonly name: string;
  readonly dtype: DType;
} /** With `lengthParameter`, that i32 scalar gives the array's length, and its memory may be longer. */ & (
  | { readonly space: 'global'; readonly parameter: number; readonly lengthParameter?: number }
  /** The launch gives the size of a `dynamic` array, and its `length` here is 0. */
  | {
      readonly space: 'shared' | 'local';
      readonly length: number;
      readonly dynamic?: boolean;
      readonly tile?: SharedTile;
      /** Its elements are of the type `index`, whatever `dtype` says. */
      readonly indices?: boolean;
    }
  /** A table from the kernel's constants, which is only read. */
  | {
      readonly space: 'constant';
      readonly length: number;
      readonly dynamic?: false;
      readonly values: readonly (number | bigint)[];
    }
);

export interface Variable {
  readonly name: string;
  type: Type;
}

/** Counted from 1, in `file` if there is one, else in the function's own text. */
export interface Position {
  readonly line: number;
  readonly column: number;
  readonly file?: string;
  readonly text: string;
}

export interface Site extends Position {
  readonly kind: 'index' | 'assert';
  readonly argument?: string;
  readonly message?: string;
  /** Its faults name a row. */
  readonly hasRow?: boolean;
  /** The child kernel's name, for a site in a child. */
  readonly kernel?: string;
}

/**
 * A source position that the race check can report: an access to an argument or a shared array, or an operation of a
 * whole warp.
 */
export interface Origin extends Position {
  readonly kernel: string;
  /** The name of the array, at an access. */
  readonly array?: string;
  /** It is the load of a tile, which may happen at any time from the start of its block. */
  readonly early?: boolean;
  /** The kernel declares that its races are intended. */
  readonly allowRaces?: boolean;
}

export interface Print {
  /** The literal text around each value, so one more than there are values. Never print it into code. */
  readonly parts: readonly string[];
  readonly dtypes: readonly DType[];
}

/** Limits that let the GPU's compiler trade registers for occupancy. */
export interface Tuning {
  /** The most threads that a block may have. */
  readonly maxThreads?: number;
  /** How many blocks should fit on one multiprocessor. Needs `maxThreads`. */
  readonly minBlocks?: number;
  /** The most registers that a thread may use. */
  readonly maxRegisters?: number;
}

/** Sizes that are promised to hold for every launch. All are along x. */
export interface Promises {
  readonly block?: number;
  readonly blocks?: number;
  readonly threads?: number;
  /** The least length of each array. */
  readonly lengths?: Readonly<Record<string, number>>;
}

export interface Code {
  readonly arrays: readonly ArrayInfo[];
  /** Each is assigned before it is read. */
  readonly variables: readonly Variable[];
  readonly body: Statement[];
}

/** A kernel that another launches, with where its sites, origins and prints start among its parent's. */
export interface Child {
  readonly program: Program;
  readonly firstSite: number;
  readonly firstOrigin: number;
  readonly firstPrint: number;
}

export interface Program extends Code, Tuning {
  /** The user's text: never print it into code. */
  readonly name: string;
  readonly entry: string;
  /** Where `kernel` was called, in the code that is running. */
  readonly caller?: { readonly file: string; readonly line: number; readonly column: number };
  readonly params: readonly Parameter[];
  /** Set if the schema has structs, vectors or matrices, so that a launch's arguments are not its parameters. */
  readonly form?: Form;
  /** Uses barriers, shuffles or shared memory, so every block must be whole. */
  readonly needsBlocks: boolean;
  /** Freshet wrote its text, as it does for tensor ops. */
  readonly generated?: boolean;
  /** It is one of Freshet's own, whether generated or written by hand. */
  readonly own?: boolean;
  /** The promised size of a block. */
  readonly block?: number;
  /** Uses the tiles of a single warp, so its blocks must be whole warps. */
  readonly warpTiles?: boolean;
  /** Set if it uses block tiles, which fix `block`. */
  readonly tiling?: Tiling;
  /** Has a grid barrier, so all its blocks must run at once. */
  readonly cooperative: boolean;
  /** Has a shared array whose size the launch gives. */
  readonly dynamicShared: boolean;
  /**
   * The arrays, by their index among the kernel's arrays, whose tiles it can load while the previous kernel is still
   * running.
   */
  readonly streamed?: readonly number[];
  /** Launches kernels, so its C needs relocatable device code and the device runtime. */
  readonly children: boolean;
  /** The kernels that it launches. */
  readonly kernels?: readonly Child[];
  /** The kernel's own sites, followed by its children's. The origins and the prints are in the same order. */
  readonly sites: readonly Site[];
  readonly origins: readonly Origin[];
  readonly prints: readonly Print[];
}

export function computeType(dtype: DType): Type {
  return DTYPES[dtype].compute;
}

export function isDynamic(array: ArrayInfo): boolean {
  return array.space === 'shared' && array.dynamic === true;
}

export function isSmall(dtype: DType): dtype is SmallType {
  return DTYPES[dtype].compute !== dtype;
}

export function isReal(type: Type): type is 'f32' | 'f64' {
  return type === 'f32' || type === 'f64';
}

export function isLong(type: Type): type is 'i64' | 'u64' {
  return type === 'i64' || type === 'u64';
}

/** The part of a user's name that may go into printed code, after a prefix that makes it unique. */
export function safeName(name: string): string {
  return name.slice(0, 48).replace(/[^A-Za-z0-9]+/g, '_');
}
