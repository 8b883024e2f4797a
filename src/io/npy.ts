// Reads and writes NumPy's .npy files.

import type { FileHandle } from 'node:fs/promises';
import { checkDType, DTYPES, type DType, type HostArray } from '../base/dtype.js';
import { dtypeOf, type Element, encodeElements } from '../base/elements.js';
import { describe } from '../base/errors.js';
import { showShape, sizeOf } from '../base/shape.js';
import { writeAtomically } from './atomic.js';
import { CHUNK_ELEMENTS, readDecoded, readElements, withFile } from './bytes.js';
import { inTurn } from './file-order.js';
import { encodeHeader, invalid, MAX_HEADER_BYTES, type NpyHeader, parseHeader } from './npy-header.js';

export interface NpyArray {
  readonly dtype: DType;
  readonly shape: readonly number[];
  /** Row-major, in the array that a tensor's `read` gives: a `Float32Array` for f16. */
  readonly data: HostArray;
}

type Nested = Element | readonly Nested[];

/** A tensor, a typed array, nested arrays of numbers, or data with a shape. */
export type NpySource =
  | { readonly dtype: DType; readonly shape: readonly number[]; read(): Promise<HostArray> }
  | { readonly dtype?: DType; readonly shape?: readonly number[]; readonly data: ArrayLike<Element> }
  | HostArray
  | readonly Nested[];

/** Where in row-major order each next element of a Fortran-ordered file belongs. */
function fortranPlaces(shape: readonly number[]): () => number {
  const strides = shape.map((_, axis) => sizeOf(shape.slice(axis + 1)));
  const index = shape.map(() => 0);
  let next = 0;
  return () => {
    const place = next;
    for (let axis = 0; axis < shape.length; axis++) {
      next += strides[axis];
      if (++index[axis] < shape[axis]) break;
      next -= shape[axis] * strides[axis];
      index[axis] = 0;
    }
    return place;
  };
}

/** @internal Reads the header from the start of an open file. */
export async function readNpyHeader(path: string, file: FileHandle): Promise<NpyHeader> {
  const { buffer, bytesRead } = await file.read(Buffer.alloc(MAX_HEADER_BYTES), 0, MAX_HEADER_BYTES, 0);
  return parseHeader(path, buffer.subarray(0, bytesRead));
}

/** @internal The file may be longer than its header says, since np.save can append arrays to one file. NumPy too reads the first. */
export async function checkNpySize(
  path: string,
  file: FileHandle,
  { dtype, shape, dataStart }: NpyHeader,
): Promise<void> {
  const [promised, held] = [sizeOf(shape) * DTYPES[dtype].bytes, (await file.stat()).size - dataStart];
  if (promised > held)
    throw invalid(path, `it promises ${dtype} ${showShape(shape)} in ${promised} bytes, but has ${held}`);
}

/** @internal The bit patterns of `count` elements from element `first` on, in the file's order, as little-endian. */
export async function readStored(
  path: string,
  file: FileHandle,
  header: NpyHeader,
  first: number,
  count: number,
): Promise<HostArray> {
  const { bytes } = DTYPES[header.dtype];
  const stored = await readElements(path, file, header.dataStart + first * bytes, header.dtype, count);
  const raw = Buffer.from(stored.buffer);
  if (header.bigEndian && bytes > 1) raw[bytes === 2 ? 'swap16' : bytes === 4 ? 'swap32' : 'swap64']();
  if (header.dtype === 'bool') raw.set(raw.map((byte) => Math.min(byte, 1)));
  return stored;
}

/** Rejects with `InputError` for a bad file. The header is checked against the file's size before the array is made. */
export async function readNpy(path: string): Promise<NpyArray> {
  return inTurn(path, async (earlier) => {
    await earlier;
    return withFile(path, async (file) => {
      const header = await readNpyHeader(path, file);
      await checkNpySize(path, file, header);
      const { dtype, shape, fortranOrder } = header;
      const read = (first: number, count: number): Promise<HostArray> => readStored(path, file, header, first, count);
      const nextPlace = fortranOrder ? fortranPlaces(shape) : undefined;
      return { dtype, shape, data: await readDecoded(path, dtype, sizeOf(shape), read, nextPlace) };
    });
  });
}

/** Writes row-major data as it is produced. The file appears only once the chunks have filled the shape exactly. */
export async function writeNpyChunks(
  path: string,
  { dtype: given, shape }: Pick<NpyArray, 'dtype' | 'shape'>,
  chunks: Iterable<ArrayLike<Element>> | AsyncIterable<ArrayLike<Element>>,
): Promise<void> {
  // f32 holds each value of the narrow floats that NumPy lacks.
  const dtype = DTYPES[given].npy ? given : 'f32';
  const header = encodeHeader(dtype, shape);
  const size = sizeOf(shape);
  async function* parts(): AsyncGenerator<Uint8Array> {
    yield header;
    let count = 0;
    for await (const chunk of chunks) {
      count += chunk.length;
      if (count > size) break;
      for (let at = 0; at < chunk.length; at += CHUNK_ELEMENTS) {
        const stored = encodeElements(dtype, (chunk as Element[]).slice(at, at + CHUNK_ELEMENTS));
        yield new Uint8Array(stored.buffer, stored.byteOffset, stored.byteLength);
      }
    }
    if (count !== size) throw new RangeError(`The shape ${showShape(shape)} needs ${size} values, not ${count}.`);
  }
  await writeAtomically(path, parts());
}

function flatten(nested: readonly Nested[]): { shape: number[]; data: Element[] } {
  const shape: number[] = [];
  let level = [nested] as Nested[];
  while (Array.isArray(level[0])) {
    const { length } = level[0];
    if (!level.every((row) => Array.isArray(row) && row.length === length)) {
      throw new RangeError(`writeNpy: the arrays along axis ${shape.length} must all have length ${length}.`);
    }
    shape.push(length);
    level = (level as Nested[][]).flat();
  }
  return { shape, data: level as Element[] };
}

/** The values of a tensor, an array or `{ data }` as they are at this call, or undefined for anything else. */
export async function snapshotOf(source: unknown): Promise<HostArray | Element[] | undefined> {
  const { read, data = dtypeOf(source) ? source : undefined } = Object(source);
  if (read) return (source as { read(): Promise<HostArray> }).read();
  // A Buffer's own `slice` does not copy.
  return Array.isArray(data) ? [...data] : dtypeOf(data) && (Uint8Array.prototype.slice.call(data) as HostArray);
}

/** The values are saved as they are at this call. Plain numbers are saved as f64. The file is written atomically. */
export async function writeNpy(path: string, source: NpySource): Promise<void> {
  if (Array.isArray(source)) return writeNpy(path, flatten(source));
  const { dtype, shape } = Object(source) as Partial<NpyArray>;
  await inTurn(path, async (earlier) => {
    const [values] = await Promise.all([snapshotOf(source), earlier]);
    if (values === undefined)
      throw new TypeError(`writeNpy takes a tensor, an array or { data, shape }, not ${describe(source)}.`);
    const header = { dtype: checkDType(dtype ?? dtypeOf(values) ?? 'f64'), shape: shape ?? [values.length] };
    await writeNpyChunks(path, header, [values]);
  });
}
