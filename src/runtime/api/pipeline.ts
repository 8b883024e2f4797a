// Streams data through upload, compute and download side by side, a chunk at a time, in bounded memory.

import { DTYPES, type DType, type HostArray, widened } from '../../base/dtype.js';
import { dtypeOf } from '../../base/elements.js';
import { describe } from '../../base/errors.js';
import { Mode } from '../../command/command.js';
import { refuseInRecording } from '../graph/recording.js';
import { Sampled } from '../memory/sampled.js';
import { rejectIfFaulted } from '../memory/transfer.js';
import { Lease } from '../order/lease.js';
import type { Use } from '../order/stream-state.js';
import { checkFlat, type DeviceArray, scope, unscoped } from './array.js';
import { checkCount, DeviceBuffer } from './buffer.js';
import type { Device } from './device.js';
import { HostBuffer } from './host-buffer.js';
import type { Stream } from './stream.js';

export interface PipelineOptions {
  /** A pinned buffer, which is the fastest; a typed array; or chunks as they come. */
  from: HostBuffer | HostArray | Iterable<HostArray> | AsyncIterable<HostArray>;
  /**
   * Where the results go. An array receives them end to end. A function is called with each in order, and is awaited.
   * Without this, results are dropped.
   */
  to?: HostBuffer | HostArray | ((result: HostArray, index: number) => unknown);
  /**
   * The number of elements in a chunk. Chunks from an iterable are used as they are, unless this is given and they are
   * longer.
   */
  chunkLength?: number;
  /** Chunks under way at once: 3 by default. */
  depth?: number;
  signal?: AbortSignal;
}

export interface PipelineChunk {
  /** The stream to launch on. Tensors made from the input are on it already. */
  readonly stream: Stream;
  readonly index: number;
  /** The index of the chunk's first element in the whole input. */
  readonly offset: number;
}

/** Returns the chunk's result, if it has one. Every other array that it makes is freed. */
export type PipelineStage = (input: DeviceBuffer, chunk: PipelineChunk) => DeviceArray | undefined;

type Part = DeviceBuffer | HostArray;

/** The options as they are run, with aliases for the pinned buffers. */
interface Plan extends Pick<PipelineOptions, 'depth' | 'signal'> {
  readonly parts: AsyncGenerator<() => Part>;
  readonly to: DeviceBuffer | PipelineOptions['to'];
}

/**
 * Default chunk sizes. Unpinned memory is copied by the JavaScript thread, so its chunks are small to keep the event
 * loop responsive.
 */
const USUAL_BYTES = { pinned: 32 << 20, other: 2 << 20 };

/** A pinned buffer, or a typed array with samples that reveal whether it has been changed. */
type Whole = DeviceBuffer | { readonly data: HostArray; readonly sampled: Sampled };

function wholeOf(chunk: unknown): Whole {
  if (chunk instanceof HostBuffer) return chunk;
  if (dtypeOf(chunk) === undefined)
    throw new TypeError(`A pipeline's chunks must be typed arrays, not ${describe(chunk)}.`);
  return { data: chunk as HostArray, sampled: new Sampled(chunk as HostArray) };
}

async function* wholesOf(chunks: AsyncIterable<unknown>): AsyncGenerator<Whole> {
  for await (const chunk of chunks) yield wholeOf(chunk);
}

/**
 * Each part must be used as soon as it is made. `single` says that the source is one array, which is cut up even
 * without a `chunkLength`.
 */
async function* partsOf(
  wholes: Iterable<Whole> | AsyncIterable<Whole>,
  single: boolean,
  chunkLength: number | undefined,
): AsyncGenerator<() => Part> {
  for await (const whole of wholes) {
    const pinned = whole instanceof DeviceBuffer;
    const { length } = pinned ? whole : whole.data;
    const width = pinned ? DTYPES[whole.dtype].bytes : whole.data.BYTES_PER_ELEMENT;
    const step = chunkLength ?? (single ? USUAL_BYTES[pinned ? 'pinned' : 'other'] / width : length);
    for (let at = 0; at < length; at += step) {
      yield () => {
        if (pinned) return whole.view(at, Math.min(step, length - at));
        whole.sampled.check(at * width, (at + step) * width, 'a pipeline');
        return whole.data.subarray(at, at + step);
      };
    }
  }
}

