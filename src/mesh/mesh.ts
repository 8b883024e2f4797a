// A mesh as users give it, and its checks on the host.

import { DTYPES } from '../base/dtype.js';
import { dtypeOf } from '../base/elements.js';
import { describe } from '../base/errors.js';
import { chooseStream } from '../base/placement.js';
import { showShape } from '../base/shape.js';
import type { Stream, Tensor } from '../index.js';
import type { Real } from './kernels/geometry.js';

/** Tensors have a row of three for each vertex or face, and arrays three numbers in turn. Faces go anticlockwise, seen from outside. */
export interface Mesh {
  readonly vertices: Tensor | Float32Array | Float64Array;
  readonly faces: Tensor | Int32Array | Uint32Array;
}

const MOST = 2 ** 26;

export function isTensor(value: unknown): value is Tensor {
  return Array.isArray((value as Tensor | undefined)?.shape) && (value as Tensor).stream !== undefined;
}

/** The stream that was asked for, or else, as for every op, the first operand's stream that is not the main one. */
export function streamFor(op: string, chosen: Stream | undefined, ...operands: unknown[]): Stream {
  if (chosen !== undefined && typeof chosen?.launch !== 'function')
    throw new TypeError(`${op}: the stream is ${describe(chosen)}.`);
  const streams = operands.filter(isTensor).map(({ stream }) => stream);
  const stream = chosen ?? chooseStream(streams);
  if (stream) return stream;
  throw new TypeError(`${op}: nothing says which device to use. Pass the option stream, such as gpu.main.`);
}

export function realOf(values: Mesh['vertices'], what: string): Real {
  const dtype = isTensor(values) ? values.dtype : dtypeOf(values);
  if (dtype === 'f32' || dtype === 'f64') return dtype;
  const found = isTensor(values) ? dtype : describe(values);
  throw new TypeError(`${what} must be a tensor or a typed array of f32 or f64, not ${found}.`);
}

function rowsOf(values: Mesh['vertices' | 'faces'], name: string): number {
  const size = isTensor(values) ? values.size : values.length;
  if (isTensor(values) ? values.shape.length !== 2 || values.shape[1] !== 3 : size % 3 !== 0) {
    throw new RangeError(
      `A mesh's ${name} need three numbers each, but ${isTensor(values) ? `have the shape ${showShape(values.shape)}` : `are ${size} in all`}.`,
    );
  }
  if (size === 0) throw new RangeError(`The mesh is empty: it has no ${name}.`);
  if (size > 3 * MOST) throw new RangeError(`The mesh has ${size / 3} ${name}, and the limit is 2²⁶.`);
  return size / 3;
}

/** The vertices as a contiguous tensor on this stream. The caller's scope frees the temporaries. */
export function verticesOn(stream: Stream, vertices: Mesh['vertices'], dtype: Real): Tensor {
  realOf(vertices, "A mesh's vertices");
  const shape = [rowsOf(vertices, 'vertices'), 3];
  if (!isTensor(vertices)) return stream.tensor(vertices, { shape, dtype });
  return vertices.contiguous && vertices.dtype === dtype ? vertices : vertices.on(stream).cast(dtype);
}

export function facesOn(stream: Stream, faces: Mesh['faces']): Tensor {
  const whole = isTensor(faces)
    ? ['int', 'uint'].includes(DTYPES[faces.dtype].kind)
    : faces instanceof Int32Array || faces instanceof Uint32Array;
  if (!whole)
    throw new TypeError(
      `A mesh's faces must be a tensor of integers, an Int32Array or a Uint32Array, not ${isTensor(faces) ? faces.dtype : describe(faces)}.`,
    );
  const shape = [rowsOf(faces, 'faces'), 3];
  if (!isTensor(faces)) return stream.tensor(faces, { shape });
  return faces.contiguous ? faces : faces.on(stream).copy();
}
