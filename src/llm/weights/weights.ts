// A model's weights on the device, and their loading from a folder.

import { DTYPES } from '../../base/dtype.js';
import { isObject } from '../../base/json.js';
import { sizeOf } from '../../base/shape.js';
import { type Device, type DeviceBuffer, type Stream, type Tensor, tensorsOf } from '../../index.js';
import type { HubOptions } from '../../io/hub/options.js';
import type { Config } from '../models/config.js';
import { type Checkpoint, openCheckpoint } from './checkpoint.js';
import { type Layout, planLayout, type Target } from './layout.js';
import { Placer } from './placing.js';

export type WeightDType = 'f32' | 'f16' | 'bf16';

export interface Projection<T = Tensor> {
  /** [rows, inputs] in the model's dtype, with rows of zeros up to a multiple of 16. */
  readonly weight: T;
  /** f32, as long as `weight` has rows. */
  readonly bias: T | undefined;
  /** The rows before padding. */
  readonly outputs: number;
}

export interface Norm<T = Tensor> {
  /** An f32 vector, like `shift`. */
  readonly scale: T;
  readonly shift: T | undefined;
}

export interface Weights<T = Tensor> {
  readonly dtype: WeightDType;
  /** [vocabulary, hidden], padded like a projection. */
  readonly embedding: T;
  /** [context, hidden], where positions are learned. */
  readonly positions: T | undefined;
  /** Each is what its architecture planned. */
  readonly layers: readonly unknown[];
  readonly finalNorm: Norm<T>;
  /** When tied, its weight is `embedding` itself. */
  readonly head: Projection<T>;
}

/** The CPU device is fastest in f32, but has 4 GiB for everything. */
const CPU_F32_BYTES = 3 * 2 ** 30;

/** More would hold the event loop for several milliseconds. */
const READS_AT_ONCE = 64;

export function usualDType(gpu: Device, { targets, overflowsF16 }: Layout<unknown>): WeightDType {
  const counts = { bf16: 0, f16: 0, f32: 0 };
  for (const { stored } of targets.flatMap(({ parts }) => parts)) {
    counts[stored.dtype] += (stored.end - stored.begin) / DTYPES[stored.dtype].bytes;
  }
  if (gpu.kind === 'cpu' && 4 * (counts.bf16 + counts.f16 + counts.f32) < CPU_F32_BYTES) return 'f32';
  const stored = (['bf16', 'f16', 'f32'] as const).reduce((most, dtype) =>
    counts[dtype] > counts[most] ? dtype : most,
  );
  // Before sm_80 the tensor cores take only f16. The residual stays in f32, and an overflow elsewhere ends in a fault.
  return stored === 'bf16' && (gpu.info.arch ?? 80) < 80 && !overflowsF16 ? 'f16' : stored;
}

/** Rejects if any allocation or launch has failed. Each buffer is read, so that no fault is left unseen. */
async function checkSound(stream: Stream, buffers: readonly DeviceBuffer[]): Promise<void> {
  const reads: PromiseSettledResult<unknown>[] = [];
  for (let first = 0; first < buffers.length; first += READS_AT_ONCE) {
    const some = buffers.slice(first, first + READS_AT_ONCE);
    reads.push(...(await Promise.allSettled(some.map((buffer) => stream.download(buffer.view(buffer.length - 1))))));
  }
  for (const read of reads) if (read.status === 'rejected') throw read.reason;
}

/** A layout's tree, with each target replaced by its tensor. */
export type Placed<Tree> = unknown extends Tree
  ? unknown
  : Tree extends Target
    ? Tensor
    : { [Key in keyof Tree]: Placed<Tree[Key]> };
type Loaded<Tree> = Placed<Tree> & { readonly dtype: WeightDType };

function assemble<Tree>(
  { tree }: Layout<Tree>,
  dtype: WeightDType,
  tensors: ReadonlyMap<unknown, Tensor>,
): Loaded<Tree> {
  const resolve = (node: unknown): unknown => {
    if (Array.isArray(node)) return node.map(resolve);
    if (!isObject(node)) return node;
    return tensors.get(node) ?? Object.fromEntries(Object.entries(node).map(([key, child]) => [key, resolve(child)]));
  };
  return { dtype, ...(resolve(tree) as object) } as Loaded<Tree>;
}

async function fill<Tree>(
  stream: Stream,
  layout: Layout<Tree>,
  dtype: WeightDType,
  watch: HubOptions,
): Promise<Loaded<Tree>> {
  const buffers: DeviceBuffer[] = [];
  // The last element is always set, since it is the one that `checkSound` reads.
  const allocate = (type: WeightDType, length: number, zerosFrom = length): DeviceBuffer<WeightDType> => {
    const buffer = stream.empty(type, length);
    buffers.push(buffer);
    stream.fill(buffer.view(Math.min(zerosFrom, length - 1)), 0);
    return buffer;
  };
  try {
    const homes: { target: Target; buffer: DeviceBuffer<WeightDType>; columns: number }[] = [];
    for (const target of layout.targets) {
      const columns = target.shape[1] ?? 1;
      const buffer = allocate(
        target.shape.length === 1 ? 'f32' : dtype,
        sizeOf(target.shape),
        target.filledRows * columns,
      );
      homes.push({ target, buffer, columns });
      // A large model has enough buffers to hold the event loop.
      await stream.ready;
    }
    // In the order of the files, which a disk reads fastest.
    const jobs = homes
      .flatMap((home) => home.target.parts.map((part) => ({ ...home, part })))
      .sort(({ part: { stored: a } }, { part: { stored: b } }) => a.file.localeCompare(b.file) || a.begin - b.begin);
    const parts = jobs.map(({ part }) => part);
    const placer = new Placer(stream, parts, allocate);
    await checkSound(stream, buffers);

    const totalBytes = parts.reduce((sum, { stored }) => sum + stored.end - stored.begin, 0);
    let doneBytes = 0;
    for await (const { file, bytes } of placer.place(jobs)) {
      doneBytes += bytes;
      watch.onProgress?.({ stage: 'load', file, doneBytes, totalBytes });
      watch.signal?.throwIfAborted();
    }
    await checkSound(stream, buffers);
    watch.signal?.throwIfAborted();
    const tensors = new Map(homes.map(({ target, buffer }) => [target, buffer.asTensor(target.shape)]));
    return assemble(layout, dtype, tensors);
  } finally {
    for (const buffer of buffers) buffer.free();
  }
}

export type WeightOptions = HubOptions & { readonly dtype?: WeightDType };

/** `plan` checks every header, and only then is anything allocated. The tensors are on the main stream. */
export async function loadLayout<Tree>(
  gpu: Device,
  folder: string,
  plan: (checkpoint: Checkpoint) => Layout<Tree>,
  options: WeightOptions,
): Promise<Loaded<Tree>> {
  const checkpoint = await openCheckpoint(folder);
  try {
    const layout = plan(checkpoint);
    options.signal?.throwIfAborted();
    return await fill(gpu.main, layout, options.dtype ?? usualDType(gpu, layout), options);
  } finally {
    await checkpoint.close();
  }
}

export function loadWeights(
  gpu: Device,
  folder: string,
  config: Config,
  options: WeightOptions = {},
): Promise<Weights> {
  return loadLayout(gpu, folder, (checkpoint) => planLayout(config, checkpoint), options);
}

export function freeWeights(weights: object): void {
  for (const tensor of tensorsOf(weights)) tensor.free();
}
