// Turns a chat into text, with the variables that transformers' apply_chat_template gives a template.

import { messageOf } from '../../base/errors.js';
import { InputError, printable } from '../../io/errors.js';
import { render } from '../template/render.js';
import { type Block, parseTemplate } from '../template/syntax.js';
import { type Dict, fromJson, isList, type Value } from '../template/values.js';

export interface ChatSettings {
  /** Some models have a second template, for chats with tools. */
  readonly templates: { readonly usual: string | undefined; readonly tools: string | undefined };
  /** The texts of `bos_token` and the like. */
  readonly named: Readonly<Record<string, string>>;
}

/** The messages with each list of text parts as one string, or undefined if they have no such list. */
function withPartsJoined(messages: readonly Dict[]): Dict[] | undefined {
  const textOf = (part: Value): Value =>
    part instanceof Map && part.get('type') === 'text' ? part.get('text') : undefined;
  const joined = messages.map((message) => {
    const content = message.get('content');
    if (!isList(content) || !content.every((part) => typeof textOf(part) === 'string')) return message;
    return new Map(message).set('content', content.map(textOf).join('\n'));
  });
  return joined.some((message, i) => message !== messages[i]) ? joined : undefined;
}

export class ChatFormat {
  readonly #settings: ChatSettings;
  /** Each is parsed at its first use, so that a bad one spoils only chats. */
  readonly #parsed = new Map<string, Block>();

  constructor(settings: ChatSettings) {
    this.#settings = settings;
  }

  /** `json` is an object of the template's variables, with `messages` among them. */
  render(json: string): string {
    const { templates, named } = this.#settings;
    const usual = { ...named, tools: null, documents: null, add_generation_prompt: true };
    const variables: Dict = new Map([...Object.entries(usual), ...(fromJson(json) as Dict)]);
    const source = (variables.get('tools') === null ? undefined : templates.tools) ?? templates.usual;
    if (source === undefined) {
      throw new InputError('This model has no chat template. Give it plain text, or use an instruction-tuned model.');
    }
    try {
      return this.#run(source, variables);
    } catch (cause) {
      throw new InputError(`The model's chat template failed: ${printable(messageOf(cause))}`, { cause });
    }
  }

  /** What the template writes after the assistant's answer, which starts with the end of turn. Empty if it cannot say. */
  afterAnswer(): string {
    const answer = 'Answer';
    const messages = [
      { role: 'user', content: 'Question' },
      { role: 'assistant', content: answer },
    ];
    try {
      const parts = this.render(JSON.stringify({ messages, add_generation_prompt: false })).split(answer);
      return parts.length > 1 ? parts[parts.length - 1].trimStart() : '';
    } catch {
      return '';
    }
  }

  #run(source: string, variables: Dict): string {
    const template = this.#parsed.get(source) ?? parseTemplate(source);
    this.#parsed.set(source, template);
    try {
      return render(template, variables);
    } catch (error) {
      // A template for text alone fails where it adds a list of parts to a string.
      const messages = withPartsJoined(variables.get('messages') as Dict[]);
      if (messages === undefined) throw error;
      return render(template, variables.set('messages', messages));
    }
  }
}
