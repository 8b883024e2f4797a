// Makes one tensor of several.

import { sameLengths } from '../../base/length.js';
import { showShape } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { join, pile } from '../primitives/placing.js';
import { concatPadded } from '../ranges/joining.js';
import { checkAxis, MOST_DIMENSIONS, sameNumbers } from '../strides.js';
import { Tensor } from '../tensor.js';

/** One kernel looks at each of its parts for every element. */
const MOST_JOINED = 8;

function joinAll(parts: readonly Tensor[], axis: number): Tensor {
  const [first, ...rest] = parts;
  if (parts.length <= MOST_JOINED) return first.apply(join(axis), ...rest);
  const groups = Array.from({ length: Math.ceil(parts.length / MOST_JOINED) }, (_, i) =>
    parts.slice(i * MOST_JOINED, (i + 1) * MOST_JOINED),
  );
  return scope(() =>
    joinAll(
      groups.map((group) => joinAll(group, axis)),
      axis,
    ),
  );
}

/** Joins tensors along an axis, by default the first. Their other lengths must be equal. */
export function concat(parts: readonly Tensor[], along = 0): Tensor {
  if (!Array.isArray(parts) || parts.length === 0 || !parts.every((part) => part instanceof Tensor)) {
    throw new TypeError('concat takes an array of one or more tensors, and then an axis.');
  }
  const { shape } = parts[0];
  const axis = checkAxis(along, shape, 'concat');
  if (parts.some((part) => part.varies))
    return scope(() => concatPadded(parts, axis, (wholes) => concat(wholes, axis)));
  const odd = parts.find(
    (part) =>
      part.shape.length !== shape.length ||
      shape.some((size: number, i: number) => i !== axis && size !== part.shape[i]),
  );
  if (odd)
    throw new RangeError(`concat: ${showShape(shape)} and ${showShape(odd.shape)} may differ only along axis ${axis}.`);
  return joinAll(parts, axis);
}

const haveOneShape = (a: Tensor, b: Tensor): boolean =>
  a.varies || b.varies ? sameLengths(a.lengths, b.lengths) : sameNumbers(a.shape, b.shape);

/** Joins tensors of one shape along a new axis, by default the first. */
export function stack(parts: readonly Tensor[], axis = 0): Tensor {
  if (
    !Array.isArray(parts) ||
    parts.length === 0 ||
    !parts.every((part) => part instanceof Tensor && haveOneShape(part, parts[0]))
  ) {
    throw new TypeError('stack takes an array of one or more tensors of one shape, and then an axis.');
  }
  const [first, ...rest] = parts;
  if (parts.length <= MOST_JOINED && !parts.some((part) => part.varies) && first.shape.length < MOST_DIMENSIONS)
    return first.apply(pile(checkAxis(axis, [...first.shape, 1], 'stack')), ...rest);
  return scope(() =>
    concat(
      parts.map((part) => part.unsqueeze(axis)),
      axis,
    ),
  );
}
