// A device's graphs. Each is planned at its first launch, once the libraries have said which of its calls they take.

import { allNodes, type GraphNode, type Work } from '../../../command/command.js';
import type { Encoder } from '../encoder.js';
import type { GpuStream } from '../streams.js';
import { GpuGraph } from './graph.js';

interface Entry {
  readonly nodes: readonly GraphNode[];
  /** The last is the one in use. Earlier ones may have launches in flight. */
  readonly versions: GpuGraph[];
  /** The libraries' count of recoveries when it was last planned. */
  recoveries?: number;
}

export class Graphs {
  readonly #encoder: Encoder;
  readonly #entries = new Map<number, Entry>();

  constructor(encoder: Encoder) {
    this.#encoder = encoder;
  }

  define(id: number, nodes: readonly GraphNode[]): void {
    this.#entries.set(id, { nodes, versions: [] });
  }

  /** Undefined until it has been planned. */
  get(id: number): GpuGraph | undefined {
    return this.#entries.get(id)?.versions.at(-1);
  }

  /** As `Backend.prepare`. */
  prepare(launch: Work): Promise<void> | undefined {
    const { libraries } = this.#encoder;
    const entry = this.#entries.get(launch.target);
    if (entry && entry.recoveries !== libraries.recoveries) {
      const [planning] = allNodes(entry.nodes).flatMap((node) => libraries.planning(node) ?? []);
      if (planning) return planning;
      const last = entry.versions.at(-1);
      if (last === undefined || allNodes(last.nodes).some((node) => node.fallback && libraries.planOf(node)))
        entry.versions.push(new GpuGraph(this.#encoder, entry.nodes, launch));
      entry.recoveries = libraries.recoveries;
    }
    return this.get(launch.target)?.prepare(launch);
  }

  /** Frees what they kept for a stream, on which all has finished. */
  leave(stream: GpuStream): void {
    for (const { versions } of this.#entries.values()) for (const graph of versions) graph.leave(stream);
  }

  forget(id: number): void {
    for (const graph of this.#entries.get(id)?.versions ?? []) graph.destroy();
    this.#entries.delete(id);
  }
}
