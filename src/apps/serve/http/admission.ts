// Counts the requests in progress, refuses those past the limits, and ends them when the server drains.

import { setMaxListeners } from 'node:events';
import type { ServerResponse } from 'node:http';
import { ApiError } from '../errors.js';

/** The reason for the abort of a request whose connection has closed. 499 is the status that nginx logs for it. */
export const HUNG_UP = new ApiError(499, 'The client closed the connection.');
const STOPPING = new ApiError(503, 'The server is shutting down.', { code: 'shutting_down' });

/** Bodies up to this size are not counted, so that large ones cannot crowd them out. */
const SMALL_BYTES = 2 ** 18;
/** How many bodies of the largest size may be held at once. */
const LARGE_BODIES = 32;
/** How long a request that was aborted has to send its error. */
const LAST_WORDS_MS = 1000;

export interface Ticket {
  /** Aborts when the client hangs up, or a drain runs out of time. */
  readonly signal: AbortSignal;
  /** Changes what the request counts for, or throws 429. Each of its choices takes a place. */
  resize(share: { places?: number; bytes?: number }): void;
  release(): void;
}

export class Admission {
  readonly #mostPlaces: number;
  readonly #mostBytes: number;
  readonly #open = new Map<ServerResponse, AbortController>();
  #places = 0;
  #bytes = 0;
  #drained: Promise<void> | undefined;
  #onEmpty: (() => void) | undefined;

  constructor(maxRequests: number, maxBodyBytes: number) {
    this.#mostPlaces = maxRequests;
    this.#mostBytes = LARGE_BODIES * maxBodyBytes;
  }

  get size(): number {
    return this.#open.size;
  }

  checkOpen(): void {
    if (this.#drained) throw STOPPING;
  }

  admit(response: ServerResponse): Ticket {
    this.checkOpen();
    const { socket } = response.req;
    if (socket.destroyed) throw HUNG_UP;
    const held = { places: 0, bytes: 0 };
    const resize: Ticket['resize'] = ({ places = held.places, bytes = held.bytes }) => {
      const counted = bytes > SMALL_BYTES ? bytes : 0;
      const [allPlaces, allBytes] = [this.#places + places - held.places, this.#bytes + counted - held.bytes];
      if (allPlaces > this.#mostPlaces || allBytes > this.#mostBytes) {
        const limit = allBytes > this.#mostBytes ? `${this.#mostBytes} bytes of` : this.#mostPlaces;
        throw new ApiError(429, `The server is at its limit of ${limit} requests. Try again.`, { code: 'queue_full' });
      }
      [this.#places, this.#bytes, held.places, held.bytes] = [allPlaces, allBytes, places, counted];
    };
    resize({ places: 1 });

    const controller = new AbortController();
    setMaxListeners(0, controller.signal);
    const hangUp = (): void => controller.abort(HUNG_UP);
    // The response to a pipelined request has no socket yet, and is not told when the connection closes.
    socket.once('close', hangUp);
    this.#open.set(response, controller);
    const release = (): void => {
      socket.off('close', hangUp);
      // If one choice of a request has failed, this ends the others.
      hangUp();
      resize({ places: 0, bytes: 0 });
      this.#open.delete(response);
      if (this.#open.size === 0) this.#onEmpty?.();
    };
    return { signal: controller.signal, resize, release };
  }

  /** Refuses new requests, and resolves when the others have ended. Those that outlast `graceMs` are aborted. */
  async drain(graceMs: number): Promise<void> {
    this.#drained ??= new Promise((resolve) => {
      this.#onEmpty = resolve;
      if (this.#open.size === 0) resolve();
    });
    const timers = [
      setTimeout(() => {
        for (const controller of this.#open.values()) controller.abort(STOPPING);
      }, graceMs),
      setTimeout(() => {
        for (const response of this.#open.keys()) response.req.socket.destroy();
      }, graceMs + LAST_WORDS_MS),
    ];
    await this.#drained;
    timers.forEach(clearTimeout);
  }
}
