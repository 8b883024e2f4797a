// Checks a text or a chat before it is sent to be encoded.

import { describe, messageOf } from '../../base/errors.js';
import { isObject } from '../../base/json.js';

export interface Message {
  /** Usually 'system', 'user', 'assistant' or 'tool'. */
  readonly role: string;
  /** Text, or a list of parts such as `{ type: 'text', text }`. A message with `tool_calls` may have none. */
  readonly content?: string | readonly object[] | null;
  readonly tool_calls?: readonly object[];
  /** Of a message whose role is 'tool'. */
  readonly tool_call_id?: string;
  readonly name?: string;
}

export interface ChatOptions {
  /** The functions that the model may call, each as a JSON schema. */
  readonly tools?: readonly object[];
  /** Further variables for the template, such as `enable_thinking`, `documents` or `add_generation_prompt`. */
  readonly variables?: Readonly<Record<string, unknown>>;
}

/**
 * This allows 32 characters for each token of a 128K context. Encoding takes time and memory in proportion to the
 * length.
 */
export const MAX_CHARACTERS = 2 ** 22;

export function checkCharacters(count: number): void {
  if (count <= MAX_CHARACTERS) return;
  throw new RangeError(`A prompt has ${count} characters, past the limit of ${MAX_CHARACTERS}. Shorten it.`);
}

const isObjects = (list: unknown): boolean => Array.isArray(list) && list.every(isObject);

function isMessage(message: Message): boolean {
  const { role, content, tool_calls: calls } = message ?? {};
  return typeof role === 'string' && (typeof content === 'string' || isObjects(content ?? calls));
}

function charactersOf(content: unknown): number {
  if (Array.isArray(content)) return content.reduce((sum, part) => sum + charactersOf(part?.text), 0);
  return typeof content === 'string' ? content.length : 0;
}

/** A template's variables as JSON, which a later change to the caller's objects cannot reach. Messages keep all their fields. */
export function chatJson(messages: readonly Message[], options: ChatOptions): string {
  if (!Array.isArray(messages) || messages.length === 0) {
    const found = Array.isArray(messages) ? 'an empty one' : describe(messages);
    throw new TypeError(`A chat is an array of at least one { role, content }, not ${found}.`);
  }
  const bad = messages.findIndex((message) => !isMessage(message));
  if (bad >= 0) {
    throw new TypeError(
      `messages[${bad}] needs a role that is a string, and a content that is a string or a list of parts, or else tool_calls.`,
    );
  }
  checkCharacters(messages.reduce((sum, { role, content }) => sum + role.length + charactersOf(content), 0));
  const { tools, variables = {}, ...others } = options;
  const [unknown] = Object.keys(others);
  if (unknown) {
    throw new TypeError(
      `A chat has no option ${describe(unknown)}. It has tools, and variables for all else that its template reads.`,
    );
  }
  if (tools != null && !isObjects(tools)) throw new TypeError(`tools is an array of objects, not ${describe(tools)}.`);
  if (!isObject(variables)) throw new TypeError(`variables is an object, not ${describe(variables)}.`);
  // A class may have the role and the content as getters, which JSON would leave out.
  const copies = messages.map((message) => ({ ...message, role: message.role, content: message.content }));
  try {
    return JSON.stringify({ ...variables, messages: copies, ...(tools && { tools }) });
  } catch (cause) {
    throw new TypeError(`A chat must be data that JSON can hold: ${messageOf(cause)}.`, { cause });
  }
}
