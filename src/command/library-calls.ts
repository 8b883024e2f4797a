// The calls that a library may serve. A call is plain data, and crosses to the device thread once.

import type { DType } from '../base/dtype.js';
import type { Collective } from './collective.js';

/** The strides, in elements, of a batch of matrices. */
export interface MatrixStrides {
  readonly batch: number;
  readonly row: number;
  readonly column: number;
}

/** `batch` products of [m, k] by [k, n], into a contiguous result, which is the last access. No size is zero. */
export interface Matmul {
  readonly type: 'matmul';
  readonly dtype: DType;
  readonly tf32: boolean;
  readonly batch: number;
  readonly m: number;
  readonly n: number;
  readonly k: number;
  readonly a: MatrixStrides;
  readonly b: MatrixStrides;
  /** Only on a GPU: a third operand of n elements is added to each row, and then the activation is applied. */
  readonly epilogue?: 'bias' | 'relu' | 'geluTanh';
}

export type Pair = readonly [height: number, width: number];

/** One pass of a convolution over contiguous arrays: its two operands, and then its result. No size is zero. */
export interface Convolution {
  readonly type: 'convolution';
  /** From x and w to y; from y's gradient and w to x's; or from x and y's gradient to w's. */
  readonly pass: 'forward' | 'input' | 'weight';
  readonly dtype: DType;
  readonly tf32: boolean;
  /** x and y are [batch, height, width, channels], and w [outputs, height, width, inputs / groups]. Else channels come second. */
  readonly channelsLast: boolean;
  readonly batch: number;
  readonly inputs: number;
  readonly outputs: number;
  readonly groups: number;
  readonly image: Pair;
  readonly window: Pair;
  readonly result: Pair;
  readonly stride: Pair;
  /** On both sides. */
  readonly padding: Pair;
  readonly dilation: Pair;
}

export type LibraryCall = Matmul | Convolution | Collective;

export function precisionOf({ tf32, dtype }: Matmul | Convolution): DType | 'tf32' {
  return tf32 && dtype === 'f32' ? 'tf32' : dtype;
}

/** Why a call fails that has no fallback either. */
export const NO_LIBRARY =
  'no library here takes this call. "freshet doctor" lists the libraries, and how to install them';
