// Times the CPU device's commands, each from the start of its first slice to the end of its last.

import { Fifo } from '../../base/containers/fifo.js';
import type { Detail } from '../../command/protocol.js';
import { type NodeTiming, nowUs, type Stopwatch, type Timing } from '../stopwatch.js';
import type { NodeWrapper } from './executor.js';
import type { CpuStream } from './stream.js';

interface TimedCommand {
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
  readonly #commands = new WeakMap<CpuStream, Fifo<TimedCommand>>();
  /** That of the command which is being submitted. */
  #current: TimedCommand | undefined;

  constructor(detail: Detail) {
    this.#detail = detail;
  }

  time(stream: CpuStream, submit: () => void, position: number, done: (timing: Timing) => void): void {
    const command = { position, done, timing: undefined };
    this.#current = command;
    try {
      submit();
    } finally {
      this.#current = undefined;
    }
    if (!this.#commands.has(stream)) this.#commands.set(stream, new Fifo());
    this.#commands.get(stream)?.push(command);
  }

  collect(stream: CpuStream, position: number): void {
    const commands = this.#commands.get(stream);
    for (let command = commands?.at(0); command && command.position <= position; command = commands?.at(0)) {
      commands?.shift();
      command.done(command.timing as Timing);
    }
  }

  /** The body of the command that is being submitted, timed if that was asked for. */
  around(run: (wrap?: NodeWrapper) => Generator<void>): Generator<void> {
    return this.#current ? this.#timed(this.#current, run) : run();
  }

  *#timed(command: TimedCommand, run: (wrap?: NodeWrapper) => Generator<void>): Generator<void> {
    const nodes: NodeTiming[] = [];
    const startUs = nowUs();
    try {
      yield* run(this.#detail === 'kernels' ? (node, body) => timeNode(node, body, nodes) : undefined);
    } finally {
      command.timing = { startUs, endUs: nowUs(), nodes: nodes.length > 0 ? nodes : undefined };
    }
  }
}
