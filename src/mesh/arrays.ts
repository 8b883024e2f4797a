// Flat arrays on the device, as the kernels of a surface take them.

import type { DType, Stream, Tensor } from '../index.js';

export const empty = (stream: Stream, dtype: DType, length: number): Tensor => stream.empty(dtype, length).asTensor();

export function filled(stream: Stream, dtype: DType, length: number, value: number): Tensor {
  const array = empty(stream, dtype, length);
  stream.fill(array, value);
  return array;
}

/** Its length is a power of two, and -1 marks a free slot. */
export function hashTable(stream: Stream, leastSlots: number): Tensor {
  return filled(stream, 'i32', 2 ** Math.ceil(Math.log2(leastSlots)), -1);
}
