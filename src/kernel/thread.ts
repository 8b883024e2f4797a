// The types that an editor sees inside a kernel. None of this exists at run time: kernels are compiled, not called.

import type { DType, NarrowFloat } from '../base/dtype.js';

/** A scalar, a vector such as `f32x3`, or a matrix such as `f32x4x4`. */
type Item = DType | `${DType}x${number}` | `${DType}x${number}x${number}`;

/** An object among the types is a struct. */
export type Schema = { [name: string]: Item | `${Item}[]` | Schema };

/** 64-bit integers are typed as numbers too, so that they mix with literals as they do in the compiled kernel. */
export type Scalar<D extends DType> = D extends 'bool' ? boolean : number;

export interface KernelArray<T = number> {
  [index: number]: T;
  readonly length: number;
}

export interface LocalArray<T = number> extends KernelArray<T>, Iterable<T> {
  /** The first four elements. */
  x: T;
  y: T;
  z: T;
  w: T;
}

/** A local array with operators. TypeScript allows those only on numbers, so this is typed as one too. */
export type Vector = number & LocalArray;

/** A small matrix of floats, whose items are its rows. Like a vector, it is typed as a number too. */
export type Matrix = number & KernelArray<Vector> & Iterable<Vector> & MatrixMethods;

interface MatrixMethods {
  /** The same as `*`, with the result's type. A vector is a column. */
  mul(other: Matrix): Matrix;
  mul(column: KernelArray): Vector;
  mul(scale: number): Matrix;
  transpose(): Matrix;
  determinant(): number;
  /** A singular matrix gives infinities or NaN. */
  inverse(): Matrix;
  trace(): number;
}

/** A thread's own sequence of random numbers. Each call moves on by one draw. */
export interface RandomGenerator {
  /** An f32 from 0 up to, but not including, 1. */
  uniform(): number;
  /** An f32 with mean 0 and deviation 1. */
  normal(): number;
  /** An i32 from 0 up to, but not including, `bound`. */
  integer(bound: number): number;
  /** A u32 of 32 random bits. */
  word(): number;
}

/** A vector, a constant list, or the result of an operator on those, which TypeScript takes for a number. */
type VectorLike = ArrayLike<number> | number;

/** A vector of booleans. TypeScript takes a comparison of vectors for one boolean. */
type Mask = ArrayLike<number | boolean> | number | boolean;

/** A lane's eight elements of a 16×16 accumulator of f32. */
export type Tile = LocalArray;

/** An argument seen as an array of several axes, from which tiles are loaded and to which they are stored. */
export interface View {
  readonly [viewBrand]: true;
}
declare const viewBrand: unique symbol;

export type TileSides = readonly [rows: number, columns: number] | readonly number[];

export type ChildShape = { readonly threads: number } | { readonly blocks: number; readonly block: number };

type ItemOf<T> = T extends DType
  ? Scalar<T>
  : T extends `${DType}x${number}x${number}`
    ? Matrix
    : T extends `${DType}x${number}`
      ? Vector
      : never;

export type KernelArgs<S extends Schema> = {
  readonly [K in keyof S]: S[K] extends `${infer T}[]`
    ? KernelArray<ItemOf<T>>
    : S[K] extends Schema
      ? KernelArgs<S[K]>
      : ItemOf<S[K]>;
};

export interface Coordinates {
  readonly x: number;
  readonly y: number;
  readonly z: number;
}

interface Cast<T> {
  (value: Matrix): Matrix;
  (value: ArrayLike<number | boolean>): Vector;
  (value: number | bigint | boolean): T;
}

type Casts = { readonly [D in DType]: Cast<Scalar<D>> };

/** Updates `array[index]` indivisibly, and returns what it held before. */
type AtomicUpdate = (array: KernelArray, index: number, value: number) => number;

/** A kernel's second parameter: the thread's coordinates, and the operations that JavaScript lacks. */
export interface Thread extends Casts {
  /** This thread's coordinates in the whole launch. */
  readonly global: Coordinates;
  /** This thread's coordinates in its block, like CUDA's `threadIdx`. */
  readonly local: Coordinates;
  /** This block's coordinates in the launch, like CUDA's `blockIdx`. */
  readonly block: Coordinates;
  readonly blockSize: Coordinates;
  readonly blocks: Coordinates;
  readonly threads: Coordinates;
  /** This thread's index in its warp. */
  readonly lane: number;
  /** This warp's index in its block. */
  readonly warp: number;
  readonly warpSize: number;

