// Times commands by one event after each. A command starts once the one before it has ended and it has been submitted.

import { Fifo } from '../../base/fifo.js';
import { nowUs, type Stopwatch, type Timing } from '../stopwatch.js';
import type { Clock } from './clock.js';
import type { Stamped, Stamps } from './stamps.js';
import type { GpuStream } from './streams.js';

/** About what the smallest kernel takes. */
const SHORTEST_US = 2;
/** From the return of a call to the start of its work on an idle stream, as found against Nsight Compute on an H100. */
const LATENCY_US = 2;
/** The last few are left for the signal, since asking about them would delay the news of it. */
const READ_AHEAD_FROM = 2;

interface Running {
  readonly position: number;
  /** An event before it, if the stream had to wait for another. */
  readonly ready: number | undefined;
  readonly submittedUs: number;
  readonly end: number;
  readonly stamps: (() => Stamped) | undefined;
  done(timing: Timing): void;
}

interface Track {
  readonly running: Fifo<Running>;
  endUs: number;
  waited: boolean;
}

export class GpuStopwatch implements Stopwatch<GpuStream> {
  readonly #clock: Clock;
  readonly #stamps: Stamps | undefined;
  readonly #tracks = new Map<GpuStream, Track>();

  constructor(clock: Clock, stamps: Stamps | undefined) {
    this.#clock = clock;
    this.#stamps = stamps;
  }

  /** The stream has been made to wait for another. */
  waited(stream: GpuStream): void {
    this.#trackOf(stream).waited = true;
  }

  time(stream: GpuStream, submit: () => void, position: number, done: (timing: Timing) => void): void {
    const track = this.#trackOf(stream);
    const ready = track.waited ? this.#clock.record(stream.handle) : undefined;
    if (this.#stamps) this.#stamps.latest = undefined;
    submit();
    const submittedUs = nowUs();
    const end = this.#clock.record(stream.handle);
    track.waited = false;
    track.running.push({ position, ready, submittedUs, end, stamps: this.#stamps?.latest, done });
    this.#clock.keepUp(submittedUs);
  }

  collect(stream: GpuStream, position: number): void {
    const track = this.#trackOf(stream);
    while ((track.running.at(0)?.position ?? Number.NaN) <= position)
      this.#finish(track, this.#clock.readUs((track.running.at(0) as Running).end));
  }

  /** Reads what has ended while the thread has nothing else to do, so that little is left when a stream drains. */
  readAhead(): void {
    for (const track of this.#tracks.values()) {
      while (track.running.length > READ_AHEAD_FROM) {
        const endUs = this.#clock.pollUs((track.running.at(0) as Running).end);
        if (endUs === undefined) break;
        this.#finish(track, endUs);
      }
    }
  }

  close(): void {
    this.#clock.close();
    this.#stamps?.close();
  }

  #finish(track: Track, eventUs: number): void {
    const { ready, submittedUs, stamps, done } = track.running.shift() as Running;
    const freeUs = Math.max(track.endUs, ready === undefined ? 0 : this.#clock.readUs(ready));
    const endUs = Math.max(freeUs, eventUs);
    const startUs = Math.max(freeUs, Math.min(submittedUs + LATENCY_US, endUs - SHORTEST_US));
    track.endUs = endUs;
    done(stamps ? placed(stamps(), freeUs, { startUs, endUs }) : { startUs, endUs });
  }

  #trackOf(stream: GpuStream): Track {
    let track = this.#tracks.get(stream);
    if (track === undefined) {
      track = { running: new Fifo(), endUs: 0, waited: false };
      this.#tracks.set(stream, track);
    }
    return track;
  }
}

/** Stamps are on a clock of their own, and the last one comes just before the event that ends the graph. */
function placed({ nodes, lengthUs, incomplete }: Stamped, freeUs: number, { startUs, endUs }: Timing): Timing {
  const firstUs = Math.max(freeUs, endUs - lengthUs);
  const at = (us: number): number => Math.min(endUs, firstUs + us);
  return {
    startUs: Math.min(startUs, firstUs),
    endUs,
    nodes: nodes.map((one) => ({ node: one.node, startUs: at(one.startUs), endUs: at(one.endUs) })),
    incomplete,
  };
}