function bringUp(stream: Stream, part: Part): DeviceBuffer {
  if (!(part instanceof DeviceBuffer)) return stream.upload(part) as DeviceBuffer;
  const input = stream.empty(part.dtype, part.length);
  stream.copy(input, part);
  return input;
}

function checkRoom(to: Part, at: number, dtype: DType, length: number): void {
  if (at + length > to.length)
    throw new RangeError(`The pipeline's results do not fit the ${to.length} elements of "to".`);
  const wanted = to instanceof DeviceBuffer ? to.dtype : dtypeOf(to);
  const readAs = dtype === 'bool' ? 'u8' : widened(dtype);
  if (wanted !== (to instanceof DeviceBuffer ? dtype : readAs)) {
    throw new TypeError(`The pipeline's results are ${dtype}, but "to" holds ${wanted}.`);
  }
}

async function run(device: Device, { parts, to, depth = 3, signal }: Plan, stage: PipelineStage): Promise<number> {
  const streams = [device.stream(), device.stream(), device.stream()];
  const [up, work, down] = streams;

  /**
   * Each resolves when its chunk's result has been delivered. Results are delivered in order, without waiting for the
   * source.
   */
  const underWay: Promise<void>[] = [];
  let delivered = Promise.resolve();
  let failure: { readonly error: unknown } | undefined;
  let interrupt = (): void => {};
  const fail = (error: unknown): void => {
    failure ??= { error };
    interrupt();
  };
  const abort = (): void => fail(signal?.reason);
  /** Ends early at a failure or an abort, since the source may be waiting for a result that will never come. */
  const unlessFailed = <T>(promise: Promise<T>): Promise<T> =>
    new Promise((resolve, reject) => {
      interrupt = () => reject(failure?.error);
      promise.then(resolve, reject);
      if (failure) interrupt();
    });
  const deliver = async (
    earlier: Promise<void>,
    arrived: Promise<HostArray | undefined>,
    index: number,
    at: number,
  ): Promise<void> => {
    const [result] = await Promise.allSettled([arrived, earlier]);
    try {
      if (result.status === 'rejected') throw result.reason;
      if (failure || result.value === undefined) return;
      if (typeof to === 'function') await to(result.value, index);
      else (to as Float32Array).set(result.value as Float32Array, at);
    } catch (error) {
      fail(error);
    }
  };
  let [index, offset, produced] = [0, 0, 0];
  const start = (part: Part): Promise<HostArray | undefined> => {
    const input = bringUp(up, part);
    const result = scope(() => stage(input.on(work), { stream: work, index, offset }));
    try {
      if (result === undefined && to === undefined) return work.finished().then(() => undefined);
      checkFlat(result, "A pipeline's result");
      if (to === undefined) return rejectIfFaulted(down, result);
      if (typeof to !== 'function') checkRoom(to, produced, result.dtype, result.extent);
      produced += result.extent;
      if (!(to instanceof DeviceBuffer)) return down.download(result);
      down.copy(to.view(produced - result.extent, result.extent), result);
      return rejectIfFaulted(down, result);
    } finally {
      // A result that was made before the pipeline, such as a running total, is the caller's.
      if (streams.some(({ state }) => state === result?.storage.allocation.stream)) result?.free();
      input.free();
    }
  };
  signal?.addEventListener('abort', abort);
  try {
    signal?.throwIfAborted();
    for (let next = await unlessFailed(parts.next()); !next.done; next = await unlessFailed(parts.next())) {
      const [part, at] = [next.value(), produced];
      const arrived = unscoped(() => start(part));
      const delivery = deliver(delivered, arrived, index++, at);
      // The next delivery gets a promise of its own, because deadlock detection cannot follow a promise that has two
      // handlers.
      delivered = new Promise((resolve) => underWay.push(delivery.then(() => resolve())));
      offset += part.length;
      if (underWay.length >= depth) await unlessFailed(underWay.shift() as Promise<void>);
    }
    await unlessFailed(Promise.all(underWay));
    return produced;
  } catch (error) {
    parts.return(undefined).catch(() => {});
    // Results in flight are still delivered. A fault among them happened earlier, so it replaces this error.
    if (failure === undefined) await unlessFailed(Promise.all(underWay));
    throw error;
  } finally {
    signal?.removeEventListener('abort', abort);
    for (const stream of streams) stream.free();
  }
}

