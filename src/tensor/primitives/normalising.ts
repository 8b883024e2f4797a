// Normalisation over some axes, by the standard deviation or by the root mean square.

import type { Tuning } from '../fusion/tuning.js';
import type { Operand, Primitive } from '../primitive.js';
import { floating } from '../promotion.js';
import type { Shape } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { cast, constant, length, map, reduce, type Value } from '../value.js';
import { chain, widened } from './elementwise.js';
import { withFusedGradient } from './fused-gradient.js';
import { asWideFloat, countAlong, momentsOf } from './reductions.js';

export interface Normalisation {
  readonly axes: readonly number[];
  /** Whether the mean is taken off first. */
  readonly centred: boolean;
  readonly epsilon: number;
}

function moments(operand: Value, how: Normalisation, tuning: Tuning): { deviations: Value; factor: Value } {
  const { axes, centred, epsilon } = how;
  const x = asWideFloat(operand);
  const { dtype } = x.node;
  const { mean, squares } = centred
    ? momentsOf(x, axes, tuning)
    : { mean: undefined, squares: reduce('sum', map('square', dtype, x), axes) };
  const variance = map('div', dtype, squares, length(countAlong(x.shape, axes), dtype));
  return {
    deviations: mean ? map('sub', dtype, x, mean) : x,
    factor: map('rsqrt', dtype, map('add', dtype, variance, constant(epsilon, dtype))),
  };
}

/** Whether the scale is the same along each row, as a batch norm's is. It can then be applied to the row's factor. */
function scalesRows(scale: Shape, x: Shape, { axes }: Normalisation): boolean {
  return axes.every((axis) => (scale[axis - x.length + scale.length] ?? 1) === 1);
}

/** One part of the work, in at least 32 bits. Under compile it is the very node that the forward pass made. */
function part(name: 'standardised' | 'factor', how: Normalisation): Primitive {
  const { axes } = how;
  return {
    name,
    detail: JSON.stringify(how),
    build([x], { tuning }) {
      const { deviations, factor } = moments(x, how, tuning);
      return name === 'factor' ? factor : map('mul', factor.node.dtype, deviations, factor);
    },
    gradient(grad, _, [operand], result) {
      const x = operand as Tensor;
      if (name === 'standardised') return throughMoments(grad, x, how);
      return chain(chain(grad, result.square()), x.apply(part('standardised', how))).div(-countAlong(x.shape, axes));
    },
  };
}

/** A `scale` must be the same along each row. The two sums here are then the gradients of the scale and of the shift too. */
function throughMoments(grad: Tensor, x: Tensor, how: Normalisation, scale?: Operand): Tensor {
  const standardised = x.apply(part('standardised', how));
  const mean = (of: Tensor): Tensor => of.mean(how.axes, { keepDims: true });
  const rest = grad.sub(chain(mean(chain(grad, standardised)), standardised));
  const factor = x.apply(part('factor', how));
  return chain(how.centred ? rest.sub(mean(grad)) : rest, scale === undefined ? factor : factor.mul(scale));
}

/** Its operands are x and then, if there are such, the scale and the shift. The result has the type of x. */
export function normalise(name: string, how: Normalisation): Primitive {
  return withFusedGradient({
    name,
    detail: JSON.stringify(how),
    build([x, scale, shift], { tuning }) {
      const { deviations, factor } = moments(x, how, tuning);
      const { dtype } = factor.node;
      const times = (a: Value, b?: Value): Value => (b ? map('mul', dtype, a, cast(b, dtype)) : a);
      const scaled =
        scale && scalesRows(scale.shape, x.shape, how)
          ? times(deviations, times(factor, scale))
          : times(times(deviations, factor), scale);
      return cast(shift ? map('add', dtype, scaled, cast(shift, dtype)) : scaled, floating(x.node.dtype));
    },
    gradient(given, index, [x, scale]) {
      const grad = widened(given);
      if (index === 2) return grad;
      if (index === 1) return chain(grad, (x as Tensor).apply(part('standardised', how)));
      return typeof scale === 'object' && !scalesRows(scale.shape, (x as Tensor).shape, how)
        ? throughMoments(grad.mul(scale), x as Tensor, how)
        : throughMoments(grad, x as Tensor, how, scale);
    },
  });
}
