// The ledger's lines as MPI messages, from the device thread.

import { Fifo } from '../../base/containers/fifo.js';
import { through } from '../native.js';
import type { Transport } from './ledger.js';
import { ANY_SOURCE, findMpi, Pending } from './mpi.js';

/** The CPU device's sends and receives have tag 0, on the same communicator. */
const TAG = 1;
/** A message is its sender's number and then lines, with a zero at its end. A line has under 100 characters. */
const MOST_LINES = 20;
/** So small that MPI sends it without waiting for the receiver. */
const MOST_BYTES = 2048;

export class MpiTransport implements Transport {
  readonly #mpi = findMpi().api;
  readonly #byte = this.#mpi.handle('byte');
  readonly #world = this.#mpi.handle('comm_world');
  readonly #rank: number;
  readonly #inbox = Buffer.from(new ArrayBuffer(MOST_BYTES));
  readonly #leaving = new Fifo<Pending>();
  #arriving: Pending | undefined;

  constructor(rank: number) {
    this.#rank = rank;
  }

  get sending(): boolean {
    return this.#leaving.length > 0;
  }

  send(to: number, lines: readonly string[]): void {
    for (let at = 0; at < lines.length; at += MOST_LINES) {
      const message = Buffer.from(`${[this.#rank, ...lines.slice(at, at + MOST_LINES)].join('\n')}\0`, 'latin1');
      this.#leaving.push(
        new Pending(this.#mpi, [message], (request, from) =>
          this.#mpi.send(from, message.length, this.#byte, to, TAG, this.#world, request),
        ),
      );
    }
  }

  /** A receive is posted only for a message that is there, so that none is left open when MPI ends. */
  receive(): { from: number; lines: string[] } | undefined {
    const mpi = this.#mpi;
    while (this.#leaving.at(0)?.poll()) this.#leaving.shift();
    if (this.#arriving === undefined && through((found) => mpi.probe(ANY_SOURCE, TAG, this.#world, found, 0)) !== 0) {
      this.#arriving = new Pending(mpi, [this.#inbox], (request, to) =>
        mpi.receive(to, MOST_BYTES, this.#byte, ANY_SOURCE, TAG, this.#world, request),
      );
    }
    if (!this.#arriving?.poll()) return undefined;
    this.#arriving = undefined;
    const [from, ...lines] = this.#inbox.toString('latin1', 0, this.#inbox.indexOf(0)).split('\n');
    return { from: Number(from), lines };
  }
}
