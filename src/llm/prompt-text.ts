// What a text or a chat must be before it is worth encoding.

import { describe } from '../base/errors.js';

export interface Message {
  /** Usually 'system', 'user' or 'assistant'. */
  readonly role: string;
  readonly content: string;
}

/** 32 for each token of a context of 128K. Encoding takes time and memory in proportion, and others wait behind it. */
export const MAX_CHARACTERS = 2 ** 22;

export function checkCharacters(count: number): void {
  if (count <= MAX_CHARACTERS) return;
  throw new RangeError(`A prompt has ${count} characters, past the limit of ${MAX_CHARACTERS}. Shorten it.`);
}

/** Checks the messages and copies them, with any other fields, since a template may read those. */
export function copyMessages(messages: readonly Message[]): Message[] {
  if (!Array.isArray(messages) || messages.length === 0) {
    const found = Array.isArray(messages) ? 'an empty one' : describe(messages);
    throw new TypeError(`A chat is an array of at least one { role, content }, not ${found}.`);
  }
  const bad = messages.findIndex((message) => typeof message?.role !== 'string' || typeof message.content !== 'string');
  if (bad >= 0) throw new TypeError(`messages[${bad}] needs a role and a content that are strings.`);
  return messages.map((message) => ({ ...message, role: message.role, content: message.content }));
}
