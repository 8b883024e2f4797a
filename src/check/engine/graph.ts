// The checker's record of a stream capture, and of the graph that it becomes.

import type { Source, Stored, Use } from './model.js';
import type { Stream } from './streams.js';
import { type Moment, relation, Timeline } from './timeline.js';

export class Graph {
  readonly name: string;
  readonly begin: Source;
  readonly origin: Stream;
  /** The captured ops, without event records and waits, whose edges are already in the other ops' positions. */
  readonly ops: Stored[] = [];
  /** The work of one replay: a step for each op, or for each range if it has several. */
  steps = 0;
  previousLaunch: Moment | undefined;
  readonly #branches = new Map<Stream, Timeline>();
  readonly #devices = new Set<number>();
  readonly #blockingDevices = new Set<number>();

  constructor(name: string, begin: Source, origin: Stream) {
    this.name = name;
    this.begin = begin;
    this.origin = origin;
    this.#branch(origin);
  }

  captures(stream: Stream): boolean {
    return this.#branches.has(stream);
  }

  capturesOn(device: number): boolean {
    return this.#devices.has(device);
  }

  capturesBlockingOn(device: number): boolean {
    return this.#blockingDevices.has(device);
  }

  /** Returns the op's position. For a wait, `after` is the position of the event record that it waits for. */
  store(source: Source, stream: Stream, uses: readonly Use[], after: Moment | undefined): Moment {
    const branch = this.#branch(stream);
    branch.tick++;
    if (after) branch.follow(after, 'explicit');
    const position = branch.snapshot();
    if (source.type !== 'record' && source.type !== 'wait') {
      this.ops.push({ source, uses, position });
      this.steps += Math.max(1, uses.length);
    }
    return position;
  }

  /** The last op that is not joined back to the stream that began the capture. */
  unjoined(): Source | undefined {
    const end = this.#branch(this.origin);
    return this.ops.findLast(({ position }) => relation(position.id, position.tick, end) !== 'ordered')?.source;
  }

  #branch(stream: Stream): Timeline {
    let branch = this.#branches.get(stream);
    if (branch === undefined) {
      branch = new Timeline(this.#branches.size);
      this.#branches.set(stream, branch);
      this.#devices.add(stream.device.number);
      if (stream.kind === 'blocking') this.#blockingDevices.add(stream.device.number);
    }
    return branch;
  }
}
