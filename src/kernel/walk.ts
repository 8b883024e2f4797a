// Traversals of the IR.

import type { Access, ArrayInfo, Expression, Statement } from './ir.js';
import { expressionsOfTiled } from './tiles.js';

export function bodiesOf(statement: Statement): Statement[][] {
  if (statement.kind === 'if') return [statement.yes, statement.no];
  return 'body' in statement ? [statement.body] : [];
}

/** The expressions that a statement itself evaluates, without those of the statements inside it. */
export function expressionsOf(statement: Statement): readonly Expression[] {
  switch (statement.kind) {
    case 'assign':
      return [statement.value];
    case 'store':
      return [statement.access.index, statement.value];
    case 'atomic':
      return [statement.access.index, ...statement.operands];
    case 'if':
    case 'loop':
      return [statement.test];
    case 'vector':
      return statement.to ? [statement.index, statement.to] : [statement.index];
    case 'shuffle':
      return [statement.lane];
    case 'fail':
      return [statement.value, statement.bound, ...(statement.row ? [statement.row] : [])];

    case 'print':
      return statement.values;
    case 'launch':
      return [
        statement.blocks,
        statement.block,
        statement.threads,
        ...statement.args.filter((it) => typeof it !== 'number'),
      ];
    case 'tileCall':
      return statement.operands;
    case 'tiled':
      return expressionsOfTiled(statement);
    case 'mma':
    case 'storeTile':
      return statement.places.flatMap(({ at, stride }) => [at, stride]);
    default:
      return [];
  }
}

export function operandsOf(expression: Expression): readonly Expression[] {
  if (expression.kind === 'operation') return expression.operands;
  if (expression.kind === 'narrow') return [expression.operand];
  return expression.kind === 'load' ? [expression.access.index] : [];
}

/** Gives an expression's replacement. `owner` is the statement, expression, access or tile that has it as a field. */
export type Rewrite = (expression: Expression, owner: object) => Expression;

function mapAccess(access: Access, rewrite: Rewrite): Access {
  return { ...access, index: rewrite(access.index, access) };
}

export function mapOperands(expression: Expression, rewrite: Rewrite): Expression {
  switch (expression.kind) {
    case 'operation':
      return { ...expression, operands: expression.operands.map((operand) => rewrite(operand, expression)) };
    case 'narrow':
      return { ...expression, operand: rewrite(expression.operand, expression) };
    case 'load':
      return { ...expression, access: mapAccess(expression.access, rewrite) };
    default:
      return expression;
  }
}

/** The fields of a statement that hold expressions, each rewritten. */
function rewrittenFields(statement: Statement, rewrite: Rewrite): object {
  const map = (expression: Expression): Expression => rewrite(expression, statement);
  switch (statement.kind) {
    case 'assign':
      return { value: map(statement.value) };
    case 'store':
      return { access: mapAccess(statement.access, rewrite), value: map(statement.value) };
    case 'atomic':
      return { access: mapAccess(statement.access, rewrite), operands: statement.operands.map(map) };
    case 'if':
    case 'loop':
      return { test: map(statement.test) };
    case 'vector':
      return { index: map(statement.index), to: statement.to && rewrite(statement.to, { array: statement.local }) };
    case 'shuffle':
      return { lane: map(statement.lane) };
    case 'fail':
      return { value: map(statement.value), bound: map(statement.bound), row: statement.row && map(statement.row) };
    case 'print':
      return { values: statement.values.map(map) };
    case 'launch': {
      const args = statement.args.map((it) => (typeof it === 'number' ? it : map(it)));
      return { blocks: map(statement.blocks), block: map(statement.block), threads: map(statement.threads), args };
    }
    case 'tileCall':
      return { operands: statement.operands.map(map) };
    case 'mma':
    case 'storeTile':
      return { places: statement.places.map((it) => ({ ...it, at: rewrite(it.at, it), stride: map(it.stride) })) };
    default:
      return {};
  }
}

