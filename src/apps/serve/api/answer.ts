// Runs a request's generations, and sends their choices whole or as a stream.

import { randomUUID } from 'node:crypto';
import type { Piece } from '../../../llm/index.js';
import { ApiError, blameRequest } from '../errors.js';
import { eventOf, LazyList } from '../http/reply.js';
import type { Call } from './call.js';
import type { Settings } from './sampling.js';

/** An answer that is not streamed is held until it ends. This counts its tokens and their alternatives. */
const MOST_HELD = 2 ** 21;
/** The token of a piece that only ends its row. */
export const NO_TOKEN = -1;

export interface Run extends AsyncIterable<Piece> {
  /** Summed over the run's rows. */
  readonly usage: { readonly promptTokens: number; readonly cachedTokens: number };
}

/** One of an answer's choices. It holds what has been generated and not yet sent. */
export abstract class Choice {
  protected readonly index: number;
  protected text = '';
  protected scored: Piece[] = [];
  protected finish: Piece['finish'];
  readonly #settings: Settings;
  #ids: number[] = [];

  constructor(index: number, settings: Settings) {
    this.index = index;
    this.#settings = settings;
  }

  add(piece: Piece): void {
    const { withIds, options } = this.#settings;
    if (withIds && piece.token !== NO_TOKEN) this.#ids.push(piece.token);
    if (piece.logprob !== undefined && !options.stopTokens.includes(piece.token)) this.scored.push(piece);
    this.finish = piece.finish;
  }

  /** What is held, as the choices of a stream's chunks. */
  abstract takeChunks(): object[];
  /** What is held, as a choice of an answer that is not streamed. */
  abstract takeWhole(): object;

  protected get hasNews(): boolean {
    return this.text !== '' || this.scored.length > 0 || this.#ids.length > 0;
  }

  /** Empties the choice. `logprobsOf` is called only if they were asked for. */
  protected take(logprobsOf: (scored: Piece[]) => object) {
    const { withIds, options } = this.#settings;
    const taken = {
      text: this.text,
      logprobs: options.logprobs === undefined ? null : logprobsOf(this.scored),
      token_ids: withIds ? new LazyList(this.#ids, (id) => id) : undefined,
    };
    this.text = '';
    this.scored = [];
    this.#ids = [];
    return taken;
  }
}

export interface Plan {
  readonly kind: { readonly prefix: string; readonly whole: string; readonly chunk: string };
  readonly settings: Settings;
  readonly choices: readonly Choice[];
  /** Starts the generations. A piece's row is the index of its choice. */
  start(): Run[];
}

export async function answer(call: Call, { kind, settings, choices, start }: Plan): Promise<void> {
  const { reply } = call;
  const { n, stream, includeUsage, options } = settings;
  const head = {
    id: kind.prefix + randomUUID().replaceAll('-', ''),
    object: stream ? kind.chunk : kind.whole,
    created: Math.floor(Date.now() / 1000),
    model: call.name,
  };
  const eventStart = `data: ${JSON.stringify({ ...head, usage: includeUsage ? null : undefined }).slice(0, -1)},"choices":[`;
  const changed = new Set<Choice>();
  const takeEvents = (): string => {
    let events = '';
    for (const choice of changed)
      for (const chunk of choice.takeChunks()) events += `${eventStart}${JSON.stringify(chunk)}]}\n\n`;
    changed.clear();
    return events;
  };

  let outputTokens = 0;
  async function consume(run: Run): Promise<void> {
    for await (const piece of run) {
      if (piece.token !== NO_TOKEN && outputTokens++ === 0) call.onFirstToken();
      choices[piece.row].add(piece);
      if (stream) {
        changed.add(choices[piece.row]);
        reply.stream(takeEvents);
        if (reply.isBehind) await reply.caughtUp();
      } else if (outputTokens * (1 + (options.logprobs ?? 0)) > MOST_HELD) {
        const message = `The answer is past the limit of ${MOST_HELD} tokens and log probabilities. Stream it instead.`;
        throw new ApiError(400, message, { param: 'stream' });
      }
    }
  }

  let runs: Run[];
  try {
    runs = start();
    await Promise.all(runs.map(consume));
  } catch (error) {
    // A schema can be found too hard at any token.
    throw outputTokens === 0 || error instanceof RangeError ? blameRequest(error) : error;
  }

  // A prompt counts once, however many choices it has.
  const total = (name: keyof Run['usage']): number =>
    Math.floor(runs.reduce((sum, run) => sum + run.usage[name], 0) / n);
  const usage = {
    prompt_tokens: total('promptTokens'),
    completion_tokens: outputTokens,
    total_tokens: total('promptTokens') + outputTokens,
    prompt_tokens_details: { cached_tokens: total('cachedTokens') },
  };
  if (stream) await reply.endStream(`${includeUsage ? eventOf({ ...head, choices: [], usage }) : ''}data: [DONE]\n\n`);
  else await reply.json({ ...head, choices: choices.map((choice) => choice.takeWhole()), usage });
}
