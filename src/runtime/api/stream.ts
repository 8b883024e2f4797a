// A stream: commands run in the order they were enqueued, and after what they depend on in other streams.

import { checkDType, DTYPES, type DType, type HostArray, type HostArrays } from '../../base/dtype.js';
import { CHOOSE_DTYPE, checkSuitsF32, dtypeOf, type Element, encodeElements, pushBits } from '../../base/elements.js';
import { describe } from '../../base/errors.js';
import type { Length } from '../../base/length.js';
import { checkOptions } from '../../base/options.js';
import { Kind, Mode, NO_HANDLE, overlap } from '../../command/command.js';
import type { LibraryCall } from '../../command/library-calls.js';
import { Kernel, type Schema } from '../../kernel/kernel.js';
import { flatArguments } from '../../kernel/schema.js';
import type { Context } from '../context.js';
import { borrow, copyAcross, waitAcross } from '../distributed/peers.js';
import { recording, refuseInRecording, watchers } from '../graph/recording.js';
import { type CallArrays, callOrLaunch, type GivenLaunch } from '../library-call.js';
import { bytesOf, download, type ReadOptions, upload } from '../memory/transfer.js';
import { type WriteSource, write } from '../memory/write.js';
import { NONE, type StreamState } from '../order/stream-state.js';
import { OPAQUE } from '../tree.js';
import { checkFlat, type DeviceArray, Storage } from './array.js';
import { checkCount, DeviceBuffer } from './buffer.js';
import { type HostAccesses, hostCallback } from './callback.js';
import type { Device } from './device.js';
import { type EventOptions, StreamEvent } from './event.js';
import { type AdoptOptions, adopt, checkHandle, type LendOptions, type Lent, lend } from './foreign.js';
import { HostBuffer, type Side, UnifiedBuffer } from './host-buffer.js';
import { headerOf, type LaunchShape, launch } from './launch.js';

/** `ready` waits while a stream has this many unfinished commands, until half of them are done. */
const BACKLOG = 2048;
/** `ready` also lets the event loop turn this often, since awaiting a resolved promise does not. */
const TURN_EVERY_MS = 1;

export interface StreamOptions {
  /** With 'manual', this stream's commands wait for other streams only where `wait` says so. */
  ordering?: 'derived' | 'manual';
  /** The device starts a high-priority stream's work first. */
  priority?: 'normal' | 'high';
  /** Another library's CUDA stream to run on, which must outlive this one's work. */
  handle?: bigint | number;
}

function choice<T>(name: string, value: T | undefined, ...choices: [T, T]): boolean {
  if (value !== undefined && !choices.includes(value)) {
    throw new RangeError(`A stream's ${name} is ${choices.map(describe).join(' or ')}, not ${describe(value)}.`);
  }
  return value === choices[1];
}

/**
 * A union type, as in `Kernel<Schema>`, accepts whatever any of its members accepts. The launch checks the rest at run
 * time.
 */
type LaunchArg<T> = [T] extends [DType]
  ? Element | Length | Untyped
  : ValueArg<T> | ([DTypeIn<T>] extends [never] ? never : DeviceArray<DTypeIn<T>> | Untyped);

type DTypeIn<T> = T extends `${infer D extends DType}[]`
  ? D
  : T extends `${infer D extends DType}x${string}[]`
    ? D
    : never;

type ValueArg<T> = T extends DType
  ? Element | Length | Untyped
  : T extends Schema
    ? LaunchArgs<T>
    : T extends `${string}[]`
      ? never
      : ArrayLike<Element | Untyped | ArrayLike<Element | Untyped>>;

export type LaunchArgs<S extends Schema> = { [Name in keyof S]: LaunchArg<S[Name]> };

/** A tensor's dtype is known only at run time, and is checked then. */
type Untyped = DeviceArray & { readonly shape: readonly number[] };

type DTypeOf<A> = A extends Float32Array
  ? 'f32'
  : A extends Uint8Array
    ? 'u8'
    : { [D in DType]: A extends HostArrays[D] ? D : never }[DType];

const abandoned = new FinalizationRegistry<{ context: Context; state: StreamState }>(({ context, state }) => {
  if (state.open) context.timeline.closeStream(state);
});

export class Stream {
  readonly device: Device;
  /** @internal */
  readonly context: Context;
  /** @internal */
  readonly state: StreamState;
  #turnedAt = 0;

  /** @internal */
  constructor(device: Device, context: Context, options: StreamOptions = {}) {
    checkOptions(options, ['ordering', 'priority', 'handle'], 'stream');
    const manual = choice('ordering', options.ordering, 'derived', 'manual');
    const high = choice('priority', options.priority, 'normal', 'high');
    const handle = options.handle === undefined ? NO_HANDLE : checkHandle(context, options.handle, 'A stream handle');
    if (handle >= 0 && handle <= 2) throw new RangeError("CUDA's default streams cannot be adopted. Create a stream.");
    this.device = device;
    this.context = context;
    this.state = context.timeline.openStream({ high, handle }, manual);
    if (this.state.allocations) abandoned.register(this, { context, state: this.state });
  }

