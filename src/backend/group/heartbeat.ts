// Detects a rank that has stopped. Each rank sends heartbeats to the next in a ring, and listens to the previous one.

import type { RankData } from '../../command/collective.js';
import { type Mpi, Pending } from './mpi.js';

const BEATS_PER_TIMEOUT = 10;
const LAST_BEAT = 1;

export class Heartbeat {
  readonly watched: number;
  readonly periodMs: number;
  readonly #mpi: Mpi;
  readonly #communicator: number;
  readonly #next: number;
  readonly #heard = new Uint32Array(new ArrayBuffer(4));
  #listening: Pending | undefined;
  #sending: Pending | undefined;
  #saidLast = false;
  #missed = 0;

  constructor(mpi: Mpi, communicator: number, { rank, size, timeoutMs }: RankData) {
    this.#mpi = mpi;
    this.#communicator = communicator;
    this.#next = (rank + 1) % size;
    this.watched = (rank + size - 1) % size;
    this.periodMs = timeoutMs / BEATS_PER_TIMEOUT;
    this.#listen();
  }

  /**
   * Called once a period. Returns false if the watched rank is lost. Missed beats are counted rather than timed, so
   * suspending the whole job does no harm.
   */
  beat(): boolean {
    this.#say(0);
    this.#missed = this.#hear() ? 0 : this.#missed + 1;
    return this.#missed < BEATS_PER_TIMEOUT;
  }

  /**
   * Call this in place of `beat` until it returns true. No message is then in flight, which MPI requires before it is
   * finalised.
   */
  end(): boolean {
    this.#saidLast ||= this.#say(LAST_BEAT);
    this.#hear();
    return this.#saidLast && this.#listening === undefined && (this.#sending as Pending).poll();
  }

  #say(value: number): boolean {
    if (this.#sending?.poll() === false) return false;
    const mpi = this.#mpi;
    this.#sending = new Pending(mpi, [new Uint32Array(new ArrayBuffer(4)).fill(value)], (request, from) =>
      mpi.send(from, 4, mpi.handle('byte'), this.#next, 0, this.#communicator, request),
    );
    return true;
  }

  #hear(): boolean {
    let heard = this.#listening === undefined;
    while (this.#listening?.poll()) {
      heard = true;
      if (this.#heard[0] === LAST_BEAT) this.#listening = undefined;
      else this.#listen();
    }
    return heard;
  }

  #listen(): void {
    const mpi = this.#mpi;
    this.#listening = new Pending(mpi, [this.#heard], (request, to) =>
      mpi.receive(to, 4, mpi.handle('byte'), this.watched, 0, this.#communicator, request),
    );
  }
}
