// The tensor method `matmul`.

import type { DType } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { showShape } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { tapes } from '../autograd/tape.js';
import { MATMUL } from '../primitives/matmul.js';
import { sameNumbers } from '../strides.js';
import { addMethods, Tensor } from '../tensor.js';

export interface MatmulOptions {
  /** 'tf32' lets a GPU round f32 operands to ten bits of fraction, for its tensor cores. */
  precision?: 'f32' | 'tf32';
  /** Added to each row, in the matmul's epilogue where a library supports that. */
  bias?: Tensor;
  /** Applied last, also in the epilogue where possible. */
  activation?: 'relu' | 'geluTanh';
  /** The type to multiply in, which must hold every value of the operands' own. Overflow of integers is a fault. */
  dtype?: DType;
}

const OPTIONS = ['precision', 'bias', 'activation', 'dtype'];
const PLAIN = { f32: MATMUL(false), tf32: MATMUL(true) } as const;

function ofMatrices(a: Tensor, b: Tensor, { precision = 'f32', bias, activation, dtype }: MatmulOptions): Tensor {
  if (bias === undefined && activation === undefined && dtype === undefined) return a.apply(PLAIN[precision], b);
  // GELU's gradient needs its input, which a library's epilogue would not keep.
  if (activation === 'geluTanh' && tapes.length > 0) {
    return ofMatrices(a, b, { precision, bias, dtype }).useOnce((sums) => sums.gelu({ approximate: 'tanh' }));
  }
  return a.apply(MATMUL(precision === 'tf32', activation, dtype), b, ...(bias ? [bias] : []));
}

function check({ precision = 'f32', bias, activation }: MatmulOptions, columns: number): void {
  if (!Object.hasOwn(PLAIN, precision))
    throw new RangeError(`matmul: precision is 'f32' or 'tf32', not ${describe(precision)}.`);
  if (activation !== undefined && activation !== 'relu' && activation !== 'geluTanh') {
    throw new RangeError(`matmul: the activation is 'relu' or 'geluTanh', not ${describe(activation)}.`);
  }
  if (bias !== undefined && !(bias instanceof Tensor && sameNumbers(bias.shape, [columns]))) {
    throw new RangeError(
      `matmul: the bias must be a tensor of shape [${columns}], not ${bias instanceof Tensor ? showShape(bias.shape) : describe(bias)}.`,
    );
  }
}

class MatmulOps {
  /** As NumPy's: leading axes are batches and broadcast, and a vector is one row or one column. */
  matmul(this: Tensor, other: Tensor, options: MatmulOptions = {}): Tensor {
    if (!(other instanceof Tensor) || this.shape.length === 0 || other.shape.length === 0) {
      const shown = other instanceof Tensor ? showShape(other.shape) : describe(other);
      throw new TypeError(`matmul takes tensors with at least one axis, not ${showShape(this.shape)} and ${shown}.`);
    }
    const [row, column] = [this.shape.length === 1, other.shape.length === 1];
    checkOptions(options, OPTIONS, 'matmul');
    check(options, column ? 1 : other.shape[other.shape.length - 1]);
    if (!row && !column) return ofMatrices(this, other, options);
    return scope(() => {
      const result = ofMatrices(row ? this.unsqueeze(0) : this, column ? other.unsqueeze(1) : other, options);
      const kept = row ? result.squeeze(-2) : result;
      return column ? kept.squeeze(-1) : kept;
    });
  }
}

declare module '../tensor.js' {
  interface Tensor extends MatmulOps {}
}

addMethods(MatmulOps);
