// Decides which elementwise nodes are stored, and folds the others into their users.

import { getOrInsert } from '../../base/containers/memoise.js';
import { DTYPES, isFloat, isNarrowFloat } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import { compose, dense, isDense, type Strided } from '../strides.js';
import type { Node, Value } from '../value.js';
import {
  bulkReadsOf,
  type Expression,
  isBulk,
  keyOf,
  type Read,
  readsOf,
  reindex,
  walk,
  weightOf,
} from './expression.js';
import { memoryOrderOf, permutedBody, permutedView } from './memory-order.js';
import { isSlow } from './operators.js';
import { rejoined } from './pieces.js';
import { HEAVIEST_SEGMENT, isLarge, type Tuning } from './tuning.js';

/** One expression holds no more than this, which bounds both kernels and recursion. */
const HEAVIEST = 96;
/** A node with several users is computed again in each, unless it is heavier or reads more than this. */
const HEAVIEST_SHARED = 24;
const MOST_SHARED_READS = 3;
/** One that is broadcast is computed again for every element of its user, unless it is heavier than this. */
const HEAVIEST_SPREAD = 10;
/** A large user must use each element of a broadcast value this often for a table of them to pay. */
const LEAST_TABLE_USES = 32;
/** A large one that several kernels use is stored if it reads more than this many times its own bytes. */
const MOST_SHARED_BYTES = 1.5;

/** Whether a broadcast value is worth storing for a large user, which would otherwise compute it for each element. */
function isWorthATable(body: Expression): boolean {
  const arrays = new Set(readsOf([body]).map((read) => read.node)).size;
  const slow = walk([body]).some((part) => part.kind === 'map' && isSlow(part.operator));
  return isFloat(body.dtype) && (arrays > 1 || (arrays === 1 && slow));
}

function readsMoreThanItHolds({ shape, dtype }: Node, body: Expression): boolean {
  const size = sizeOf(shape);
  const bytes = new Map<unknown, number>();
  // A value that is only compared can often be computed again from what the users read anyway.
  const compared = walk([body]).flatMap((part) => (part.kind === 'map' && part.operator === 'le' ? part.args[0] : []));
  for (const read of readsOf([body]).filter((one) => !compared.includes(one))) {
    const count = read.kind === 'gather' ? Math.min(size, sizeOf(read.node.shape)) : isBulk(read.at, shape) ? size : 0;
    bytes.set(read.kind === 'gather' ? read.node : keyOf(read), count * DTYPES[read.dtype].bytes);
  }
  return [...bytes.values()].reduce((a, b) => a + b, 0) > MOST_SHARED_BYTES * size * Math.max(2, DTYPES[dtype].bytes);
}

/** Whether the user is only a copy of the node, or a cast to a wider type. It is then better to store the node itself. */
function passesOn(user: Node, node: Node): boolean {
  const isCopy = user.kind === 'map' && user.operator === 'copy' && sizeOf(user.shape) === sizeOf(node.shape);
  return isCopy && DTYPES[user.dtype].bytes >= DTYPES[node.dtype].bytes;
}

/** What the other nodes do with one. */
interface Uses {
  /** Whether it has several users, where a copy stands for its own. */
  readonly shared: boolean;
  /** Up to two of the stored nodes that it would be inlined into. Writes in place are done together, and count as one. */
  readonly hosts: readonly (Node | 'writes')[];
  /** The size of its largest user, which is more than its own if it is broadcast. */
  readonly widest: number;
}

