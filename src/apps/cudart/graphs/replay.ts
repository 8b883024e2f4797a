// Launches a graph as work on a stream and its hidden branches, joined by marks, so that the scheduler and the checker
// see exactly the graph's edges.

import { requireValid } from '../errors.js';
import type { Origin } from '../host/stacks.js';
import type { Runtime } from '../runtime.js';
import { KernelJob } from '../work/kernel-job.js';
import type { Mark, Stream } from '../work/streams.js';
import { enqueueCopy, enqueueFill } from '../work/transfers.js';
import type { Work } from '../work/work.js';
import type { Graph, GraphNode, Instance } from './graph.js';

const AUTO_FREE_ON_LAUNCH = 1;

/** Puts work on a stream that is not capturing. It never holds the host. */
export function enqueue(runtime: Runtime, stream: Stream, work: Work, origin: Origin): void {
  const { streams, allocator } = runtime;
  switch (work.type) {
    case 'kernel':
      work.kernel.loadedOn(stream.device).prepare(work.kernel.ptx);
      streams.add(stream, (task) => new KernelJob(runtime, task, stream, work, origin));
      break;
    case 'copy':
      enqueueCopy(runtime, stream, work, 'node', origin);
      break;
    case 'fill':
      enqueueFill(runtime, stream, work, origin);
      break;
    case 'host':
      runtime.hostFunctions.enqueue(stream, work, origin);
      break;
    case 'alloc':
      allocator.allocateOn(stream, work.allocation, origin);
      break;
    case 'free':
      allocator.freeOn(stream, work.allocation, origin);
      break;
    case 'record':
      streams.record(stream, work.event, origin);
      break;
    case 'wait':
      if (work.event.mark) streams.follow(stream, work.event.mark, origin);
      break;
    case 'child':
      replay(runtime, stream, work.graph, origin.launch ?? origin);
      break;
    case 'empty':
  }
}

/** A node carries on the branch of a dependency that is still that branch's last node, or starts a new one. */
function branchesOf(nodes: readonly GraphNode[]): Map<GraphNode, number> {
  const branches = new Map<GraphNode, number>();
  const lasts: GraphNode[] = [];
  for (const node of nodes) {
    const before = [...node.dependencies].find((one) => lasts[branches.get(one) as number] === one);
    const branch = before ? (branches.get(before) as number) : lasts.length;
    branches.set(node, branch);
    lasts[branch] = node;
  }
  return branches;
}

function replay(runtime: Runtime, stream: Stream, graph: Graph, launch: Origin): void {
  const { streams } = runtime;
  const nodes = graph.sorted();
  const branches = branchesOf(nodes);
  const across = (node: GraphNode): GraphNode[] =>
    [...node.dependencies].filter((one) => branches.get(one) !== branches.get(node));
  const awaited = new Set(nodes.flatMap(across));
  const marks = new Map<GraphNode | undefined, Mark>([[undefined, streams.mark(stream, launch)]]);
  const used = new Set<Stream>();
  for (const node of nodes) {
    const branch = streams.branch(stream, branches.get(node) as number);
    const waits = node.dependencies.size === 0 && branch !== stream ? [undefined] : across(node);
    for (const earlier of waits) streams.follow(branch, marks.get(earlier) as Mark, launch);
    if (node.enabled) enqueue(runtime, branch, node.work, { ...node.origin, launch });
    if (awaited.has(node)) marks.set(node, streams.mark(branch, launch));
    if (branch !== stream) used.add(branch);
  }
  for (const branch of used) streams.order(branch, stream, launch);
  for (const mark of marks.values()) streams.forget(mark);
}

export function launchGraph(runtime: Runtime, stream: Stream, instance: Instance, origin: Origin): void {
  const { streams, allocator } = runtime;
  const unfreed = [...instance.graph.nodes].flatMap(({ work }) =>
    work.type === 'alloc' && work.allocation.owned ? [work.allocation] : [],
  );
  requireValid(
    unfreed.length === 0 || instance.flags & AUTO_FREE_ON_LAUNCH,
    "memory from the graph's last launch has not been freed",
  );
  if (instance.previous) streams.follow(stream, instance.previous, origin);
  streams.forget(instance.previous);
  for (const allocation of unfreed) allocator.freeOn(stream, allocation, origin);
  replay(runtime, stream, instance.graph, origin);
  instance.previous = streams.mark(stream, origin);
}
