// Times the CPU device's commands, each from the start of its first slice to the end of its last.

import { Fifo } from '../../base/containers/fifo.js';
import type { Detail } from '../../command/protocol.js';
import { type NodeTiming, nowUs, type Stopwatch, type Timing } from '../stopwatch.js';
import type { NodeWrapper } from './executor.js';
import type { CpuStream } from './stream.js';

interface Lap {
  readonly position: number;
  readonly done: (timing: Timing) => void;
  timing?: Timing;
}

function* timeNode(node: number, body: Generator<void>, nodes: NodeTiming[]): Generator<void> {
  const startUs = nowUs();
  yield* body;
  nodes.push({ node, startUs, endUs: nowUs() });
}

export class CpuStopwatch implements Stopwatch<CpuStream> {
  readonly #detail: Detail;
  readonly #laps = new WeakMap<CpuStream, Fifo<Lap>>();
  /** That of the command which is being submitted. */
  #current: Lap | undefined;

  constructor(detail: Detail) {
    this.#detail = detail;
  }

  time(stream: CpuStream, submit: () => void, position: number, done: (timing: Timing) => void): void {
    const lap = { position, done, timing: undefined };
    this.#current = lap;
    try {
      submit();
    } finally {
      this.#current = undefined;
    }
    if (!this.#laps.has(stream)) this.#laps.set(stream, new Fifo());
    this.#laps.get(stream)?.push(lap);
  }

  collect(stream: CpuStream, position: number): void {
    const laps = this.#laps.get(stream);
    for (let lap = laps?.at(0); lap && lap.position <= position; lap = laps?.at(0)) {
      laps?.shift();
      lap.done(lap.timing as Timing);
    }
  }

  /** The body of the command that is being submitted, timed if that was asked for. */
  around(run: (wrap?: NodeWrapper) => Generator<void>): Generator<void> {
    return this.#current ? this.#timed(this.#current, run) : run();
  }

  *#timed(lap: Lap, run: (wrap?: NodeWrapper) => Generator<void>): Generator<void> {
    const nodes: NodeTiming[] = [];
    const startUs = nowUs();
    try {
      yield* run(this.#detail === 'kernels' ? (node, body) => timeNode(node, body, nodes) : undefined);
    } finally {
      lap.timing = { startUs, endUs: nowUs(), nodes: nodes.length > 0 ? nodes : undefined };
    }
  }
}
