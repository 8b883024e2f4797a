// A group: work over one domain that one pass of threads can do.

import type { Tiling } from '../../backend/fallback/tiling.js';
import { getOrInsert } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import type { Matmul } from '../../command/library-calls.js';
import { coalesce, compose, dense, denseStrides, type Shape, type Strided, sameNumbers } from '../strides.js';
import { fresh, type Node } from '../value.js';
import { bulkReadsOf, type Expression, keyOf, readsOf, reindex, rewrite, walk, weightOf } from './expression.js';
import type { Inliner } from './inliner.js';
import { isCheck, isSlow } from './operators.js';
import { columnBlocksOf, isLarge, MOST_TOTALS, type Spread, spreadOf, type Tuning } from './tuning.js';

const HEAVIEST_GROUP = 400;
/** A stored value is computed again to save a read only if it is no heavier than this. */
const HEAVIEST_MASK = 20;

/** A node, and what computes it. Without reduced axes it is elementwise. */
export interface Task {
  readonly node: Node;
  readonly domain: Shape;
  readonly axes: readonly number[];
  readonly body: Expression;
}

/** A result, and where each of its elements goes in its node. */
export interface Member {
  readonly expression: Expression;
  readonly at: Strided;
  /** Set for a reduction down the columns, in a group that reduces its rows. It is the number of partial results. */
  readonly columnBlocks?: number;
  /** The node that it is stored in, if that is not its own. It fills that together with other members. */
  readonly home?: Node;
}

/** A matmul that runs as a generated kernel, over a domain of its rows and columns. */
export interface Product {
  readonly call: Matmul;
  readonly tiling: Tiling;
  /** Stands for the result in the members' expressions. Its arguments are the call's operands. */
  readonly result: Expression;
}

/** A matmul of a few rows that runs as a generated kernel. */
export interface FewRows {
  readonly call: Matmul;
  /** The expression of the result's own member. Its arguments are the call's operands. */
  readonly operands: Expression;
  /** The epilogue's rows and columns. It has the matmul's columns, or one for each pair of those. */
  domain: Shape;
  /** What stands for the result in the members' expressions: a thread's two columns, or the first or the second. */
  readonly sums: Map<Expression, 'both' | number>;
  /** The members that sum along a row, and store a partial sum for each block. */
  readonly partials: Set<Expression>;
}

/** Where a value that is the same all along these axes lies. */
function rowView(domain: Shape, axes: readonly number[]): Strided {
  return dense(domain.map((length, axis) => (axes.includes(axis) ? 1 : length)));
}

/** The same reduction over another shape of as many elements, if strides can express it. */
function reshaped(task: Task, domain: Shape): Task | undefined {
  if (sameNumbers(task.domain, domain)) return task;
  if (sizeOf(task.domain) !== sizeOf(domain)) return undefined;
  const at = compose(domain, dense(domain), task.domain, rowView(task.domain, task.axes));
  const body = at && reindex(task.body, task.domain, domain, dense(domain));
  return body && { node: task.node, domain, axes: [...domain.keys()].filter((axis) => at.strides[axis] === 0), body };
}

export class Group {
  readonly domain: Shape;
  /** The reduced axes. Without any, the group is elementwise. */
  axes: readonly number[] = [];
  spread: Spread | undefined;
  readonly members = new Map<Node, Member>();
  /** Set for a library call, a scatter or a command, which nothing can join. */
  closed = false;
  /** Set if the members are the epilogue of a matmul. */
  product: Product | undefined;
  fewRows: FewRows | undefined;
  /** Its depth in the schedule, which is greater than that of every group that it reads from. */
  level: number;
  /** Equal parts of its members are one expression, so that they count and are computed once. */
  readonly #parts = new Map<string, Expression>();
  readonly #numbers = new Map<Expression, number>();

  constructor(domain: Shape, level: number) {
    this.domain = domain;
    this.level = level;
  }

  get expressions(): Expression[] {
    return [...this.members.values()].map((member) => member.expression);
  }

  /** Takes in an elementwise node, if it has an element for each of the domain's, or for each whole row. */
  addMap(node: Node, body: Expression): boolean {
    const { domain, spread } = this;
    const isFull = sizeOf(node.shape) === sizeOf(domain);
    if (!isFull && spread && spread.splits > 1) return false;
    const at = isFull ? dense(domain) : rowView(domain, this.axes);
    const reach = sizeOf(domain.filter((_, axis) => at.strides[axis] !== 0));
    return reach === sizeOf(node.shape) && this.#add(node, reindex(body, node.shape, domain, at), { at });
  }

