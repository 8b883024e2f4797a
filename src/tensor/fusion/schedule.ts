// Sorts the nodes that must be computed into as few groups as can hold them.

import { getOrInsert } from '../../base/containers/memoise.js';
import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import { dense, type Shape } from '../strides.js';
import type { Node, Value } from '../value.js';
import { checkedBy } from './checks.js';
import { bulkReadsOf, type Expression, readsOf, weightOf } from './expression.js';
import { Group, planReduction, type Task } from './group.js';
import type { Inliner } from './inliner.js';
import { memoryOrderOf, permutedBody } from './memory-order.js';
import { HEAVIEST_SEGMENT, isLarge, type Tuning } from './tuning.js';

/** A task tries to join only the latest groups that visit an array. */
const MOST_SIBLINGS = 8;

/** A reduction's operand without its dimensions of one, so that equal domains look equal. */
function squeezed(value: Value, axes: readonly number[]): { value: Value; axes: number[] } {
  const kept = value.shape.map((_, axis) => axis).filter((axis) => value.shape[axis] !== 1);
  return {
    value: { ...value, shape: kept.map((axis) => value.shape[axis]), strides: kept.map((axis) => value.strides[axis]) },
    axes: axes.map((axis) => kept.indexOf(axis)),
  };
}

/** Whether the node is a step that no other work can join. */
function standsAlone({ kind }: Node): boolean {
  return kind === 'library' || kind === 'scatter' || kind === 'command';
}

/** The same reduction with its axes in the order of memory, if that leaves the order of its results as it is. */
function inMemoryOrder(task: Task): Task {
  const { node, domain, axes, body } = task;
  const order = memoryOrderOf(body, domain);
  const kept = order?.filter((axis) => !axes.includes(axis));
  if (!order || kept?.some((axis, i) => axis < kept[i - 1])) return task;
  return {
    node,
    domain: order.map((axis) => domain[axis]),
    axes: [...order.keys()].filter((place) => axes.includes(order[place])),
    body: permutedBody(body, order),
  };
}

function taskOf(node: Node, inliner: Inliner, tuning: Tuning): Task {
  const { dtype, operands } = node;
  if (node.kind === 'reduce') {
    const { value, axes } = squeezed(operands[0], node.axes);
    const body: Expression = { kind: 'reduce', dtype, reduction: node.reduction, args: [inliner.expression(value)] };
    const task = { node, domain: value.shape, axes, body };
    return isLarge(tuning, sizeOf(value.shape)) ? inMemoryOrder(task) : task;
  }
  if (standsAlone(node)) {
    // The body only gathers the operands; lowering knows what to do with them.
    const args = operands.map((operand) => inliner.expression(operand));
    return { node, domain: operands[0]?.shape ?? [], axes: [], body: { kind: 'map', operator: 'copy', dtype, args } };
  }
  return { node, domain: node.shape, axes: [], body: inliner.body(node) };
}

function levelAfter(groups: readonly Group[]): number {
  return 1 + groups.reduce((highest, group) => Math.max(highest, group.level), 0);
}

class Schedule {
  readonly groups: Group[] = [];
  readonly #groupOf = new Map<Node, Group>();
  /** The groups that read or write all of each large node. */
  readonly #visitors = new Map<Node, Group[]>();
  /** For each group, the least level of those that read from it. */
  readonly #firstUses = new Map<Group, number>();
  /** For each group with partial results, the group that merges them. */
  readonly #mergers = new Map<Group, Group>();
  readonly #tuning: Tuning;
  /** The level of the last command. Later work is not started before it, where it would only hold memory for longer. */
  #floor = 0;
  #deepest = 0;

  constructor(tuning: Tuning) {
    this.#tuning = tuning;
  }

  place(task: Task): void {
    const { node, body } = task;
    const sourceOf = (read: Node): Group | undefined =>
      this.#groupOf.get(read.kind === 'input' ? (read.writer ?? read) : read);
    const sources = [...new Set(readsOf([body]).flatMap((read) => sourceOf(read.node) ?? []))];
    const group = standsAlone(node) ? this.#placeAlone(task, sources) : this.#placeFused(task, sources);
    for (const source of sources) if (source !== group) this.#noteUse(source, group);
  }