  /** Converts to the type of indices, which is 64 bits wide when the launch needs that. */
  readonly index: Cast<number>;
  /** Reads the same bits as another type of the same width. */
  bitcast(value: number, dtype: 'i32' | 'u32' | 'f32' | 'i64' | 'u64' | 'f64' | NarrowFloat): number;
  erf(x: number): number;
  /** In f32, two instructions on a GPU. Its error is 2 ulp and 1.2 more for each unit of |x|, and results under 2⁻¹²⁶ may be zero. */
  fastExp(x: number): number;
  /** Two to the power of `x`. In f32, one instruction on a GPU, with an error of 2 ulp. Results under 2⁻¹²⁶ may be zero. */
  fastExp2(x: number): number;
  rsqrt(x: number): number;
  fma(a: number, b: number, c: number): number;
  /** The high 32 bits of the product of two u32. */
  mulHi(a: number, b: number): number;
  /** How many bits of an integer are set. */
  popCount(value: number): number;
  /** The number of the lowest bit that is set, or the integer's width if there is none. */
  trailingZeros(value: number): number;
  /**
   * The generator for a seed and a position, which is the thread's number in the launch unless it is given. `draws` skips
   * that many. A seed of 64 bits may be given as its two words.
   */
  random(
    seed: number | bigint | { readonly low: number; readonly high: number },
    position?: number,
    draws?: number,
  ): RandomGenerator;

  /** An array that the block's threads share. It starts with arbitrary contents. With no length, it fills the launch's `sharedBytes`. */
  shared<D extends DType>(dtype: D, length?: number): KernelArray<Scalar<D>>;
  /** An array of this thread's own, zeroed. */
  array<D extends DType>(dtype: D, length: number): LocalArray<Scalar<D>>;
  /** Copies `count` elements from `index` to a local array, in one access where alignment allows. */
  load<T>(array: KernelArray<T>, index: number, count: number): LocalArray<T>;
  /** Copies a local array to `array` from `index`, in one access where alignment allows. */
  store<T>(array: KernelArray<T>, index: number, values: KernelArray<T>): void;
  /** Starts copying `count` elements of an argument to a shared array. They are there after the next `barrier()`. */
  copy<T>(shared: KernelArray<T>, to: number, array: KernelArray<T>, from: number, count: number): void;

  /**
   * A vector of these elements, or a copy of a vector. TypeScript types `a + b` as a number, so wrap it in this to use
   * it as a vector.
   */
  vector(...values: number[] | [KernelArray]): Vector;
  dot(a: VectorLike, b: VectorLike): number;
  cross(a: VectorLike, b: VectorLike): Vector;
  /** The Euclidean length. */
  norm(vector: VectorLike): number;
  /** The vector scaled to a length of 1. Zero stays zero. */
  normalize(vector: VectorLike): Vector;
  /** Takes each element from `yes` where `mask` holds, and from `no` elsewhere. Any of them may be a scalar. */
  select(mask: Mask, yes: ArrayLike<number>, no: VectorLike): Vector;
  select(mask: Mask, yes: VectorLike, no: ArrayLike<number>): Vector;
  select(mask: Mask, yes: number, no: number): number;
  any(mask: Mask): boolean;
  all(mask: Mask): boolean;
  /** A matrix of this shape, with these elements row by row, or zeros. */
  matrix(rows: number, columns: number, elements?: VectorLike): Matrix;
  /** A matrix with these rows, or a copy of a matrix. Wrap the result of an operator in this to use it as a matrix. */
  matrix(...rows: VectorLike[] | [ArrayLike<VectorLike>]): Matrix;
  identity(size: number): Matrix;
  /** The matrix of the products `a[i] * b[j]`. */
  outer(a: VectorLike, b: VectorLike): Matrix;

  /** Sees an argument as an array of 2 to 5 axes. By default it is dense. The last of any `strides` is 1. */
  view(
    array: KernelArray<unknown>,
    shape: readonly number[],
    options?: { strides?: readonly number[]; offset?: number },
  ): View;
  /**
   * Loads the tile that starts at `at` and spans the view's last two axes, with zeros past the edges and from row
   * `rows` on. In a loop, up to `stages` loads are under way at once. A tile is typed as a number, since all
   * arithmetic on numbers works on each of its elements.
   */
  loadTile(
    view: View,
    at: readonly number[],
    shape: TileSides,
    options?: { stages?: number; rows?: number; streamed?: boolean },
  ): number;
  /** Loads a tile from the subscripts that `find` gives for the start of each `run` of columns. A negative one gives zeros. */
  gatherTile(
    array: KernelArray<unknown>,
    shape: TileSides,
    find: (row: number, column: number) => number,
    options?: { run?: number; stages?: number },
  ): number;
  /** Stores the part of a tile that is inside the view, and before row `rows`. */
  storeTile(view: View, at: readonly number[], tile: number | boolean, options?: { rows?: number }): void;
  /** Stores the accumulator of one warp. */
  storeTile(array: KernelArray, at: number, stride: number, tile: Tile): void;
  /** A tile of one value, by default an f32 zero. */
  tile(shape: TileSides, value?: number): number;
  /** A zeroed 16×16 accumulator of one warp. Every lane calls `mma` and `storeTile`, with the same arguments. */
  tile(): Tile;
  /** A tile of [count, 1] that holds each row's number, and one of [1, count] that holds each column's. */
  rows(count: number): number;
  columns(count: number): number;
  /** The matrix product of two tiles, plus `sum`. With `tf32`, operands of f32 may be rounded to 11 bits. */
  matmul(a: number, b: number, sum?: number, options?: { tf32?: boolean }): number;
  transpose(tile: number): number;
  /** A tile of one column, from all the columns of each row. */
  rowSum(tile: number | boolean): number;
  rowMin(tile: number): number;
  rowMax(tile: number): number;
  /** Chooses how many warps of 32 threads share each tile: 4, 8, 12 or 16. */
  warps(count: number): void;

