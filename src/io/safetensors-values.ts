// The public safetensors functions. They take and give values, as a tensor's `read` does, while safetensors.ts handles
// bit patterns.

import type { FileHandle } from 'node:fs/promises';
import { setImmediate } from 'node:timers/promises';
import { checkDType, DTYPES, type DType, type HostArray, isFloat, isNarrowFloat } from '../base/dtype.js';
import { dtypeOf, type Element, encodeElements } from '../base/elements.js';
import { describe } from '../base/errors.js';
import { isObject } from '../base/json.js';
import { isCounts, showShape, sizeOf } from '../base/shape.js';
import { CHUNK_ELEMENTS, readDecoded, readElements, withFile } from './bytes.js';
import { InputError, printable, quote, quoteList } from './errors.js';
import { inTurn } from './file-order.js';
import { type NpyArray, type NpySource, snapshotOf } from './npy.js';
import { readHeader, type StoredTensor, writeSafetensors } from './safetensors.js';

export interface SafetensorsFile {
  /** In the order of their data. `data` is a `Float32Array` for fp8, f16 and bf16. */
  readonly tensors: Map<string, NpyArray>;
  readonly metadata: Record<string, string>;
}

/** A tensor, a typed array, or data with a shape. */
type Source = Exclude<NpySource, readonly unknown[]>;

/** Reads all the tensors, or only those in `names`. Rejects with `InputError` for a bad file, before any array is made. */
export async function readValues(
  path: string,
  { names }: { readonly names?: readonly string[] } = {},
): Promise<SafetensorsFile> {
  if (names !== undefined && !Array.isArray(names)) throw new TypeError(`names is an array, not ${describe(names)}.`);
  return inTurn(path, async (earlier) => {
    await earlier;
    return withFile(path, (file) => readNamed(path, file, names));
  });
}

async function readNamed(path: string, file: FileHandle, names?: readonly string[]): Promise<SafetensorsFile> {
  const { entries, metadata, dataStart } = await readHeader(path, file);
  const stored = entries.map(({ name }) => name);
  const absent = names?.find((name) => !stored.includes(name));
  if (absent !== undefined)
    throw new InputError(`${printable(path)} has no tensor ${quote(absent)}. It has ${quoteList(stored)}.`);
  const tensors = new Map<string, NpyArray>();
  for (const { name, dtype, shape, begin } of entries.filter(({ name }) => names?.includes(name) ?? true)) {
    const read = (first: number, count: number): Promise<HostArray> =>
      readElements(path, file, dataStart + begin + first * DTYPES[dtype].bytes, dtype, count);
    tensors.set(name, { dtype, shape, data: await readDecoded(path, dtype, sizeOf(shape), read) });
  }
  return { tensors, metadata: { ...metadata } };
}

async function encode(dtype: DType, values: ArrayLike<Element>): Promise<HostArray> {
  if (dtypeOf(values) === dtype) {
    const { buffer, byteOffset, length } = values as HostArray;
    return new DTYPES[dtype].storage(buffer as ArrayBuffer, byteOffset, length);
  }
  const stored = new DTYPES[dtype].storage(values.length);
  for (let at = 0; at < values.length; at += CHUNK_ELEMENTS) {
    if (at > 0) await setImmediate();
    const chunk = encodeElements(dtype, (values as Element[]).slice(at, at + CHUNK_ELEMENTS));
    (stored as Float64Array).set(chunk as Float64Array, at);
  }
  return stored;
}

/** @internal What a read gave, as a file stores it. It is converted a part in each turn, and not copied if it needs no conversion. */
export async function storedFrom(
  { dtype, shape }: Omit<StoredTensor, 'data'>,
  values: HostArray,
  onNotFinite?: () => Error,
): Promise<StoredTensor> {
  for (let at = 0; onNotFinite && isFloat(dtype) && at < values.length; at += CHUNK_ELEMENTS) {
    if (at > 0) await setImmediate();
    if (!values.subarray(at, at + CHUNK_ELEMENTS).every(Number.isFinite)) throw onNotFinite();
  }
  return { dtype, shape, data: isNarrowFloat(dtype) ? await encode(dtype, values) : values };
}

async function storedOf(name: string, source: Source): Promise<[string, StoredTensor]> {
  const given: Partial<NpyArray> = Object(source);
  const values = await snapshotOf(source);
  if (values === undefined) {
    throw new TypeError(
      `Tensor ${quote(name)} must be a tensor, a typed array or { data, shape }, not ${describe(source)}.`,
    );
  }
  const { shape = [values.length] } = given;
  const dtype = checkDType(given.dtype ?? dtypeOf(values) ?? 'f64');
  if (!isCounts(shape) || sizeOf(shape) !== values.length) {
    throw new RangeError(
      `Tensor ${quote(name)} has ${values.length} values, which do not fill the shape ${showShape(shape)}.`,
    );
  }
  if (
    DTYPES[dtype].kind === 'float' &&
    (values instanceof Uint16Array || (isNarrowFloat(dtype) && values instanceof DTYPES[dtype].storage))
  ) {
    throw new TypeError(
      `Tensor ${quote(name)} is ${dtype}, so its data must be values, such as a Float32Array, and not bit patterns.`,
    );
  }
  return [name, { dtype, shape, data: await encode(dtype, values) }];
}

/** Tensors are saved as they are at this call. The file is written atomically. */
export async function writeValues(
  path: string,
  content: {
    readonly tensors: ReadonlyMap<string, Source> | Readonly<Record<string, Source>>;
    readonly metadata?: Readonly<Record<string, string>>;
  },
): Promise<void> {
  const { tensors, metadata = {} } = content ?? {};
  if (!isObject(tensors))
    throw new TypeError('writeSafetensors takes { tensors, metadata }, where tensors is an object or a Map.');
  if (!isObject(metadata) || !Object.values(metadata).every((value) => typeof value === 'string')) {
    throw new TypeError("A safetensors file's metadata is an object whose values are all strings.");
  }
  const named = tensors instanceof Map ? [...tensors] : Object.entries(tensors);
  const stored = Promise.all(named.map(([name, source]) => storedOf(String(name), source)));
  const copied = { ...metadata };
  await inTurn(path, async (earlier) => {
    const [entries] = await Promise.all([stored, earlier]);
    await writeSafetensors(path, { tensors: new Map(entries), metadata: copied });
  });
}
