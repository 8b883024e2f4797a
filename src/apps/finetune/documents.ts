// Turns texts and chats into tokens, and marks the tokens that are to be learned.

import { messageOf } from '../../base/errors.js';
import { InputError } from '../../io/errors.js';
import type { Message, Tokenizer } from '../../llm/index.js';
import { badExample, type Chat, type Example, type Text } from './records.js';

/** A long text is encoded in pieces of about this many characters. */
const PIECE_CHARACTERS = 2 ** 20;
/** Enough to keep the tokenizer's thread busy. */
const EXAMPLES_AT_ONCE = 32;
/** A template may write this many tokens after the one that ends a turn, such as a new line and the end of the text. */
const MOST_AFTER_TURN = 3;
const NO_LOSS = -1;

/** Tokens that attend to each other. */
export interface Document {
  readonly tokens: Int32Array;
  /** The token that follows each, or -1 if that one is not learned. */
  readonly targets: Int32Array;
  /** The token with which the model expects every text to start, if it has one. */
  readonly opening?: number;
}

/** `spans` are the learned tokens, each from its start up to its end. The last token is only a target. */
function documentOf(all: Int32Array, spans: readonly (readonly [number, number])[], { before }: Tokenizer): Document {
  const targets = new Int32Array(Math.max(0, all.length - 1)).fill(NO_LOSS);
  for (const [start, end] of spans) for (let i = Math.max(1, start); i < end; i++) targets[i - 1] = all[i];
  return { tokens: all.subarray(0, targets.length), targets, opening: all[0] === before[0] ? all[0] : undefined };
}

/** Cuts before a line that starts with a word where it can, since no token spans such a place. */
function piecesOf({ lines }: Text): string[] {
  const pieces = [''];
  for (const line of lines) {
    for (const part of line.length > PIECE_CHARACTERS
      ? (line.match(/.{1,1000000}(?= |$)|.{1,1000000}/gsu) ?? [])
      : [line]) {
      const { length } = pieces[pieces.length - 1];
      if (length > PIECE_CHARACTERS * (/^\s/.test(part) ? 1.5 : 1)) pieces.push(part);
      else pieces[pieces.length - 1] += part;
    }
  }
  return pieces;
}

/** GPT-2's files name no such token, but it has only one special token. */
function endOfText({ after, endsOfTurn, texts: { special } }: Tokenizer): readonly number[] {
  if (after.length > 0) return after;
  return endsOfTurn.length === 0 && special.size === 1 ? [...special.keys()] : endsOfTurn.slice(0, 1);
}

/** It ends with the token that ends a text, so that the model learns to stop. */
async function ofText(text: Text, tokenizer: Tokenizer): Promise<Document[]> {
  const [{ before }, end] = [tokenizer, endOfText(tokenizer)];
  const pieces = await tokenizer.tokensOfEach(piecesOf(text));
  const [first, last] = [pieces[0][0], pieces.at(-1)?.at(-1)];
  // A text that a chat template wrote has these already.
  const parts = [first === before[0] ? [] : before, ...pieces, last === end.at(-1) ? [] : end];
  const all = new Int32Array(parts.reduce((sum, { length }) => sum + length, 0));
  let at = 0;
  for (const part of parts) {
    all.set(part, at);
    at += part.length;
  }
  return [documentOf(all, [[0, all.length]], tokenizer)];
}

function commonLength(a: readonly number[], b: readonly number[]): number {
  let count = 0;
  while (count < a.length && a[count] === b[count]) count++;
  return count;
}

/**
 * Encodes the many beginnings of one chat, and each of its turns only once. A text is cut after each special token that ends a turn, where
 * the tokenizer would cut it too. The next turn is encoded behind that token, since some tokenizers add a space at the start of a text.
 */
class ChatEncoder {
  readonly #tokenizer: Tokenizer;
  readonly #tools: Chat['tools'];
  readonly #turns = new Map<string, Int32Array>();

  constructor(tokenizer: Tokenizer, tools: Chat['tools']) {
    this.#tokenizer = tokenizer;
    this.#tools = tools;
  }

  render(messages: readonly Message[], prompts = false): Promise<string> {
    const variables = { add_generation_prompt: prompts };
    return this.#tokenizer.textOfChat(messages, { tools: this.#tools, variables });
  }

