// The calls that a kernel makes on the CPU device when its launch is checked for races. print/js prints them, and
// check/kernel implements them.

/**
 * An actor is one integer that identifies who makes an access and where. From the low bits up, it packs the thread's
 * number in its block, a flag for the accesses of `t.copy`, and an index into the program's `origins`.
 */
export const THREAD_MASK = 1023;
export const ASYNC_COPY = 1024;
export const ORIGIN_SHIFT = 11;

/** What an atomic operation did, as bits. */
export enum Effect {
  /** It wrote the element. A compare-and-exchange that fails does not. */
  Writes = 1,
  /** It is a read-modify-write, so it continues the release sequence of the write before it. */
  Updates = 2,
  /** The kernel uses the value that it returns. Otherwise the operation acquires nothing for the thread. */
  Observes = 4,
  /** The element's old value matters, to the result or to the new value. */
  Reads = 8,
  /** It is atomic only among the threads of its block. */
  InBlock = 16,
}

export interface MonitoredArray {
  read(index: number, actor: number): void;
  /** A read by the load of a tile. It may come before anything that the block has done, and before what it does next. */
  readEarly(index: number, actor: number): void;
  /** `unchanged`: the element held this value already. */
  write(index: number, actor: number, unchanged: boolean): void;
  atomic(index: number, actor: number, effect: Effect): void;
}

export interface MonitoredShared extends MonitoredArray {
  /** Resets the array for a new block. */
  clear(): void;
}

export interface Monitor {
  /** One for each parameter. Undefined for a scalar, and for an array in which no hazard is possible. */
  readonly args: readonly (MonitoredArray | undefined)[];
  /** Where this kernel's origins start among those of the outermost kernel. */
  readonly firstOrigin: number;
  /**
   * Monitors a shared array. Blocks that run one after another pass the array's number as `reused`, and all get the
   * same monitor.
   */
  shared(length: number, reused: number | undefined): MonitoredShared;
  /** The accesses that follow belong to this block, which is starting or is resuming after a grid barrier. */
  enter(block: number): void;
  /** Counts one iteration of a loop by this many threads. */
  turn(threads: number): void;
  barrier(): void;
  gridBarrier(): void;
  /**
   * The threads whose entry in `waiting` is 0, or all if it is undefined, have reached an operation that needs whole
   * warps.
   */
  converge(origin: number, waiting: Int32Array | undefined): void;
  /** A warp barrier among the threads whose entry in `waiting` is 0. */
  warpBarrier(waiting: Int32Array): void;
  /** One lane's starts and strides for the tile operation at which the warps last converged. */
  tile(actor: number, places: readonly number[]): void;
  fence(thread: number, device: boolean): void;
  /** For a child that `thread` launches now. `args` has this kernel's array, if any, for each parameter of the child. */
  child(kernel: number, thread: number, blocks: number, block: number, args: Monitor['args']): Monitor;
}
