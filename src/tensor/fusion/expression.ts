// Expressions over one domain of indices: nodes with all their views folded into the strides of their leaves.

import type { DType } from '../../base/dtype.js';
import { compose, type Shape, type Strided } from '../strides.js';
import type { Node, Reduction } from '../value.js';
import { costOf, type Operator } from './operators.js';

/** Says that a load is one of `count` neighbours that a thread takes together. */
export interface Among {
  readonly index: number;
  readonly count: number;
}

export type Expression = { readonly dtype: DType; readonly args: readonly Expression[] } & (
  | { readonly kind: 'load'; readonly node: Node; readonly at: Strided; readonly among?: Among }
  /** Arguments: the row's index, and its bound. */
  | { readonly kind: 'gather'; readonly node: Node; readonly at: Strided; readonly step: number }
  | { readonly kind: 'position'; readonly at: Strided }
  | { readonly kind: 'number'; readonly node: Extract<Node, { kind: 'constant' | 'scalar' }> }
  | { readonly kind: 'map'; readonly operator: Operator; readonly label?: string }
  | { readonly kind: 'reduce'; readonly reduction: Reduction }
);

export type Read = Extract<Expression, { kind: 'load' | 'gather' }>;

/** Each expression once, arguments first. */
export function walk(roots: readonly Expression[]): Expression[] {
  const seen = new Set<Expression>();
  const visit = (expression: Expression): void => {
    if (seen.has(expression)) return;
    expression.args.forEach(visit);
    seen.add(expression);
  };
  roots.forEach(visit);
  return [...seen];
}

export function readsOf(roots: readonly Expression[]): Read[] {
  return walk(roots).filter((expression) => expression.kind === 'load' || expression.kind === 'gather');
}

/** Whether an access has an element of its own for each of the domain's. */
export function isBulk({ strides }: Strided, domain: Shape): boolean {
  return domain.every((length, axis) => length === 1 || strides[axis] !== 0);
}

/** The loads that are not broadcast, which are the ones that take time. */
export function bulkReadsOf(roots: readonly Expression[], domain: Shape): Read[] {
  return readsOf(roots).filter(({ kind, at }) => kind === 'load' && isBulk(at, domain));
}

/** NaN for anything but a constant. */
export function constantOf(expression: Expression): number {
  return expression.kind === 'number' && expression.node.kind === 'constant' ? Number(expression.node.value) : NaN;
}

/** Equal for expressions that do the same with their arguments. */
export function keyOf(expression: Expression): string {
  const place = 'at' in expression ? `${expression.at.strides} ${expression.at.offset}` : '';
  switch (expression.kind) {
    case 'map':
      return `${expression.operator} ${expression.dtype}`;
    case 'reduce':
      return `reduce ${expression.reduction}`;
    case 'position':
      return `position ${expression.dtype} ${place}`;
    case 'number':
      return `number ${expression.node.id}`;
    default:
      return `${expression.kind} ${expression.node.id} ${place} ${'step' in expression ? expression.step : ''}`;
  }
}

export function weightOf(roots: readonly Expression[]): number {
  return walk(roots).reduce(
    (sum, expression) => sum + (expression.kind === 'map' ? costOf(expression.operator) : 1),
    0,
  );
}

type Change = (expression: Expression) => Expression | undefined;

/** Rebuilds expressions from their leaves up, so that parts which they share stay shared. Undefined if `change` gives that for any part. */
export function rewriteAll(roots: readonly Expression[], change: Change): Expression[] | undefined {
  const done = new Map<Expression, Expression>();
  for (const expression of walk(roots)) {
    const changed = change({ ...expression, args: expression.args.map((arg) => done.get(arg) as Expression) });
    if (changed === undefined) return undefined;
    done.set(expression, changed);
  }
  return roots.map((root) => done.get(root) as Expression);
}

export function rewrite(root: Expression, change: Change): Expression | undefined {
  return rewriteAll([root], change)?.[0];
}

/** An expression over `from`, as seen over `domain` through a view of it. */
export function reindex(root: Expression, from: Shape, domain: Shape, view: Strided): Expression | undefined {
  return rewrite(root, (expression) => {
    if (!('at' in expression)) return expression;
    const at = compose(domain, view, from, expression.at);
    return at && { ...expression, at };
  });
}
