// Which arrays a kernel stores to before it reads them.

import { memoiseWeakly } from '../base/containers/memoise.js';
import type { Expression, Program } from '../kernel/ir.js';
import { eachStatement, expressionsOf, operandsOf } from '../kernel/walk.js';

/** For each array argument: whether the kernel's text has a plain store to it before any read of it. */
export const arraysSetFirst: (program: Program) => readonly boolean[] = memoiseWeakly((program) => {
  const first = new Map<number, boolean>();
  const note = (array: number, sets: boolean): void => void first.set(array, first.get(array) ?? sets);
  const visit = (expression: Expression): void => {
    operandsOf(expression).forEach(visit);
    if (expression.kind === 'load') note(expression.access.array, false);
  };
  eachStatement(program.body, (statement) => {
    expressionsOf(statement).forEach(visit);
    if ('access' in statement) note(statement.access.array, statement.kind === 'store' && !statement.accumulates);
  });
  const idOf = (at: number): number =>
    program.arrays.findIndex((array) => array.space === 'global' && array.parameter === at);
  return program.params.flatMap(({ array }, at) => (array ? (first.get(idOf(at)) ?? false) : []));
});
