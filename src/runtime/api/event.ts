// An event: a place in a stream, which other streams and the host can wait for.

import { Kind, type Timer } from '../../command/command.js';
import { recording, refuseInRecording } from '../graph/recording.js';
import { Command, NONE } from '../order/stream-state.js';
import { OPAQUE } from '../tree.js';
import type { Stream } from './stream.js';

export interface EventOptions {
  /** Have the device note the time, for `elapsedMs`. */
  timing?: boolean;
}

export class StreamEvent {
  readonly stream: Stream;
  /** @internal */
  readonly command: Command;
  #timer: Timer | undefined;

  /** @internal */
  constructor(stream: Stream, { timing = false }: EventOptions = {}) {
    if (timing) refuseInRecording('A timed event', 'Time the launch of the whole graph.');
    stream.context.admit(stream.state);
    this.stream = stream;
    this.#timer = timing ? { type: 'timer' } : undefined;
    this.command = new Command(timing ? Kind.Timestamp : Kind.Marker, stream.state, this.#timer, NONE, NONE);
    // A graph is ordered by what its steps read and write, so an event enqueues nothing during a recording.
    if (recording.current) return;
    stream.context.timeline.join(stream.state);
    stream.context.timeline.enqueue(this.command);
  }

  /** @internal */
  get [OPAQUE](): true {
    return true;
  }

  /** Whether the stream has got this far. It never waits. */
  query(): boolean {
    refuseInRecording('Waiting for an event');
    const { link, timeline } = this.stream.context;
    link.requests.flush();
    link.poll();
    if (link.lost) this.stream.context.checkOpen();
    if (this.command.finished) timeline.tracer?.observe(this.command);
    return this.command.finished;
  }

  async finished(): Promise<void> {
    const { link, timeline } = this.stream.context;
    if (this.query()) return;
    link.hurry();
    await timeline.retirement(this.command);
    this.query();
  }

  /** Lets go of its timer. An event without one holds nothing on the device. */
  free(): void {
    this.#timer = undefined;
  }

  [Symbol.dispose](): void {
    this.free();
  }

  /** The device's time from `start` to this event. Both need `{ timing: true }`. */
  async elapsedMs(start: StreamEvent): Promise<number> {
    const { context } = this.stream;
    const timers = [start instanceof StreamEvent ? start.#timer : undefined, this.#timer];
    if (timers.includes(undefined))
      throw new TypeError('elapsedMs needs two events made by record({ timing: true }), and not freed.');
    if (start.stream.context !== context) throw new Error('elapsedMs needs two events of one device.');
    await Promise.all([start.finished(), this.finished()]);
    context.checkOpen();
    const [from, to] = timers.map((timer) => context.timeline.subjects.idOf(timer as Timer));
    return context.ask<number>({ ask: 'elapsed', from, to });
  }

  /**
   * @internal Like `elapsedMs`, but in the background, for a new event and an earlier one on the same stream. A device
   * loss gives undefined, and does not count as seen. It frees both events, so that their timers do not pile up until a collection.
   */
  async sampleMs(start: StreamEvent): Promise<number | undefined> {
    const { context } = this.stream;
    const { link, timeline } = context;
    if (!this.command.finished) await new Promise<void>((resolve) => timeline.onRetire(this.command, resolve));
    if (context.closed || link.lost) return undefined;
    const timers = [start, this].map((event) => event.#timer as Timer);
    const [from, to] = timers.map((timer) => timeline.subjects.idOf(timer));
    const ms = await link.ask<number>({ ask: 'elapsed', from, to }).catch(() => undefined);
    for (const event of [start, this]) event.free();
    if (!context.closed && !link.lost) for (const timer of timers) timeline.subjects.forget(timer);
    return ms;
  }
}
