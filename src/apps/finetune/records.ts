// Reads the data to fine-tune on: a text, or objects with `messages` or `text`, as JSON Lines or a JSON list. Any may be gzipped.

import { formatBytes, messageOf } from '../../base/errors.js';
import { isObject, tryJson } from '../../base/json.js';
import { decodeText } from '../../base/text.js';
import { readBytes } from '../../io/bytes.js';
import { InputError, printable, quote, quoteList } from '../../io/errors.js';
import { refuseLfsPointer } from '../../io/lfs.js';
import type { Message } from '../../llm/index.js';

const MOST_BYTES = 2 ** 30;
/** In a line, or in a JSON list. */
const MOST_CHARACTERS = 2 ** 28;
const MOST_MESSAGES = 2 ** 12;
const ROLES = ['system', 'developer', 'user', 'assistant', 'tool'];

export interface Chat {
  /** Such as "line 3", or in a list, "item 3". */
  readonly place: string;
  readonly messages: readonly Message[];
  /** The places of the assistant's messages that are learned. */
  readonly answers: readonly number[];
  readonly tools: readonly object[] | undefined;
}

export interface Text {
  readonly place: string;
  /** In order, and never joined, since a file can be longer than the longest string. */
  readonly lines: readonly string[];
}

export type Example = Chat | Text;

export const badExample = (path: string, place: string, reason: string): InputError =>
  new InputError(`${printable(path)}, ${place}: ${reason}`);

const nothingIn = (path: string): InputError =>
  new InputError(`${printable(path)} is empty, so there is nothing to learn from.`);

/** Each keeps its end, as a line feed. */
async function readLines(path: string): Promise<string[]> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of readBytes(path)) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > MOST_BYTES)
      throw new InputError(`${printable(path)} has over ${formatBytes(MOST_BYTES)}. Use a part of it.`);
  }
  const bytes = Buffer.concat(chunks.splice(0));
  refuseLfsPointer(path, bytes);
  const lines: string[] = [];
  let [open, endedInReturn] = ['', false];
  for (const piece of decodeText(bytes)) {
    const [first, ...rest] = (endedInReturn ? piece.replace(/^\n/, '') : piece).split(/\r\n?|\n/);
    open += first;
    for (const next of rest) {
      lines.push(`${open}\n`);
      open = next;
    }
    if (piece.includes('\0'))
      throw new InputError(
        `${printable(path)} is not text: it has a zero byte. Save it as text or JSON Lines, in UTF-8.`,
      );
    if (open.length > MOST_CHARACTERS) throw badExample(path, `line ${lines.length + 1}`, 'it is too long. Split it.');
    endedInReturn = piece.endsWith('\r');
  }
  if (open !== '') lines.push(open);
  return lines;
}

/** Templates take a call's arguments as an object, where OpenAI's files have them as text. */
function withParsedArguments(call: Record<string, unknown>): object {
  const called = call.function;
  const parsed = isObject(called) && typeof called.arguments === 'string' && tryJson(called.arguments);
  return isObject(parsed) ? { ...call, function: { ...(called as object), arguments: parsed } } : call;
}

const isObjects = (list: unknown): list is Record<string, unknown>[] => Array.isArray(list) && list.every(isObject);