/** Replaces what `expressionsOf` lists, in every statement. The statements keep their identity. */
export function rewriteExpressions(body: readonly Statement[], rewrite: Rewrite): void {
  eachStatement(body, (statement) => Object.assign(statement, rewrittenFields(statement, rewrite)));
}

export function someExpression(expression: Expression, test: (part: Expression) => boolean): boolean {
  return test(expression) || operandsOf(expression).some((operand) => someExpression(operand, test));
}

export function eachStatement(body: readonly Statement[], visit: (statement: Statement) => void): void {
  for (const statement of body) {
    visit(statement);
    for (const inner of bodiesOf(statement)) eachStatement(inner, visit);
  }
}

export function eachExpression(body: readonly Statement[], visit: (expression: Expression) => void): void {
  const descend = (expression: Expression): void => {
    visit(expression);
    operandsOf(expression).forEach(descend);
  };
  eachStatement(body, (statement) => expressionsOf(statement).forEach(descend));
}

export function eachAccess(body: readonly Statement[], visit: (access: Access) => void): void {
  eachExpression(body, (expression) => expression.kind === 'load' && visit(expression.access));
  eachStatement(body, (statement) => 'access' in statement && visit(statement.access));
}

export function someStatement(body: readonly Statement[], test: (statement: Statement) => boolean): boolean {
  return body.some((it) => test(it) || bodiesOf(it).some((inner) => someStatement(inner, test)));
}

const MEETINGS: ReadonlySet<Statement['kind']> = new Set([
  'barrier',
  'warpBarrier',
  'gridBarrier',
  'shuffle',
  'collective',
  'mma',
  'storeTile',
]);

/** Whether any of the statements is, or contains, one at which threads wait for each other. */
export function synchronises(body: readonly Statement[]): boolean {
  return someStatement(body, (it) => MEETINGS.has(it.kind));
}

/** How many statements assign each variable. */
export function assignments(body: readonly Statement[]): Map<number, number> {
  const counts = new Map<number, number>();
  eachStatement(body, (it) => 'target' in it && counts.set(it.target, (counts.get(it.target) ?? 0) + 1));
  return counts;
}

/** The labels outside a statement to which it can exit. */
export function exitsFrom(statement: Statement): Set<number> {
  const labels = new Set<number>();
  eachStatement([statement], (it) => it.kind === 'exit' && labels.add(it.label));
  eachStatement([statement], (it) => it.kind === 'block' && labels.delete(it.label));
  return labels;
}

/** The variables that an expression reads, by number, and its local arrays, by the complement of theirs. */
export function holdersIn(
  expression: Expression,
  arrays: readonly ArrayInfo[],
  found = new Set<number>(),
): Set<number> {
  if (expression.kind === 'variable') found.add(expression.id);
  if (expression.kind === 'load' && arrays[expression.access.array].space === 'local')
    found.add(~expression.access.array);
  for (const operand of operandsOf(expression)) holdersIn(operand, arrays, found);
  return found;
}

/** The same for a statement, with those inside it. */
export function holdersOf(statement: Statement, arrays: readonly ArrayInfo[]): Record<'reads' | 'writes', Set<number>> {
  const [reads, writes] = [new Set<number>(), new Set<number>()];
  eachStatement([statement], (it) => {
    for (const expression of expressionsOf(it)) holdersIn(expression, arrays, reads);
    if ('source' in it) reads.add(it.source);
    if ('target' in it) writes.add(it.target);
    if ('tile' in it) (it.kind === 'mma' ? writes : reads).add(~it.tile);
    if (it.kind === 'mma' && it.held) for (const { array } of it.places) reads.add(~array);
    const array = it.kind === 'store' ? it.access.array : it.kind === 'zero' ? it.array : undefined;
    if (array !== undefined && arrays[array].space === 'local') writes.add(~array);
  });
  return { reads, writes };
}
