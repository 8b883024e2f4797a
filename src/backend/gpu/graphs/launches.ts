// Works out the kernels that each node of a graph launches, and which of them may overlap the one before.

import { bindNode, type GraphNode, Kind, Mode, type Work } from '../../../command/command.js';
import { bindFallback, type Fallback, type FallbackLaunch } from '../../../command/fallback.js';
import type { Encoder } from '../encoder.js';

export interface PlannedNode extends GraphNode {
  /** For a library call that runs as its fallback. */
  readonly fallback?: Fallback<number>;
  /** Whether its kernels are compiled for programmatic dependent launch. */
  readonly overlapped?: boolean;
  readonly bodies?: readonly (readonly PlannedNode[])[];
}

export function isLaunches({ kind, fallback }: PlannedNode): boolean {
  return kind === Kind.Launch || fallback !== undefined;
}

/** The node's launches in one launch of its graph, with a fallback's scratch at that address. */
export function launchesOf(node: PlannedNode, graph: Work, scratch = 0): Work[] {
  if (!isLaunches(node)) return [];
  const work = bindNode(node, graph);
  return node.fallback?.launches.map((launch) => bindFallback(launch, work, scratch)) ?? [work];
}

/** The libraries must have finished planning the nodes' calls. */
export function planNodes(encoder: Encoder, nodes: readonly GraphNode[]): PlannedNode[] {
  const withFallback = (node: GraphNode): PlannedNode => ({
    ...node,
    fallback: encoder.libraries.fallbackOf(node),
    bodies: node.bodies?.map((body) => body.map(withFallback)),
  });
  return overlapping(encoder, nodes.map(withFallback));
}

/**
 * Marks consecutive kernels for programmatic dependent launch, if they are small or have weights that they can load
 * early.
 */
function overlapping({ kernels }: Encoder, nodes: readonly PlannedNode[]): PlannedNode[] {
  const written = new Set(
    nodes.flatMap(({ accesses }) => accesses.filter(({ mode }) => mode & Mode.Write).map(({ memory }) => memory)),
  );
  const settledIn =
    ({ accesses }: GraphNode, launch?: FallbackLaunch<number>) =>
    (index: number): boolean => {
      const array = launch ? launch.arrays[index] : index;
      return typeof array === 'number' && !written.has(accesses[array].memory);
    };
  const able = nodes.map((node) =>
    node.fallback
      ? node.fallback.launches.every((one) => kernels.canOverlap(bindFallback(one, node, 0), settledIn(node, one)))
      : node.kind === Kind.Launch && kernels.canOverlap(node, settledIn(node)),
  );
  const follows = (i: number): boolean => able[i] && nodes[i].after.length === 1 && able[nodes[i].after[0]];
  const paired = new Set(nodes.flatMap((node, i) => (follows(i) ? [i, node.after[0]] : [])));
  return nodes.map((node, i) => {
    const { fallback } = node;
    if (!paired.has(i)) return node;
    if (fallback === undefined) return { ...kernels.overlapped(node, settledIn(node)), overlapped: true };
    const launches = fallback.launches.map((one) => {
      const { values } = kernels.overlapped(bindFallback(one, node, 0), settledIn(node, one));
      return { ...one, values };
    });
    return { ...node, fallback: { ...fallback, launches }, overlapped: true };
  });
}
