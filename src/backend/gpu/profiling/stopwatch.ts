// Times commands by an event after each. A command starts once the one before it has ended and it has been submitted.

import { Fifo } from '../../../base/containers/fifo.js';
import { getOrInsert } from '../../../base/containers/memoise.js';
import { nowUs, type Stopwatch, type Timing } from '../../stopwatch.js';
import type { GpuStream } from '../streams.js';
import type { Clock } from './clock.js';
import type { Stamped, Stamps } from './stamps.js';

/** About what the smallest kernel takes. */
const SHORTEST_US = 2;
/** From the return of a call to the start of its work on an idle stream, as found against Nsight Compute on an H100. */
const LATENCY_US = 2;
/** The last few events are not read ahead, since querying them would delay noticing the stream's signal. */
const READ_AHEAD_FROM = 2;
/**
 * An event costs the device 1.5 µs. So several launches of one short graph share an event, as long as a backlog shows
 * that they run back to back.
 */
const SHARING = { launches: 4, underUs: 40, behindEvents: 8 } as const;

interface Submitted {
  readonly position: number;
  readonly atUs: number;
  done(timing: Timing): void;
}

/** The commands that are timed by one end event. */
interface Run {
  readonly commands: Submitted[];
  readonly graph: number | undefined;
  /** An event before it, if the stream had to wait for another. */
  readonly ready: number | undefined;
  readonly stamps: (() => Stamped) | undefined;
  end: number;
  /** When its event was recorded, if that was put off for later launches to share. */
  closedUs?: number;
}

interface Track {
  readonly running: Fifo<Run>;
  /** A run that has no event yet. */
  open: Run | undefined;
  /** The graph that ended last, if it was short. */
  short: number | undefined;
  /** The time per command in the last run. */
  eachUs: number;
  endUs: number;
  waited: boolean;
}

function newTrack(): Track {
  return { running: new Fifo(), open: undefined, short: undefined, eachUs: 0, endUs: 0, waited: false };
}

export class GpuStopwatch implements Stopwatch<GpuStream> {
  readonly #clock: Clock;
  readonly #stamps: Stamps | undefined;
  readonly #tracks = new Map<GpuStream, Track>();

  constructor(clock: Clock, stamps: Stamps | undefined) {
    this.#clock = clock;
    this.#stamps = stamps;
  }

  /** Something that is not timed is about to go on the stream. */
  interrupt(stream: GpuStream): void {
    const track = this.#trackOf(stream);
    if (track.open === undefined) return;
    track.open.closedUs = nowUs();
    this.#end(stream, track, track.open);
  }

  /** The stream is about to be made to wait for another. */
  waits(stream: GpuStream): void {
    this.interrupt(stream);
    this.#trackOf(stream).waited = true;
  }

  time(stream: GpuStream, submit: () => void, position: number, done: (timing: Timing) => void, graph?: number): void {
    const track = this.#trackOf(stream);
    if (track.open?.graph !== graph) this.interrupt(stream);
    const ready = track.waited ? this.#clock.record(stream.handle) : undefined;
    if (this.#stamps) this.#stamps.latest = undefined;
    submit();
    const atUs = nowUs();
    track.waited = false;
    track.open ??= { commands: [], graph, ready, stamps: this.#stamps?.latest, end: 0 };
    const count = track.open.commands.push({ position, atUs, done });
    if (count === SHARING.launches) this.interrupt(stream);
    else if (count === 1 && !this.#shares(track, graph)) this.#end(stream, track, track.open);
    this.#clock.keepUp(atUs);
  }

  collect(stream: GpuStream, position: number): void {
    const track = this.#trackOf(stream);
    while ((track.running.at(0)?.commands[0].position ?? Number.NaN) <= position)
      this.#finish(track, this.#clock.readUs((track.running.at(0) as Run).end));
  }

  /** Reads what has ended while the thread has nothing else to do, so that little is left when a stream drains. */
  readAhead(): void {
    for (const track of this.#tracks.values()) this.#readEnded(track);
  }

  #end(stream: GpuStream, track: Track, run: Run): void {
    run.end = this.#clock.record(stream.handle);
    track.running.push(run);
    track.open = undefined;
  }

  #shares(track: Track, graph: number | undefined): boolean {
    if (graph === undefined || graph !== track.short || this.#stamps) return false;
    if (track.running.length >= SHARING.behindEvents) this.#readEnded(track);
    return track.running.length >= SHARING.behindEvents;
  }

  #readEnded(track: Track): void {
    while (track.running.length > READ_AHEAD_FROM) {
      const endUs = this.#clock.pollUs((track.running.at(0) as Run).end);
      if (endUs === undefined) break;
      this.#finish(track, endUs);
    }
  }

  #finish(track: Track, eventUs: number): void {
    const { commands, graph, ready, stamps, closedUs = 0 } = track.running.shift() as Run;
    const freeUs = Math.max(track.endUs, ready === undefined ? 0 : this.#clock.readUs(ready));
    const endUs = Math.max(freeUs, eventUs);
    const startUs = Math.max(freeUs, Math.min(commands[0].atUs + LATENCY_US, endUs - SHORTEST_US));
    if (closedUs > startUs) {
      // This thread paused until the backlog had drained, so the event also covers idle time. The previous run's time
      // per command is used as the estimate.
      for (const { atUs, done } of commands) {
        const fromUs = Math.min(endUs, Math.max(track.endUs, atUs + LATENCY_US));
        track.endUs = Math.min(endUs, fromUs + track.eachUs);
        done({ startUs: fromUs, endUs: track.endUs });
      }
      return;
    }
    const eachUs = (endUs - startUs) / commands.length;
    track.endUs = endUs;
    track.eachUs = eachUs;
    track.short = eachUs < SHARING.underUs ? graph : undefined;
    for (const [i, { done }] of commands.entries()) {
      const part = {
        startUs: startUs + i * eachUs,
        endUs: i === commands.length - 1 ? endUs : startUs + (i + 1) * eachUs,
      };
      done(stamps ? placed(stamps(), freeUs, part) : part);
    }
  }

  #trackOf(stream: GpuStream): Track {
    return getOrInsert(this.#tracks, stream, newTrack);
  }
}

/**
 * Converts stamps to the host's clock. They have a clock of their own, so they are aligned by the last stamp, which
 * comes just before the event that ends the graph.
 */
function placed({ nodes, lengthUs, ...flags }: Stamped, freeUs: number, { startUs, endUs }: Timing): Timing {
  const firstUs = Math.max(freeUs, endUs - lengthUs);
  const at = (us: number): number => Math.min(endUs, firstUs + us);
  return {
    startUs: Math.min(startUs, firstUs),
    endUs,
    nodes: nodes.map((one) => ({ node: one.node, startUs: at(one.startUs), endUs: at(one.endUs) })),
    ...flags,
  };
}
