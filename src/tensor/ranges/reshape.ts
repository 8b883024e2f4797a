// `reshape` of a padded tensor. Where padding would end up among the elements, they are moved to close the gaps.

import { type Count, Length, productOf } from '../../base/length.js';
import { sizeOf } from '../../base/shape.js';
import { arange } from '../create.js';
import { type Shape, sameNumbers } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { scalarOf } from './masks.js';
import { isPrefix, withLengths } from './padded.js';
import { type Range, tracing, unsuited } from './range.js';

/** Neighbouring axes of the source, and those of the result that hold the same elements. */
interface Run {
  readonly from: Length[];
  readonly to: Length[];
}

function runsOf(from: readonly Length[], to: readonly Length[]): Run[] {
  const { values } = tracing.range as Range;
  const [sources, targets, runs] = [[...from], [...to], [] as Run[]];
  while (sources.length + targets.length > 0) {
    const run: Run = { from: [], to: [] };
    let excess = Length.of(0);
    do {
      const takesSource = targets.length === 0 || (sources.length > 0 && excess.at(values) <= 0);
      if (takesSource) run.from.push(sources.shift() as Length);
      else run.to.push(targets.shift() as Length);
      excess = productOf(run.from).sub(productOf(run.to));
    } while (excess.key !== '0' && sources.length + targets.length > 0);
    runs.push(run);
  }
  return runs;
}

/** The run's shape in the result, if the elements can stay where they are. */
function viewOf({ from, to }: Run, size: number): Shape | undefined {
  if (!isPrefix(from) || !isPrefix(to)) return undefined;
  const rest = productOf(to.filter((length) => !length.varies)).most;
  return size % rest === 0 ? to.map((length) => (length.varies ? size / rest : length.most)) : undefined;
}

/** For each element of the run in the result, its place among the source's elements and padding. */
function placesOf({ stream }: Tensor, { from, to }: Run, shape: Shape): Tensor {
  if (Math.max(sizeOf(shape), productOf(to).most) >= 2 ** 30) unsuited('a reshape is too large');
  let left = to
    .slice(1)
    .reduce(
      (outer, length) => outer.unsqueeze(-1).mul(scalarOf(length)).add(arange(stream, length.most)),
      arange(stream, to[0].most),
    );
  let place: Tensor | number = 0;
  for (let axis = from.length - 1; axis > 0; axis--) {
    const count = scalarOf(from[axis]);
    place = left
      .mod(count)
      .mul(sizeOf(shape.slice(axis + 1)))
      .add(place);
    left = left.div(count, { rounding: 'floor' });
  }
  // The result's padding reads any element. Wrapping spreads those reads, and the gradient's additions, evenly.
  return left
    .mod(shape[0])
    .mul(sizeOf(shape.slice(1)))
    .add(place);
}

export function reshape(x: Tensor, given: readonly Count[]): Tensor {
  const counts = Array.isArray(given) ? given : [given];
  const [total, free] = [productOf(x.lengths), counts.indexOf(-1)];
  const known = (free < 0 ? counts : counts.with(free, 1)).map(Length.of);
  const lengths = free < 0 ? known : known.with(free, total.div(productOf(known)));
  if (!lengths.every((length) => length.atLeast(1)) || !total.equals(productOf(lengths))) unsuited('the sizes differ');
  const result = relaid(x, lengths);
  if (result.storage !== x.storage && x.varies) tracing.range?.noteCopy(x, result);
  return result;
}

/** The same elements in row-major order, with other lengths whose product is the same. It may be a view or a copy. */
export function relaid(x: Tensor, lengths: readonly Length[]): Tensor {
  let whole = x.padded;
  let axis = 0;
  for (const run of runsOf(x.lengths, lengths)) {
    const shape = whole.shape.slice(axis, axis + run.from.length);
    const view = viewOf(run, sizeOf(shape));
    const next = whole.shape.toSpliced(axis, shape.length, ...(view ?? [sizeOf(shape)]));
    if (!sameNumbers(next, whole.shape)) whole = whole.reshape(next);
    if (view === undefined) whole = whole.take(placesOf(x, run, shape), axis);
    axis += run.to.length;
  }
  return withLengths(whole, lengths);
}
