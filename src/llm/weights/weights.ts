// A model's weights on the device, and their loading from a folder.

import { DTYPES } from '../../base/dtype.js';
import { isObject } from '../../base/json.js';
import type { Quantization } from '../../base/packing.js';
import { sizeOf } from '../../base/shape.js';
import { type Device, PackedMatrix, type Stream, scope, type Tensor, tensorsOf } from '../../index.js';
import { InputError, printable } from '../../io/errors.js';
import type { HubOptions } from '../../io/hub/options.js';
import type { Config } from '../models/config.js';
import { type Checkpoint, openCheckpoint } from './checkpoint.js';
import { type Layout, planLayout, type Target } from './layout.js';
import { type Home, place } from './placing.js';
import { withScheme } from './schemes.js';
import { packedAs } from './storage.js';

export type WeightDType = 'f32' | 'f16' | 'bf16';

/** Quantised weights stay packed. Both kinds have a shape, a dtype to compute in, and `gather`. */
export type Matrix<T = Tensor> = T extends Tensor ? Tensor | PackedMatrix : T;

/** The LoRA factors of a projection's parts, in f32. A row's weights gain its scale times its row of `b` times its part of `a`. */
export interface Adapter {
  /** [parts × rank, inputs] */
  readonly a: Tensor;
  /** [rows, rank] */
  readonly b: Tensor;
  /** [rows, parts], and detached: each row's scale in the column of its part, and zeros elsewhere. */
  readonly scales: Tensor;
}

export interface Projection<T = Tensor> {
  /** [rows, inputs] in the model's dtype, with rows of zeros up to a multiple of 16. */
  readonly weight: Matrix<T>;
  /** f32, as long as `weight` has rows. */
  readonly bias: T | undefined;
  /** The rows before padding. */
  readonly outputs: number;
  readonly adapter?: T extends Tensor ? Adapter : never;
}

export interface Norm<T = Tensor> {
  /** An f32 vector, like `shift`. */
  readonly scale: T;
  readonly shift: T | undefined;
}