function* usesOf(nodes: readonly Node[], isStored: (node: Node) => boolean): Sliced<Map<Node, Uses>> {
  const users = new Map<Node, Set<Node>>();
  for (const node of nodes) {
    for (const operand of node.operands) getOrInsert(users, operand.node, () => new Set()).add(node);
    yield;
  }
  const uses = new Map<Node, Uses>();
  for (const node of nodes.toReversed()) {
    yield;
    const all = [...(users.get(node) ?? [])];
    const hosts = new Set(all.flatMap((user) => (isStored(user) ? user : (uses.get(user)?.hosts ?? []))));
    uses.set(node, {
      shared: all.length > 1 || all.some((user) => passesOn(user, node) && !isStored(user) && uses.get(user)?.shared),
      hosts: hosts.size > 0 ? [...hosts].slice(0, 2) : ['writes'],
      widest: all.reduce((most, user) => Math.max(most, sizeOf(user.operands[0].shape)), 0),
    });
  }
  return uses;
}

function isWorthStoring(node: Node, body: Expression, { shared, hosts, widest }: Uses, tuning: Tuning): boolean {
  const [size, weight] = [sizeOf(node.shape), weightOf([body])];
  if (weight > (tuning.segmented ? HEAVIEST_SEGMENT : HEAVIEST)) return true;
  // A table of indices costs a launch, which takes a GPU longer than a small user takes to work them out.
  const isFree = tuning.parallel && !isLarge(tuning, widest / 4) && readsOf([body]).length === 0;
  if (widest > size && weight > HEAVIEST_SPREAD && !isFree) return true;
  if (widest >= LEAST_TABLE_USES * size && isLarge(tuning, widest) && isWorthATable(body)) return true;
  if (!shared) return false;
  const loads = new Set(bulkReadsOf([body], node.shape).map(keyOf)).size;
  const gathers = readsOf([body]).filter((read) => read.kind === 'gather' && sizeOf(read.node.shape) >= size).length;
  if (weight > HEAVIEST_SHARED || loads + gathers > MOST_SHARED_READS) return true;
  return isLarge(tuning, size) && hosts.length > 1 && readsMoreThanItHolds(node, body);
}

/** Looks through a cast from a narrow float to f32, which keeps every value. */
function beforeWidening(expression: Expression): Expression {
  const isCast = expression.kind === 'map' && expression.operator === 'copy' && expression.dtype === 'f32';
  return isCast && isNarrowFloat(expression.args[0].dtype) ? expression.args[0] : expression;
}

/** Whether all that the node does is to copy another node's memory as it lies. */
function isAlias({ shape }: Node, body: Expression): boolean {
  return (
    body.kind === 'load' &&
    body.at.offset === 0 &&
    isDense(shape, body.at.strides) &&
    sizeOf(body.node.shape) === sizeOf(shape)
  );
}

/** Inlines elementwise nodes into their users. Nodes that cannot or should not be inlined are loaded from memory. */
export class Inliner {
  readonly #tuning: Tuning;
  readonly #named: Set<Node>;
  readonly #bodies = new Map<Node, Expression>();
  readonly #views = new Map<string, Expression>();

  /** `stored` must exist in memory. */
  constructor(stored: Iterable<Node>, tuning: Tuning) {
    this.#named = new Set(stored);
    this.#tuning = tuning;
  }

