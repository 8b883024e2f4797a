// Tensor methods for elementwise functions.

import { describe } from '../../base/errors.js';
import type { Length } from '../../base/length.js';
import { checkOptions } from '../../base/options.js';
import type { Operand, Primitive } from '../primitive.js';
import { chain, ELEMENTWISE } from '../primitives/elementwise.js';
import { withFusedGradient } from '../primitives/fused-gradient.js';
import { floating } from '../promotion.js';
import { addMethods, applyOn, Tensor } from '../tensor.js';
import { constant } from '../value.js';

/** Methods that only apply the primitive of their name, to this tensor or to it and another operand. */
const UNARY = [
  ...['neg', 'square', 'abs', 'relu', 'sqrt', 'exp', 'log', 'tanh', 'sigmoid', 'erf'],
  ...['sin', 'cos', 'tan', 'asin', 'acos', 'atan', 'sinh', 'cosh', 'log1p', 'expm1'],
  ...['log2', 'log10', 'sign', 'floor', 'ceil', 'trunc', 'isFinite', 'isNaN', 'not', 'softplus'],
] as const;
const BINARY = [
  ...['add', 'sub', 'mul', 'pow', 'maximum', 'minimum'],
  ...['eq', 'ne', 'lt', 'le', 'gt', 'ge', 'and', 'or', 'xor'],
] as const;

type UnaryOps = Record<(typeof UNARY)[number], (this: Tensor) => Tensor>;
type BinaryOps = Record<(typeof BINARY)[number], (this: Tensor, other: Operand | Length) => Tensor>;

const RECIPROCAL: Primitive = withFusedGradient({
  name: 'reciprocal',
  build: ([x], target) => ELEMENTWISE.div.build([{ ...constant(1, 'f64'), weak: 'integer' }, x], target),
  gradient: (grad, _, __, y) => chain(chain(grad, y), y).neg(),
});

class MathOps {
  /** One over the square root. */
  rsqrt(this: Tensor): Tensor {
    return this.apply(ELEMENTWISE.rsqrt);
  }

  /** Halves go to the even neighbour. */
  round(this: Tensor, decimals?: never): Tensor {
    if (decimals !== undefined)
      throw new TypeError('round takes no decimals. For two, use x.mul(100).round().div(100).');
    return this.apply(ELEMENTWISE.round);
  }

  /** The angle of the point whose y is this, and whose x is the other. */
  atan2(this: Tensor, other: Operand): Tensor {
    return this.apply(ELEMENTWISE.atan2, other);
  }

  /** The remainder, with the sign of the divisor. */
  mod(this: Tensor, other: Operand | Length): Tensor {
    return this.apply(ELEMENTWISE.mod, other);
  }

  reciprocal(this: Tensor): Tensor {
    return this.apply(RECIPROCAL);
  }

  /** Either bound may be left out. The gradient passes where x is within both, ends included. */
  clamp(this: Tensor, least?: Operand | Length | null, most?: Operand | Length | null): Tensor {
    const [hasLeast, hasMost] = [least, most].map((bound) => bound !== undefined && bound !== null);
    const compute = (x: Tensor, least: Tensor, most: Tensor): Tensor => {
      const raised = hasLeast ? x.lt(least).where(least, x) : x;
      return hasMost ? raised.gt(most).where(most, raised) : hasLeast ? raised : x.copy();
    };
    return this.applyFused({ name: 'clamp', detail: `${hasLeast} ${hasMost}`, compute }, least ?? 0, most ?? 0);
  }

  /** `value` where the bool mask is true, and this elsewhere. */
  maskedFill(this: Tensor, mask: Tensor, value: Operand): Tensor {
    if (!(mask instanceof Tensor)) throw new TypeError(`maskedFill takes a bool tensor first, not ${describe(mask)}.`);
    return mask.where(value, this);
  }

  logSigmoid(this: Tensor): Tensor {
    return this.applyFused({ name: 'logSigmoid', compute: (x) => x.cast(floating(x.dtype)).neg().softplus().neg() });
  }

  leakyRelu(this: Tensor, slope = 0.01): Tensor {
    return this.applyFused({ name: 'leakyRelu', compute: (x, slope) => x.gt(0).where(x, x.mul(slope)) }, slope);
  }

  elu(this: Tensor, alpha = 1): Tensor {
    const compute = (x: Tensor, alpha: Tensor): Tensor => x.gt(0).where(x, x.clamp(undefined, 0).expm1().mul(alpha));
    return this.applyFused({ name: 'elu', compute }, alpha);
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
  interface Tensor extends MathOps, UnaryOps, BinaryOps {}
}

addMethods(MathOps);

for (const name of [...UNARY, ...BINARY]) {
  const primitive = ELEMENTWISE[name];
  const isBinary = BINARY.some((other) => other === name);
  // As a method of an object it gets its name, which stack traces show.
  const { [name]: value } = {
    [name](this: Tensor, other: Operand): Tensor {
      return applyOn(this.stream, primitive, isBinary ? [this, other] : [this]);
    },
  };
  Object.defineProperty(Tensor.prototype, name, { value, writable: true, configurable: true });
}
