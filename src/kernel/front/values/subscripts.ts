// Subscripts of nested data that is stored flat: tables, matrices and arrays of vectors.

import type { Expression } from '../../ir.js';
import type { Builder } from '../builder.js';
import { all, binary, not, select } from '../operators.js';
import { convert, integer, literal } from '../types/types.js';

/** Integer constants of any type become literals, so that arithmetic on them is folded. */
function folded(value: Expression): Expression {
  return value.kind === 'constant' && Number.isSafeInteger(Number(value.value)) ? literal(Number(value.value)) : value;
}

export function times(a: Expression, count: number): Expression {
  return count === 1 ? a : binary('*', a, literal(count));
}

/**
 * Gives `start + index`, or faults at `site` and gives -1 if the index is not under `length`. Every position that is
 * derived from -1 is negative too, so the access at the end of a chain fails its own check, and reads 0 or is skipped.
 */
export function positionIn(
  builder: Builder,
  site: Builder['sites'][number],
  start: Expression,
  index: Expression,
  length: Expression,
): Expression {
  const [at, bound] = [integer(index, 'A subscript'), length].map((it) => builder.hold(it));
  const inside = builder.hold(all(binary('>=', folded(at), literal(0)), binary('<', folded(at), bound)));
  builder.failIf(not(inside), site, at, integer(bound, 'A length'));
  const offset = folded(convert(at, 'index'));
  const position = start.kind === 'constant' && start.value === 0 ? offset : binary('+', start, offset);
  if (inside.kind === 'constant') return inside.value ? builder.hold(position) : literal(-1);
  return builder.hold(select(inside, convert(position, 'index'), literal(-1)));
}
