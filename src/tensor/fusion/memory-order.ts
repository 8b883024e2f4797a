// Finds the order in which work should visit its elements, where that is not the order of its axes. A convolution's result, for
// one, lies with its channels last whatever its shape says.

import { DTYPES } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import type { Shape, Strided } from '../strides.js';
import { type Expression, readsOf, rewrite } from './expression.js';

/** An array that is broadcast more widely than this comes from the cache, in whatever order it is read. */
const MOST_REPEATS = 16;

/** The axes in their order, but with the one along which most of the bytes run last. Undefined if it is last already. */
export function memoryOrderOf(body: Expression, domain: Shape): number[] | undefined {
  const long = [...domain.keys()].filter((axis) => domain[axis] > 1);
  const bytes = domain.map(() => 0);
  for (const { kind, dtype, at } of readsOf([body])) {
    const axis = long.findLast((one) => at.strides[one] === 1);
    const reach = sizeOf(domain.filter((_, one) => kind === 'gather' || at.strides[one] !== 0));
    if (axis !== undefined && MOST_REPEATS * reach >= sizeOf(domain)) bytes[axis] += reach * DTYPES[dtype].bytes;
  }
  const best = long.reduce((a, b) => (bytes[b] >= bytes[a] ? b : a), long[0]);
  return best === long.at(-1) ? undefined : [...[...domain.keys()].filter((axis) => axis !== best), best];
}

export function permutedView({ strides, offset }: Strided, order: readonly number[]): Strided {
  return { strides: order.map((axis) => strides[axis]), offset };
}

/** The same work over the domain with its axes in this order. */
export function permutedBody(body: Expression, order: readonly number[]): Expression {
  return rewrite(body, (part) => ('at' in part ? { ...part, at: permutedView(part.at, order) } : part)) as Expression;
}
