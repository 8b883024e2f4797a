// The scale of a Fourier transform and the weights of its bins, as a pass of their own beside a library's unscaled transform.

import type { Primitive } from '../../primitive.js';
import { cast, constant, indexAlong, length, map } from '../../value.js';

/** The half spectrum of a real signal of `points` samples, which lies along `axis`. */
export interface Bins {
  readonly axis: number;
  readonly points: number;
  /** The bins that are their own mirror images lose their imaginary parts, for which a library's result is undefined. */
  readonly hermitian: boolean;
}

/**
 * Casts the first operand and multiplies it by the second. With `bins`, the second is only for those that are their own mirror images,
 * and a third is for the rest.
 */
export function weighted(dtype: 'f32' | 'f64', bins?: Bins): Primitive {
  return {
    name: 'fftWeights',
    detail: `${dtype} ${JSON.stringify(bins)}`,
    build(operands) {
      const [x, scale, inner] = operands.map((operand) => cast(operand, dtype));
      if (bins === undefined) return map('mul', dtype, x, scale);
      const { axis, points, hermitian } = bins;
      const [bin, part] = [axis, x.shape.length - 1].map((along) => indexAlong(x.shape, along, 'i32'));
      const isFirst = map('eq', 'bool', bin, constant(0, 'i32'));
      const isEdge = map('or', 'bool', isFirst, map('eq', 'bool', map('add', 'i32', bin, bin), length(points, 'i32')));
      const product = map('mul', dtype, x, map('where', dtype, isEdge, scale, inner));
      const isDropped = map('and', 'bool', isEdge, map('ne', 'bool', part, constant(0, 'i32')));
      return hermitian ? map('where', dtype, isDropped, constant(0, dtype), product) : product;
    },
  };
}
