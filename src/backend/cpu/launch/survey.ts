// What the CPU device needs to know of a kernel to choose how to run it.

import type { Expression, Program, Statement } from '../../../kernel/ir.js';
import { bodiesOf, expressionsOf, operandsOf, someStatement } from '../../../kernel/walk.js';

export interface Survey {
  /** Whether its blocks can run in any order with the same result, provided that they do not race. */
  readonly independent: boolean;
  /** About how many operations a thread does. */
  readonly weight: number;
  /** It has a loop of unknown length, so the weight may be far too low. */
  readonly open: boolean;
}

const ORDERED: ReadonlySet<Statement['kind']> = new Set(['atomic', 'fence', 'print', 'launch', 'gridBarrier', 'clock']);
const COSTLY: ReadonlySet<string> = new Set(['exp', 'log', 'tanh', 'erf']);
const COSTLY_WEIGHT = 16;
const GUESSED_TURNS = 32;

const sum = <T>(items: readonly T[], weigh: (item: T) => number): number =>
  items.reduce((total, item) => total + weigh(item), 0);

function weighExpression(expression: Expression): number {
  const operands = operandsOf(expression);
  if (operands.length === 0) return 0;
  const own = expression.kind === 'operation' && COSTLY.has(expression.operator) ? COSTLY_WEIGHT : 1;
  return own + sum(operands, weighExpression);
}

function weighStatement(statement: Statement): number {
  const once =
    Number(statement.kind === 'store') +
    sum(expressionsOf(statement), weighExpression) +
    sum(bodiesOf(statement).flat(), weighStatement);
  return statement.kind === 'loop' ? once * (statement.turns ?? GUESSED_TURNS) : once;
}

export function survey({ body }: Program): Survey {
  return {
    independent: !someStatement(body, ({ kind }) => ORDERED.has(kind)),
    weight: Math.max(1, sum(body, weighStatement)),
    open: someStatement(body, (it) => it.kind === 'loop' && it.turns === undefined),
  };
}
