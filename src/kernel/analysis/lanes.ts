// Finds warp-wide operations under a condition that plainly parts the lanes of a warp.

import type { Code, Expression, Statement } from '../ir.js';
import { bodiesOf } from '../walk.js';

const NARROWEST_WARP = 32;

function needsWarp(statement: Statement): boolean {
  if (statement.kind === 'collective') return statement.scope === 'warp';
  return statement.kind === 'shuffle' || statement.kind === 'warpBarrier';
}

function bare(expression: Expression): Expression {
  return expression.kind === 'operation' && expression.operator === 'cast' ? expression.operands[0] : expression;
}

/** Data can be the same across a warp in ways that no analysis sees, so this knows only comparisons with constants. */
function partsLanes(test: Expression): boolean {
  if (test.kind !== 'operation') return false;
  if (test.operator === 'not') return partsLanes(test.operands[0]);
  const { operator, operands } = test;
  if (!['lt', 'le', 'eq', 'ne'].includes(operator)) return false;
  const [a, b] = operands.map(bare);
  const [place, constant] = a.kind === 'constant' ? [b, a] : [a, b];
  if (place.kind !== 'geometry' || constant.kind !== 'constant' || place.name !== 'lane') return false;
  const value = Number(constant.value);
  if (operator === 'eq' || operator === 'ne') return value >= 0 && value < NARROWEST_WARP;
  // The first lane on the upper side of the comparison.
  const first = (operator === 'lt') === (place === a) ? Math.ceil(value) : Math.floor(value) + 1;
  return first > 0 && first < NARROWEST_WARP;
}

export function findPartedWarp({ body }: Pick<Code, 'body'>, parted = false): Statement | undefined {
  for (const statement of body) {
    if (parted && needsWarp(statement)) return statement;
    const inside = parted || (statement.kind === 'if' && partsLanes(statement.test));
    for (const inner of bodiesOf(statement)) {
      const found = findPartedWarp({ body: inner }, inside);
      if (found) return found;
    }
  }
  return undefined;
}