export interface Weights<T = Tensor> {
  readonly dtype: WeightDType;
  /** [vocabulary, hidden], padded like a projection. */
  readonly embedding: Matrix<T>;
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

export function usualDType(
  gpu: Device,
  { targets, overflowsF16 }: Layout<unknown>,
  quantize?: Quantization,
): WeightDType {
  const counts = { bf16: 0, f16: 0, f32: 0 };
  for (const { stored } of targets.flatMap(({ parts }) => parts))
    if (!stored.quantised) counts[stored.dtype as WeightDType] += sizeOf(stored.shape);
  const floats = targets.filter((target) => !packedAs(target, quantize));
  const floatCount = floats.reduce((sum, { shape, filledRows }) => sum + filledRows * (shape[1] ?? 1), 0);
  if (gpu.kind === 'cpu' && 4 * floatCount < CPU_F32_BYTES) return 'f32';
  // Packed weights reach the tensor cores only in 16 bits.
  const choices = floats.length < targets.length ? (['bf16', 'f16'] as const) : (['bf16', 'f16', 'f32'] as const);
  const stored = (choices as readonly WeightDType[]).reduce((most, dtype) =>
    counts[dtype] > counts[most] ? dtype : most,
  );
  // Before sm_80 the tensor cores take only f16. The residual stays in f32, and an overflow elsewhere ends in a fault.
  return stored === 'bf16' && (gpu.info.arch ?? 80) < 80 && !overflowsF16 ? 'f16' : stored;
}

/** Rejects if any allocation or launch has failed. Each target is read, so that no fault is left unseen. */
async function checkSound(stream: Stream, homes: readonly Home[]): Promise<void> {
  const readLast = (home: Home): Promise<unknown> =>
    'buffer' in home
      ? stream.download(home.buffer.view(home.buffer.length - 1))
      : home.matrix.words.slice(0, -1).useOnce((last) => last.read());
  const reads: PromiseSettledResult<unknown>[] = [];
  for (let first = 0; first < homes.length; first += READS_AT_ONCE)
    reads.push(...(await Promise.allSettled(homes.slice(first, first + READS_AT_ONCE).map(readLast))));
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
  tensors: ReadonlyMap<unknown, Matrix>,
): Loaded<Tree> {
  const resolve = (node: unknown): unknown => {
    if (Array.isArray(node)) return node.map(resolve);
    if (!isObject(node)) return node;
    return tensors.get(node) ?? Object.fromEntries(Object.entries(node).map(([key, child]) => [key, resolve(child)]));
  };
  return { dtype, ...(resolve(tree) as object) } as Loaded<Tree>;
}

function homeFor(stream: Stream, target: Target, dtype: WeightDType, quantize: Quantization | undefined): Home {
  const [packed, columns] = [packedAs(target, quantize), target.shape[1] ?? 1];
  if (packed) {
    const { sections, order, form } = packed;
    const matrix = PackedMatrix.blank(stream, sections, columns, dtype);
    matrix.order = order && scope(() => stream.upload(order).asTensor());
    return { matrix, form };
  }
  const buffer = stream.empty(target.shape.length === 1 ? 'f32' : dtype, sizeOf(target.shape));
  // The last element is always set, since it is the one that `checkSound` reads.
  stream.fill(buffer.view(Math.min(target.filledRows * columns, buffer.length - 1)), 0);
  return { buffer, columns };
}

async function fill<Tree>(
  stream: Stream,
  layout: Layout<Tree>,
  dtype: WeightDType,
  options: WeightOptions,
): Promise<Loaded<Tree>> {
  const homes = new Map<Target, Home>();
  try {
    for (const target of layout.targets) {
      homes.set(target, homeFor(stream, target, dtype, options.quantize));
      // A large model has enough buffers to hold the event loop.
      await stream.ready;
    }
    // In the order of the files, which a disk reads fastest.
    const jobs = [...homes]
      .flatMap(([{ parts }, home]) => parts.map((part) => ({ home, part })))
      .sort(({ part: { stored: a } }, { part: { stored: b } }) => a.file.localeCompare(b.file) || a.begin - b.begin);
    await checkSound(stream, [...homes.values()]);

    const totalBytes = jobs.reduce((sum, { part: { stored } }) => sum + stored.end - stored.begin, 0);
    let doneBytes = 0;
    for await (const { file, bytes } of place(stream, jobs)) {
      doneBytes += bytes;
      options.onProgress?.({ stage: 'load', file, doneBytes, totalBytes });
      options.signal?.throwIfAborted();
    }
    await checkSound(stream, [...homes.values()]);
    options.signal?.throwIfAborted();
    const made = [...homes].map(
      ([target, home]) => [target, 'buffer' in home ? home.buffer.asTensor(target.shape) : home.matrix] as const,
    );
    return assemble(layout, dtype, new Map(made));
  } catch (error) {
    for (const home of homes.values()) if ('matrix' in home) home.matrix.free();
    throw error;
  } finally {
    for (const home of homes.values()) if ('buffer' in home) home.buffer.free();
  }
}

export type WeightOptions = HubOptions & { readonly dtype?: WeightDType; readonly quantize?: Quantization };

/**
 * `plan` checks every header, and only then is anything allocated. The tensors are on the main stream. `source` is a folder, or a
 * checkpoint that this closes.
 */
export async function loadLayout<Tree>(
  gpu: Device,
  source: string | Checkpoint,
  plan: (checkpoint: Checkpoint) => Layout<Tree> | Promise<Layout<Tree>>,
  options: WeightOptions,
): Promise<Loaded<Tree>> {
  const checkpoint = typeof source === 'string' ? await openCheckpoint(source) : source;
  try {
    const layout = await plan(checkpoint);
    options.signal?.throwIfAborted();
    return await fill(gpu.main, layout, options.dtype ?? usualDType(gpu, layout, options.quantize), options);
  } finally {
    await checkpoint.close();
  }
}

/** `inspect` sees the layout before anything is allocated, and may refuse it. */
export function loadWeights(
  gpu: Device,
  source: string | Checkpoint,
  config: Config,
  options: WeightOptions = {},
  inspect?: (layout: Layout) => Promise<void>,
): Promise<Weights> {
  const plan = async (stored: Checkpoint): Promise<Layout> => {
    const checkpoint = config.scheme ? await withScheme(stored, config.scheme) : stored;
    if (options.quantize && [...checkpoint.tensors.values()].some(({ quantised }) => quantised))
      throw new InputError(
        `${printable(stored.folder)} is already quantised, so it cannot be converted to ${options.quantize}.`,
      );
    const layout = planLayout(config, checkpoint);
    await inspect?.(layout);
    return layout;
  };
  return loadLayout(gpu, source, plan, options);
}

export function weightBytesOf(weights: object): number {
  return [...new Set(tensorsOf(weights))].reduce((sum, { size, dtype }) => sum + size * DTYPES[dtype].bytes, 0);
}

export function freeWeights(weights: object): void {
  for (const tensor of tensorsOf(weights)) tensor.free();
}
