// Makes the calls of strict tools obey their schemas, where the model is free to call a tool or not.

import type { GenerateOptions, Message, Model, Piece } from '../../../llm/index.js';
import { NO_TOKEN, type Run } from '../api/answer.js';
import { isTooLong } from '../errors.js';
import type { CallParser } from './parser.js';
import { schemaOf, type Tool } from './request.js';
import { type Dialect, encodePlain } from './template.js';

interface Task {
  readonly model: Model;
  readonly prompt: { readonly messages: readonly Message[] };
  readonly options: GenerateOptions & { readonly maxTokens: number };
  readonly row: number;
  readonly strict: readonly Tool[];
  readonly dialect: Dialect;
}

/**
 * The model writes freely until it names a strict tool. That call is generated again under the tool's schema, and then
 * the model goes on freely. Each stretch is a generation whose prompt has all the text so far, and is mostly cached.
 */
export class StrictRun implements Run {
  usage: Run['usage'] = { promptTokens: 0, cachedTokens: 0 };
  readonly #task: Task;
  readonly #parser: CallParser;

  /** The reader must give each piece to `parser` before it asks for the next. */
  constructor(task: Task, parser: CallParser) {
    this.#task = task;
    this.#parser = parser;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Piece, void> {
    const { model, prompt, options, row, strict, dialect } = this.#task;
    const { messages, ...chat } = prompt;
    const { signal } = options;
    const parser = this.#parser;
    const seed = options.seed === undefined ? undefined : (options.seed + row) % 2 ** 53;
    let { maxTokens } = options;
    let steps = model.generate(prompt, { ...options, seed });
    let promptTokens: number[] | undefined;
    let finish: Piece['finish'];
    for (let isForced = false; ; ) {
      for await (const piece of steps) {
        maxTokens--;
        finish = piece.finish;
        yield { ...piece, row, finish: undefined };
        if (parser.awaited !== undefined && !isForced) break;
      }
      if (promptTokens === undefined) this.usage = steps.usage;
      const tool: Tool | undefined = isForced ? undefined : strict.find(({ name }) => name === parser.awaited);
      if (tool === undefined && !(isForced && finish === 'stop')) break;

      promptTokens ??= await model.tokenizer.encodeChat(messages, { ...chat, signal });
      const tokens = promptTokens.concat(await encodePlain(model.tokenizer, parser.written, signal));
      finish = 'length';
      if (maxTokens === 0) break;
      isForced = tool !== undefined;
      const forcing = tool && {
        schema: schemaOf({ list: [tool], required: [tool], isParallel: false }, dialect.argumentsKey),
        stop: undefined,
        stopTokens: undefined,
      };
      try {
        steps = model.generate(tokens, { ...options, seed, maxTokens, ...forcing });
      } catch (error) {
        if (isTooLong(error)) break;
        throw error;
      }
    }
    yield { row, token: NO_TOKEN, text: '', finish };
  }
}
