// What buffers and tensors have in common: a handle on typed device memory, and its lifetime.

import { DTYPES, type DType } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { eachStepIn, type Sliced } from '../../base/slices.js';
import { Listable } from '../../base/system/weak-list.js';
import { Kind, Mode } from '../../command/command.js';
import type { Context } from '../context.js';
import { recording, refuseInRecording } from '../graph/recording.js';
import type { Allocation } from '../memory/memory.js';
import { NONE, Use } from '../order/stream-state.js';
import { leavesOf, OPAQUE, refusePromise } from '../tree.js';
import type { Device } from './device.js';
import type { Stream } from './stream.js';

/**
 * An allocation, as shared by its handles. Commands never hold a `Storage`, so it can be collected as soon as its
 * handles are unreachable.
 */
export class Storage extends Listable {
  readonly context: Context;
  readonly allocation: Allocation;
  /** Made inside a recording, so that it has no memory of its own. */
  readonly virtual: boolean;
  handles = 0;
  /** Counts writes in place, for gradients that need the old value. */
  version = 0;
  /** If it was made to hold a JavaScript number, this is the number, so that a kernel can still take it as a scalar. */
  number: number | undefined;
  /** Set for memory that is borrowed from another device, which may be reading it too. */
  readOnly = false;

  constructor(context: Context, allocation: Allocation) {
    super();
    this.context = context;
    this.allocation = allocation;
    this.virtual = allocation.stream === undefined;
    if (!this.virtual) context.collector.watch(this);
  }

  static allocate(stream: Stream, bytes: number): Storage {
    if (!Number.isSafeInteger(bytes)) throw new RangeError(`An array of ${bytes} bytes is past the limit of 2⁵³.`);
    return new Storage(stream.context, stream.context.allocate(stream.state, bytes));
  }

  /** Notes a write in place. */
  write(what: string): void {
    if (this.readOnly)
      throw new TypeError(`${what} was borrowed to be read, and cannot be written. Borrow it with 'readwrite'.`);
    this.version++;
  }

  release(): void {
    if (--this.handles === 0 && !this.virtual) this.context.allocator.free(this.allocation);
  }
}

/** What the innermost scope has made. */
let made: DeviceArray[] | undefined;

export abstract class DeviceArray<D extends DType = DType> {
  readonly dtype: D;
  /** The stream that it was made on, or moved to. */
  readonly stream: Stream;
  /** @internal */
  readonly storage: Storage;
  /** @internal In elements. */
  readonly offset: number;
  #freed = false;
  readonly #lender: DeviceArray | undefined;

  /** @internal An array with a `lender` owns nothing, and is valid for as long as that one is. */
  constructor(stream: Stream, storage: Storage, dtype: D, offset: number, lender?: DeviceArray) {
    this.dtype = dtype;
    this.stream = stream;
    this.storage = storage;
    this.offset = offset;
    this.#lender = lender;
    if (lender) return;
    storage.handles++;
    made?.push(this);
  }

  get device(): Device {
    return this.stream.device;
  }

  get freed(): boolean {
    return this.#freed || !this.storage.allocation.live || (this.#lender?.freed ?? false);
  }

  /** @internal The handle that keeps its memory. */
  get owner(): DeviceArray {
    return this.#lender?.owner ?? this;
  }

  /** @internal The number of elements from its first to its last, including any gaps. */
  abstract get extent(): number;

  /** @internal Whether its elements lie in order with no gaps. */
  abstract get contiguous(): boolean;

  /** @internal */
  get [OPAQUE](): true {
    return true;
  }

  /**
   * Safe to call at once, since the memory is reused only after its last use has finished. Freeing twice does nothing.
   */
  free(): void {
    if (this.#freed) return;
    this.#freed = true;
    if (this.#lender === undefined) this.storage.release();
  }

  [Symbol.dispose](): void {
    this.free();
  }

  /** Lets reads of this data succeed again, whatever a fault has left in it. */
  clearFault(): void {
    refuseInRecording('clearFault');
    const { context, state } = this.stream;
    context.submit(state, Kind.Marker, undefined, [this.use(context, Mode.Overwrite, 'The array')], NONE);
  }

  /** @internal Throws unless the array can be used on this device. */
  check(context: Context, what: string): void {
    const { storage } = this;
    if (this.freed) {
      throw new Error(
        storage.virtual && !storage.allocation.live
          ? `${what} was made inside compile, a graph or a branch, and exists only there. Return it, or assign it to a tensor made outside.`
          : `${what} is used after free(). It was freed by free(), "using", a scope, or the freeing of its stream.`,
      );
    }
    recording.current?.capture(this);
    if (storage.context !== context) {
      throw new Error(
        `${what} is on ${storage.context.info.name}, another device than this work's (${context.info.name}). Move it with x.to(device), or stream.copy.`,
      );
    }
  }

  /** @internal */
  use(context: Context, mode: Mode, what: string): Use {
    this.check(context, what);
    const { bytes } = DTYPES[this.dtype];
    if (mode & Mode.Write) this.storage.write(what);
    return new Use(this.storage.allocation, this.offset * bytes, this.extent * bytes, mode);
  }
}

export function checkFlat(array: unknown, what: string): asserts array is DeviceArray {
  if (!(array instanceof DeviceArray))
    throw new TypeError(`${what} must be a buffer or a tensor, not ${describe(array)}.`);
  if (!array.contiguous) throw new TypeError(`${what} is a strided view. Pass x.copy(), which is contiguous.`);
}

function collecting<T>(list: DeviceArray[] | undefined, body: () => T): T {
  const outer = made;
  made = list;
  try {
    return body();
  } finally {
    made = outer;
  }
}

/** What `body` makes belongs to no scope. */
export function unscoped<T>(body: () => T): T {
  return collecting(undefined, body);
}

/** Runs `fn`, then frees the buffers and tensors that it made and did not return. */
export function scope<T>(fn: () => T): T {
  const list: DeviceArray[] = [];
  let kept: DeviceArray | Set<DeviceArray> | undefined;
  try {
    const result = collecting(list, fn);
    refusePromise(result, 'scope');
    kept =
      result instanceof DeviceArray ? result.owner : new Set(leavesOf(result, DeviceArray).map(({ owner }) => owner));
    return result;
  } finally {
    for (let i = 0; i < list.length; i++) {
      if (kept instanceof Set ? kept.has(list[i]) : kept === list[i]) made?.push(list[i]);
      else list[i].free();
    }
  }
}

/** As `scope`, for work that pauses. */
export function* scopeInSlices<T>(work: Sliced<T>): Sliced<T> {
  const list: DeviceArray[] = [];
  let result: T | undefined;
  try {
    result = yield* eachStepIn((step) => collecting(list, step), work);
    return result;
  } finally {
    scope(() => {
      for (const array of list) made?.push(array);
      return result;
    });
  }
}
