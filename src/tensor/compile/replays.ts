// The graph of a trace. It is built in slices after the call, while its launches wait on their streams. If its fused
// kernels turn out to spill or to have low occupancy, a second graph with smaller kernels is built, and the faster one is
// chosen by timing.

import { Fifo } from '../../base/containers/fifo.js';
import { atOnce, inSlices, type Sliced, startTask } from '../../base/slices.js';
import type { Access } from '../../command/command.js';
import type { Stream } from '../../runtime/api/stream.js';
import { Chooser } from '../../runtime/graph/chooser.js';
import { type Bindings, type Graph, usesOf } from '../../runtime/graph/graph.js';
import { PendingLaunch } from '../../runtime/graph/pending-launch.js';
import { runChosen } from '../../runtime/graph/timed.js';
import type { Allocation } from '../../runtime/memory/memory.js';
import { type Tuning, tuningOf } from '../fusion/tuning.js';

/** A fused kernel with lower occupancy than this may be slower than its parts. */
const LEAST_OCCUPANCY = 0.3;
/** Smaller kernels need more temporaries, so a function that already has more than this is not tried in two forms. */
const MOST_DOUBLED_BYTES = 64 << 20;

/** What is known of a graph before it is built. */
export interface Declaration {
  /** These cover all that it does to memory from outside. */
  readonly accesses: readonly Access<Allocation>[];
  readonly callsHost: boolean;
}

type Build = (tuning: Tuning) => Sliced<Graph>;

export class Replays {
  readonly #main: Stream;
  readonly #declaration: Declaration;
  readonly #graphs: Graph[] = [];
  readonly #waiting = new Fifo<{ readonly pending: PendingLaunch; readonly bindings: Bindings }>();
  /** Builds the graph, and then completes the launches that have waited for it. */
  #task: Sliced | undefined;
  #failure: { readonly error: unknown } | undefined;
  #chooser: Chooser | undefined;
  #freed = false;

  constructor(main: Stream, declaration: Declaration, build: Build) {
    this.#main = main;
    this.#declaration = declaration;
    if (main.context.timeline.defers) {
      this.#task = this.#run(build);
      startTask(this.#task);
    } else {
      this.#adopt(atOnce(build(tuningOf(main.context))), build);
    }
  }

  /** Returns the fully fused graph. If that is still being built, this holds the event loop until it is done. */
  finish(): Graph {
    if (this.#task) atOnce(this.#task);
    if (this.#failure) throw this.#failure.error;
    return this.#graphs[0];
  }

  launch(stream: Stream, bindings: Bindings): void {
    const { context, state } = stream;
    // This may finish the graph, so it comes before the choice below.
    context.admit(state);
    if (this.#chooser) {
      runChosen(this.#chooser, stream, (variant) => this.#graphs[variant].launch(state, bindings));
    } else if (this.#graphs.length > 0) {
      this.#graphs[0].launch(state, bindings);
    } else {
      const { accesses, callsHost } = this.#declaration;
      const pending = new PendingLaunch(context, state, usesOf(accesses, bindings), callsHost);
      if (this.#failure) pending.abandon(this.#failure.error);
      else this.#waiting.push({ pending, bindings });
    }
  }

  /** Launches that are waiting still run. */
  free(): void {
    this.#freed = true;
    if (this.#waiting.length === 0) for (const graph of this.#graphs.splice(0)) graph.free();
  }

  get #isWanted(): boolean {
    const { closed, link } = this.#main.context;
    return !link.lost && (this.#waiting.length > 0 || !(this.#freed || closed));
  }

  /** Gives undefined if the graph stopped being wanted. */
  *#whileWanted(building: Sliced<Graph>): Sliced<Graph | undefined> {
    while (this.#isWanted) {
      const { done, value } = building.next();
      if (done) return value;
      yield;
    }
    return undefined;
  }

  *#run(build: Build): Sliced {
    let graph: Graph | undefined;
    try {
      graph = yield* this.#whileWanted(build(tuningOf(this.#main.context)));
      if (graph) this.#adopt(graph, build);
      else this.#failure = { error: new Error('This graph was not built, since its device has been closed or lost.') };
    } catch (error) {
      this.#failure = { error };
    }
    for (; this.#waiting.length > 0; this.#waiting.shift()) {
      const { pending, bindings } = this.#waiting.at(0) as { pending: PendingLaunch; bindings: Bindings };
      try {
        if (graph) graph.complete(pending, bindings);
        else pending.abandon(this.#failure?.error);
      } catch (error) {
        pending.abandon(error);
      }
      if (this.#waiting.length > 1) yield;
    }
    this.#task = undefined;
    if (this.#freed) this.free();
  }

  #adopt(fused: Graph, build: Build): void {
    this.#graphs.push(fused);
    const { context } = this.#main;
    if (this.#freed || context.closed || !tuningOf(context).parallel || fused.arenaBytes > MOST_DOUBLED_BYTES) return;
    // If the inspection fails, the fused graph is used. Its own launch reports any kernel that cannot run.
    this.#inspect(fused, build).catch(() => {});
  }

  /** Nothing waits for this. */
  async #inspect(fused: Graph, build: Build): Promise<void> {
    const { device, context } = this.#main;
    const heavy = fused.allSteps.flatMap(({ heavy, subject, values }) =>
      heavy && subject?.type === 'kernel' ? [[subject, values] as const] : [],
    );
    const reports = await Promise.all(heavy.map(([subject, values]) => device.inspectLaunch(subject, values)));
    if (reports.every(({ localBytes, occupancy }) => localBytes === 0 && occupancy >= LEAST_OCCUPANCY)) return;
    const segmented = await inSlices(this.#whileWanted(build({ ...tuningOf(context), segmented: true })));
    if (segmented === undefined || this.#freed) return segmented?.free();
    this.#graphs.push(segmented);
    this.#chooser = new Chooser(2);
  }
}