  #placeAlone({ node, domain, body }: Task, sources: readonly Group[]): Group {
    // Commands keep the program's order, since they may depend on each other through memory.
    const isCommand = node.kind === 'command';
    const group = this.#open(domain, isCommand ? this.#deepest + 1 : levelAfter(sources));
    if (isCommand) this.#floor = group.level;
    group.members.set(node, { expression: body, at: dense(domain) });
    group.closed = true;
    this.#groupOf.set(node, group);
    return group;
  }

  /** A task joins the group that it reads from last. A large one may also join a sibling, which reads an array that it does. */
  #placeFused(task: Task, sources: readonly Group[]): Group {
    const { node, domain, body } = task;
    const large = isLarge(this.#tuning, sizeOf(domain));
    const bulk = large ? bulkReadsOf([body], domain).map((read) => read.node) : [];
    const checks = checkedBy([body]);
    // A launch reports one fault for all its checked results.
    const checksAlike = ({ expressions }: Group): boolean =>
      checks.length === 0 || checkedBy(expressions).every((check) => checks.includes(check));
    const siblings = bulk.flatMap((read) => this.#visitors.get(read)?.slice(-MOST_SIBLINGS) ?? []).filter(checksAlike);
    const deepest = sources.filter(({ level }) => level + 1 === levelAfter(sources));
    // A large group may be put off until the task's other sources are ready, but not past anything that reads from it.
    let group = [...new Set([...deepest, ...siblings.sort((a, b) => a.level - b.level)])].find((candidate) => {
      const level = Math.max(candidate.level, levelAfter(sources.filter((source) => source !== candidate)));
      const canWait = large && level < (this.#firstUses.get(candidate) ?? Infinity);
      return (level === candidate.level || canWait) && this.#join(candidate, task, level);
    });
    if (group === undefined) {
      group = this.#open(
        domain.filter((length) => length !== 1),
        levelAfter(sources),
      );
      this.#join(group, task, group.level);
    }
    for (const visited of large && node.kind !== 'reduce' ? [...bulk, node] : bulk)
      getOrInsert(this.#visitors, visited, () => []).push(group);
    return group;
  }

  /** Adds the task to the group if it can, and then moves the group to `level`. */
  #join(group: Group, task: Task, level: number): boolean {
    const { node, body } = task;
    const tuning = this.#tuning;
    const heavy = tuning.segmented && weightOf([body, ...group.expressions]) > HEAVIEST_SEGMENT;
    if (heavy && group.members.size > 0) return false;
    const partial = node.kind === 'reduce' ? group.addReduction(task, tuning) : group.addMap(node, body) && node;
    if (!partial) return false;
    group.level = level;
    this.#deepest = Math.max(this.#deepest, level);
    this.#groupOf.set(node, partial === node ? group : this.#merge(task, partial, group));
    return true;
  }

  /** Where many blocks each reduce a part of the rows, a second group reduces their results. */
  #merge({ node, body }: Task, partial: Node, first: Group): Group {
    const shape = partial.shape.filter((length) => length !== 1);
    const load: Expression = { kind: 'load', dtype: node.dtype, args: [], node: partial, at: dense(shape) };
    const task = { node, domain: shape, axes: [0], body: { ...body, args: [load] } };
    const spread = { ...planReduction(this.#tuning, task), splits: 1 };
    let group = this.#mergers.get(first);
    if (!group?.addReduction(task, this.#tuning)) {
      group = this.#open(shape, first.level + 1);
      group.addReduction(task, this.#tuning, spread);
      this.#mergers.set(first, group);
    }
    this.#noteUse(first, group);
    return group;
  }

  #noteUse(source: Group, user: Group): void {
    this.#firstUses.set(source, Math.min(user.level, this.#firstUses.get(source) ?? Infinity));
  }

  #open(domain: Shape, level: number): Group {
    const group = new Group(domain, Math.max(level, this.#floor + 1));
    this.groups.push(group);
    this.#deepest = Math.max(this.#deepest, group.level);
    return group;
  }
}

export function* schedule(inliner: Inliner, wanted: readonly Node[], tuning: Tuning): Sliced<Group[]> {
  const tasks: Task[] = [];
  const needed = new Set(wanted);
  for (const node of needed) {
    if (node.kind === 'input' || sizeOf(node.shape) === 0) continue;
    const task = taskOf(node, inliner, tuning);
    tasks.push(task);
    for (const read of readsOf([task.body])) needed.add(read.node);
    yield;
  }
  const scheduled = new Schedule(tuning);
  for (const task of tasks.sort((a, b) => a.node.id - b.node.id)) yield scheduled.place(task);
  for (const group of scheduled.groups) if (isLarge(tuning, sizeOf(group.domain))) yield group.recomputeMasks(inliner);
  return scheduled.groups;
}
