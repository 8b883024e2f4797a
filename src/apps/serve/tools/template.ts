// Learns what a model's chat template does with tools by rendering trial chats, and makes up for what it lacks.

import { InputError } from '../../../io/errors.js';
import type { Tokenizer } from '../../../llm/index.js';
import type { ChatMessage, PastCall } from '../api/messages.js';
import { CallParser, MARKERS } from './parser.js';
import type { Tool } from './request.js';

export interface Dialect {
  /** The special tokens that mark calls, with their texts. */
  readonly markers: ReadonlyMap<number, string>;
  /** What the template does by itself. The rest is written into messages, in the format of Hermes and Qwen. */
  readonly listsTools: boolean;
  readonly writesCalls: boolean;
  readonly writesParallelCalls: boolean;
  readonly writesResults: boolean;
  readonly hasSystemRole: boolean;
  readonly argumentsKey: 'arguments' | 'parameters';
}

interface Chat {
  readonly messages: readonly ChatMessage[];
  readonly tools?: readonly object[];
}

/** Some templates fail on a tool that has no description or no parameters. */
function specificationOf({ name, description = '', parameters = { type: 'object', properties: {} } }: Tool): object {
  return { type: 'function', function: { name, description, parameters } };
}

/** The tokens of a text that continues another, so without the one that starts a sequence. */
export async function encodePlain(tokenizer: Tokenizer, text: string, signal?: AbortSignal): Promise<number[]> {
  const [tokens, around] = await Promise.all([text, ''].map((it) => tokenizer.encode(it, { signal })));
  const before = around.filter((token, at) => tokens[at] === token).length;
  return tokens.slice(before, tokens.length - (around.length - before));
}

async function markersOf(tokenizer: Tokenizer): Promise<Map<number, string>> {
  const markers = new Map<number, string>();
  for (const marker of MARKERS) {
    const hidden = (await encodePlain(tokenizer, marker)).filter((token) => tokenizer.decode([token]) === '');
    for (const token of hidden)
      if (Buffer.from(tokenizer.bytesOf(token)).toString() === marker) markers.set(token, marker);
  }
  return markers;
}

function callsIn(text: string, name: string): number {
  let count = 0;
  const expected = { names: new Set([name]), strict: new Set<string>(), isParallel: true, isJson: false };
  const parser = new CallParser(expected, {
    content() {},
    call: (found) => (count += Number(found === name)),
    arguments() {},
  });
  parser.push(text);
  parser.end();
  return count;
}

async function probe(tokenizer: Tokenizer): Promise<Dialect> {
  const [name, question, mark] = ['trial_function', 'Trial question', 'Trial mark'];
  const parameters = { type: 'object', properties: { a: { type: 'string', description: 'Any' } }, required: ['a'] };
  const tools = [specificationOf({ name, description: mark, parameters, strict: false })];
  const render = async (...messages: ChatMessage[]): Promise<string> => {
    try {
      const tokens = await tokenizer.encodeChat(messages, { tools });
      return Buffer.concat(tokens.map((token) => tokenizer.bytesOf(token))).toString();
    } catch (error) {
      if (error instanceof InputError) return '';
      throw error;
    }
  };
  const user = { role: 'user', content: question };
  const call: PastCall = { id: 'trialcall', type: 'function', function: { name, arguments: { a: 'Trial value' } } };
  const calling = (...calls: PastCall[]) => ({ role: 'assistant', content: '', tool_calls: calls });
  const result = { role: 'tool', content: 'Trial result', tool_call_id: call.id };
  // From the last mention of the question, less the special tokens and the role before a call that has no tag.
  const answerIn = (text: string): string =>
    text.slice(text.lastIndexOf(question)).replace(/^(?:(?!tool_call|TOOL_CALLS)[^{])*(?=\{)/, '');

  const one = answerIn(await render(user, calling(call)));
  const writesCalls = callsIn(one, name) === 1;
  // A template that writes calls in some other format would also tell the model to use that format.
  const isForeign = !writesCalls && one.includes('Trial value');
  return {
    markers: await markersOf(tokenizer),
    listsTools: !isForeign && (await render(user)).includes(mark),
    writesCalls,
    writesParallelCalls: callsIn(answerIn(await render(user, calling(call, call))), name) === 2,
    // One that prints any role as it is would show the model a role that it has never seen.
    writesResults: writesCalls && (await render(user, calling(call), result)).includes(result.content),
    hasSystemRole: (await render({ role: 'system', content: 'Trial system' }, user)).includes('Trial system'),
    argumentsKey: one.includes('"parameters"') ? 'parameters' : 'arguments',
  };
}

const dialects = new WeakMap<Tokenizer, Promise<Dialect>>();

export function dialectOf(tokenizer: Tokenizer): Promise<Dialect> {
  let dialect = dialects.get(tokenizer);
  if (dialect === undefined) {
    dialect = probe(tokenizer);
    dialects.set(tokenizer, dialect);
    dialect.catch(() => dialects.delete(tokenizer));
  }
  return dialect;
}

const joined = (...texts: string[]): string => texts.filter((text) => text !== '').join('\n');

function instructionsFor(tools: readonly object[]): string {
  return joined(
    'You can call these functions:',
    '<tools>',
    ...tools.map((tool) => JSON.stringify(tool)),
    '</tools>',
    'To call one, write its name and its arguments as JSON, in this form:',
    '<tool_call>\n{"name": "the name", "arguments": {"a parameter": "its value"}}\n</tool_call>',
  );
}

/** A chat in which the model sees the tools, the earlier calls and their results, whatever its template can do. */
export function withTools(dialect: Dialect, given: readonly ChatMessage[], list: readonly Tool[] | undefined): Chat {
  const messages: ChatMessage[] = [];
  for (const [at, message] of given.entries()) {
    const { role, content, tool_calls: calls } = message;
    if (calls && !dialect.writesCalls) {
      const texts = calls.map((call) => `<tool_call>\n${JSON.stringify(call.function)}\n</tool_call>`);
      messages.push({ role, content: joined(content, ...texts) });
    } else if (calls && !dialect.writesParallelCalls) {
      for (const [i, call] of calls.entries())
        messages.push({ ...message, content: i ? '' : content, tool_calls: [call] });
    } else if (role === 'tool' && !dialect.writesResults) {
      // Many templates insist that the user and the assistant take turns.
      const earlier = given[at - 1]?.role === 'tool' ? (messages.pop() as ChatMessage).content : '';
      messages.push({
        role: 'user',
        content: `${earlier}${earlier && '\n'}<tool_response>\n${content}\n</tool_response>`,
      });
    } else messages.push(message);
  }
  const tools = list?.map(specificationOf);
  if (tools === undefined || dialect.listsTools) return { messages, tools };
  const [first] = messages;
  const instructions = instructionsFor(tools);
  if (first.role === 'system') messages[0] = { ...first, content: `${first.content}\n\n${instructions}` };
  else if (dialect.hasSystemRole) messages.unshift({ role: 'system', content: instructions });
  else messages[0] = { ...first, content: `${instructions}\n\n${first.content}` };
  return { messages };
}
