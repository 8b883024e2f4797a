// Reads a .npy file of points a part at a time, so that it may be larger than memory.

import { type FileHandle, open } from 'node:fs/promises';
import { DTYPES } from '../../base/dtype.js';
import { decodeElements, hostArray } from '../../base/elements.js';
import { showShape, sizeOf } from '../../base/shape.js';
import { fileError, InputError, printable } from '../../io/errors.js';
import { readNpy } from '../../io/npy.js';
import { invalid, MAX_HEADER_BYTES, type NpyHeader, parseHeader } from '../../io/npy-header.js';

export interface PointFile {
  readonly path: string;
  /** Without the last axis, of three. */
  readonly shape: readonly number[];
  /** Three numbers for each of up to `count` points at a time, in row-major order. */
  parts(count: number): AsyncGenerator<Float64Array>;
}

async function withFile<T>(path: string, work: (file: FileHandle) => Promise<T>): Promise<T> {
  let file: FileHandle | undefined;
  try {
    file = await open(path);
    return await work(file);
  } catch (error) {
    throw fileError('read', path, error);
  } finally {
    await file?.close();
  }
}

function toDoubles(values: ArrayLike<number | bigint>): Float64Array {
  const isBig = typeof values[0] === 'bigint';
  return isBig ? Float64Array.from(values, Number) : new Float64Array(values as ArrayLike<number>);
}

async function readValues(path: string, header: NpyHeader, first: number, count: number): Promise<Float64Array> {
  const { bytes, storage } = DTYPES[header.dtype];
  const stored = new storage(count);
  const raw = Buffer.from(stored.buffer);
  await withFile(path, async (file) => {
    for (let done = 0; done < raw.length; ) {
      const { bytesRead } = await file.read(raw, done, raw.length - done, header.dataStart + first * bytes + done);
      if (bytesRead === 0) throw invalid(path, 'it shrank while it was read');
      done += bytesRead;
    }
  });
  if (header.bigEndian && bytes > 1) raw[bytes === 2 ? 'swap16' : bytes === 4 ? 'swap32' : 'swap64']();
  const values = hostArray(header.dtype, count);
  decodeElements(header.dtype, stored, values, 0);
  return toDoubles(values);
}

async function* readParts(path: string, header: NpyHeader, most: number): AsyncGenerator<Float64Array> {
  const total = sizeOf(header.shape) / 3;
  // In Fortran order with more axes, neighbours in the result lie all over the file.
  const whole = header.fortranOrder && header.shape.length > 2 ? (await readNpy(path)).data : undefined;
  for (let first = 0; first < total; first += most) {
    const count = Math.min(most, total - first);
    if (whole) yield toDoubles(whole.subarray(3 * first, 3 * (first + count)));
    else if (!header.fortranOrder) yield await readValues(path, header, 3 * first, 3 * count);
    else {
      const points = new Float64Array(3 * count);
      for (let axis = 0; axis < 3; axis++) {
        const column = await readValues(path, header, axis * total + first, count);
        for (let i = 0; i < count; i++) points[3 * i + axis] = column[i];
      }
      yield points;
    }
  }
}

/** Checks the header against the file's size, and reads no data yet. */
export function openPoints(path: string): Promise<PointFile> {
  return withFile(path, async (file) => {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(MAX_HEADER_BYTES), 0, MAX_HEADER_BYTES, 0);
    const header = parseHeader(path, buffer.subarray(0, bytesRead));
    const { dtype, shape, dataStart } = header;
    const holds = `${dtype} ${showShape(shape)}`;
    if (shape.at(-1) !== 3 || dtype === 'bool') {
      const advice = shape[0] === 3 && shape.length === 2 ? ' Save its transpose.' : '';
      throw new InputError(`${printable(path)} holds ${holds}, but points are numbers of shape [n, 3].${advice}`);
    }
    const [promised, held] = [sizeOf(shape) * DTYPES[dtype].bytes, (await file.stat()).size - dataStart];
    if (promised > held) throw invalid(path, `it promises ${holds} in ${promised} bytes, but has ${held}`);
    return { path, shape: shape.slice(0, -1), parts: (count) => readParts(path, header, count) };
  });
}
