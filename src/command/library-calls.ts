// The calls that a library may serve. A call is plain data, and crosses to the device thread once.

import type { DType } from '../base/dtype.js';
import type { Section } from '../base/packing.js';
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
  /** That of both operands. The only fp8 is e4m3, and both are then contiguous along k. */
  readonly dtype: DType;
  /** That of the result and the bias: bf16 for operands of fp8, and otherwise theirs. */
  readonly result: DType;
  readonly tf32: boolean;
  readonly batch: number;
  readonly m: number;
  readonly n: number;
  readonly k: number;
  readonly a: MatrixStrides;
  readonly b: MatrixStrides;
  /** Only on a GPU: a third operand, a bias of n elements, is added to each row, and then the activation is applied. */
  readonly epilogue?: 'bias' | 'relu' | 'geluTanh';
  /** It has so few rows that it only streams `b`. No library takes it, since Freshet's kernel can load `b` before `a` is ready. */
  readonly streams?: boolean;
  /** `b` is quantised weights, with a row for each of its columns here. Only the CPU device, in f32, is ever given such a call. */
  readonly packed?: readonly Section[];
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

/** The strides, in elements, of an array of [rows, heads, positions, size] whose last axis is contiguous. */
export type HeadStrides = readonly [row: number, head: number, position: number];

/**
 * Scaled dot-product attention, or its gradient. No size is zero. The log-sum-exp is a contiguous f32 array of [rows,
 * heads, queries], with the natural logarithm of the sum of exp(score) over the keys that each query sees. A query that
 * sees none has -Infinity there, and zeros as its output and its gradient.
 */
export interface Attention {
  readonly type: 'attention';
  /**
   * 'forward' reads q, k and v, and writes the output and the log-sum-exp. 'gradient' reads those five and the output's
   * gradient, and writes the gradients of q, k and v. A mask comes after the other reads.
   */
  readonly pass: 'forward' | 'gradient';
  readonly dtype: DType;
  readonly rows: number;
  readonly heads: number;
  /** It divides `heads`, and each key head serves that many consecutive query heads. */
  readonly kvHeads: number;
  readonly queries: number;
  readonly keys: number;
  readonly size: number;
  readonly valueSize: number;
  readonly scale: number;
  /** Query i sees the keys up to i + offset, and with a window only the last so many of those. */
  readonly causal?: { readonly offset: number; readonly window?: number };
  /**
   * Floats to add to the scores, each -Infinity or at most 10,000 in size: cuDNN takes the lowest floats for -Infinity, and
   * the log-sum-exp would round away the scores beside a large one. Its last axis is the keys, and a stride of 0 broadcasts.
   */
  readonly mask?: { readonly dtype: DType; readonly strides: HeadStrides };
  /** Those of q, k, v and the output, and in the gradient's pass also those of the gradients of the output, q, k and v. */
  readonly strides: readonly HeadStrides[];
  /** The CPU device takes only calls that have this, and no other library may be offered them. */
  readonly extended?: ExtendedAttention;
}

/**
 * The rest of attention's options. With them, a mask may be bools, or any floats of the operands' type or of the type that
 * sums them. The log-sum-exp gives way to two arrays of that wider type, end to end: each query's highest score, and the
 * sum of exp(score - highest). They are 0 and 1 for a query that sees no key.
 */
export interface ExtendedAttention {
  /** No query sees the keys past this many, and the mask need not cover them. */
  readonly visibleKeys: number;
  /** If not 0, each score becomes softCap × tanh(score / softCap), before the mask. */
  readonly softCap: number;
  /**
   * A table of i32 is read after the mask. For each row it has the number of keys that are not padding, a number to add to
   * the causal offset, and then the row's pages.
   */
  readonly ragged: boolean;
  /** If not 0, the first axis of k and v counts pages of this many keys. */
  readonly page: number;
  /** The gradient's pass also writes that of the scores, as wide floats of [rows, heads, queries, visibleKeys]. */
  readonly keepsScores: boolean;
}

/** The unscaled transform of each of `rows` signals, whose complex numbers are pairs. The arrays are contiguous, and no size is zero. */
export interface Fourier {
  readonly type: 'fourier';
  readonly dtype: 'f32' | 'f64';
  /**
   * The signals are real, and their spectra have the first ⌊length / 2⌋ + 1 bins along the last axis. In an inverse, the bins that
   * are their own mirror images must have no imaginary part.
   */
  readonly real: boolean;
  readonly inverse: boolean;
  readonly rows: number;
  /** The shape of a signal, of up to three axes. */
  readonly lengths: readonly number[];
  /** The operand is [length, rows] of complex numbers, and not [rows, length]. */
  readonly transposed: boolean;
}

export type LibraryCall = Matmul | Convolution | Attention | Fourier | Collective;

export function precisionOf({ tf32, dtype }: Matmul | Convolution): DType | 'tf32' {
  return tf32 && dtype === 'f32' ? 'tf32' : dtype;
}

/** The error message for a call that no library takes and that has no fallback. */
export const NO_LIBRARY =
  'no library here takes this call. "freshet doctor" lists the libraries, and how to install them';
