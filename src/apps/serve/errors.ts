// Errors as OpenAI's API reports them.

import { messageOf } from '../../base/errors.js';
import { DeviceFault, DeviceLost } from '../../index.js';
import { InputError } from '../../io/errors.js';

export class ApiError extends Error {
  override readonly name: string = 'ApiError';
  readonly status: number;
  readonly #param: string | null;
  readonly #code: string | null;

  constructor(status: number, message: string, { param, code }: { param?: string; code?: string } = {}) {
    super(message);
    this.status = status;
    this.#param = param ?? null;
    this.#code = code ?? null;
  }

  get body(): object {
    const { status, message } = this;
    const type = status >= 500 ? 'server_error' : status === 429 ? 'rate_limit_error' : 'invalid_request_error';
    return { error: { message, type, param: this.#param, code: this.#code } };
  }
}

export const badParameter = (param: string, problem: string): ApiError =>
  new ApiError(400, `${param} ${problem}.`, { param });

/** Whether the model has refused a prompt because its context, or the KV cache, has no room for it. */
export const isTooLong = (error: unknown): boolean => error instanceof RangeError && /must hold it/.test(error.message);

/** For an error from the start of a model's work, where these three kinds mean that its input is at fault. */
export function blameRequest(error: unknown): never {
  if (!(error instanceof RangeError || error instanceof TypeError || error instanceof InputError)) throw error;
  const code = isTooLong(error) ? 'context_length_exceeded' : undefined;
  throw new ApiError(400, error.message, { code });
}

/** What a client is told of a failure that is not its fault. The text of an unexpected error is for the log only. */
export function serverError(error: unknown): ApiError {
  if (error instanceof DeviceLost) return new ApiError(503, 'The device was lost.', { code: 'device_lost' });
  if (error instanceof DeviceFault) return new ApiError(500, messageOf(error), { code: 'device_fault' });
  return new ApiError(500, "The server failed to answer. The cause is in the server's log.");
}
