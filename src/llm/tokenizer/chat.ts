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

/** The texts of a message's content if it is a list of text parts only, and otherwise undefined. */
function textsOf(content: Value): string[] | undefined {
  if (!isList(content)) return undefined;
  const texts = content.map((part) => (part instanceof Map && part.get('type') === 'text' ? part.get('text') : null));
  return texts.every((text) => typeof text === 'string') ? texts : undefined;
}

/** A copy of the variables in which each content that is a list of text parts is replaced by `contentOf` its texts. */
function withContents(variables: Dict, contentOf: (texts: string[]) => Value): Dict {
  const messages = (variables.get('messages') as Dict[]).map((message) => {
    const texts = textsOf(message.get('content'));
    return texts ? new Map(message).set('content', contentOf(texts)) : message;
  });
  return new Map(variables).set('messages', messages);
}

/**
 * Whether text parts must be joined into one string for this template. A template that was written for plain strings
 * fails on a list of parts, prints it as a Python list, or leaves it out.
 */
function needsPartsJoined(template: Block, variables: Dict): boolean {
  if (!(variables.get('messages') as Dict[]).some((message) => textsOf(message.get('content')))) return false;
  // This private-use character is escaped when a list is printed, so it appears only where the text itself is rendered.
  const mark = '\u{10fffd}';
  const marksShown = (content: Value): number => {
    try {
      const marked = withContents(variables, () => content);
      return render(template, marked).split(mark).length - 1;
    } catch {
      return -1;
    }
  };
  const inParts = marksShown(fromJson(JSON.stringify([{ type: 'text', text: mark }])));
  return inParts < 0 || inParts < marksShown(mark);
}

export class ChatFormat {
  readonly #settings: ChatSettings;
  /** Each template is parsed at its first use, so that a broken one affects only chats. */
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

  /**
   * The text that the template writes after an assistant's answer, which starts with the end-of-turn token. It is empty
   * if that cannot be found.
   */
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
    const isJoined = needsPartsJoined(template, variables);
    return render(template, isJoined ? withContents(variables, (texts) => texts.join('\n')) : variables);
  }
}