  /** @internal */
  get [OPAQUE](): true {
    return true;
  }

  /** Back-pressure: resolves when the stream has room for more. Await it in loops that await nothing else. */
  get ready(): Promise<void> {
    const { unfinished } = this.state;
    const oldest = unfinished.length >= BACKLOG ? unfinished.at(unfinished.length - BACKLOG / 2) : undefined;
    if (oldest === undefined && performance.now() - this.#turnedAt < TURN_EVERY_MS) return Promise.resolve();
    const turn = (): Promise<void> =>
      new Promise((resolve) =>
        setImmediate(() => {
          this.#turnedAt = performance.now();
          resolve();
        }),
      );
    return oldest ? this.context.timeline.retirement(oldest).then(turn) : turn();
  }

  /** Resolves when all that has been enqueued has run. Faults surface in reads, not here. */
  finished(): Promise<void> {
    refuseInRecording('finished()');
    return this.context.finished(this.state);
  }

  /** Records an event after all the commands enqueued so far. */
  record(options?: EventOptions): StreamEvent {
    return new StreamEvent(this, options);
  }

  /** Holds this stream's later commands until the event, which may be another device's. */
  wait(event: StreamEvent): void {
    if (!(event instanceof StreamEvent)) throw new TypeError(`wait takes what record() gives, not ${describe(event)}.`);
    if (event.stream.context !== this.context) {
      waitAcross(this, event.stream.context, event.command);
      return;
    }
    this.context.admit(this.state);
    if (!recording.current) this.context.timeline.waitFor(this.state, event.command);
  }

  /**
   * Runs `fn` on the JavaScript thread once the stream gets here, and holds the stream until it has settled. So it is an
   * error for `fn` to await this stream's later work.
   */
  callback<T>(fn: () => T | PromiseLike<T>, accesses?: HostAccesses): Promise<T> {
    return hostCallback(this.context, this.state, fn, accesses);
  }

  /** A buffer whose contents are undefined until they are written. */
  empty<D extends DType>(dtype: D, length: number): DeviceBuffer<D> {
    const buffer = this.allocate(dtype, length);
    this.context.markUndefined(this.state, buffer.storage.allocation);
    return buffer;
  }

  /** @internal As `empty`, for a caller that is about to write all of it. */
  allocate<D extends DType>(dtype: D, given: number): DeviceBuffer<D> {
    const [{ bytes }, length] = [DTYPES[checkDType(dtype)], checkCount(given, "A buffer's length")];
    return new DeviceBuffer(this, Storage.allocate(this, bytes * length), dtype, 0, length);
  }

  zeros<D extends DType>(dtype: D, length: number): DeviceBuffer<D> {
    const buffer = this.allocate(dtype, length);
    this.fill(buffer, 0);
    return buffer;
  }

  /** Host memory that the device copies at full speed, and that kernels can use too. It starts as zeros. */
  pinned<D extends DType>(dtype: D, length: number): HostBuffer<D> {
    return HostBuffer.allocate(this, dtype, length);
  }

  /** Memory that moves between the host and the device on demand. Its contents are undefined until they are written. */
  unified<D extends DType>(dtype: D, length: number): UnifiedBuffer<D> {
    return UnifiedBuffer.allocate(this, dtype, length);
  }

  /** Starts moving unified memory, to save the page faults of its next use. */
  prefetch(buffer: DeviceArray, to: Side = 'device'): void {
    UnifiedBuffer.prefetch(this, buffer, to);
  }

  /** Another library's device memory as a buffer. Freeing the buffer leaves the memory to its owner. */
  adopt<D extends DType>(pointer: bigint | number, dtype: D, length: number, options?: AdoptOptions): DeviceBuffer<D> {
    return adopt(this, pointer, dtype, length, options);
  }

  /** Lets `fn` enqueue another library's work on these arrays, at this place in the stream. */
  lend<T>(arrays: readonly DeviceArray[], fn: (lent: Lent) => T | PromiseLike<T>, options?: LendOptions): Promise<T> {
    return lend(this, arrays, fn, options);
  }

  /**
   * Lets `fn` enqueue work on this device that uses another device's memory in place. The buffer passed to `fn` is
   * valid only until it returns.
   */
  borrow<D extends DType, T>(
    array: DeviceArray<D>,
    access: 'read' | 'readwrite',
    fn: (borrowed: DeviceBuffer<D>) => T,
  ): T {
    return borrow(this, array, access, fn as (borrowed: DeviceBuffer) => T);
  }

  /** A buffer with a copy of the data, taken before this returns. With a `dtype`, the values are converted to it. */
  upload<A extends HostArray>(data: A): DeviceBuffer<DTypeOf<A>>;
  upload<D extends DType = 'f32'>(data: ArrayLike<Element>, options?: { dtype?: D }): DeviceBuffer<D>;
  upload(data: ArrayLike<Element>, options: { dtype?: DType } = {}): DeviceBuffer {
    if (!dtypeOf(data) && !Array.isArray(data)) {
      throw new TypeError(`upload takes a typed array or an array of numbers, not ${describe(data)}.`);
    }
    const dtype = checkDType(options.dtype ?? dtypeOf(data) ?? 'f32');
    if (options.dtype === undefined && Array.isArray(data))
      for (const element of data) checkSuitsF32(element, 'upload: an element', CHOOSE_DTYPE);
    const bytes = bytesOf(encodeElements(dtype, data));
    const buffer = this.allocate(dtype, data.length);
    const { context, state } = this;
    const recorder = recording.current;
    if (recorder === undefined) {
      upload(context, state, buffer.storage.allocation, 0, bytes);
    } else if (bytes.length > 0) {
      // The data is uploaded once, and each replay starts from a copy of it.
      const constant = new Storage(context, context.allocator.allocate(this.device.main.state, bytes.length));
      upload(context, this.device.main.state, constant.allocation, 0, bytes);
      recorder.constant(constant, buffer);
    }
    return buffer;
  }

  /**
   * Uploads in chunks, into the start of `target`. It takes its place in the stream at this call, so later commands
   * need not await it. The source must not change until this resolves. If the source changes or throws, `target` is
   * marked as faulted.
   */
  write(target: DeviceArray, source: WriteSource): Promise<void> {
    refuseInRecording('write');
    checkFlat(target, 'The target of write');
    target.check(this.context, 'The target of write');
    return write(this, target, source);
  }

  /** The data as it is at this call. Rejects with `DeviceFault` if it depends on a command that failed. */
  download<D extends DType>(source: DeviceArray<D>, options?: ReadOptions): Promise<HostArrays[D]> {
    checkFlat(source, 'The source of download');
    const range = source.use(this.context, Mode.Read, 'The source of a read');
    return download(this.context, this.state, range, options?.as ?? source.dtype, options?.signal) as Promise<
      HostArrays[D]
    >;
  }

  /** Copies between arrays of one type and length that do not overlap. The source may be on another device. */
  copy<D extends DType>(target: DeviceArray<D>, source: DeviceArray<D>): void {
    checkFlat(target, 'The target of copy');
    checkFlat(source, 'The source of copy');
    if (target.dtype !== source.dtype || target.extent !== source.extent) {
      throw new RangeError(
        `Cannot copy ${source.dtype}[${source.extent}] into ${target.dtype}[${target.extent}]. Use view() to match them.`,
      );
    }
    if (source.storage.context !== this.context) {
      copyAcross(this, target, source);
      return;
    }
    const from = source.use(this.context, Mode.Read, 'The source of copy');
    const to = target.use(this.context, Mode.Overwrite, 'The target of copy');
    if (from.memory === to.memory && overlap(from, to)) {
      if (from.offset === to.offset) return;
      throw new RangeError('The source and target of copy overlap. Copy through a third buffer.');
    }
    watchers.command?.('copy', [from, to]);
    if (from.bytes > 0) this.context.submit(this.state, Kind.Copy, undefined, [from, to], NONE);
  }

  fill(target: DeviceArray, value: Element): void {
    checkFlat(target, 'The target of fill');
    const values = [DTYPES[target.dtype].bytes as number];
    pushBits(values, target.dtype, value, 'The value of fill');
    const use = target.use(this.context, Mode.Overwrite, 'The target of fill');
    watchers.command?.('fill', [use]);
    if (use.bytes > 0) this.context.submit(this.state, Kind.Fill, undefined, [use], values);
  }

  launch<S extends Schema>(kernel: Kernel<S>, shape: LaunchShape, args: LaunchArgs<S>): void {
    if (!(kernel instanceof Kernel)) throw new TypeError(`launch takes what kernel() gives, not ${describe(kernel)}.`);
    const header = headerOf(this.context, kernel);
    launch(this.context, this.state, header, shape, flatArguments(header, args));
  }

  /** @internal Runs a library's call on these arrays, or the launches if no library takes it. Either way it is one command. */
  callOrLaunch(call: LibraryCall, arrays: CallArrays, launches: readonly GivenLaunch[]): void {
    callOrLaunch(this.context, this.state, call, arrays, launches);
  }

  /** Frees all that was made on this stream. Work that is enqueued still runs. */
  free(): void {
    const { context, state } = this;
    if (state.allocations === undefined) throw new Error('The main stream lasts until its device is closed.');
    if (!state.open) return;
    for (const allocation of state.allocations) context.allocator.free(allocation);
    context.timeline.closeStream(state);
  }

  [Symbol.dispose](): void {
    this.free();
  }

  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return `Stream(${this.state.id || 'main'} on ${this.device.name})`;
  }
}
