// The rule for `concat` of tensors whose lengths vary.

import { Length } from '../../base/length.js';
import { arange } from '../create.js';
import type { Tensor } from '../tensor.js';
import { scalarOf } from './masks.js';
import { aligned, withLengths } from './padded.js';

/** `join` joins plain tensors. */
export function concatPadded(given: readonly Tensor[], axis: number, join: (parts: Tensor[]) => Tensor): Tensor {
  const { tensors } = aligned(given, (x, index) =>
    x.lengths.map((_, other) => (other === axis ? `part ${index}` : other)),
  );
  const wholes = tensors.map(({ padded }) => padded);
  const joined = join(wholes);
  const counts = tensors.map(({ lengths }) => lengths[axis]);
  const total = counts.reduce((sum, count) => sum.add(count));
  const lengths = tensors[0].lengths.with(axis, total);
  if (!counts.slice(0, -1).some((count) => count.varies)) return withLengths(joined, lengths);

  // Each part but the last is followed by its padding, which the places from its end on must skip.
  const positions = arange(joined.stream, joined.shape[axis]);
  let [places, end] = [positions, Length.of(0)];
  for (const [index, count] of counts.slice(0, -1).entries()) {
    end = end.add(count);
    const gap = Length.of(wholes[index].shape[axis]).sub(count);
    if (count.varies) places = positions.ge(scalarOf(end)).where(places.add(scalarOf(gap)), places);
  }
  return withLengths(joined.take(places.minimum(joined.shape[axis] - 1), axis), lengths);
}
