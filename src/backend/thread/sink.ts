// Passes a back end's failures and prints to the JavaScript thread.

import type { Sender } from '../../command/channel.js';
import type { Failure, Printed, Report } from '../../command/protocol.js';
import type { FaultSink } from '../backend.js';

export class Sink implements FaultSink {
  readonly #reports: Sender<Report>;
  /** The commands whose loops this thread runs, and whether each has failed. */
  readonly #watched = new Map<number, boolean>();

  constructor(reports: Sender<Report>) {
    this.#reports = reports;
  }

  failure(number: number, failure: Failure): void {
    this.markFailed(number);
    this.#reports.post({ type: 'failure', number, failure });
  }

  overflow(): void {
    for (const number of this.#watched.keys()) this.markFailed(number);
    this.#reports.post({ type: 'overflow' });
  }

  printed(lines: readonly Printed[], dropped: boolean): void {
    this.#reports.post({ type: 'printed', lines, dropped });
  }

  watch(number: number): void {
    this.#watched.set(number, this.hasFailed(number));
  }

  unwatch(number: number): void {
    this.#watched.delete(number);
  }

  markFailed(number: number): void {
    if (this.#watched.has(number)) this.#watched.set(number, true);
  }

  hasFailed(number: number): boolean {
    return this.#watched.get(number) === true;
  }
}
