// Recognises a concatenation in an expression. The gradient of a `split` is one too, in which the pieces are added up.

import type { Shape } from '../strides.js';
import { constantOf, type Expression, keyOf } from './expression.js';

/** A gather that gives its whole table from `start` up to `end` along an axis, and zeros elsewhere. */
export interface Piece {
  readonly gather: Extract<Expression, { kind: 'gather' }>;
  readonly axis: number;
  readonly start: number;
  readonly end: number;
}

/** The axis whose index the expression is, or -1. */
function axisOf(index: Expression): number {
  if (index.kind !== 'position' || index.at.offset !== 0) return -1;
  return index.at.strides.filter((stride) => stride !== 0).length === 1 ? index.at.strides.indexOf(1) : -1;
}

/** The pieces that the expression chooses among or adds up, if that is all that it does. */
function findPieces(part: Expression): Piece[] | undefined {
  if (part.kind === 'gather') {
    const [index, bound] = part.args;
    const [place, shift] = index.kind === 'map' && index.operator === 'sub' ? index.args : [index];
    const start = shift ? constantOf(shift) : 0;
    return axisOf(place) < 0
      ? undefined
      : [{ gather: part, axis: axisOf(place), start, end: start + constantOf(bound) }];
  }
  if (part.kind !== 'map' || (part.operator !== 'add' && part.operator !== 'where')) return undefined;
  const [before, after] = part.args.slice(-2).map(findPieces);
  if (!before || !after) return undefined;
  if (part.operator === 'add') return [...before, ...after];
  const [test] = part.args;
  const cut =
    test.kind === 'map' && test.operator === 'lt' && axisOf(test.args[0]) === before[0].axis
      ? constantOf(test.args[1])
      : NaN;
  return before.every(({ end }) => end <= cut) && after.every(({ start }) => start >= cut)
    ? [...before, ...after]
    : undefined;
}

/** The pieces in their order, or none unless they cover the domain exactly. */
export function piecesOf(expression: Expression, domain: Shape): Piece[] {
  const pieces = findPieces(expression)?.sort((a, b) => a.start - b.start) ?? [];
  const covers = pieces.every(
    ({ gather, axis, start, end }, i) =>
      axis === pieces[0].axis &&
      gather.at.strides[axis] === 0 &&
      start === (pieces[i - 1]?.end ?? 0) &&
      end === (pieces[i + 1]?.start ?? domain[axis]),
  );
  return covers ? pieces : [];
}

/** A plain load in place of a concatenation whose pieces already lie side by side in one array. */
export function rejoined(expression: Expression, domain: Shape): Expression | undefined {
  const loads = piecesOf(expression, domain).map(({ gather: { dtype, node, at, step }, axis, start }): Expression => {
    const strides = at.strides.with(axis, domain[axis] === 1 ? 0 : step);
    return { kind: 'load', dtype, args: [], node, at: { strides, offset: at.offset - start * step } };
  });
  return loads.length > 1 && loads.every((load) => keyOf(load) === keyOf(loads[0])) ? loads[0] : undefined;
}