  /**
   * Takes in a reduction over the group's axes, or over all the others. Returns the node that the group then fills,
   * which is the task's own or else holds partial results, one row for each block. Returns undefined if it cannot.
   */
  addReduction(given: Task, tuning: Tuning, chosen?: Spread): Node | undefined {
    const task = this.closed ? undefined : reshaped(given, this.domain);
    if (task === undefined) return undefined;
    const { node, domain, axes, body } = task;
    const at = rowView(domain, axes);
    const partial = (count: number): Node =>
      count === 1 ? node : fresh({ kind: 'position' }, node.dtype, [count, sizeOf(node.shape)]).node;
    if (this.spread && !sameNumbers(axes, this.axes)) {
      const columnBlocks = this.#columnBlocksFor(task, this.spread, tuning);
      const filled = partial(columnBlocks);
      return columnBlocks > 1 && this.#add(filled, body, { at, columnBlocks }) ? filled : undefined;
    }
    const spread = this.spread ?? chosen ?? planReduction(tuning, task);
    // Where latency decides, a long reduction is better off beside the work that made its terms than in its way.
    const delays = !this.spread && this.members.size > 0 && spread.splits > 1 && !isLarge(tuning, sizeOf(domain) / 8);
    if (delays) return undefined;
    const filled = partial(spread.splits);
    if (!this.#add(filled, body, { at })) return undefined;
    this.axes = axes;
    this.spread = spread;
    return filled;
  }

  /**
   * A gradient such as ReLU's compares a stored result with a number. Where the group reads all that the result was
   * made from anyway, this computes it again, which saves reading it.
   */
  recomputeMasks(inliner: Inliner): void {
    if (this.closed) return;
    const { domain } = this;
    const loaded = new Set(bulkReadsOf(this.expressions, domain).map(keyOf));
    const recomputed = (part: Expression): Expression => {
      const [read, limit] = part.args;
      const compares = part.kind === 'map' && part.operator === 'le' && limit.kind === 'number';
      if (!compares || read.kind !== 'load' || read.node.kind !== 'map') return part;
      const body = reindex(inliner.body(read.node), read.node.shape, domain, read.at);
      const isFree =
        body !== undefined &&
        weightOf([body]) <= HEAVIEST_MASK &&
        walk([body]).every((one) => one.kind !== 'gather' && !(one.kind === 'map' && isCheck(one.operator))) &&
        bulkReadsOf([body], domain).every((one) => loaded.has(keyOf(one))) &&
        arraysOf([...this.expressions, body]) + this.members.size <= MOST_ARRAYS;
      return isFree ? { ...part, args: [rewrite(body, this.#intern) as Expression, limit] } : part;
    };
    for (const [node, member] of this.members) {
      const expression = rewrite(member.expression, (part) => this.#intern(recomputed(part))) as Expression;
      this.members.set(node, { ...member, expression });
    }
  }

  /** The blocks that would share this reduction down the columns, or zero if the group cannot do it on the way. */
  #columnBlocksFor({ node, domain, axes }: Task, spread: Spread, tuning: Tuning): number {
    const isRest = axes.length + this.axes.length === domain.length && axes.every((axis) => !this.axes.includes(axis));
    if (!isRest || node.dtype !== 'f32') return 0;
    const totals = 1 + [...this.members.values()].filter(({ columnBlocks }) => columnBlocks).length;
    const columns = sizeOf(node.shape);
    return columnBlocksOf(tuning, spread, sizeOf(domain) / columns, columns, totals);
  }

  /** Adds a node if possible. It may read another member only at the element that the same thread computes. */
  #add(node: Node, body: Expression | undefined, place: Omit<Member, 'expression'>): boolean {
    if (this.closed || body === undefined) return false;
    const expression = rewrite(body, (part) => {
      const member = (part.kind === 'load' || part.kind === 'gather') && this.members.get(part.node);
      if (!member) return this.#intern(part);
      const aligned = part.kind === 'load' && part.at.offset === 0 && sameNumbers(part.at.strides, member.at.strides);
      return aligned ? member.expression : undefined;
    });
    if (expression === undefined) return false;
    const all = [...this.expressions, expression];
    // Totals for columns take most of the shared memory.
    const mostTotals = [place, ...this.members.values()].some((one) => one.columnBlocks) ? 8 : MOST_TOTALS;
    const fits =
      weightOf(all) <= HEAVIEST_GROUP &&
      arraysOf(all) + all.length <= MOST_ARRAYS &&
      walk(all).filter(({ kind }) => kind === 'reduce').length <= mostTotals;
    if (this.members.size > 0 && !fits) return false;
    this.members.set(node, { expression, ...place });
    return true;
  }

  readonly #intern = (part: Expression): Expression => {
    const key = `${keyOf(part)} ${part.args.map((arg) => this.#numbers.get(arg))}`;
    return getOrInsert(this.#parts, key, () => {
      this.#numbers.set(part, this.#numbers.size);
      return part;
    });
  };
}

/** The groups that read each node, by rising level. */
export function* readersOf(groups: readonly Group[]): Sliced<Map<Node, Set<Group>>> {
  const readers = new Map<Node, Set<Group>>();
  for (const group of groups.toSorted((a, b) => a.level - b.level)) {
    for (const { node } of readsOf(group.expressions)) getOrInsert(readers, node, () => new Set()).add(group);
    yield;
  }
  return readers;
}

/** Well inside CUDA's 4 KiB of parameters. */
export const MOST_ARRAYS = 100;

export function arraysOf(expressions: readonly Expression[]): number {
  return new Set(readsOf(expressions).map((read) => read.node)).size;
}

/** Roughly the time that one term takes, where a plain load takes 1. */
function effortOf(body: Expression): number {
  const slow = walk([body]).filter((part) => part.kind === 'map' && isSlow(part.operator));
  return slow.reduce((sum, { dtype }) => sum + (dtype === 'f64' ? 8 : 2), 1);
}

/** How best to reduce `body` over these axes. Its largest array decides which way memory runs. */
export function planReduction(tuning: Tuning, { body, domain, axes }: Task): Spread {
  const along = (reduced: boolean): number[] =>
    domain.map((_, axis) => axis).filter((axis) => axes.includes(axis) === reduced);
  const [rowAxes, columnAxes] = [along(false), along(true)];
  const reads = readsOf([body]).map(({ kind, dtype, at: { strides } }) => ({
    widest: 16 / DTYPES[dtype].bytes,
    size: sizeOf(domain.filter((_, axis) => kind === 'gather' || strides[axis] !== 0)),
    alongColumns: strides[columnAxes[columnAxes.length - 1]] === 1,
    alongRows: strides[rowAxes[rowAxes.length - 1]] === 1,
  }));
  const [largest] = reads.filter((read) => read.alongColumns || read.alongRows).sort((a, b) => b.size - a.size);
  const [rows, columns] = [rowAxes, columnAxes].map((list) => sizeOf(list.map((axis) => domain[axis])));
  const last = domain[rowAxes[rowAxes.length - 1]];
  const denseRows = [8, 4, 2].find((count) => count <= largest?.widest && last % count === 0) ?? 1;
  const effort = tuning.eager && !isLarge(tuning, rows * columns) ? effortOf(body) : 1;
  return spreadOf(tuning, rows, columns, largest === undefined || largest.alongColumns ? 0 : denseRows, effort);
}

/** Some of a domain's axes, merged where every access allows, with each access's strides over what is left. */
export class Axes {
  readonly shape: readonly number[];
  readonly size: number;
  readonly #strides: Map<Strided, readonly number[]>;

  constructor(domain: Shape, chosen: (axis: number) => boolean, accesses: readonly Strided[]) {
    const pick = (values: readonly number[]): number[] => values.filter((_, axis) => chosen(axis));
    const { shape, lists } = coalesce(
      pick(domain),
      accesses.map((access) => pick(access.strides)),
    );
    this.shape = shape;
    this.size = sizeOf(shape);
    this.#strides = new Map(accesses.map((access, i) => [access, lists[i]]));
  }

  stridesOf(access: Strided): readonly number[] {
    return this.#strides.get(access) as readonly number[];
  }

  /** Whether the access simply counts through these axes. */
  isDense(access: Strided): boolean {
    return sameNumbers(this.stridesOf(access), denseStrides(this.shape));
  }
}

export function accessesOf(expressions: readonly Expression[]): Strided[] {
  return walk(expressions).flatMap((expression) => ('at' in expression ? [expression.at] : []));
}
