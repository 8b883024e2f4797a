// A stream as the device thread sees it.

import { Fifo } from '../../base/containers/fifo.js';
import type { Packet } from '../../command/command.js';
import type { Stall } from '../../command/journal.js';
import type { Release } from '../../command/records.js';

export class ScheduledStream {
  readonly id: number;
  /** The back end's own record of this stream. */
  readonly native: unknown;
  readonly queue = new Fifo<Packet>();
  /** Releases that wait for this stream, by the position that each needs. */
  readonly releases = new Map<number, Release[]>();
  /**
   * Three positions: the last submitted to the back end, the last with a signal requested, and the last known to have
   * finished.
   */
  submitted = 0;
  signalled = 0;
  finished = 0;
  /** The value of `submitted` at the last call of `Scheduler.signalQuiet`. */
  submittedBefore = 0;
  /** The value of `finished` at the last call of `Scheduler.stoodStill` that found the stream busy. */
  finishedBefore = -1;
  busy = false;
  closing = false;
  /** The command at its front waits for the host, or for a stream that does. */
  held = false;
  /** The graph at the front of the queue, if this thread is running it segment by segment. */
  runningScript: Generator<boolean> | undefined;
  /** The number of the last graph launch whose loops the host has asked to stop. */
  stopped = 0;
  /** Whether that graph is polling the device for a result. */
  probing = false;
  /** No batch of launches is looked for until this position has been submitted. */
  unbatchedUntil = 0;
  /** The last position that was reported to the watchdog as started. */
  started = 0;
  /** The stream that the wait at the front of the queue is waiting for. */
  awaits: ScheduledStream | undefined;
  /**
   * Used in a group. Progress at or past a gate's position is not reported to the host until the ledger has verified
   * the gate's call.
   */
  readonly gates = new Fifo<{ readonly position: number; readonly call: number }>();
  /** For the profiler: when each queued command arrived, and why and since when the first one has been stalled. */
  readonly arrivals = new Fifo<number>();
  stall: Stall | undefined;
  stalledUs = 0;
  /** Also for the profiler: the waits in flight, each with its position, and the position that it waits for. */
  readonly waits = new Fifo<{ readonly position: number; readonly source: ScheduledStream; readonly until: number }>();

  constructor(id: number, native: unknown) {
    this.id = id;
    this.native = native;
  }

  /** Returns the newest collective call that this position depends on and that may be unverified, or zero. */
  callBefore(position: number): number {
    let call = 0;
    for (let i = 0; (this.gates.at(i)?.position ?? Number.NaN) <= position; i++)
      call = Math.max(call, this.gates.at(i)?.call as number);
    return call;
  }

  /** Drops the gates whose calls are verified, and returns the last position before the first remaining gate. */
  openUpTo(verified: number): number {
    while ((this.gates.at(0)?.call ?? Number.NaN) <= verified) this.gates.shift();
    return (this.gates.at(0)?.position ?? Number.POSITIVE_INFINITY) - 1;
  }
}
