// What an endpoint is given to answer one request.

import type { Model } from '../../../llm/index.js';
import type { Reply } from '../http/reply.js';
import type { Fields } from './fields.js';

export interface Call {
  readonly model: Model;
  /** The model's name. */
  readonly name: string;
  readonly body: Fields;
  readonly signal: AbortSignal;
  readonly reply: Reply;
  /** Takes places in the queue for `n` choices of each prompt, or throws. */
  reserve(prompts: number, n: number): void;
  onFirstToken(): void;
}

export type Endpoint = (call: Call) => Promise<void>;
