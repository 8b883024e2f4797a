// Sorts the nodes that must be computed into as few groups as can hold them.

import { sizeOf } from '../../base/shape.js';
import { dense, type Shape } from '../strides.js';
import { fresh, type Node, type Value } from '../value.js';
import { type Expression, type Inliner, readsOf, weightOf } from './expression.js';
import { Group, planReduction } from './group.js';
import { HEAVIEST_SEGMENT, type Spread, type Tuning } from './tuning.js';

interface Task {
  readonly node: Node;
  readonly domain: Shape;
  readonly axes: readonly number[];
  readonly body: Expression;
}

/** A reduction's operand without its dimensions of one, so that equal domains look equal. */
function squeezed(value: Value, axes: readonly number[]): { value: Value; axes: number[] } {
  const kept = value.shape.map((_, axis) => axis).filter((axis) => value.shape[axis] !== 1);
  return {
    value: { ...value, shape: kept.map((axis) => value.shape[axis]), strides: kept.map((axis) => value.strides[axis]) },
    axes: axes.map((axis) => kept.indexOf(axis)),
  };
}

function taskOf(node: Node, inliner: Inliner): Task {
  const { dtype, operands } = node;
  if (node.kind === 'reduce') {
    const { value, axes } = squeezed(operands[0], node.axes);
    const body: Expression = { kind: 'reduce', dtype, reduction: node.reduction, args: [inliner.expression(value)] };
    return { node, domain: value.shape, axes, body };
  }
  if (node.kind === 'library' || node.kind === 'scatter') {
    // The body only gathers the operands; lowering knows what to do with them.
    const args = operands.map((operand) => inliner.expression(operand));
    return { node, domain: operands[0].shape, axes: [], body: { kind: 'map', operator: 'copy', dtype, args } };
  }
  return { node, domain: node.shape, axes: [], body: inliner.body(node) };
}

export class Schedule {
  readonly groups: Group[] = [];
  readonly groupOf = new Map<Node, Group>();
  readonly #tuning: Tuning;

  constructor(inliner: Inliner, wanted: readonly Node[], tuning: Tuning) {
    this.#tuning = tuning;
    const tasks: Task[] = [];
    const needed = new Set(wanted);
    for (const node of needed) {
      if (node.kind === 'input' || sizeOf(node.shape) === 0) continue;
      const task = taskOf(node, inliner);
      tasks.push(task);
      for (const read of readsOf([task.body])) needed.add(read.node);
    }
    for (const task of tasks.sort((a, b) => a.node.id - b.node.id)) this.#place(task);
  }

  #place(task: Task): void {
    const { node, domain, axes, body } = task;
    const sources = [...new Set(readsOf([body]).map((read) => this.groupOf.get(read.node)))].filter(
      (group) => group !== undefined,
    );
    const level = sources.reduce((highest, group) => Math.max(highest, group.level), 0);
    const deepest = sources.filter((group) => group.level === level);
    const spread = node.kind === 'reduce' ? planReduction(this.#tuning, body, domain, axes) : undefined;
    if (node.kind === 'library' || node.kind === 'scatter') {
      const group = this.#open(node, domain, level + 1);
      group.members.set(node, { expression: body, at: dense(domain) });
      group.closed = true;
    } else if (spread && spread.splits > 1) {
      this.#split(task, spread, level + 1);
    } else {
      const join = (group: Group): boolean =>
        spread ? group.addReduction(node, body, domain, axes, spread) : group.addMap(node, body);
      // A node can join a group only if that is its single deepest source. Joining any other would create a cycle.
      const light = !this.#tuning.segmented || weightOf([body, ...(deepest[0]?.expressions ?? [])]) <= HEAVIEST_SEGMENT;
      if (deepest.length === 1 && light && join(deepest[0])) this.groupOf.set(node, deepest[0]);
      else join(this.#open(node, spread ? domain : domain.filter((length) => length !== 1), level + 1));
    }
  }

  /**
   * Splits a reduction that has too few rows to fill the device. Many blocks each reduce a part, and a second pass
   * reduces their results.
   */
  #split({ node, domain, axes, body }: Task, spread: Spread, level: number): void {
    const rows = sizeOf(node.shape);
    const shape = rows === 1 ? [spread.splits] : [spread.splits, rows];
    const partial = fresh({ kind: 'position' }, node.dtype, shape).node;
    const first = this.#open(partial, domain, level);
    first.addReduction(partial, body, domain, axes, spread);
    first.closed = true;
    const load: Expression = { kind: 'load', dtype: node.dtype, args: [], node: partial, at: dense(shape) };
    const rest = { ...body, args: [load] };
    const second = { ...planReduction(this.#tuning, rest, shape, [0]), splits: 1 };
    this.#open(node, shape, level + 1).addReduction(node, rest, shape, [0], second);
  }

  #open(node: Node, domain: Shape, level: number): Group {
    const group = new Group(domain, level);
    this.groups.push(group);
    this.groupOf.set(node, group);
    return group;
  }
}
