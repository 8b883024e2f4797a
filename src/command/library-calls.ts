// The calls that a library may serve. A call is plain data, and crosses to the device thread once.

import type { DType } from '../base/dtype.js';
import type { Collective } from './collective.js';

/** The strides, in elements, of a batch of matrices. */
export interface MatrixStrides {
  readonly batch: number;
  readonly row: number;
  readonly column: number;
}

/** A batch of matmuls of [m, k] by [k, n]. The result is contiguous and is the last access. No size is zero. */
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
  /** Only on a GPU: a third operand, a bias of n elements, is added to each row, and then the activation is applied. */
  readonly epilogue?: 'bias' | 'relu' | 'geluTanh';
}

export type Pair = readonly [height: number, width: number];

/** One pass of a convolution over contiguous arrays: its two operands, and then its result. No size is zero. */
export interface Convolution {
  readonly type: 'convolution';
  /**
   * 'forward' computes y from x and w. 'input' computes x's gradient from y's gradient and w. 'weight' computes w's
   * gradient from x and y's gradient.
   */
  readonly pass: 'forward' | 'input' | 'weight';
  readonly dtype: DType;
  readonly tf32: boolean;
  /**
   * If set, x and y are [batch, height, width, channels], and w is [outputs, height, width, inputs / groups]. Otherwise
   * channels are the second axis.
   */
  readonly channelsLast: boolean;
  readonly batch: number;
  readonly inputs: number;
  readonly outputs: number;
  readonly groups: number;
  readonly image: Pair;
  readonly window: Pair;
  readonly result: Pair;
  readonly stride: Pair;
  /** Added on both sides. */
  readonly padding: Pair;
  readonly dilation: Pair;
}

export type LibraryCall = Matmul | Convolution | Collective;

export function precisionOf({ tf32, dtype }: Matmul | Convolution): DType | 'tf32' {
  return tf32 && dtype === 'f32' ? 'tf32' : dtype;
}

/** The error message for a call that no library takes and that has no fallback. */
export const NO_LIBRARY =
  'no library here takes this call. "freshet doctor" lists the libraries, and how to install them';