  async encode(messages: readonly Message[], prompts = false): Promise<number[]> {
    const { endsOfTurn, texts } = this.#tokenizer;
    const [text, end] = [await this.render(messages, prompts), endsOfTurn.at(-1) as number];
    const mark = texts.special.get(end);
    const turns = mark
      ? text.split(mark).map((turn, i, { length }) => (i > 0 ? mark : '') + turn + (i < length - 1 ? mark : ''))
      : [text];
    const unseen = turns.filter((turn) => !this.#turns.has(turn));
    for (const [i, tokens] of (await this.#tokenizer.tokensOfEach(unseen)).entries())
      this.#turns.set(unseen[i], tokens);
    const parts = turns.map((turn) => this.#turns.get(turn) as Int32Array);
    const all: number[] = [];
    for (const [i, part] of parts.entries()) {
      // A token that matches only as a whole word is not always where its text is.
      if (i > 0 && (part[0] !== end || all.pop() !== end)) return [...(await this.#tokenizer.tokensOfEach([text]))[0]];
      for (const token of part) all.push(token);
    }
    return all;
  }
}

/** A template with no place for tool calls leaves them out silently, and the model would learn to answer with nothing. */
async function checkCallsShown(encoder: ChatEncoder, earlier: readonly Message[], answer: Message): Promise<void> {
  const { tool_calls: calls, ...without } = answer;
  if (calls === undefined) return;
  const [shown, bare] = await Promise.all([
    encoder.render([...earlier, answer]),
    encoder.render([...earlier, without]).catch(() => undefined),
  ]);
  if (shown !== bare) return;
  throw new InputError(
    `The model's chat template leaves out the tool calls of message ${earlier.length + 1}. ` +
      'Write them in its "content", or use a model whose template has tools.',
  );
}

/** The chat up to the token that ends this answer, and where the answer starts. */
async function throughAnswer({ messages }: Chat, answer: number, tokenizer: Tokenizer, encoder: ChatEncoder) {
  const earlier = messages.slice(0, answer);
  await checkCallsShown(encoder, earlier, messages[answer]);
  const tokens = await encoder.encode([...earlier, messages[answer]]);
  const prompt = answer > 0 ? await encoder.encode(earlier, true) : undefined;
  let start = commonLength(prompt ?? [], tokens);
  // Some templates write the earlier messages differently once an answer follows them. The last token may only have grown.
  if (prompt === undefined || start < prompt.length - 1)
    start = commonLength(await encoder.encode([...earlier, { role: 'assistant', content: '\u{10fffd}' }]), tokens);
  const tail = Math.max(start, tokens.length - 1 - MOST_AFTER_TURN);
  const last = tokens.findIndex((token, i) => i >= tail && tokenizer.endsOfTurn.includes(token));
  return { tokens: last < 0 ? tokens : tokens.slice(0, last + 1), start };
}

/**
 * Each answer is learned after exactly what the template gives the model before it. That is usually one document, but a template
 * may rewrite earlier turns, as Qwen3's drops their reasoning, and such a turn gets a document of its own.
 */
async function ofChat(chat: Chat, tokenizer: Tokenizer): Promise<Document[]> {
  const found: { tokens: number[]; spans: [number, number][] }[] = [];
  const encoder = new ChatEncoder(tokenizer, chat.tools);
  for (const answer of chat.answers.toReversed()) {
    const { tokens, start } = await throughAnswer(chat, answer, tokenizer, encoder);
    if (start >= tokens.length) throw new InputError(`The model's chat template leaves out message ${answer + 1}.`);
    const longer = found.find((one) => commonLength(tokens, one.tokens) === tokens.length);
    if (longer) longer.spans.push([start, tokens.length]);
    else found.push({ tokens, spans: [[start, tokens.length]] });
  }
  return found.map(({ tokens, spans }) => documentOf(Int32Array.from(tokens), spans, tokenizer));
}

/** The documents of each example. `onProgress` gets the share of them that is done. */
export async function encodeExamples(
  path: string,
  examples: readonly Example[],
  tokenizer: Tokenizer,
  onProgress: (done: number) => void,
): Promise<Document[][]> {
  const encoded: Document[][] = [];
  while (encoded.length < examples.length) {
    const some = examples.slice(encoded.length, encoded.length + EXAMPLES_AT_ONCE);
    const results = await Promise.allSettled(
      some.map((example) => ('messages' in example ? ofChat(example, tokenizer) : ofText(example, tokenizer))),
    );
    for (const [i, result] of results.entries()) {
      if (result.status === 'rejected') throw badExample(path, some[i].place, messageOf(result.reason));
      encoded.push(result.value);
    }
    onProgress(encoded.length / examples.length);
  }
  return encoded;
}
