// Reads a .npy file of points a part at a time, so that it may be larger than memory.

import { decodeElements, hostArray } from '../../base/elements.js';
import { showShape, sizeOf } from '../../base/shape.js';
import { withFile } from '../../io/bytes.js';
import { InputError, printable } from '../../io/errors.js';
import { checkNpySize, readNpy, readNpyHeader, readStored } from '../../io/npy.js';
import type { NpyHeader } from '../../io/npy-header.js';

export interface PointFile {
  readonly path: string;
  /** Without the last axis, of three. */
  readonly shape: readonly number[];
  /** Three numbers for each of up to `count` points at a time, in row-major order. */
  parts(count: number): AsyncGenerator<Float64Array>;
}

function toDoubles(values: ArrayLike<number | bigint>): Float64Array {
  const isBig = typeof values[0] === 'bigint';
  return isBig ? Float64Array.from(values, Number) : new Float64Array(values as ArrayLike<number>);
}

async function readValues(path: string, header: NpyHeader, first: number, count: number): Promise<Float64Array> {
  const stored = await withFile(path, (file) => readStored(path, file, header, first, count));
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
    const header = await readNpyHeader(path, file);
    const { dtype, shape } = header;
    const holds = `${dtype} ${showShape(shape)}`;
    if (shape.at(-1) !== 3 || dtype === 'bool') {
      const advice = shape[0] === 3 && shape.length === 2 ? ' Save its transpose.' : '';
      throw new InputError(`${printable(path)} holds ${holds}, but points are numbers of shape [n, 3].${advice}`);
    }
    await checkNpySize(path, file, header);
    return { path, shape: shape.slice(0, -1), parts: (count) => readParts(path, header, count) };
  });
}
