// Turns OpenAI's messages into the ones that chat templates are written for.

import { isObject, tryJson } from '../../../base/json.js';
import type { Sliced } from '../../../base/slices.js';
import type { Message } from '../../../llm/index.js';
import { badParameter } from '../errors.js';
import { JsonBudget } from '../http/body.js';
import { type Fields, isString } from './fields.js';

const MOST_ITEMS = 2 ** 14;

export interface PastCall {
  readonly id: string | undefined;
  readonly type: 'function';
  readonly function: { readonly name: string; readonly arguments: unknown };
}

export interface ChatMessage extends Message {
  readonly content: string;
  readonly tool_calls?: readonly PastCall[];
  readonly reasoning_content?: string;
}

function contentOf(message: Fields): string | undefined {
  const content = message.get('content', 'a string or an array of parts', (it) => isString(it) || Array.isArray(it));
  if (content === undefined || isString(content)) return content;
  const textOf = (part: Fields): string => {
    const type = part.oneOf('type', ['text', 'refusal']) ?? part.missing('type');
    return part.string(type) ?? part.missing(type);
  };
  return message.objects('content', 0, MOST_ITEMS)?.map(textOf).join('\n');
}

/** Templates take arguments as an object. Text that is not one stays text, since the model may have written it. */
function* callOf(call: Fields, budget: JsonBudget): Sliced<PastCall> {
  call.oneOf('type', ['function']);
  const called = call.object('function') ?? call.missing('function');
  let given = called.get('arguments', 'a string of JSON', (it) => isString(it) || isObject(it)) || {};
  if (isString(given)) {
    yield* budget.check(Buffer.from(given));
    const parsed = tryJson(given);
    if (isObject(parsed)) given = parsed;
  }
  const name = called.string('name') ?? called.missing('name');
  return { id: call.string('id'), type: 'function', function: { name, arguments: given } };
}

export function* readMessages(body: Fields): Sliced<ChatMessage[]> {
  const budget = new JsonBudget();
  const messages: ChatMessage[] = [];
  for (const message of body.objects('messages', 1, MOST_ITEMS) ?? body.missing('messages')) {
    const role = message.oneOf('role', ['system', 'developer', 'user', 'assistant', 'tool']) ?? message.missing('role');
    for (const name of ['function_call', 'audio'])
      if (message.any(name) !== undefined) throw badParameter(message.pathOf(name), 'is not supported');
    const calls: PastCall[] = [];
    for (const call of message.objects('tool_calls', 0, MOST_ITEMS) ?? []) calls.push(yield* callOf(call, budget));
    messages.push({
      role: role === 'developer' ? 'system' : role,
      content:
        contentOf(message) ?? (role === 'assistant' ? (message.string('refusal') ?? '') : message.missing('content')),
      name: message.string('name'),
      // Templates test whether a message has this field, so an empty list is left out.
      tool_calls: calls.length > 0 ? calls : undefined,
      tool_call_id: message.string('tool_call_id'),
      reasoning_content: message.string('reasoning_content'),
    });
    yield;
  }
  return messages;
}
