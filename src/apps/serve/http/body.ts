// Reads a request's JSON, within limits that keep parsing it from holding the event loop.

import { isUtf8 } from 'node:buffer';
import express, { type Request, type Response } from 'express';
import { messageOf } from '../../../base/errors.js';
import { inSlices, type Sliced } from '../../../base/slices.js';
import { ApiError } from '../errors.js';
import { HUNG_UP, type Ticket } from './admission.js';

/** JSON.parse cannot be paused, and its time goes by the number of values more than by their bytes. */
const MOST_VALUES = 2 ** 20;
const MOST_ALLOCATED = 2 ** 17;
const MOST_DEPTH = 128;
const SCAN_BYTES = 2 ** 16;
const [QUOTE, BACKSLASH, COMMA, OPEN, CLOSE] = Buffer.from('"\\,{}');
/** Square brackets differ from braces only in this bit. */
const BRACE_BIT = 0x20;

function checkLimit(count: number, most: number, what: string): void {
  if (count > most) throw new ApiError(413, `The request's JSON is past the limit of ${most} ${what}.`);
}

/** Limits on JSON texts, which all the texts that one budget checks share. */
export class JsonBudget {
  #values = 0;
  #allocated = 0;

  *check(bytes: Uint8Array): Sliced {
    const state = { at: 0, depth: 0, inString: false };
    while (state.at < bytes.length) {
      this.#scan(bytes, state);
      checkLimit(this.#values, MOST_VALUES, 'values');
      checkLimit(this.#allocated, MOST_ALLOCATED, 'strings, arrays and objects');
      yield;
    }
  }

  #scan(bytes: Uint8Array, state: { at: number; depth: number; inString: boolean }): void {
    let { at, depth, inString } = state;
    for (const end = Math.min(bytes.length, at + SCAN_BYTES); at < end; at++) {
      const byte = bytes[at];
      if (byte === QUOTE) {
        inString = !inString;
        if (inString) this.#allocated++;
      } else if (inString) {
        if (byte === BACKSLASH) at++;
      } else if (byte === COMMA) this.#values++;
      else if ((byte | BRACE_BIT) === CLOSE) depth--;
      else if ((byte | BRACE_BIT) === OPEN) {
        this.#allocated++;
        checkLimit(++depth, MOST_DEPTH, 'levels of nesting');
      }
    }
    Object.assign(state, { at, depth, inString });
  }
}

function* parse(bytes: Buffer): Sliced<unknown> {
  if (!isUtf8(bytes)) throw new ApiError(400, 'The body is not UTF-8.');
  yield* new JsonBudget().check(bytes);
  const text = new TextDecoder().decode(bytes);
  yield;
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new ApiError(400, `The body is not JSON: ${messageOf(error)}.`);
  }
}

export interface Body {
  readonly json: unknown;
  readonly bytes: number;
}

export function bodyReader(limit: number): (request: Request, response: Response, ticket: Ticket) => Promise<Body> {
  // Any content type is taken as JSON, since curl names another by default.
  const read = express.raw({ limit, type: () => true });
  const tooLarge = (): ApiError => new ApiError(413, `The body is past the limit of ${limit} bytes.`);
  return async (request, response, ticket) => {
    const declared = Number(request.headers['content-length'] ?? 0);
    if (declared > limit) throw tooLarge();
    ticket.resize({ bytes: declared });
    const error = await new Promise<unknown>((resolve) => read(request, response, resolve));
    if (request.socket.destroyed) throw HUNG_UP;
    if (error) {
      const { status = 400 } = error as { status?: number };
      throw status === 413 ? tooLarge() : new ApiError(status, `The body cannot be read: ${messageOf(error)}.`);
    }
    const { body = Buffer.alloc(0) } = request;
    // The server that this is mounted in has parsed it already.
    if (!Buffer.isBuffer(body)) return { json: body, bytes: declared };
    request.body = undefined;
    ticket.resize({ bytes: body.length });
    return { json: await inSlices(parse(body)), bytes: body.length };
  };
}
