// Finds tool calls in a model's text as it arrives. The result does not depend on how the text is cut into pieces.
//
//   <tool_call>{"name": "f", "arguments": {…}}</tool_call>     Hermes, Qwen, SmolLM
//   {"name": "f", "parameters": {…}}; …                        Llama 3, at the start of the answer or after <|python_tag|>
//   [TOOL_CALLS][{"name": "f", "arguments": {…}}, …]           Mistral; Phi-4 has <|tool_call|>
//   [TOOL_CALLS]f[CALL_ID]…[ARGS]{…}                           Mistral since Small 3.2
//
// A call is reported once its name and the start of its arguments have come. Text that fails before that is content.

import { tryJson } from '../../../base/json.js';

/** What opens a group of calls, and what may close it. */
const TAGS: readonly (readonly [open: string, close?: string])[] = [
  ['<tool_call>', '</tool_call>'],
  ['<|tool_call|>', '<|/tool_call|>'],
  ['<|python_tag|>'],
  ['[TOOL_CALLS]'],
];
const [CALL_ID, ARGS] = ['[CALL_ID]', '[ARGS]'];
/** Some tokenizers have these as special tokens, which the text of a piece leaves out. */
export const MARKERS = [...TAGS.flat(), CALL_ID, ARGS] as readonly string[];

export interface Expected {
  /** JSON with no tag before it is a call only if it has one of these names. */
  readonly names: ReadonlySet<string>;
  /** A call of one of these tools is dropped at its name, for the caller to generate again under its schema. */
  readonly strict: ReadonlySet<string>;
  /** If not, calls after the first are left out. */
  readonly isParallel: boolean;
  /** The whole answer is JSON, so a tag in it is part of a string. */
  readonly isJson: boolean;
}

export interface Listener {
  content(text: string): void;
  call(name: string): void;
  /** More of the last call's arguments. */
  arguments(text: string): void;
}

/** A step of the parser, which yields when it needs more text. */
type Parsing<T = void> = Generator<void, T, void>;

export class CallParser {
  /** All the text so far, less the calls that were dropped. */
  written = '';
  /** The strict tool whose call was just dropped. The next text must be a call of it, as JSON. */
  awaited: string | undefined;
  readonly #expected: Expected;
  readonly #listener: Listener;
  readonly #steps = this.#answer();
  #unread = '';
  /** Text that has been read, and that is content unless a call comes of it. */
  #held = '';
  #hasEnded = false;
  #calls = 0;

  constructor(expected: Expected, listener: Listener) {
    this.#expected = expected;
    this.#listener = listener;
  }

  push(text: string): void {
    this.written += text;
    this.#unread += text;
    this.#steps.next();
  }

  end(): void {
    this.#hasEnded = true;
    this.#steps.next();
  }

