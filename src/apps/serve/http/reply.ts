// Writes an answer, as JSON or as server-sent events, no faster than its client reads.

import type { ServerResponse } from 'node:http';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { isObject } from '../../../base/json.js';
import type { ApiError } from '../errors.js';

const PART_CHARACTERS = 2 ** 16;
/**
 * A write to a socket costs as much as a score of tokens do otherwise. So the more streams are open, the longer each
 * gathers tokens before it writes, which holds the process to about 5,000 writes a second.
 */
const GATHER_MS_PER_STREAM = 0.2;
const MOST_GATHER_MS = 50;
let openStreams = 0;

/** A list that is made, and turned into JSON, an item at a time. */
export class LazyList<Item> {
  readonly items: readonly Item[];
  readonly map: (item: Item, index: number) => unknown;

  constructor(items: readonly Item[], map: (item: Item, index: number) => unknown) {
    this.items = items;
    this.map = map;
  }

  toJSON(): unknown[] {
    return this.items.map(this.map);
  }
}

/** The text of JSON.stringify, in parts. */
function* partsOf(value: unknown): Generator<string, void> {
  if (value instanceof LazyList) {
    yield '[';
    for (const [at, item] of value.items.entries()) yield `${at ? ',' : ''}${JSON.stringify(value.map(item, at))}`;
    yield ']';
  } else if (Array.isArray(value) || isObject(value)) {
    const isList = Array.isArray(value);
    let comma = '';
    yield isList ? '[' : '{';
    for (const [key, item] of Object.entries(value)) {
      if (item === undefined) continue;
      yield isList ? comma : `${comma}${JSON.stringify(key)}:`;
      yield* partsOf(item);
      comma = ',';
    }
    yield isList ? ']' : '}';
  } else yield JSON.stringify(value);
}

export const eventOf = (value: object): string => `data: ${JSON.stringify(value)}\n\n`;

export class Reply {
  readonly #response: ServerResponse;
  readonly #stallMs: number;
  /** Gives the events that are waiting to be written. It is set while a stream is open. */
  #takeEvents: (() => string) | undefined;
  #isScheduled = false;
  #caughtUp: Promise<void> | undefined;

  constructor(response: ServerResponse, stallMs: number) {
    this.#response = response;
    this.#stallMs = stallMs;
  }

  /** Whether the client has fallen behind, so that the writer should wait for `caughtUp`. */
  get isBehind(): boolean {
    return this.#response.writableNeedDrain;
  }

  caughtUp(): Promise<void> {
    this.#caughtUp ??= this.#until('drain').then(() => {
      this.#caughtUp = undefined;
    });
    return this.#caughtUp;
  }

  /** A large value is written over several turns of the event loop. */
  async json(value: object): Promise<void> {
    this.#response.setHeader('content-type', 'application/json; charset=utf-8');
    let text = '';
    for (const part of partsOf(value)) {
      text += part;
      if (text.length < PART_CHARACTERS) continue;
      if (!this.#response.write(text)) await this.caughtUp();
      await nextTurn();
      if (this.#isGone) return;
      text = '';
    }
    await this.#end(text);
  }

  /** Says that `takeEvents` has more. The first call opens the stream, and writes at once. */
  stream(takeEvents: () => string): void {
    if (this.#isScheduled) return;
    if (!this.#response.headersSent) {
      this.#response.writeHead(200, {
        'content-type': 'text/event-stream; charset=utf-8',
        // These keep proxies and compression from holding events back.
        'cache-control': 'no-cache, no-transform',
        'x-accel-buffering': 'no',
      });
      this.#takeEvents = takeEvents;
      openStreams++;
      this.#flush();
      return;
    }
    this.#isScheduled = true;
    const gatherMs = Math.min(Math.floor(openStreams * GATHER_MS_PER_STREAM), MOST_GATHER_MS);
    if (gatherMs === 0) setImmediate(this.#flush);
    else setTimeout(this.#flush, gatherMs);
  }

  /** Writes the events that are waiting, and then `last`. */
  endStream(last: string): Promise<void> {
    const waiting = this.#takeEvents?.() ?? '';
    if (this.#takeEvents) openStreams--;
    this.#takeEvents = undefined;
    return this.#end(waiting + last);
  }

  /** Once a stream has begun, its status has been sent, so the error is its last event. */
  async fail(error: ApiError): Promise<void> {
    const response = this.#response;
    if (this.#takeEvents) return this.endStream(eventOf(error.body));
    if (response.headersSent) return void response.destroy();
    response.statusCode = error.status;
    if (error.status === 429 || error.status === 503) response.setHeader('retry-after', '1');
    await this.json(error.body);
  }

  get #isGone(): boolean {
    return this.#response.req.socket.destroyed;
  }

  readonly #flush = (): void => {
    this.#isScheduled = false;
    const events = this.#takeEvents?.();
    if (events) this.#response.write(events);
  };

  async #end(text: string): Promise<void> {
    this.#response.end(text);
    if (!this.#response.writableFinished) await this.#until('finish');
  }

  /** Also resolves when the connection closes, as it is made to if the client reads nothing for too long. */
  async #until(event: 'drain' | 'finish'): Promise<void> {
    if (this.#isGone) return;
    const response = this.#response;
    const { socket } = response.req;
    await new Promise<void>((resolve) => {
      const timer = setTimeout(() => socket.destroy(), this.#stallMs);
      const done = (): void => {
        clearTimeout(timer);
        response.off(event, done);
        socket.off('close', done);
        resolve();
      };
      response.on(event, done);
      socket.on('close', done);
    });
  }
}