function chatOf(
  { messages: given, tools }: Record<string, unknown>,
  place: string,
  refuse: (reason: string) => never,
): Chat {
  if (!isObjects(given) || given.length === 0 || given.length > MOST_MESSAGES)
    return refuse(`"messages" must be a list of 1 to ${MOST_MESSAGES} objects, each with a "role" and a "content".`);
  if (tools != null && !isObjects(tools)) refuse('"tools" must be a list of objects.');
  const messages = given.map(({ role, content, tool_calls: calls, weight, ...rest }, i): Message => {
    const which = `message ${i + 1}`;
    if (typeof role !== 'string' || !ROLES.includes(role))
      refuse(
        `${which} has ${typeof role === 'string' ? `the role ${quote(role)}` : 'no role'}. Use one of ${ROLES.join(', ')}.`,
      );
    if (calls != null && !isObjects(calls)) refuse(`the "tool_calls" of ${which} must be a list of objects.`);
    if (weight != null && weight !== 0 && weight !== 1) refuse(`the "weight" of ${which} must be 0 or 1.`);
    const hasCalls = isObjects(calls) && calls.length > 0;
    const isParts =
      isObjects(content) && content.every(({ type, text }) => type === 'text' && typeof text === 'string');
    if (typeof content !== 'string' && !isParts && !(hasCalls && content == null))
      refuse(`${which} needs a "content" that is text, or a list of parts of text.`);
    return {
      ...Object.fromEntries(Object.entries(rest).filter(([, value]) => value !== null)),
      role: role === 'developer' ? 'system' : (role as string),
      content: (content ?? '') as string,
      ...(hasCalls && { tool_calls: calls.map(withParsedArguments) }),
    };
  });
  const answers = given.flatMap(({ role, weight }, i) => (role === 'assistant' && weight !== 0 ? i : []));
  if (answers.length === 0) refuse('it has no message of the assistant to learn from.');
  return { place, messages, answers, tools: isObjects(tools) && tools.length > 0 ? tools : undefined };
}

function exampleOf(path: string, value: unknown, place: string): Example {
  const refuse = (reason: string): never => {
    throw badExample(path, place, reason);
  };
  if (!isObject(value)) return refuse('it is not an object. Each example is one, with "messages" or "text".');
  if (value.messages != null) return chatOf(value, place, refuse);
  if (typeof value.text === 'string' && value.text.trim() !== '') return { place, lines: value.text.split(/(?<=\n)/) };
  if ('text' in value) refuse('its "text" must be a string with something in it.');
  return refuse(`it has neither "messages" nor "text". Its fields are ${quoteList(Object.keys(value)) || 'none'}.`);
}

function exampleOfLine(path: string, text: string, place: string): Example {
  let value: unknown;
  try {
    // Joining files leaves their byte-order marks at the starts of lines.
    value = JSON.parse(text.trim());
  } catch (error) {
    const reason = `it is not JSON: ${printable(messageOf(error))}. JSON Lines has one whole object on each line.`;
    throw badExample(path, place, reason);
  }
  return exampleOf(path, value, place);
}

/** For a file that is one JSON value: a list of examples, or a single one. */
function examplesOfWhole(path: string, lines: readonly string[]): Example[] {
  const advice = 'Save it as JSON Lines, with one whole object on each line.';
  if (lines.reduce((sum, { length }) => sum + length, 0) > MOST_CHARACTERS)
    throw new InputError(`${printable(path)} is too long for one JSON list. ${advice}`);
  let values: unknown[];
  try {
    values = [JSON.parse(lines.join(''))].flat();
  } catch (error) {
    throw new InputError(`${printable(path)} is not one JSON list: ${printable(messageOf(error))}. ${advice}`);
  }
  if (values.length === 0) throw nothingIn(path);
  return values.map((value, i) => exampleOf(path, value, `item ${i + 1}`));
}

/** A file is JSON if its name says so, or if one of its first lines starts an object, so that a bad one is not learned as text. */
export async function readExamples(path: string): Promise<Example[]> {
  const lines = await readLines(path);
  const filled = lines.flatMap((text, i) => (text.trim() === '' ? [] : i));
  if (filled.length === 0) throw nothingIn(path);
  const first = filled.slice(0, 3).map((i) => lines[i].trim());
  const looksLikeJson = [0, 1].some((from) => /^\[?\s*\{\s*"/.test(first.slice(from).join('')));
  if (!looksLikeJson && !/\.(jsonl?|ndjson)(\.gz)?$/i.test(path)) return [{ place: 'line 1', lines }];
  if (first[0].startsWith('[') || first[0] === '{') return examplesOfWhole(path, lines);
  return filled.map((i) => exampleOfLine(path, lines[i], `line ${i + 1}`));
}
