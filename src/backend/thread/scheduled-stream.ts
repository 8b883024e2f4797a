// A stream as the device thread sees it.

import { Fifo } from '../../base/containers/fifo.js';
import type { Packet } from '../../command/command.js';
import type { Stall } from '../../command/journal.js';
import type { Release } from '../../command/records.js';

export class ScheduledStream {
  readonly id: number;
  /** The back end's own record. */
  readonly native: unknown;
  readonly queue = new Fifo<Packet>();
  /** Releases that wait for this stream, by the position that each needs. */
  readonly releases = new Map<number, Release[]>();
  /** Positions: given to the back end; asked to be reported; known to have run. */
  submitted = 0;
  signalled = 0;
  finished = 0;
  /** What had been submitted at the last look for a lull. */
  submittedBefore = 0;
  /** What had finished when the last look for a standstill found it busy. */
  finishedBefore = -1;
  busy = false;
  closing = false;
  /** The command at its front waits for the host, or for a stream that does. */
  held = false;
  /** The graph at its front, if this thread is running that in parts. */
  runningScript: Generator<boolean> | undefined;
  /** That graph waits for the device. */
  probing = false;
  /** Up to this position, no run of launches is looked for. */
  unbatchedUntil = 0;
  /** What the watchdog was last told has started. */
  started = 0;
  /** The stream that the wait at its front is parked for. */
  awaits: ScheduledStream | undefined;
  /** In a group: the host hears of no position from each of these on, until the ledger has verified its call. */
  readonly gates = new Fifo<{ readonly position: number; readonly call: number }>();
  /** For the profiler: when each command in the queue came, and what has held up the first since when. */
  readonly arrivals = new Fifo<number>();
  stall: Stall | undefined;
  stalledUs = 0;
  /** Also for the profiler: the waits in flight, each with its position, and the position that it waits for. */
  readonly waits = new Fifo<{ readonly position: number; readonly source: ScheduledStream; readonly until: number }>();

  constructor(id: number, native: unknown) {
    this.id = id;
    this.native = native;
  }

  /** The newest call that this position depends on and that may be unverified, or zero. */
  callBefore(position: number): number {
    let call = 0;
    for (let i = 0; (this.gates.at(i)?.position ?? Number.NaN) <= position; i++)
      call = Math.max(call, this.gates.at(i)?.call as number);
    return call;
  }

  /** Drops the gates that have opened, and gives the last position before the first that has not. */
  openUpTo(verified: number): number {
    while ((this.gates.at(0)?.call ?? Number.NaN) <= verified) this.gates.shift();
    return (this.gates.at(0)?.position ?? Number.POSITIVE_INFINITY) - 1;
  }
}
