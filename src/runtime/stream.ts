// A stream: commands run in the order they were enqueued, and after what they depend on in other streams.

import { checkDType, DTYPES, type DType, type HostArray, type HostArrays } from '../base/dtype.js';
import { dtypeOf, type Element, encodeElements, pushBits } from '../base/elements.js';
import { describe } from '../base/errors.js';
import { Kind, Mode, overlap } from '../command/command.js';
import { Kernel, type Schema } from '../kernel/kernel.js';
import { DeviceArray, Storage } from './array.js';
import { checkCount, DeviceBuffer } from './buffer.js';
import type { Context } from './context.js';
import type { Device } from './device.js';
import { type LaunchShape, launch } from './launch.js';
import { NONE, type Queue } from './queue.js';
import { recording, refuseInRecording } from './recording.js';
import { bytesOf, download, type ReadOptions, upload, type WriteSource, write } from './transfer.js';
import { OPAQUE } from './tree.js';

/** `ready` waits while a stream has this many unfinished commands, until half of them are done. */
const BACKLOG = 2048;
/** `ready` also lets the event loop turn this often, since awaiting a resolved promise does not. */
const TURN_EVERY_MS = 1;

export type LaunchArgs<S extends Schema> = {
  [Name in keyof S]: S[Name] extends `${infer D extends DType}[]` ? DeviceArray<D> | Untyped : Element | Untyped;
};

/** A tensor's dtype is known only at run time, and is checked then. */
type Untyped = DeviceArray & { readonly shape: readonly number[] };

type DTypeOf<A> = A extends Float32Array
  ? 'f32'
  : A extends Uint8Array
    ? 'u8'
    : { [D in DType]: A extends HostArrays[D] ? D : never }[DType];

function checkFlat(array: unknown, what: string): asserts array is DeviceArray {
  if (!(array instanceof DeviceArray))
    throw new TypeError(`${what} must be a buffer or a tensor, not ${describe(array)}.`);
  if (!array.contiguous) throw new TypeError(`${what} is a strided view. Pass x.copy(), which is contiguous.`);
}

const abandoned = new FinalizationRegistry<{ context: Context; queue: Queue }>(({ context, queue }) => {
  if (queue.open) context.timeline.closeQueue(queue);
});

export class Stream {
  readonly device: Device;
  /** @internal */
  readonly context: Context;
  /** @internal */
  readonly queue: Queue;
  #turnedAt = 0;

  /** @internal */
  constructor(device: Device, context: Context) {
    this.device = device;
    this.context = context;
    this.queue = context.timeline.openQueue();
    if (this.queue.allocations) abandoned.register(this, { context, queue: this.queue });
  }

  /** @internal */
  get [OPAQUE](): true {
    return true;
  }

