// The graph of a trace. If its fused kernels turn out to spill or to have low occupancy, a second graph with smaller
// kernels is built, and the faster one is chosen by timing.

import type { Stream } from '../../runtime/api/stream.js';
import { Chooser } from '../../runtime/graph/chooser.js';
import type { Graph } from '../../runtime/graph/graph.js';
import { runChosen } from '../../runtime/graph/timed.js';

/** A fused kernel with lower occupancy than this may be slower than its parts. */
const LEAST_OCCUPANCY = 0.3;

export class Replays {
  readonly graphs: Graph[];
  #chooser: Chooser | undefined;
  #freed = false;

  /** `segmented` is given only for a graph with heavy kernels. Nothing waits for their inspection. */
  constructor(main: Stream, fused: Graph, segmented: (() => Graph) | undefined) {
    this.graphs = [fused];
    // If the inspection fails, the fused graph is used. Its own launch reports any kernel that cannot run.
    if (segmented) this.#inspect(main, fused, segmented).catch(() => {});
  }

  launch(stream: Stream, launch: (graph: Graph) => void): void {
    if (this.#chooser) runChosen(this.#chooser, stream, (variant) => launch(this.graphs[variant]));
    else launch(this.graphs[0]);
  }

  free(): void {
    this.#freed = true;
    for (const graph of this.graphs) graph.free();
  }

  async #inspect({ device }: Stream, fused: Graph, segmented: () => Graph): Promise<void> {
    const heavy = fused.allSteps.flatMap(({ heavy, subject, values }) =>
      heavy && subject?.type === 'kernel' ? [[subject, values] as const] : [],
    );
    const reports = await Promise.all(heavy.map(([subject, values]) => device.inspectLaunch(subject, values)));
    if (this.#freed || reports.every(({ localBytes, occupancy }) => localBytes === 0 && occupancy >= LEAST_OCCUPANCY))
      return;
    this.graphs.push(segmented());
    this.#chooser = new Chooser(2);
  }
}
