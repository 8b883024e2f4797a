// Stores the parts of a concatenation straight into their places, where one kernel makes them all.

import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import { compose, dense, isDense } from '../strides.js';
import type { Node } from '../value.js';
import { type Group, readersOf } from './group.js';
import { piecesOf } from './pieces.js';
import { isLarge, type Tuning } from './tuning.js';

/** Empties each group that only joins pieces, and returns the pieces. Their members then name the joined node as their `home`. */
export function* joinInPlace(groups: readonly Group[], kept: ReadonlySet<Node>, tuning: Tuning): Sliced<Node[]> {
  const readers = yield* readersOf(groups);
  const makers = new Map(groups.flatMap((group) => [...group.members.keys()].map((node) => [node, group] as const)));
  const moved: Node[] = [];
  for (const group of groups) {
    const { domain, members } = group;
    if (group.closed || members.size !== 1 || !isLarge(tuning, sizeOf(domain))) continue;
    yield;
    const [[home, { expression }]] = members;
    const pieces = piecesOf(expression, domain);
    const nodes = new Set(pieces.map(({ gather }) => gather.node));
    const maker = makers.get(pieces[0]?.gather.node);
    if (!maker || maker.closed || maker.spread || nodes.size < pieces.length) continue;
    const { strides } = dense(domain);
    const places = pieces.map(({ gather: { node, at, step }, axis, start, end }) => {
      const shape = domain.with(axis, end - start);
      const isWhole =
        at.offset === 0 && sizeOf(shape) === sizeOf(node.shape) && isDense(shape, at.strides.with(axis, step));
      const member = maker.members.get(node);
      if (!isWhole || !member || kept.has(node) || readers.get(node)?.size !== 1) return undefined;
      const place = compose(maker.domain, member.at, shape, { strides, offset: start * strides[axis] });
      return place && { node, member: { ...member, at: place, home } };
    });
    if (!places.every((place) => place !== undefined)) continue;
    for (const { node, member } of places) maker.members.set(node, member);
    members.clear();
    moved.push(...nodes);
  }
  return moved;
}
