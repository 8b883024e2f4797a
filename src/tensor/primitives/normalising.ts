// Normalisation over some axes, by the standard deviation or by the root mean square.

import type { Primitive } from '../primitive.js';
import { floating } from '../promotion.js';
import type { Tensor } from '../tensor.js';
import { cast, constant, map, type Value } from '../value.js';
import { chain, widened } from './elementwise.js';
import { asWideFloat, average } from './reductions.js';

export interface Normalisation {
  readonly axes: readonly number[];
  /** Whether the mean is taken off first. */
  readonly centred: boolean;
  readonly epsilon: number;
}

function moments(operand: Value, { axes, centred, epsilon }: Normalisation): { deviations: Value; factor: Value } {
  const x = asWideFloat(operand);
  const { dtype } = x.node;
  const deviations = centred ? map('sub', dtype, x, average(x, axes)) : x;
  const variance = average(map('square', dtype, deviations), axes);
  return { deviations, factor: map('rsqrt', dtype, map('add', dtype, variance, constant(epsilon, dtype))) };
}

/** One part of the work, in at least 32 bits. Under compile it is the very node that the forward pass made. */
function part(name: 'standardised' | 'factor', how: Normalisation): Primitive {
  const { axes } = how;
  return {
    name,
    detail: JSON.stringify(how),
    build([x]) {
      const { deviations, factor } = moments(x, how);
      return name === 'factor' ? factor : map('mul', factor.node.dtype, deviations, factor);
    },
    gradient(grad, _, [operand], result) {
      const x = operand as Tensor;
      if (name === 'standardised') return throughMoments(grad, x, how);
      const count = axes.reduce((size, axis) => size * x.shape[axis], 1);
      return chain(chain(grad, result.square()), x.apply(part('standardised', how))).div(-count);
    },
  };
}

function throughMoments(grad: Tensor, x: Tensor, how: Normalisation): Tensor {
  const standardised = x.apply(part('standardised', how));
  const mean = (of: Tensor): Tensor => of.mean(how.axes, { keepDims: true });
  const rest = grad.sub(chain(mean(chain(grad, standardised)), standardised));
  return chain(how.centred ? rest.sub(mean(grad)) : rest, x.apply(part('factor', how)));
}

/** Its operands are x and then, if there are such, the scale and the shift. The result has the type of x. */
export function normalise(name: string, how: Normalisation): Primitive {
  return {
    name,
    detail: JSON.stringify(how),
    build([x, scale, shift]) {
      const { deviations, factor } = moments(x, how);
      const { dtype } = factor.node;
      const standardised = map('mul', dtype, deviations, factor);
      const scaled = scale ? map('mul', dtype, standardised, cast(scale, dtype)) : standardised;
      return cast(shift ? map('add', dtype, scaled, cast(shift, dtype)) : scaled, floating(x.node.dtype));
    },
    gradient(given, index, [x, scale]) {
      const grad = widened(given);
      if (index === 2) return grad;
      if (index === 1) return chain(grad, (x as Tensor).apply(part('standardised', how)));
      return throughMoments(scale === undefined ? grad : grad.mul(scale), x as Tensor, how);
    },
  };
}
