// The race checker: takes ops one at a time, turns them into ordered steps, and reports what is wrong with each.

import type { Graph } from './graph.js';
import type { Chain } from './history.js';
import { Judge } from './judge.js';
import type { Hazard, Source, Use } from './model.js';
import { type Resolved, Resolver } from './resolver.js';
import type { Stream } from './streams.js';

export class Checker {
  readonly #resolver = new Resolver();
  readonly #streams = this.#resolver.streams;
  readonly #judge = new Judge();
  readonly #hostChain: Chain = { newest: undefined };
  readonly #report: (hazard: Hazard) => void;

  constructor(report: (hazard: Hazard) => void) {
    this.#report = report;
  }

  get opCount(): number {
    return this.#resolver.index;
  }

  get streamCount(): number {
    return this.#streams.size;
  }

  get replayedSteps(): number {
    return this.#resolver.replayedSteps;
  }

  declareStream(name: string, declaration: unknown): void {
    this.#streams.declare(name, declaration);
  }

  /** Returns what hazards call the op. Throws `TraceError` if it is malformed. */
  feed(op: unknown): Source {
    const resolved = this.#resolver.resolve(op);
    if (resolved.hazard) this.#report(resolved.hazard);
    if (resolved.runs) this.#run(resolved);
    return resolved.source;
  }

  forgetBuffer(name: string): void {
    this.#resolver.buffers.delete(name);
  }

  forgetEvent(name: string): void {
    this.#resolver.events.delete(name);
  }

  #run(resolved: Resolved): void {
    if (resolved.source.stream) this.#runOnStream(resolved, resolved.source.stream);
    else this.#runOnHost(resolved);
    const { hazards } = this.#judge;
    if (hazards.size === 0) return;
    const found = [...hazards.values()];
    hazards.clear();
    for (const hazard of found) this.#report(hazard);
  }

  #runOnHost({ op, source, uses, recording }: Resolved): void {
    const { host } = this.#streams;
    if (recording?.moment) host.follow(recording.moment, 'explicit');
    if (op.op === 'sync' && op.device !== undefined) this.#streams.syncDevice(op.device);
    if (op.op === 'free') {
      const { buffer } = uses[0];
      if (buffer.memory !== 'pageable' && buffer.source.stream === undefined) this.#streams.drainDevice(buffer.device);
    }
    if (uses.length > 0) this.#judge.step({ source, tick: 0, chain: this.#hostChain, replayed: undefined }, host, uses);
  }

  #runOnStream({ op, source, uses, recording, launched }: Resolved, stream: Stream): void {
    if (op.op === 'copy') {
      this.#copy(source, stream, uses, op.sync === true);
      return;
    }
    this.#step(source, stream, uses);
    if (launched) this.#replay(source, stream, launched);
    else if (op.op === 'sync') this.#streams.host.follow(stream, 'explicit');
    else if (op.op === 'record' && recording) recording.moment = stream.snapshot();
    else if (recording?.moment) stream.follow(recording.moment, 'explicit');
  }

  #step(source: Source, stream: Stream, uses: readonly Use[]): void {
    stream.step(this.#streams.host);
    if (uses.length === 0) return;
    this.#judge.step({ source, tick: stream.tick, chain: stream.chain(0), replayed: undefined }, stream, uses);
  }

  #copy(source: Source, stream: Stream, [read, write]: readonly Use[], sync: boolean): void {
    const from = read.buffer.memory;
    const to = write.buffer.memory;
    const waits = sync ? from !== 'device' || to !== 'device' : from === 'pageable' || to === 'pageable';
    // A pageable upload returns once its source is staged, which is before the data arrives.
    const staged = from === 'pageable' && to === 'device';
    const edge = sync ? 'explicit' : 'implicit';
    this.#step(source, stream, [read]);
    if (waits && staged) this.#streams.host.follow(stream, edge);
    this.#step(source, stream, [write]);
    if (waits && !staged) this.#streams.host.follow(stream, edge);
  }

  #replay(source: Source, stream: Stream, graph: Graph): void {
    if (graph.previousLaunch) stream.follow(graph.previousLaunch, 'explicit');
    for (const replayed of graph.ops) {
      const step = { source, tick: stream.tick, chain: stream.chain(replayed.position.id), replayed };
      if (replayed.source.type !== 'copy') this.#judge.step(step, stream, replayed.uses);
      else for (const use of replayed.uses) this.#judge.step(step, stream, [use]);
    }
    graph.previousLaunch = stream.snapshot();
  }
}