  /** Adds a·b to `tile`, for row-major 16×16 tiles of f16 or bf16 that start at `aAt` and `bAt`. */
  mma(tile: Tile, a: KernelArray, aAt: number, aStride: number, b: KernelArray, bAt: number, bStride: number): void;
  /** Adds a·bᵀ, where `a` has 16 rows of `terms` elements, and `b` has `bRows`. Those two are constants. */
  mmaTransposed(
    tile: Tile,
    a: KernelArray,
    aAt: number,
    aStride: number,
    b: KernelArray,
    bAt: number,
    bStride: number,
    terms: number,
    bRows?: number,
  ): void;

  /** Starts one of the kernel's `kernels`, and does not wait for it. */
  launch<S extends Schema>(child: { readonly schema: S }, shape: ChildShape, args: KernelArgs<S>): void;

  /** Waits for every thread of the block, and makes their writes visible. */
  barrier(): void;
  /** A barrier for the lanes of the warp. Shuffles and warp reductions do not order memory. */
  warpBarrier(): void;
  /** Waits for every thread of the launch, and makes their writes visible. */
  gridBarrier(): void;
  /**
   * A memory fence for threads that signal through an atomic. The writer calls it before the atomic, and the reader
   * after.
   */
  fence(): void;
  /** Like `fence`, for the threads of this block only. */
  fenceBlock(): void;
  /** The `value` of another lane, taken modulo the warp's size. */
  shuffle<T extends number | boolean>(value: T, lane: number): T;
  /** The `value` of lane `t.lane ^ mask`, or this thread's own if there is no such lane. */
  shuffleXor<T extends number | boolean>(value: T, mask: number): T;
  /** The `value` of lane `t.lane - delta`, or this thread's own if there is no such lane. */
  shuffleUp<T extends number | boolean>(value: T, delta: number): T;
  /** The `value` of lane `t.lane + delta`, or this thread's own if there is no such lane. */
  shuffleDown<T extends number | boolean>(value: T, delta: number): T;

  /** Every lane of the warp calls these, and each gets the result. */
  warpSum(value: number | boolean): number;
  warpMin(value: number): number;
  warpMax(value: number): number;
  /** The sum over this lane and those before it. */
  warpScan(value: number | boolean): number;
  /** A u64 whose bit `i` is set if `vote` is true in lane `i`. */
  ballot(vote: boolean | number): number;
  warpAny(vote: boolean | number): boolean;
  warpAll(vote: boolean | number): boolean;
  /** Every thread of the block calls these, and each gets the result. They are barriers too. */
  blockSum(value: number | boolean): number;
  blockMin(value: number): number;
  blockMax(value: number): number;
  blockAny(vote: boolean | number): boolean;
  blockAll(vote: boolean | number): boolean;
  /** The sum over this thread and those before it in the block, with x counting fastest. */
  blockScan(value: number | boolean): number;

  /** Reads from memory every time, so it sees what other threads store. */
  atomicLoad(array: KernelArray, index: number): number;
  atomicStore(array: KernelArray, index: number, value: number): void;
  readonly atomicAdd: AtomicUpdate;
  readonly atomicSub: AtomicUpdate;
  readonly atomicMin: AtomicUpdate;
  readonly atomicMax: AtomicUpdate;
  readonly atomicAnd: AtomicUpdate;
  readonly atomicOr: AtomicUpdate;
  readonly atomicXor: AtomicUpdate;
  readonly atomicExchange: AtomicUpdate;
  /** Stores `value` if the element equals `expected`, and returns what it held before. */
  atomicCompareExchange(array: KernelArray, index: number, expected: number, value: number): number;

  /** Nanoseconds from an arbitrary start, as an i64. */
  clock(): number;
  /** Prints a line on the host, with each `{}` of the literal `format` replaced by a value. Takes up to 8. */
  print(format: string, ...values: (number | boolean)[]): void;
  /** Faults if `condition` is false, and goes on. The integers `value`, `bound` and `row` are reported with the fault. */
  assert(condition: boolean, message: string, value?: number, bound?: number, row?: number): void;
}

export type Helper = (...args: never[]) => unknown;
export type Helpers = Record<string, Helper>;
/** An object is typed loosely, since TypeScript would match no interface to a stricter type. */
export type Constants = Record<string, number | boolean | bigint | DType | object>;
