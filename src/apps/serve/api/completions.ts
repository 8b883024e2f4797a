// POST /v1/completions

import type { Piece, Tokenizer } from '../../../llm/index.js';
import { badParameter } from '../errors.js';
import { answer, Choice } from './answer.js';
import type { Call } from './call.js';
import { isString, readInputs } from './fields.js';
import { completionLogprobs } from './logprobs.js';
import { MOST_LOGPROBS, readFormat, readSettings, type Settings, tokenizerOf } from './sampling.js';

const KIND = { prefix: 'cmpl-', whole: 'text_completion', chunk: 'text_completion' };
const MOST_PROMPTS = 2048;
/** OpenAI's default for this endpoint. */
const MAX_TOKENS = 16;

class TextChoice extends Choice {
  readonly #tokenizer: Tokenizer | undefined;
  #offsets: number[] = [];
  #offset: number;

  /** As at OpenAI, offsets count from the start of the prompt. */
  constructor(index: number, settings: Settings, tokenizer: Tokenizer | undefined, prompt: string, echo: boolean) {
    super(index, settings);
    this.#tokenizer = tokenizer;
    this.#offset = prompt.length;
    if (echo) this.text = prompt;
  }

  override add(piece: Piece): void {
    super.add(piece);
    this.text += piece.text;
    if (this.scored.length === this.#offsets.length) return;
    this.#offsets.push(this.#offset);
    // A piece's own text may be held back, as a possible stop string. Bytes of the form 10xxxxxx continue a character.
    for (const byte of this.#tokenizer?.bytesOf(piece.token) ?? []) if (byte >> 6 !== 2) this.#offset++;
  }

  takeChunks(): object[] {
    return this.hasNews || this.finish ? [this.takeWhole()] : [];
  }

  takeWhole(): object {
    const taken = this.take((scored) => completionLogprobs(this.#tokenizer, scored, this.#offsets.splice(0)));
    return { index: this.index, ...taken, finish_reason: this.finish ?? null };
  }
}

export async function complete(call: Call): Promise<void> {
  const { model, body } = call;
  const prompts = readInputs(body, 'prompt', MOST_PROMPTS, model.config.vocabulary);
  const [echo = false, logprobs] = [body.boolean('echo'), body.integer('logprobs', 0, MOST_LOGPROBS)];
  if (echo && logprobs !== undefined)
    throw badParameter('echo', "cannot be used with logprobs, since a prompt's log probabilities are not computed");
  if (echo && !prompts.every(isString)) throw badParameter('echo', 'needs prompts that are text');
  body.ignoreIf('best_of', body.json.n ?? 1);
  body.ignoreIf('suffix', '');
  const maxTokens = body.integer('max_tokens', 1) ?? MAX_TOKENS;
  const settings = readSettings(call, { maxTokens, logprobs, schema: readFormat(body) });
  call.reserve(prompts.length, settings.n);
  const rows = prompts.flatMap((prompt) => Array.from({ length: settings.n }, () => prompt));
  const tokenizer = tokenizerOf(model);
  await answer(call, {
    kind: KIND,
    settings,
    choices: rows.map((prompt, row) => new TextChoice(row, settings, tokenizer, isString(prompt) ? prompt : '', echo)),
    start: () => [model.generateBatch(rows, settings.options)],
  });
}