  *#answer(): Parsing {
    yield* this.#group(true);
    while ((yield* this.#peek()) !== undefined) {
      const tag = this.#expected.isJson ? undefined : yield* this.#tag();
      if (tag) {
        this.#read(tag[0].length);
        const hasCalls = yield* this.#group(false);
        if (hasCalls && tag[1] && (yield* this.#take(tag[1]))) this.#held = '';
      } else if (/\s/.test(this.#unread[0])) {
        // Space is held, since it is not content if it only sets a call apart.
        yield* this.#space();
      } else {
        this.#read(/^.[^\s<[]*/s.exec(this.#unread)?.[0].length ?? 1);
        this.#release();
      }
    }
    if (this.#calls === 0 || this.#held.trim() !== '') this.#release();
  }

  /** The tag that comes next, if any. It is not read. */
  *#tag(): Parsing<(typeof TAGS)[number] | undefined> {
    for (const tag of TAGS) if (yield* this.#sees(tag[0])) return tag;
    return undefined;
  }

  /** One call or several, in an array or not. Says whether there were any. */
  *#group(isBare: boolean): Parsing<boolean> {
    const before = this.#calls;
    yield* this.#space();
    const isArray = !(yield* this.#tag()) && (yield* this.#take('['));
    for (yield* this.#space(); yield* this.#call(isBare); yield* this.#space()) {
      yield* this.#space();
      const isClosed = isArray && (yield* this.#take(']'));
      const goesOn = !isClosed && ((yield* this.#take(',')) || (yield* this.#take(';')) || (yield* this.#sees('{')));
      this.#held = '';
      if (!goesOn) break;
    }
    if (this.#calls > before) yield* this.#space();
    return this.#calls > before;
  }

  *#call(isBare: boolean): Parsing<boolean> {
    const start = this.#held.length;
    const isObject = (yield* this.#peek()) === '{';
    const result = isObject ? yield* this.#object(isBare, true) : !isBare && (yield* this.#named());
    if (typeof result === 'boolean') return result;
    this.written = this.written.slice(0, this.written.length - this.#unread.length - (this.#held.length - start));
    [this.#held, this.#unread, this.awaited] = ['', '', result];
    yield* this.#space();
    this.awaited = undefined;
    return (yield* this.#object(false, false)) === true;
  }

  /** A call as a JSON object. Gives whether it was one, or the name of a strict tool. */
  *#object(isBare: boolean, dropsStrict: boolean): Parsing<boolean | string> {
    let name: string | undefined;
    let early: string | undefined;
    let isReported = false;
    for (let more = yield* this.#take('{'); more; more = yield* this.#take(',')) {
      yield* this.#space();
      if ((yield* this.#peek()) !== '"') break;
      const key = tryJson(yield* this.#value());
      yield* this.#space();
      if (!(yield* this.#take(':'))) break;
      yield* this.#space();
      const isArguments = key === 'arguments' || key === 'parameters';
      if (isReported) yield* this.#value();
      else if (isArguments && name !== undefined) {
        yield* this.#arguments(name);
        isReported = true;
      } else if (isArguments) early = yield* this.#value();
      else if (key === 'name') {
        const value = tryJson(yield* this.#value());
        if (typeof value !== 'string' || (isBare && !this.#expected.names.has(value))) return false;
        if (dropsStrict && this.#isStrict(value)) return value;
        name = value;
      } else if (isBare && key !== 'type' && key !== 'id') return false;
      else yield* this.#value();
      yield* this.#space();
    }
    const isClosed = yield* this.#take('}');
    if (isReported) return true;
    if (!isClosed || name === undefined || (isBare && early === undefined)) return false;
    this.#report(name)(unquoted(early));
    return true;
  }

  /** A call as a name, and then its arguments after a marker. */
  *#named(): Parsing<boolean | string> {
    const name = yield* this.#run(/^[\w.:/-]*/);
    if (yield* this.#take(CALL_ID)) yield* this.#run(/^\w*/);
    if (name === '' || !(yield* this.#take(ARGS))) return false;
    if (this.#isStrict(name)) return name;
    yield* this.#space();
    yield* this.#arguments(name);
    return true;
  }

  *#arguments(name: string): Parsing {
    const isObject = (yield* this.#peek()) === '{';
    const emit = this.#report(name);
    if (isObject) yield* this.#value(emit);
    else emit(unquoted(yield* this.#value()));
  }

  #isStrict(name: string): boolean {
    return this.#expected.strict.has(name) && (this.#expected.isParallel || this.#calls === 0);
  }

  /** Gives the function that takes the call's arguments. */
  #report(name: string): (text: string) => void {
    if (this.#calls++ > 0 && !this.#expected.isParallel) return () => {};
    this.#listener.call(name);
    return (text) => this.#listener.arguments(text);
  }

  /** A JSON value, as far as quotes and brackets show. A tag outside its strings ends one that is never closed. */
  *#value(emit?: (text: string) => void): Parsing<string> {
    let [value, depth, inString, isEscaped, isDone] = ['', 0, false, false, false];
    while (!isDone && (yield* this.#peek()) !== undefined) {
      let count = 0;
      for (; !isDone && count < this.#unread.length; count++) {
        const character = this.#unread[count];
        if (isEscaped) isEscaped = false;
        else if (inString && character === '\\') isEscaped = true;
        else if (character === '"') inString = !inString;
        else if (inString) continue;
        else if (character === '<' || (depth === 0 && ',}]'.includes(character))) {
          isDone = true;
          break;
        } else if ('{['.includes(character)) depth++;
        else if ('}]'.includes(character)) depth--;
        isDone = depth === 0 && !inString && '"}]'.includes(character);
      }
      const text = this.#read(count);
      value += text;
      if (text !== '') emit?.(text);
    }
    return value;
  }

  /** The next character, or undefined at the end. */
  *#peek(): Parsing<string | undefined> {
    while (this.#unread === '' && !this.#hasEnded) yield;
    return this.#unread[0];
  }

  *#sees(literal: string): Parsing<boolean> {
    while (this.#unread.length < literal.length && literal.startsWith(this.#unread) && !this.#hasEnded) yield;
    return this.#unread.startsWith(literal);
  }

  /** Reads `literal` if it comes next. */
  *#take(literal: string): Parsing<boolean> {
    return (yield* this.#sees(literal)) && this.#read(literal.length) !== '';
  }

  /** Reads as many characters of a class as come next. */
  *#run(pattern: RegExp): Parsing<string> {
    let run = '';
    while ((yield* this.#peek()) !== undefined) {
      run += this.#read(pattern.exec(this.#unread)?.[0].length ?? 0);
      if (this.#unread !== '') break;
    }
    return run;
  }

  #space(): Parsing<string> {
    return this.#run(/^\s*/);
  }

  #read(count: number): string {
    const text = this.#unread.slice(0, count);
    this.#unread = this.#unread.slice(count);
    this.#held += text;
    return text;
  }

  #release(): void {
    if (this.#held !== '') this.#listener.content(this.#held);
    this.#held = '';
  }
}

/** Some models write their arguments as a string of JSON, and some write none. */
function unquoted(json = ''): string {
  const value = tryJson(json);
  return (typeof value === 'string' ? value : value === null ? '' : json) || '{}';
}
