// The types that an editor sees inside a kernel. None of this exists at run time: kernels are compiled, not called.

import type { DType, NarrowFloat } from '../base/dtype.js';

export type Schema = Record<string, DType | `${DType}[]`>;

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

/** A local array with `+ - * /`. TypeScript allows those only on numbers, so this is typed as one too. */
export type Vector = number & LocalArray;

/** A lane's eight elements of a 16×16 accumulator of f32. */
export type Tile = LocalArray;

export type ChildShape = { readonly threads: number } | { readonly blocks: number; readonly block: number };

export type KernelArgs<S extends Schema> = {
  readonly [K in keyof S]: S[K] extends `${infer D extends DType}[]`
    ? KernelArray<Scalar<D>>
    : S[K] extends DType
      ? Scalar<S[K]>
      : never;
};

export interface Coordinates {
  readonly x: number;
  readonly y: number;
  readonly z: number;
}

type Casts = { readonly [D in DType]: (value: number | bigint | boolean) => Scalar<D> };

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
  index(value: number | bigint | boolean): number;
  /** Reads the same bits as another type of the same width. */
  bitcast(value: number, dtype: 'i32' | 'u32' | 'f32' | 'i64' | 'u64' | 'f64' | NarrowFloat): number;
  erf(x: number): number;
  /** In f32, two instructions on a GPU. Its error is 2 ulp and 1.2 more for each unit of |x|, and results under 2⁻¹²⁶ may be zero. */
  fastExp(x: number): number;
  rsqrt(x: number): number;
  fma(a: number, b: number, c: number): number;
  /** The high 32 bits of the product of two u32. */
  mulHi(a: number, b: number): number;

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
  dot(a: KernelArray | number, b: KernelArray | number): number;

  /** A zeroed accumulator. Every lane of the warp calls `mma` and `storeTile`, with the same arguments. */
  tile(): Tile;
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
  storeTile(array: KernelArray, at: number, stride: number, tile: Tile): void;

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
  /** Every thread of the block calls these, and each gets the result. They are barriers too. */
  blockSum(value: number | boolean): number;
  blockMin(value: number): number;
  blockMax(value: number): number;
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
export type Constants = Record<string, number | boolean | bigint | DType>;
