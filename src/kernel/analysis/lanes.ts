// Finds warp-wide operations under a condition on which the lanes of a warp obviously diverge.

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

/**
 * Recognises only comparisons of the lane with a constant, since data can be uniform across a warp in ways that no
 * analysis sees.
 */
function divergesInWarp(test: Expression): boolean {
  if (test.kind !== 'operation') return false;
  if (test.operator === 'not') return divergesInWarp(test.operands[0]);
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

export function findDivergentWarp({ body }: Pick<Code, 'body'>, diverged = false): Statement | undefined {
  for (const statement of body) {
    if (diverged && needsWarp(statement)) return statement;
    const inside = diverged || (statement.kind === 'if' && divergesInWarp(statement.test));
    for (const inner of bodiesOf(statement)) {
      const found = findDivergentWarp({ body: inner }, inside);
      if (found) return found;
    }
  }
  return undefined;
}
