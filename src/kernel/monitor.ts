// The calls that a kernel makes on the CPU device when its launch is checked for races. print-js.ts prints them, and
// check/kernel implements them.

/**
 * An actor is one integer that says who makes an access and where: the thread's number in its block, a flag for the
 * accesses of `t.copy`, and above those the place in the program's `origins`.
 */
export const THREAD_MASK = 1023;
export const ASYNC_COPY = 1024;
export const ORIGIN_SHIFT = 11;

/** What an atomic operation did, as bits. */
export enum Effect {
  /** It wrote the element. A compare-and-exchange that fails does not. */
  Writes = 1,
  /** It is a read-modify-write, so it passes on what the write before it published. */
  Updates = 2,
  /** The kernel uses the value that it returns. Otherwise the thread has learnt nothing from it. */
  Observes = 4,
  /** The element's old value matters, to the result or to the new value. */
  Reads = 8,
}

export interface MonitoredArray {
  read(index: number, actor: number): void;
  /** `unchanged`: the element held this value already. */
  write(index: number, actor: number, unchanged: boolean): void;
  atomic(index: number, actor: number, effect: Effect): void;
}

export interface MonitoredShared extends MonitoredArray {
  /** Makes it a new block's. */
  clear(): void;
}

export interface Monitor {
  /** By parameter. Undefined for a scalar, and for an array of which nothing can be wrong. */
  readonly args: readonly (MonitoredArray | undefined)[];
  /** Where this kernel's origins start among those of the outermost kernel. */
  readonly firstOrigin: number;
  /** Blocks that run in turn give the array's number as `reused`, and get the same one each time. */
  shared(length: number, reused: number | undefined): MonitoredShared;
  /** The accesses that follow are this block's: it starts, or goes on after a grid barrier. */
  enter(block: number): void;
  /** So many threads take a turn of a loop. */
  turn(threads: number): void;
  barrier(): void;
  gridBarrier(): void;
  /** The threads for which `waiting` has 0, or else all, are at an operation that needs whole warps. */
  converge(origin: number, waiting: Int32Array | undefined): void;
  /** The same threads' accesses are ordered within each warp. */
  warpBarrier(waiting: Int32Array): void;
  /** One lane's starts and strides for the tile operation at which the warps last converged. */
  tile(actor: number, places: readonly number[]): void;
  fence(thread: number, device: boolean): void;
  /** For a child that `thread` launches now. `args` has this kernel's array, if any, for each parameter of the child. */
  child(kernel: number, thread: number, blocks: number, block: number, args: Monitor['args']): Monitor;
}
