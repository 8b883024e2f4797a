// Passes a back end's failures and kernels' printed output to the JavaScript thread.

import type { Sender } from '../../command/channel.js';
import type { Packet } from '../../command/command.js';
import type { CommandHazard } from '../../command/hazard.js';
import type { Failure, Printed, Report } from '../../command/protocol.js';
import type { FaultSink } from '../backend.js';
import { causeOf, Lockstep } from './lockstep.js';

export class Sink implements FaultSink {
  readonly lockstep = new Lockstep();
  readonly #reports: Sender<Report>;
  /** The commands whose loops this thread runs, each with the cause of its first failure, if it has failed. */
  readonly #watched = new Map<number, string | undefined>();

  constructor(reports: Sender<Report>) {
    this.#reports = reports;
  }

  failure(number: number, failure: Failure): void {
    this.markFailed(number, causeOf(failure));
    this.#reports.post({ type: 'failure', number, failure });
  }

  abandoned(packet: Packet, failure: Failure): void {
    this.lockstep.omit([packet], causeOf(failure));
    this.failure(packet.number, failure);
  }

  hazards(number: number, node: number | undefined, hazards: readonly CommandHazard[]): void {
    if (hazards.length > 0) this.#reports.post({ type: 'hazards', number, node, hazards });
  }

  overflow(): void {
    for (const number of this.#watched.keys()) this.markFailed(number, 'too many kernels faulted at once');
    this.#reports.post({ type: 'overflow' });
  }

  printed(lines: readonly Printed[], dropped: boolean): void {
    this.#reports.post({ type: 'printed', lines, dropped });
  }

  watch(number: number): void {
    this.#watched.set(number, this.whyFailed(number));
  }

  unwatch(number: number): void {
    this.#watched.delete(number);
  }

  markFailed(number: number, cause: string): void {
    if (this.#watched.has(number)) this.#watched.set(number, this.whyFailed(number) ?? cause);
  }

  hasFailed(number: number): boolean {
    return this.whyFailed(number) !== undefined;
  }

  whyFailed(number: number): string | undefined {
    return this.#watched.get(number);
  }
}
