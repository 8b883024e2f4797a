// Streams data through upload, compute and download side by side, a chunk at a time, in bounded memory.

import { DTYPES, type DType, type HostArray } from '../base/dtype.js';
import { dtypeOf } from '../base/elements.js';
import { describe } from '../base/errors.js';
import { Kind, Mode } from '../command/command.js';
import { checkFlat, type DeviceArray, scope, unscoped } from './array.js';
import { checkCount, type DeviceBuffer } from './buffer.js';
import type { Device } from './device.js';
import { HostBuffer } from './host-buffer.js';
import { Command, NONE } from './queue.js';
import { refuseInRecording } from './recording.js';
import type { Stream } from './stream.js';

export interface PipelineOptions {
  /** A pinned buffer, which is the fastest; a typed array; or chunks as they come. */
  from: HostBuffer | HostArray | Iterable<HostArray> | AsyncIterable<HostArray>;
  /** Takes the results end to end. A function is given each in order, and is awaited. Without it they are dropped. */
  to?: HostBuffer | HostArray | ((result: HostArray, index: number) => unknown);
  /** Elements in a chunk. Chunks from an iterable are taken as they are, unless this is given and they are longer. */
  chunkLength?: number;
  /** Chunks under way at once: 3 by default. */
  depth?: number;
  signal?: AbortSignal;
}

export interface PipelineChunk {
  /** For launches. Tensors made from the input are on it already. */
  readonly stream: Stream;
  readonly index: number;
  /** Of the chunk's first element, in the whole input. */
  readonly offset: number;
}

/** Gives the chunk's result, if it has one. All else that it makes is freed. */
export type PipelineStage = (input: DeviceBuffer, chunk: PipelineChunk) => DeviceArray | undefined;

type Part = HostBuffer | HostArray;

/** Other memory passes through the JavaScript thread, which must not be held for long. */
const USUAL_BYTES = { pinned: 32 << 20, other: 2 << 20 };

async function* partsOf({ from, chunkLength }: PipelineOptions): AsyncGenerator<Part> {
  const single = from instanceof HostBuffer || dtypeOf(from) !== undefined;
  if (!single && !(Symbol.iterator in Object(from) || Symbol.asyncIterator in Object(from))) {
    throw new TypeError(
      `A pipeline reads from a pinned buffer, a typed array or an iterable of those, not ${describe(from)}.`,
    );
  }
  for await (const whole of single ? [from as Part] : (from as AsyncIterable<Part>)) {
    const pinned = whole instanceof HostBuffer;
    const dtype = pinned ? whole.dtype : dtypeOf(whole);
    if (dtype === undefined) throw new TypeError(`A pipeline's chunks must be typed arrays, not ${describe(whole)}.`);
    const step =
      chunkLength ?? (single ? USUAL_BYTES[pinned ? 'pinned' : 'other'] / DTYPES[dtype].bytes : whole.length);
    for (let at = 0; at < whole.length; at += step) {
      yield pinned ? whole.view(at, Math.min(step, whole.length - at)) : whole.subarray(at, at + step);
    }
  }
}

function bringUp(stream: Stream, part: Part): DeviceBuffer {
  if (!(part instanceof HostBuffer)) return stream.upload(part) as DeviceBuffer;
  const input = stream.empty(part.dtype, part.length);
  stream.copy(input, part);
  return input;
}

/** Resolves once the stream has got here, or rejects with the fault that the array depends on. */
function soundness({ context, queue }: Stream, array: DeviceArray): Promise<undefined> {
  return new Promise((resolve, reject) => {
    const marker = new Command(
      Kind.Marker,
      queue,
      undefined,
      [array.use(context, Mode.Read, "A pipeline's result")],
      NONE,
    );
    context.timeline.await(marker, (errors) => {
      if (errors) context.faults.see(errors);
      if (errors) reject(errors[0]);
      else resolve(undefined);
    });
  });
}

function checkRoom(to: Part, at: number, dtype: DType, length: number): void {
  if (at + length > to.length)
    throw new RangeError(`The pipeline's results do not fit the ${to.length} elements of "to".`);
  const wanted = to instanceof HostBuffer ? to.dtype : dtypeOf(to);
  const readAs = dtype === 'f16' || dtype === 'bf16' ? 'f32' : dtype === 'bool' ? 'u8' : dtype;
  if (wanted !== (to instanceof HostBuffer ? dtype : readAs)) {
    throw new TypeError(`The pipeline's results are ${dtype}, but "to" holds ${wanted}.`);
  }
}

async function run(device: Device, options: PipelineOptions, stage: PipelineStage): Promise<number> {
  const { to, depth = 3, signal } = options;
  const streams = [device.stream(), device.stream(), device.stream()];
  const [up, work, down] = streams;

  const underWay: { arrived: Promise<HostArray | undefined>; index: number; at: number }[] = [];
  const finishOldest = async (): Promise<void> => {
    const { arrived, index, at } = underWay.shift() as (typeof underWay)[number];
    const result = await arrived;
    if (result && typeof to === 'function') await to(result, index);
    else if (result) (to as Float32Array).set(result as Float32Array, at);
  };
  let [index, offset, produced] = [0, 0, 0];
  const start = (part: Part): Promise<HostArray | undefined> => {
    const input = bringUp(up, part);
    const result = scope(() => stage(input.on(work), { stream: work, index, offset }));
    try {
      if (result === undefined && to === undefined) return work.finished().then(() => undefined);
      checkFlat(result, "A pipeline's result");
      if (to === undefined) return soundness(down, result);
      if (typeof to !== 'function') checkRoom(to, produced, result.dtype, result.extent);
      produced += result.extent;
      if (!(to instanceof HostBuffer)) return down.download(result);
      down.copy(to.view(produced - result.extent, result.extent), result);
      return soundness(down, result);
    } finally {
      // A result that was made before the pipeline, such as a running total, is the caller's.
      if (streams.some(({ queue }) => queue === result?.storage.allocation.queue)) result?.free();
      input.free();
    }
  };
  try {
    for await (const part of partsOf(options)) {
      if (underWay.length >= depth) await finishOldest();
      signal?.throwIfAborted();
      const at = produced;
      const arrived = unscoped(() => start(part));
      // It is awaited in its turn, unless an earlier failure ends the pipeline first.
      arrived.catch(() => {});
      underWay.push({ arrived, index: index++, at });
      offset += part.length;
    }
    while (underWay.length > 0) await finishOldest();
    return produced;
  } finally {
    await Promise.allSettled(underWay.map(({ arrived }) => arrived));
    for (const stream of streams) stream.free();
  }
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
  return run(device, options, stage);
}
