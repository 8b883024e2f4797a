// Graphs as a program builds them, and the copies of them that it launches.

import { requireValid } from '../errors.js';
import type { Origin } from '../host/stacks.js';
import type { Mark } from '../work/streams.js';
import type { Work } from '../work/work.js';

export class GraphNode {
  readonly graph: Graph;
  work: Work;
  origin: Origin;
  readonly dependencies = new Set<GraphNode>();
  readonly attributes = new Map<number, Uint8Array>();
  enabled = true;

  constructor(graph: Graph, work: Work, origin: Origin) {
    this.graph = graph;
    this.work = work;
    this.origin = origin;
  }
}

export class Graph {
  readonly nodes = new Set<GraphNode>();
  /** For a clone, its node for each node of the original. */
  readonly clones = new Map<GraphNode, GraphNode>();

  add(work: Work, origin: Origin, dependencies: Iterable<GraphNode>): GraphNode {
    const node = new GraphNode(this, work, origin);
    for (const dependency of dependencies) {
      requireValid(this.nodes.has(dependency), 'a dependency is in another graph');
      node.dependencies.add(dependency);
    }
    this.nodes.add(node);
    return node;
  }

  remove(node: GraphNode): void {
    this.nodes.delete(node);
    for (const other of this.nodes) other.dependencies.delete(node);
  }

  clone(): Graph {
    const clone = new Graph();
    for (const node of this.nodes) {
      const { work, origin } = node;
      clone.clones.set(
        node,
        clone.add(work.type === 'child' ? { ...work, graph: work.graph.clone() } : work, origin, []),
      );
    }
    for (const [node, copy] of clone.clones) {
      for (const dependency of node.dependencies) copy.dependencies.add(clone.clones.get(dependency) as GraphNode);
    }
    return clone;
  }

  /** Each node after its dependencies, and otherwise as they were added. Throws if there is a cycle. */
  sorted(): GraphNode[] {
    const placed = new Set<GraphNode>();
    const open = new Set<GraphNode>();
    const pending = [...this.nodes].reverse();
    for (let node = pending.at(-1); node; node = pending.at(-1)) {
      const missing = [...node.dependencies].filter((dependency) => !placed.has(dependency));
      requireValid(missing.length === 0 || !open.has(node), 'the graph has a cycle');
      open.add(node);
      if (missing.length === 0) placed.add(pending.pop() as GraphNode);
      for (const dependency of missing) pending.push(dependency);
    }
    return [...placed];
  }
}

/** A `cudaGraphExec_t`. */
export class Instance {
  readonly graph: Graph;
  readonly flags: number;
  /** The end of its latest launch, which the next one follows. */
  previous: Mark | undefined;

  constructor(graph: Graph, flags: number) {
    this.graph = graph.clone();
    this.flags = flags;
    this.graph.sorted();
  }
}
