// Opens a model's safetensors files, one or many, and checks their headers against each other.

import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import { describe } from '../../base/errors.js';
import { isObject } from '../../base/json.js';
import type { Packing } from '../../base/packing.js';
import type { Tensor } from '../../index.js';
import { readInto } from '../../io/bytes.js';
import { InputError, printable, quote, rethrowReading } from '../../io/errors.js';
import { type Entry, readHeader } from '../../io/safetensors.js';
import { FILES, readJson, sizeOfFile } from '../files.js';

/** How a quantised matrix's stored bytes become what a `PackedMatrix` is written from. */
export interface Quantised {
  readonly packing: Packing;
  /** The column of each packed term, if they are not in order. */
  readonly order?: Int32Array;
  /** The further tensors that it needs all of. */
  readonly others: readonly Stored[];
  /** Its own bytes do not lie row by row, so all its rows are decoded at once. */
  readonly whole?: boolean;
  /** `inputs` are vectors: its own bytes for `count` rows from the `first`, and then the others. It is called in a scope. */
  decode(inputs: readonly Tensor[], first: number, count: number): { codes: Tensor; fields: readonly Tensor[] };
}

export interface Stored extends Entry {
  /** If set, `shape` is that of the weights, and `dtype` that of their stored bytes. */
  readonly quantised?: Quantised;
  /** If set, each head of this size has the rows of its two halves in turn. */
  readonly pairedHead?: number;
  /** The model may have no place for it. */
  readonly isOptional?: boolean;
  /** The shard's name in the model's folder. */
  readonly file: string;
  /** Fills `target` with the tensor's bytes from `offset` on. */
  read(offset: number, target: Uint8Array): Promise<void>;
}

export interface Checkpoint {
  /** Or the path of a GGUF file. */
  readonly folder: string;
  /** Then every matrix has a row for each output. */
  readonly isGguf?: boolean;
  /** In the order of their data. */
  readonly tensors: ReadonlyMap<string, Stored>;
  close(): Promise<void>;
}

/** All shards are kept open at once, so that none can be replaced between being checked and being read. */
export const MOST_SHARDS = 512;

/** The shard of each tensor, or undefined if the folder has no index. */
export async function readIndex(folder: string): Promise<ReadonlyMap<string, string> | undefined> {
  const path = join(folder, FILES.index);
  const index = await readJson(path);
  if (index === undefined) return undefined;
  const invalid = (reason: string): InputError =>
    new InputError(`${printable(path)} ${reason}. Save or download it again.`);
  if (!isObject(index.weight_map)) throw invalid('has no weight_map');
  const shardOf = new Map<string, string>();
  for (const [name, shard] of Object.entries(index.weight_map)) {
    if (typeof shard !== 'string' || !/^[^/\\:\p{Cc}]+\.safetensors$/u.test(shard)) {
      throw invalid(
        `puts ${quote(name)} in ${printable(describe(shard))}, which is not a safetensors file in its folder`,
      );
    }
    shardOf.set(name, shard);
  }
  const count = new Set(shardOf.values()).size;
  if (count === 0 || count > MOST_SHARDS)
    throw invalid(`names ${count} shards, where 1 to ${MOST_SHARDS} are supported`);
  return shardOf;
}

export function noWeights(model: string): InputError {
  return new InputError(
    `${printable(model)} has neither ${FILES.weights} nor ${FILES.index}. ` +
      'Weights in another format must be saved as safetensors first.',
  );
}

async function openShard(folder: string, file: string, handles: FileHandle[]): Promise<Stored[]> {
  const path = join(folder, file);
  const reword = rethrowReading(path);
  if ((await sizeOfFile(path)) === undefined) {
    throw new InputError(`${printable(path)} is missing, though ${FILES.index} names it. Copy or download it again.`);
  }
  const handle = await open(path).catch(reword);
  handles.push(handle);
  const { entries, dataStart } = await readHeader(path, handle).catch(reword);
  return entries.map((entry) => ({
    ...entry,
    file,
    read: (offset, target) => readInto(path, handle, dataStart + entry.begin + offset, target).catch(reword),
  }));
}

/** A single file comes before an index, as in transformers. */
export async function openCheckpoint(folder: string): Promise<Checkpoint> {
  const single = (await sizeOfFile(join(folder, FILES.weights))) !== undefined;
  const shardOf = single ? undefined : await readIndex(folder);
  if (!single && shardOf === undefined) throw noWeights(folder);
  const inconsistent = (reason: string): InputError =>
    new InputError(
      `The shards in ${printable(folder)} do not belong together: ${reason}. Save or download them again.`,
    );
  const handles: FileHandle[] = [];
  const close = async (): Promise<void> => void (await Promise.all(handles.map((handle) => handle.close())));
  const tensors = new Map<string, Stored>();
  try {
    for (const file of shardOf ? [...new Set(shardOf.values())].sort() : [FILES.weights]) {
      for (const stored of await openShard(folder, file, handles)) {
        const other = tensors.get(stored.name);
        if (other)
          throw inconsistent(`tensor ${quote(stored.name)} is in both ${quote(other.file)} and ${quote(file)}`);
        tensors.set(stored.name, stored);
      }
    }
    for (const [name, file] of shardOf ?? []) {
      if (tensors.get(name)?.file === file) continue;
      throw inconsistent(`the index puts tensor ${quote(name)} in ${quote(file)}, which lacks it`);
    }
    return { folder, tensors, close };
  } catch (error) {
    await close();
    throw error;
  }
}
