// A group: work over one domain that one pass of threads can do.

import { sizeOf } from '../../base/shape.js';
import { coalesce, dense, denseStrides, type Shape, type Strided, sameNumbers } from '../strides.js';
import type { Node } from '../value.js';
import { type Expression, readsOf, reindex, rewrite, walk, weightOf } from './expression.js';
import { MOST_TOTALS, type Spread, spreadOf, type Tuning } from './tuning.js';

const HEAVIEST_GROUP = 400;

/** A result, and where each of its elements goes in its node. */
export interface Member {
  readonly expression: Expression;
  readonly at: Strided;
}

export class Group {
  readonly domain: Shape;
  /** The reduced axes. Without any, the group is elementwise. */
  axes: readonly number[] = [];
  spread: Spread | undefined;
  readonly members = new Map<Node, Member>();
  /** Set for a library call, a scatter or the first half of a split reduction, which nothing can join. */
  closed = false;
  /** Its depth in the schedule, which is greater than that of every group that it reads from. */
  level: number;

  constructor(domain: Shape, level: number) {
    this.domain = domain;
    this.level = level;
  }

  get expressions(): Expression[] {
    return [...this.members.values()].map((member) => member.expression);
  }

  /** Where a value that is the same all along the reduced axes lies. */
  rowView(axes: readonly number[] = this.axes): Strided {
    return dense(this.domain.map((length, axis) => (axes.includes(axis) ? 1 : length)));
  }

  /** Takes in an elementwise node, if it has an element for each of the domain's, or for each row. */
  addMap(node: Node, body: Expression): boolean {
    const at = sizeOf(node.shape) === sizeOf(this.domain) ? dense(this.domain) : this.rowView();
    const reach = sizeOf(this.domain.filter((_, axis) => at.strides[axis] !== 0));
    return reach === sizeOf(node.shape) && this.#add(node, reindex(body, node.shape, this.domain, at), at);
  }

  /** Takes in a reduction, if it is of the same domain and axes. Lengths of one are already dropped from both. */
  addReduction(node: Node, body: Expression, domain: Shape, axes: readonly number[], spread: Spread): boolean {
    if (!sameNumbers(domain, this.domain) || (this.spread && !sameNumbers(axes, this.axes))) return false;
    if (!this.#add(node, body, this.rowView(axes))) return false;
    this.axes = axes;
    this.spread ??= spread;
    return true;
  }

  /** Adds a node if possible. It may read another member only at the element that the same thread computes. */
  #add(node: Node, body: Expression | undefined, at: Strided): boolean {
    if (this.closed || body === undefined) return false;
    const expression = rewrite(body, (part) => {
      const member = (part.kind === 'load' || part.kind === 'gather') && this.members.get(part.node);
      if (!member) return part;
      const aligned = part.kind === 'load' && part.at.offset === 0 && sameNumbers(part.at.strides, member.at.strides);
      return aligned ? member.expression : undefined;
    });
    if (expression === undefined) return false;
    const all = [...this.expressions, expression];
    const fits =
      weightOf(all) <= HEAVIEST_GROUP &&
      arraysOf(all) + all.length <= MOST_ARRAYS &&
      walk(all).filter(({ kind }) => kind === 'reduce').length <= MOST_TOTALS;
    if (this.members.size > 0 && !fits) return false;
    this.members.set(node, { expression, at });
    return true;
  }
}

/** Well inside CUDA's 4 KiB of parameters. */
export const MOST_ARRAYS = 100;

export function arraysOf(expressions: readonly Expression[]): number {
  return new Set(readsOf(expressions).map((read) => read.node)).size;
}

/** How best to reduce `body` over these axes. Its largest array decides which way memory runs. */
export function planReduction(tuning: Tuning, body: Expression, domain: Shape, axes: readonly number[]): Spread {
  const along = (reduced: boolean): number[] =>
    domain.map((_, axis) => axis).filter((axis) => axes.includes(axis) === reduced);
  const [rowAxes, columnAxes] = [along(false), along(true)];
  const reads = readsOf([body]).map(({ at: { strides } }) => ({
    size: sizeOf(domain.filter((_, axis) => strides[axis] !== 0)),
    alongColumns: strides[columnAxes[columnAxes.length - 1]] === 1,
    alongRows: strides[rowAxes[rowAxes.length - 1]] === 1,
  }));
  const [largest] = reads.filter((read) => read.alongColumns || read.alongRows).sort((a, b) => b.size - a.size);
  const [rows, columns] = [rowAxes, columnAxes].map((list) => sizeOf(list.map((axis) => domain[axis])));
  const denseRows = [4, 2, 1].find((count) => domain[rowAxes[rowAxes.length - 1]] % count === 0) ?? 1;
  return spreadOf(tuning, rows, columns, largest === undefined || largest.alongColumns ? 0 : denseRows);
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
