// The rule for `einsum` of tensors whose lengths vary.

import type { Length } from '../../base/length.js';
import { parseEquation } from '../ops/einsum/equation.js';
import type { Tensor } from '../tensor.js';
import { neutral } from './masks.js';
import { aligned, withLengths } from './padded.js';
import { type Range, tracing } from './range.js';

/** `contract` is the same einsum of plain tensors. */
export function einsumPadded(
  equation: string,
  given: readonly Tensor[],
  contract: (wholes: Tensor[]) => Tensor,
): Tensor {
  const { values } = tracing.range as Range;
  const shapes = given.map(({ lengths }) => lengths.map((length) => length.at(values)));
  const { inputs, output } = parseEquation(equation, shapes);
  // Negative labels broadcast, as all of einsum's do.
  const names = [...new Set(inputs.flat())];
  const labelOf = (name: (typeof names)[number]): number => -1 - names.indexOf(name);
  const { tensors, lengths } = aligned(given, (_, index) => inputs[index].map(labelOf));
  const summedAxes = (index: number): number[] =>
    inputs[index].flatMap((name, axis) => (output.includes(name) ? [] : axis));
  return withLengths(
    contract(tensors.map((x, index) => neutral(x, 0, summedAxes(index)))),
    output.map((name) => lengths.get(labelOf(name)) as Length),
  );
}
