// Expressions over one domain of indices: nodes with all their views folded into the strides of their leaves.

import { getOrInsert } from '../../base/containers/memoise.js';
import type { DType } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import { compose, isDense, type Shape, type Strided } from '../strides.js';
import type { Node, Reduction, Value } from '../value.js';
import { costOf, type Operator } from './operators.js';
import { HEAVIEST_SEGMENT } from './tuning.js';

export type Expression = { readonly dtype: DType; readonly args: readonly Expression[] } & (
  | { readonly kind: 'load'; readonly node: Node; readonly at: Strided }
  /** Arguments: the row's index, and its bound. */
  | { readonly kind: 'gather'; readonly node: Node; readonly at: Strided; readonly step: number }
  | { readonly kind: 'position'; readonly at: Strided }
  | { readonly kind: 'number'; readonly node: Extract<Node, { kind: 'constant' | 'scalar' }> }
  | { readonly kind: 'map'; readonly operator: Operator }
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

export function weightOf(roots: readonly Expression[]): number {
  return walk(roots).reduce(
    (sum, expression) => sum + (expression.kind === 'map' ? costOf(expression.operator) : 1),
    0,
  );
}

/** Rebuilds an expression from its leaves up. Undefined if `change` gives that for any part. */
export function rewrite(
  root: Expression,
  change: (expression: Expression) => Expression | undefined,
): Expression | undefined {
  const done = new Map<Expression, Expression>();
  for (const expression of walk([root])) {
    const changed = change({ ...expression, args: expression.args.map((arg) => done.get(arg) as Expression) });
    if (changed === undefined) return undefined;
    done.set(expression, changed);
  }
  return done.get(root);
}

/** An expression over `from`, as seen over `domain` through a view of it. */
export function reindex(root: Expression, from: Shape, domain: Shape, view: Strided): Expression | undefined {
  return rewrite(root, (expression) => {
    if (!('at' in expression)) return expression;
    const at = compose(domain, view, from, expression.at);
    return at && { ...expression, at };
  });
}

/** One expression holds no more than this, which bounds both kernels and recursion. */
const HEAVIEST = 96;
/** A node with several users is computed again in each, unless it is heavier or reads more than this. */
const HEAVIEST_SHARED = 24;
const MOST_SHARED_READS = 3;
/** One that is broadcast is computed again for every element of its user, unless it is heavier than this. */
const HEAVIEST_SPREAD = 10;

/**
 * Inlines elementwise nodes into their users. Nodes that cannot or should not be inlined go into `named`, and are
 * loaded from memory.
 */
export class Inliner {
  readonly named = new Set<Node>();
  readonly #bodies = new Map<Node, Expression>();
  readonly #views = new Map<string, Expression>();

  /** `nodes` are in the order they were made. `stored` must exist in memory. */
  constructor(nodes: readonly Node[], stored: Iterable<Node>, segmented = false) {
    const users = new Map<Node, Set<Node>>();
    for (const node of stored) this.named.add(node);
    for (const node of nodes) {
      for (const [i, operand] of node.operands.entries()) {
        users.set(operand.node, (users.get(operand.node) ?? new Set()).add(node));
        if (node.kind === 'library' || (node.kind === 'gather' && i === 0)) this.named.add(operand.node);
      }
    }
    for (const node of nodes) {
      if (node.kind === 'reduce' || node.kind === 'library' || node.kind === 'scatter') this.named.add(node);
      if (node.kind !== 'map' && node.kind !== 'gather') continue;
      const body = this.#build(node);
      this.#bodies.set(node, body);
      const weight = weightOf([body]);
      const reads = readsOf([body]).filter((read) => sizeOf(read.node.shape) >= sizeOf(node.shape)).length;
      const spread = [...(users.get(node) ?? [])].some((user) => sizeOf(user.operands[0].shape) > sizeOf(node.shape));
      const costly = weight > HEAVIEST_SHARED || reads > MOST_SHARED_READS;
      const shared = (users.get(node)?.size ?? 0) > 1;
      if (
        weight > (segmented ? HEAVIEST_SEGMENT : HEAVIEST) ||
        (costly && shared) ||
        (spread && weight > HEAVIEST_SPREAD)
      )
        this.named.add(node);
    }
  }

  /** Adds a map node that must exist in memory. */
  name(node: Node): void {
    if (node.kind === 'map') this.#bodies.set(node, this.#build(node));
    this.named.add(node);
  }

  /** What computes a map or gather node, over its own shape. */
  body(node: Node): Expression {
    return this.#bodies.get(node) as Expression;
  }

  /** The value, over its own shape. */
  expression(value: Value): Expression {
    const key = `${value.node.id} ${value.shape} ${value.strides} ${value.offset}`;
    return getOrInsert(this.#views, key, () => this.#view(value));
  }

  #view({ node, shape, strides, offset }: Value): Expression {
    const { dtype } = node;
    const at = { strides: strides.map((stride, axis) => (shape[axis] === 1 ? 0 : stride)), offset };
    if (node.kind === 'constant' || node.kind === 'scalar') return { kind: 'number', dtype, args: [], node };
    if (node.kind === 'position') return { kind: 'position', dtype, args: [], at };
    if (node.kind !== 'input' && !this.named.has(node)) {
      const same = offset === 0 && `${shape}` === `${node.shape}` && isDense(shape, strides);
      const folded = same ? this.body(node) : reindex(this.body(node), node.shape, shape, at);
      if (folded) return folded;
      this.named.add(node);
    }
    return { kind: 'load', dtype, args: [], node, at };
  }

  #build(node: Extract<Node, { kind: 'map' | 'gather' }>): Expression {
    const { dtype, operands } = node;
    if (node.kind === 'map') {
      return { kind: 'map', dtype, operator: node.operator, args: operands.map((operand) => this.expression(operand)) };
    }
    const [{ node: table, strides, offset }, ...rest] = operands;
    const args = rest.map((operand) => this.expression(operand));
    return { kind: 'gather', dtype, node: table, at: { strides, offset }, step: node.step, args };
  }
}
