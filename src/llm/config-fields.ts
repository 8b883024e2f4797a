// Typed reading of a config's options, which remembers those it has read so that the rest can be refused.

import { isDeepStrictEqual } from 'node:util';
import { isObject } from '../base/json.js';
import { InputError, printable, quoteList } from '../io/errors.js';
import type { JsonObject } from './files.js';

function show(value: unknown): string {
  // Deep nesting would overflow the stack of JSON.stringify.
  const text = JSON.stringify(value, (key, part) => (key !== '' && typeof part === 'object' && part ? '…' : part));
  return printable(text.length > 60 ? `${text.slice(0, 60)}…` : text);
}

/** An option that is null counts as absent, as in transformers. */
export class Fields {
  readonly #path: string;
  readonly #prefix: string;
  readonly #values: JsonObject;
  readonly #read = new Set<string>();

  constructor(path: string, values: JsonObject, prefix = '') {
    this.#path = path;
    this.#values = values;
    this.#prefix = prefix;
  }

  get(key: string): unknown {
    this.#read.add(key);
    return this.#values[key] ?? undefined;
  }

  /** Whether the option is written, even as null. */
  has(key: string): boolean {
    return Object.hasOwn(this.#values, key);
  }

  error(message: string): InputError {
    return new InputError(`${printable(this.#path)}: ${message}`);
  }

  bad(key: string, wanted: string): InputError {
    const value = this.get(key);
    return this.error(
      `${this.#prefix}${key} is ${value === undefined ? 'missing' : show(value)}. It must be ${wanted}.`,
    );
  }

  unsupported(key: string, advice: string): InputError {
    return this.error(`${this.#prefix}${key} is ${show(this.get(key))}, which is not supported. ${advice}`);
  }

  count(key: string, usual: number | undefined, most: number): number {
    const value = this.get(key) ?? usual;
    if (typeof value === 'number' && Number.isInteger(value) && value >= 1 && value <= most) return value;
    throw this.bad(key, `a whole number from 1 to ${most}`);
  }

  positive(key: string, usual?: number): number {
    const value = this.get(key) ?? usual;
    if (typeof value === 'number' && value > 0 && Number.isFinite(value)) return value;
    throw this.bad(key, 'a number above zero');
  }

  flag(key: string, usual: boolean): boolean {
    const value = this.get(key) ?? usual;
    if (typeof value === 'boolean') return value;
    throw this.bad(key, 'true or false');
  }

  /** What the option's text stands for in `choices`. */
  choice<T>(key: string, usual: string | undefined, choices: Readonly<Record<string, T>>): T {
    const value = this.get(key) ?? usual;
    const names = `one of ${Object.keys(choices).join(', ')}`;
    if (typeof value !== 'string') throw this.bad(key, names);
    if (!Object.hasOwn(choices, value)) throw this.unsupported(key, `Use a model with ${names}.`);
    return choices[value];
  }

  /** Undefined if the option is absent or empty. */
  nested(key: string): Fields | undefined {
    const value = this.get(key) ?? {};
    if (!isObject(value)) throw this.bad(key, 'an object');
    return Object.keys(value).length > 0 ? new Fields(this.#path, value, `${this.#prefix}${key}.`) : undefined;
  }

  /** For options of which just one value is supported. */
  require(supported: JsonObject): void {
    for (const [key, value] of Object.entries(supported)) {
      if (isDeepStrictEqual(this.get(key) ?? value, value)) continue;
      throw this.unsupported(key, `Use a model ${value === null ? 'without it' : `where it is ${show(value)}`}.`);
    }
  }

  refuseUnread(harmless: (key: string) => boolean = () => false): void {
    const unknown = Object.keys(this.#values).filter((key) => !this.#read.has(key) && !harmless(key));
    if (unknown.length === 0) return;
    const [noun, pronoun] = unknown.length === 1 ? ['option', 'it'] : ['options', 'them'];
    throw this.error(
      `unknown ${noun} ${quoteList(unknown.map((key) => this.#prefix + key))}. ` +
        `If the model computes the same without ${pronoun}, remove ${pronoun}.`,
    );
  }
}
