// For primitives whose gradient takes several ops, which eager code would otherwise run one by one.

import type { Primitive } from '../primitive.js';
import { length, map } from '../value.js';

/** Its gradient must be a formula, as ops/fusing.ts describes, and give a tensor for any operand that is not empty. */
export function withFusedGradient(primitive: Primitive): Primitive {
  return { ...primitive, gradient: (grad, ...rest) => grad.fuseGradient(primitive, ...rest) };
}

/** Scales floats by a number that comes from a shape. Eager kernels take it as an argument, and so serve any shape. */
export function bySize(operator: 'mul' | 'div', size: number): Primitive {
  return {
    name: `${operator}BySize`,
    detail: `${size}`,
    build: ([x]) => map(operator, x.node.dtype, x, length(size, x.node.dtype)),
    gradient: (grad) => grad.apply(bySize(operator, size)),
  };
}