/**
 * Leases the pinned buffers that are known now, so that the whole pipeline is ordered against their other uses as of
 * this call.
 */
async function runInOrder(device: Device, options: PipelineOptions, stage: PipelineStage): Promise<number> {
  const { from, to, chunkLength } = options;
  const single = from instanceof HostBuffer || dtypeOf(from) !== undefined;
  if (!single && !(Symbol.iterator in Object(from) || Symbol.asyncIterator in Object(from))) {
    throw new TypeError(
      `A pipeline reads from a pinned buffer, a typed array or an iterable of those, not ${describe(from)}.`,
    );
  }
  const known = (single ? [from] : Array.isArray(from) ? from : undefined)?.map(wholeOf);
  const sources = (known ?? []).filter((whole) => whole instanceof HostBuffer);
  const targets = to instanceof HostBuffer ? [to] : [];
  // A source may be on another device, so each device gets a lease. Everything is validated before the first lease
  // begins.
  const claims = [...new Set([...sources, ...targets].map((buffer) => buffer.device))].map((owner) => {
    const usesOf = (buffers: readonly HostBuffer[], mode: Mode, what: string): Use[] =>
      buffers.filter((buffer) => buffer.device === owner).map((buffer) => buffer.use(owner.context, mode, what));
    owner.context.checkOpen();
    const uses = [
      ...usesOf(sources, Mode.Read, 'The source of a pipeline'),
      ...usesOf(targets, Mode.Write, 'The target of a pipeline'),
    ];
    return { owner, uses };
  });
  const leases = new Map(claims.map(({ owner, uses }) => [owner, new Lease(owner.context, uses)]));
  const alias = <T>(array: T): T | DeviceBuffer =>
    array instanceof HostBuffer ? (leases.get(array.device) as Lease).alias(array) : array;
  const parts = partsOf(known?.map(alias) ?? wholesOf(from as AsyncIterable<unknown>), single, chunkLength);
  const work = (): Promise<number> => run(device, { ...options, parts, to: alias(to) }, stage);
  return [...leases.values()].reduce((inner, lease) => () => lease.run('A pipeline', inner), work)();
}

/** Resolves to the number of elements that went to `to`. Rejects with the first fault of a result. */
export function pipeline(device: Device, options: PipelineOptions, stage: PipelineStage): Promise<number> {
  refuseInRecording('pipeline');
  if (typeof stage !== 'function')
    throw new TypeError(`pipeline's last argument must be a function, not ${describe(stage)}.`);
  const { to } = options;
  if (to !== undefined && typeof to !== 'function' && !(to instanceof HostBuffer) && dtypeOf(to) === undefined) {
    throw new TypeError(`A pipeline writes to a pinned buffer, a typed array or a function, not ${describe(to)}.`);
  }
  for (const name of ['chunkLength', 'depth'] as const) {
    if (checkCount(options[name] ?? 1, `A pipeline's ${name}`) === 0)
      throw new RangeError(`A pipeline's ${name} must be above zero.`);
  }
  return runInOrder(device, options, stage);
}
