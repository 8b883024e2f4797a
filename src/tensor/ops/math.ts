// Tensor methods: further elementwise functions.

import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { scope } from '../../runtime/api/array.js';
import type { Operand, Primitive } from '../primitive.js';
import { chain, ELEMENTWISE } from '../primitives/elementwise.js';
import { floating } from '../promotion.js';
import { addMethods, Tensor } from '../tensor.js';
import { constant } from '../value.js';

const RECIPROCAL: Primitive = {
  name: 'reciprocal',
  build: ([x], target) => ELEMENTWISE.div.build([{ ...constant(1, 'f64'), weak: 'integer' }, x], target),
  gradient: (grad, _, __, y) => chain(chain(grad, y), y).neg(),
};

class MathOps {
  /** One over the square root. */
  rsqrt(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.rsqrt);
  }

  erf(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.erf);
  }

  sin(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.sin);
  }

  cos(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.cos);
  }

  tan(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.tan);
  }

  asin(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.asin);
  }

  acos(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.acos);
  }

  atan(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.atan);
  }

  sinh(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.sinh);
  }

  cosh(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.cosh);
  }

  log1p(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.log1p);
  }

  expm1(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.expm1);
  }

  log2(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.log2);
  }

  log10(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.log10);
  }

  sign(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.sign);
  }

  floor(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.floor);
  }

  ceil(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.ceil);
  }

  trunc(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.trunc);
  }

  /** Halves go to the even neighbour. */
  round(this: Tensor, decimals?: never): Tensor {
    if (decimals !== undefined)
      throw new TypeError('round takes no decimals. For two, use x.mul(100).round().div(100).');
    return this.apply(ELEMENTWISE.round);
  }

  isFinite(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.isFinite);
  }

  /** The angle of the point whose y is this, and whose x is the other. */
  atan2(this: Tensor, other: Operand): Tensor {
    return this.apply(ELEMENTWISE.atan2, other);
  }

  /** The remainder, with the sign of the divisor. */
  mod(this: Tensor, other: Operand): Tensor {
    return this.apply(ELEMENTWISE.mod, other);
  }

  and(this: Tensor, other: Operand): Tensor {
    return this.apply(ELEMENTWISE.and, other);
  }

  or(this: Tensor, other: Operand): Tensor {
    return this.apply(ELEMENTWISE.or, other);
  }

  xor(this: Tensor, other: Operand): Tensor {
    return this.apply(ELEMENTWISE.xor, other);
  }

  not(this: Tensor): Tensor {
    return this.eq(0);
  }

  isNaN(this: Tensor): Tensor {
    return this.ne(this);
  }

  reciprocal(this: Tensor): Tensor {
    return this.apply(RECIPROCAL);
  }

  /** Either bound may be left out. The gradient passes where x is within both, ends included. */
  clamp(this: Tensor, least?: Operand | null, most?: Operand | null): Tensor {
    return scope(() => {
      const raised = least === undefined || least === null ? this : this.lt(least).where(least, this);
      return most === undefined || most === null
        ? raised === this
          ? this.copy()
          : raised
        : raised.gt(most).where(most, raised);
    });
  }

  /** `value` where the bool mask is true, and this elsewhere. */
  maskedFill(this: Tensor, mask: Tensor, value: Operand): Tensor {
    if (!(mask instanceof Tensor)) throw new TypeError(`maskedFill takes a bool tensor first, not ${describe(mask)}.`);
    return mask.where(value, this);
  }

  logSigmoid(this: Tensor): Tensor {
    return scope(() => this.cast(floating(this.dtype)).neg().softplus().neg());
  }

  leakyRelu(this: Tensor, slope = 0.01): Tensor {
    return scope(() => this.gt(0).where(this, this.mul(slope)));
  }

  elu(this: Tensor, alpha = 1): Tensor {
    return scope(() => this.gt(0).where(this, this.clamp(undefined, 0).expm1().mul(alpha)));
  }

  softplus(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.softplus);
  }

  /** x times its sigmoid. */
  silu(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.silu);
  }

  gelu(this: Tensor, options: { approximate?: 'none' | 'tanh' } = {}): Tensor {
    checkOptions(options, ['approximate'], 'gelu');
    const { approximate = 'none' } = options;
    if (approximate !== 'none' && approximate !== 'tanh') {
      throw new RangeError(`gelu: approximate is 'none' or 'tanh', not ${describe(approximate)}.`);
    }
    return this.apply(approximate === 'tanh' ? ELEMENTWISE.geluTanh : ELEMENTWISE.gelu);
  }
}

declare module '../tensor.js' {
  interface Tensor extends MathOps {}
}

addMethods(MathOps);
