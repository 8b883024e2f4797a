// Finds the results that can be written over one of their own inputs, as the gradient of cross-entropy is over the logits.

import { sizeOf } from '../../base/shape.js';
import type { Sliced } from '../../base/slices.js';
import { sameNumbers } from '../strides.js';
import type { Node } from '../value.js';
import { readsOf, walk } from './expression.js';
import { type Group, type Member, readersOf } from './group.js';
import { BLOCK, isLarge, type Tuning } from './tuning.js';

/** Whether each element of the member is stored by the only thread that reads that place, after its last read. */
function storesLast({ spread, members }: Group, { expression }: Member): boolean {
  if (spread === undefined) return true;
  const ownsRow = !spread.acrossRows && spread.splits === 1 && spread.rowThreads === BLOCK;
  // Blocks that take several rows in turn repeat the last row when they run out.
  const loops = [...members.values()].some(({ columnBlocks }) => columnBlocks);
  return ownsRow && !loops && walk([expression]).some(({ kind }) => kind === 'reduce');
}

/**
 * Returns pairs of a result and the node whose memory it can take, with earlier steps first. `stored` has all the nodes that
 * are in memory, and `kept` those that have memory of their own or are read after the groups.
 */
export function* overwritesOf(
  groups: readonly Group[],
  stored: ReadonlySet<Node>,
  kept: ReadonlySet<Node>,
  tuning: Tuning,
): Sliced<[result: Node, old: Node][]> {
  const readers = yield* readersOf(groups);
  const pairs: [Node, Node][] = [];
  for (const group of groups.toSorted((a, b) => a.level - b.level)) {
    const size = sizeOf(group.domain);
    if (group.closed || !isLarge(tuning, size)) continue;
    yield;
    const isTemporary = (node: Node): boolean =>
      node.kind !== 'input' && !kept.has(node) && sizeOf(node.shape) === size;
    const endsHere = (node: Node): boolean =>
      [...(readers.get(node) ?? [])].every((reader) => reader === group || reader.level < group.level);
    const reads = readsOf(group.expressions);
    const free = new Set(reads.map(({ node }) => node).filter((node) => isTemporary(node) && endsHere(node)));
    for (const [result, member] of group.members) {
      if (!stored.has(result) || !isTemporary(result) || !storesLast(group, member)) continue;
      const isInStep = (node: Node): boolean =>
        reads.every(
          ({ node: read, kind, at }) =>
            read !== node || (kind === 'load' && at.offset === 0 && sameNumbers(at.strides, member.at.strides)),
        );
      // The result inherits any fault's mark on the memory, so it must depend on what was there.
      const inputs = readsOf([member.expression]).map(({ node }) => node);
      const old = inputs.find((node) => free.has(node) && node.dtype === result.dtype && isInStep(node));
      if (old && free.delete(old)) pairs.push([result, old]);
    }
  }
  return pairs;
}
