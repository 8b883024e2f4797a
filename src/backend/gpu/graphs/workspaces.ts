// Lays the workspaces of a graph's library calls out in one piece of memory, which calls that never overlap share.

import type { GraphNode } from '../../../command/command.js';
import { padded } from '../memory/workspace.js';

/**
 * The extra workspace that a list of nodes may use beyond its largest single need, so that independent calls can
 * overlap. Past this, calls are serialised.
 */
const SPARE_BYTES = 8 << 20;

export interface Placement {
  /** From the start of the enclosing node's placement, or of the whole. */
  readonly offset: number;
  /** The index, in the node's own list, of an earlier user of the same memory, which the node must also follow. */
  readonly after?: number;
}

interface Region {
  readonly offset: number;
  readonly bytes: number;
  lastUser?: number;
}

/** Gives each node that needs room a placement, and returns the bytes that all take. A branch or loop needs what its bodies do. */
export function layOutWorkspaces(
  nodes: readonly GraphNode[],
  bytesOf: (node: GraphNode) => number,
  placements: Map<GraphNode, Placement>,
): number {
  const needs = nodes.map((node) =>
    node.bodies
      ? Math.max(0, ...node.bodies.map((body) => layOutWorkspaces(body, bytesOf, placements)))
      : padded(bytesOf(node)),
  );
  const largest = needs.reduce((most, bytes) => Math.max(most, bytes), 0);
  if (largest === 0) return 0;
  const regions: Region[] = [{ offset: 0, bytes: largest }];
  let total = largest;
  /** For each node, a bit set of the workspace users that are sure to have finished when it has. */
  const ended: bigint[] = [];
  for (const [place, node] of nodes.entries()) {
    ended[place] = node.after.reduce((bits, earlier) => bits | ended[earlier], 0n);
    const bytes = needs[place];
    if (bytes === 0) continue;
    const isFree = ({ lastUser }: Region): boolean =>
      lastUser === undefined || ((ended[place] >> BigInt(lastUser)) & 1n) === 1n;
    const fitting = regions.filter((region) => region.bytes >= bytes).sort((a, b) => a.bytes - b.bytes);
    let region = fitting.find(isFree);
    if (region === undefined && total + bytes <= largest + SPARE_BYTES) {
      region = { offset: total, bytes };
      regions.push(region);
      total += bytes;
    }
    const after = region ? undefined : fitting[0].lastUser;
    region ??= fitting[0];
    region.lastUser = place;
    ended[place] |= (1n << BigInt(place)) | (after === undefined ? 0n : ended[after]);
    placements.set(node, { offset: region.offset, after });
  }
  return total;
}