  /** Back-pressure: resolves when the stream has room for more. Await it in loops that await nothing else. */
  get ready(): Promise<void> {
    const { unfinished } = this.queue;
    const oldest = unfinished.length >= BACKLOG ? unfinished.at(unfinished.length - BACKLOG / 2) : undefined;
    if (oldest === undefined && performance.now() - this.#turnedAt < TURN_EVERY_MS) return Promise.resolve();
    return new Promise((resolve) => {
      const turn = (): void =>
        void setImmediate(() => {
          this.#turnedAt = performance.now();
          resolve();
        });
      if (oldest) this.context.timeline.onRetire(oldest, turn);
      else turn();
    });
  }

  /** Resolves when all that has been enqueued has run. Faults surface in reads, not here. */
  finished(): Promise<void> {
    refuseInRecording('finished()');
    return this.context.finished(this.queue);
  }

  /** A buffer whose contents are undefined until they are written. */
  empty<D extends DType>(dtype: D, length: number): DeviceBuffer<D> {
    const bytes = DTYPES[checkDType(dtype)].bytes * checkCount(length, "A buffer's length");
    return new DeviceBuffer(this, Storage.allocate(this, bytes), dtype, 0, length);
  }

  zeros<D extends DType>(dtype: D, length: number): DeviceBuffer<D> {
    const buffer = this.empty(dtype, length);
    this.fill(buffer, 0);
    return buffer;
  }

  /** A buffer with a copy of the data, taken before this returns. With a `dtype`, the values are converted to it. */
  upload<A extends HostArray>(data: A): DeviceBuffer<DTypeOf<A>>;
  upload<D extends DType = 'f32'>(data: ArrayLike<Element>, options?: { dtype?: D }): DeviceBuffer<D>;
  upload(data: ArrayLike<Element>, options: { dtype?: DType } = {}): DeviceBuffer {
    if (!dtypeOf(data) && !Array.isArray(data)) {
      throw new TypeError(`upload takes a typed array or an array of numbers, not ${describe(data)}.`);
    }
    const dtype = checkDType(options.dtype ?? dtypeOf(data) ?? 'f32');
    const bytes = bytesOf(encodeElements(dtype, data));
    const buffer = this.empty(dtype, data.length);
    const { context, queue } = this;
    const recorder = recording.current;
    if (recorder === undefined) {
      upload(context, queue, buffer.storage.allocation, 0, bytes);
    } else if (bytes.length > 0) {
      // The data goes up once, and each replay starts from a copy of it.
      const constant = new Storage(context, context.allocator.allocate(this.device.main.queue, bytes.length));
      upload(context, this.device.main.queue, constant.allocation, 0, bytes);
      recorder.constant(constant, buffer);
    }
    return buffer;
  }

  /** Uploads in chunks, into the start of `target`. The source must not change until this resolves. */
  write(target: DeviceArray, source: WriteSource): Promise<void> {
    refuseInRecording('write');
    checkFlat(target, 'The target of write');
    target.check(this.context, 'The target of write');
    return write(this.context, this.queue, target, source);
  }

  /** The data as it is at this call. Rejects with `DeviceFault` if it depends on a command that failed. */
  download<D extends DType>(source: DeviceArray<D>, options?: ReadOptions): Promise<HostArrays[D]> {
    checkFlat(source, 'The source of download');
    const range = source.use(this.context, Mode.Read, 'The source of a read');
    return download(this.context, this.queue, range, source.dtype, options?.signal) as Promise<HostArrays[D]>;
  }

  /** Copies between arrays of one type and length that do not overlap. */
  copy<D extends DType>(target: DeviceArray<D>, source: DeviceArray<D>): void {
    checkFlat(target, 'The target of copy');
    checkFlat(source, 'The source of copy');
    if (target.dtype !== source.dtype || target.extent !== source.extent) {
      throw new RangeError(
        `Cannot copy ${source.dtype}[${source.extent}] into ${target.dtype}[${target.extent}]. Use view() to match them.`,
      );
    }
    const from = source.use(this.context, Mode.Read, 'The source of copy');
    const to = target.use(this.context, Mode.Overwrite, 'The target of copy');
    if (from.memory === to.memory && overlap(from, to)) {
      if (from.offset === to.offset) return;
      throw new RangeError('The source and target of copy overlap. Copy through a third buffer.');
    }
    if (from.bytes > 0) this.context.submit(this.queue, Kind.Copy, undefined, [from, to], NONE);
  }

  fill(target: DeviceArray, value: Element): void {
    checkFlat(target, 'The target of fill');
    const values = [DTYPES[target.dtype].bytes as number];
    pushBits(values, target.dtype, value, 'The value of fill');
    const use = target.use(this.context, Mode.Overwrite, 'The target of fill');
    if (use.bytes > 0) this.context.submit(this.queue, Kind.Fill, undefined, [use], values);
  }

  launch<S extends Schema>(kernel: Kernel<S>, shape: LaunchShape, args: LaunchArgs<S>): void {
    if (!(kernel instanceof Kernel)) throw new TypeError(`launch takes what kernel() gives, not ${describe(kernel)}.`);
    launch(this.context, this.queue, kernel.program, shape, args);
  }

  /** Frees all that was made on this stream. Work that is enqueued still runs. */
  free(): void {
    const { context, queue } = this;
    if (queue.allocations === undefined) throw new Error('The main stream lasts until its device is closed.');
    if (!queue.open) return;
    for (const allocation of queue.allocations) context.allocator.free(allocation);
    context.timeline.closeQueue(queue);
  }

  [Symbol.dispose](): void {
    this.free();
  }

  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return `Stream(${this.queue.id || 'main'} on ${this.device.name})`;
  }
}
