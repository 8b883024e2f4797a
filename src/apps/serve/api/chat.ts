// POST /v1/chat/completions

import { randomInt } from 'node:crypto';
import { inSlices } from '../../../base/slices.js';
import type { Piece, Tokenizer } from '../../../llm/index.js';
import { ApiError, badParameter } from '../errors.js';
import { CallParser } from '../tools/parser.js';
import { readTools, schemaOf } from '../tools/request.js';
import { StrictRun } from '../tools/strict.js';
import { type Dialect, dialectOf, withTools } from '../tools/template.js';
import { answer, Choice } from './answer.js';
import type { Call } from './call.js';
import { chatLogprobs } from './logprobs.js';
import { readMessages } from './messages.js';
import { MOST_LOGPROBS, readFormat, readSettings, type Settings, tokenizerOf } from './sampling.js';

const KIND = { prefix: 'chatcmpl-', whole: 'chat.completion', chunk: 'chat.completion.chunk' };
/** These concern OpenAI's accounts, storage and speed. */
const WITHOUT_EFFECT = [
  ...['metadata', 'store', 'service_tier', 'safety_identifier', 'prediction'],
  ...['prompt_cache_key', 'prompt_cache_options', 'prompt_cache_retention'],
];
const ALPHANUMERIC = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789';

/** Mistral's templates refuse any id but one of nine letters and digits. */
const newCallId = (): string => Array.from({ length: 9 }, () => ALPHANUMERIC[randomInt(ALPHANUMERIC.length)]).join('');

/** The first part of a call has its id, type and name, and later ones only more of its arguments. */
interface CallPart {
  readonly index: number;
  readonly id?: string;
  readonly type?: 'function';
  readonly function: { readonly name?: string; arguments: string };
}

class ChatChoice extends Choice {
  readonly parser: CallParser | undefined;
  readonly #tokenizer: Tokenizer;
  readonly #markers: Dialect['markers'] | undefined;
  #parts: CallPart[] = [];
  #calls = 0;
  #hasBegun = false;

  constructor(
    index: number,
    settings: Settings,
    tokenizer: Tokenizer,
    calls: (ConstructorParameters<typeof CallParser>[0] & Pick<Dialect, 'markers'>) | undefined,
  ) {
    super(index, settings);
    this.#tokenizer = tokenizer;
    this.#markers = calls?.markers;
    this.parser =
      calls &&
      new CallParser(calls, {
        content: (text) => {
          this.text += text;
        },
        call: (name) => {
          const index = this.#calls++;
          this.#parts.push({ index, id: newCallId(), type: 'function', function: { name, arguments: '' } });
        },
        arguments: (text) => {
          if (this.#parts.length === 0) this.#parts.push({ index: this.#calls - 1, function: { arguments: '' } });
          this.#parts[this.#parts.length - 1].function.arguments += text;
        },
      });
  }

  override add(piece: Piece): void {
    super.add(piece);
    if (this.parser === undefined) {
      this.text += piece.text;
      return;
    }
    this.parser.push(piece.text + (this.#markers?.get(piece.token) ?? ''));
    if (piece.finish) this.parser.end();
  }

  takeChunks(): object[] {
    const { index } = this;
    const chunks: object[] = [];
    if (!this.#hasBegun)
      chunks.push({ index, delta: { role: 'assistant', content: '' }, logprobs: null, finish_reason: null });
    this.#hasBegun = true;
    if (this.hasNews || this.#parts.length > 0) {
      const { text, calls, logprobs, token_ids } = this.#take();
      const delta = { content: calls && text === '' ? undefined : text, tool_calls: calls };
      chunks.push({ index, delta, logprobs, token_ids, finish_reason: null });
    }
    if (this.finish) chunks.push({ index, delta: {}, logprobs: null, finish_reason: this.#reason });
    return chunks;
  }

  takeWhole(): object {
    const { text, calls, logprobs, token_ids } = this.#take();
    const message = {
      role: 'assistant',
      content: calls && text === '' ? null : text,
      refusal: null,
      tool_calls: calls?.map(({ index: _, ...call }) => call),
    };
    return { index: this.index, message, logprobs, token_ids, finish_reason: this.#reason };
  }

  get #reason(): string | undefined {
    return this.finish === 'stop' && this.#calls > 0 ? 'tool_calls' : this.finish;
  }

  #take() {
    const { text, logprobs, token_ids } = this.take((scored) => chatLogprobs(this.#tokenizer, scored));
    return { text, logprobs, token_ids, calls: this.#parts.length > 0 ? this.#parts.splice(0) : undefined };
  }
}

export async function chat(call: Call): Promise<void> {
  const { model, body } = call;
  const tokenizer = tokenizerOf(model);
  if (tokenizer === undefined)
    throw new ApiError(400, 'This model has no tokenizer, so it takes only token ids, at /v1/completions.');
  const messages = await inSlices(readMessages(body));
  body.checkSizes('tools', 'chat_template_kwargs');
  const tools = readTools(body);
  const hasCalls = messages.some(({ role, tool_calls }) => role === 'tool' || tool_calls);
  const dialect = tools || hasCalls ? await dialectOf(tokenizer) : undefined;
  const prompt = {
    ...(dialect ? withTools(dialect, messages, tools?.list) : { messages }),
    variables: body.object('chat_template_kwargs')?.json,
  };

  const format = readFormat(body);
  const schema = tools && dialect ? schemaOf(tools, dialect.argumentsKey, format) : format;
  const [hasLogprobs, top] = [body.boolean('logprobs'), body.integer('top_logprobs', 0, MOST_LOGPROBS)];
  if (top && !hasLogprobs) throw badParameter('top_logprobs', 'needs logprobs to be true');
  const olderLimit = body.integer('max_tokens', 1);
  const maxTokens = body.integer('max_completion_tokens', 1) ?? olderLimit ?? Infinity;
  body.ignore(...WITHOUT_EFFECT);
  body.ignoreIf('modalities', ['text']);
  body.ignoreIf('verbosity', 'medium');
  const settings = readSettings(call, { maxTokens, logprobs: hasLogprobs ? (top ?? 0) : undefined, schema });
  call.reserve(1, settings.n);

  // Under a schema the whole answer is JSON, and already obeys every tool's parameters.
  const strict = schema ? [] : (tools?.list.filter((tool) => tool.strict) ?? []);
  const calls = tools &&
    dialect && {
      names: new Set(tools.list.map(({ name }) => name)),
      strict: new Set(strict.map(({ name }) => name)),
      isParallel: tools.isParallel,
      isJson: schema !== undefined,
      markers: dialect.markers,
    };
  const choices = Array.from({ length: settings.n }, (_, row) => new ChatChoice(row, settings, tokenizer, calls));
  const { options } = settings;
  await answer(call, {
    kind: KIND,
    settings,
    choices,
    start: () =>
      dialect && strict.length > 0
        ? choices.map(
            ({ parser }, row) => new StrictRun({ model, prompt, options, row, strict, dialect }, parser as CallParser),
          )
        : [model.generateBatch(Array(settings.n).fill(prompt), options)],
  });
}
