// Requests that give up on a silent server, and the pauses before they are tried again.

import type { UnderlyingSource } from 'node:stream/web';
import { setTimeout as sleep } from 'node:timers/promises';
import { fetchByProxy } from './proxy.js';
import { HubError, type Timeout, timeoutMs } from './settings.js';

/** The pause doubles each time, so five retries take about 15 s. A server may ask for one of up to `longestMs`. */
export const RETRY = { times: 5, firstMs: 500, longestMs: 310_000 };

export class StatusError extends Error {
  readonly status: number;
  /** The Hub's name for what is wrong. */
  readonly code: string | null;
  /** How long the server has asked to be left alone. */
  readonly waitMs: number;

  constructor({ status, headers }: Response) {
    super(`it answered with status ${status}`);
    // The Hub's own limiter gives the seconds until its window ends as `t` in RateLimit.
    const limit = status === 429 ? /\bt=(\d+)/.exec(headers.get('ratelimit') ?? '')?.[1] : undefined;
    const after = headers.get('retry-after') ?? limit ?? '0';
    this.status = status;
    this.code = headers.get('x-error-code');
    this.waitMs = (/^[\d.]+$/.test(after) ? 1000 * Number(after) : Date.parse(after) - Date.now()) || 0;
    if (this.waitMs > 0) this.message += `, and asks for a wait of ${Math.ceil(this.waitMs / 1000)} s`;
  }
}

/** Only time spent waiting for the server counts, so a slow disk or a long download is no stall. */
export async function request(url: string, init: RequestInit, timeout: Timeout): Promise<Response> {
  const stalled = new AbortController();
  async function watched<T>(arrival: Promise<T>): Promise<T> {
    const ms = timeoutMs(timeout);
    const timer = setTimeout(
      () => stalled.abort(new Error(`it sent nothing for ${ms / 1000} s (${timeout} sets that limit)`)),
      ms,
    );
    return arrival.finally(() => clearTimeout(timer));
  }
  const stop = (): void => stalled.abort(init.signal?.reason);
  init.signal?.throwIfAborted();
  init.signal?.addEventListener('abort', stop);
  const response = await watched(fetchByProxy(url, { ...init, signal: stalled.signal }));
  const reader = response.body?.getReader();
  if (reader === undefined) return response;
  const source: UnderlyingSource<Uint8Array> = {
    async pull(controller) {
      const { done, value } = await watched(reader.read());
      if (done) controller.close();
      else controller.enqueue(value);
    },
    cancel: (reason) => reader.cancel(reason),
  };
  return new Response(new ReadableStream(source, { highWaterMark: 0 }), response);
}

function isPassing(error: unknown): boolean {
  if (error instanceof StatusError)
    return (error.status >= 500 || [408, 429].includes(error.status)) && error.waitMs <= RETRY.longestMs;
  return !(error instanceof HubError);
}

/** Waits before the next attempt, after `failures` in a row, or throws `error` if there should be none. */
export async function backOff(error: unknown, failures: number, signal: AbortSignal | undefined): Promise<void> {
  if (signal?.aborted || failures > RETRY.times || !isPassing(error)) throw error;
  const askedMs = error instanceof StatusError ? error.waitMs : 0;
  if (askedMs > 10_000) {
    process.emitWarning(`A download from the Hub is paused: ${(error as Error).message}.`, {
      code: 'FRESHET_HUB_WAIT',
    });
  }
  // The random part keeps the ranks of one job from coming back together.
  await sleep(Math.max(askedMs, RETRY.firstMs * 2 ** (failures - 1)) + (Math.random() * RETRY.firstMs) / 2, undefined, {
    signal,
  });
}