  /** Decides for all the nodes, which are in the order they were made. It comes before any other call. */
  *inline(nodes: readonly Node[]): Sliced {
    const [named, tuning] = [this.#named, this.#tuning];
    /** These must be in memory too, but not in memory of their own. A table may also lie in any order. */
    const [operands, tables] = [new Set<Node>(), new Set<Node>()];
    for (const node of nodes) {
      const { kind } = node;
      if (kind === 'reduce' || kind === 'library' || kind === 'scatter' || kind === 'command') named.add(node);
      if (kind === 'gather') tables.add(node.operands[0].node);
      if (kind === 'library' || kind === 'command')
        for (const operand of node.operands) (kind === 'library' ? operands : named).add(operand.node);
    }
    const uses = yield* usesOf(nodes, (node) => named.has(node) || operands.has(node) || tables.has(node));
    for (const node of nodes) {
      if (node.kind !== 'map' && node.kind !== 'gather') continue;
      yield;
      const body = this.#build(node);
      this.#bodies.set(node, body);
      if (named.has(node) || isAlias(node, body)) continue;
      if (operands.has(node)) named.add(node);
      else if (tables.has(node) || isWorthStoring(node, body, uses.get(node) as Uses, tuning)) this.#store(node);
    }
  }

  /** Adds a map node that must exist in memory. */
  name(node: Node): void {
    if (node.kind === 'map') this.#bodies.set(node, this.#build(node));
    this.#named.add(node);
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

  /**
   * A large node is stored in the order of what it reads, if `suits` accepts that layout. It then becomes a view of another,
   * with its axes in that order.
   */
  #store(node: Node, suits = (_: Strided): boolean => true): void {
    const body = this.body(node);
    const order = isLarge(this.#tuning, sizeOf(node.shape)) ? memoryOrderOf(body, node.shape) : undefined;
    const shape = order?.map((axis) => node.shape[axis]) ?? [];
    const at =
      order &&
      permutedView(
        dense(shape),
        shape.map((_, axis) => order.indexOf(axis)),
      );
    if (!order || !at || !suits(at)) {
      this.#named.add(node);
      return;
    }
    // Its id keeps its place in the order of the nodes.
    const moved = { ...node, id: node.id - 0.5, shape };
    const arranged = permutedBody(body, order);
    if (isAlias(moved, arranged)) return;
    this.#bodies.set(moved, arranged);
    this.#named.add(moved);
    this.#bodies.set(node, { kind: 'load', dtype: node.dtype, args: [], node: moved, at });
  }

  #view({ node, shape, strides, offset }: Value): Expression {
    const { dtype } = node;
    const at = { strides: strides.map((stride, axis) => (shape[axis] === 1 ? 0 : stride)), offset };
    if (node.kind === 'constant' || node.kind === 'scalar') return { kind: 'number', dtype, args: [], node };
    if (node.kind === 'position') return { kind: 'position', dtype, args: [], at };
    if (node.kind !== 'input' && !this.#named.has(node)) {
      const body = this.body(node);
      if (body.kind === 'load' && isAlias(node, body)) return { ...body, at };
      const same = offset === 0 && `${shape}` === `${node.shape}` && isDense(shape, strides);
      const folded = same ? body : reindex(body, node.shape, shape, at);
      if (folded) return folded;
      if (body.kind === 'load') this.#named.add(node);
      else this.#store(node, (layout) => compose(shape, at, node.shape, layout) !== undefined);
      return this.#view({ node, shape, strides, offset });
    }
    return { kind: 'load', dtype, args: [], node, at };
  }

  #build(node: Extract<Node, { kind: 'map' | 'gather' }>): Expression {
    const { dtype, operands } = node;
    if (node.kind === 'map') {
      const args = operands.map((operand) => this.expression(operand));
      const unchanged = node.operator === 'copy' ? [args[0], beforeWidening(args[0])] : [];
      const body: Expression = { kind: 'map', dtype, operator: node.operator, label: node.label, args };
      return unchanged.find((arg) => arg.dtype === dtype) ?? rejoined(body, node.shape) ?? body;
    }
    const [first, index, bound] = operands;
    const args = [index, bound].map((operand) => this.expression(operand));
    // With its rows as one more axis, the table is a view like any other. Its node is stored, or else is a view itself.
    const rows = bound.node.kind === 'constant' ? Number(bound.node.value) : 0;
    if (rows < 2 && first.node.kind !== 'input') this.#named.add(first.node);
    const table = this.#view({
      ...first,
      shape: [...first.shape, Math.max(2, rows)],
      strides: [...first.strides, node.step],
    }) as Read;
    const at = { strides: table.at.strides.slice(0, -1), offset: table.at.offset };
    return { kind: 'gather', dtype, node: table.node, at, step: table.at.strides[first.shape.length], args };
  }
}
