// Reads a config's options with their types checked, and remembers which were read so that a warning can name the rest.

import { isDeepStrictEqual } from 'node:util';
import { isObject } from '../../base/json.js';
import { InputError, printable } from '../../io/errors.js';
import type { JsonObject } from '../files.js';

export const MOST_LAYERS = 1024;
export const MOST_HEADS = 4096;
export const MOST_WIDTH = 1 << 20;
export const MOST_TOKENS = 1 << 24;

export const GELUS = {
  gelu_new: 'geluTanh',
  gelu_pytorch_tanh: 'geluTanh',
  gelu_fast: 'geluTanh',
  gelu: 'gelu',
} as const;

export function headSizeOf(fields: Fields, hidden: number, heads: number): number {
  if (hidden % heads === 0) return hidden / heads;
  throw fields.error(`the hidden size, ${hidden}, is not a multiple of the ${heads} attention heads.`);
}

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
  readonly #nested: Fields[] = [];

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

  /** Undefined if the option is absent. Without a `length`, any will do. */
  list(
    key: string,
    length: number | undefined,
    what: string,
    suits: (item: unknown) => boolean,
  ): unknown[] | undefined {
    const value = this.get(key);
    if (
      value === undefined ||
      (Array.isArray(value) && value.length === (length ?? value.length) && value.every(suits))
    )
      return value;
    throw this.bad(key, `a list of ${length === undefined ? '' : `${length} `}${what}`);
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
    const fields = this.apart(key);
    if (fields) this.#nested.push(fields);
    return fields;
  }

  /** The same, for options of which any that are not read do not matter. */
  apart(key: string): Fields | undefined {
    const value = this.get(key) ?? {};
    if (!isObject(value)) throw this.bad(key, 'an object');
    if (Object.keys(value).length === 0) return undefined;
    return new Fields(this.#path, value, `${this.#prefix}${key}.`);
  }

  /** Throws unless each of these options is absent or has the one value that is supported. */
  require(supported: JsonObject): void {
    for (const [key, value] of Object.entries(supported)) {
      if (isDeepStrictEqual(this.get(key) ?? value, value)) continue;
      throw this.unsupported(key, `Use a model ${value === null ? 'without it' : `where it is ${show(value)}`}.`);
    }
  }

  /** As `require`, here and in nested options, for those that nothing has read. */
  requireOfUnread(supported: JsonObject): void {
    this.require(Object.fromEntries(Object.entries(supported).filter(([key]) => !this.#read.has(key))));
    for (const fields of this.#nested) fields.requireOfUnread(supported);
  }

  /** The names of the options, nested ones included, that have a value but were never read. */
  unread(harmless: (key: string, value: unknown) => boolean): string[] {
    const own = Object.entries(this.#values)
      .filter(([key, value]) => value !== null && !this.#read.has(key) && !harmless(key, value))
      .map(([key]) => this.#prefix + key);
    return [...own, ...this.#nested.flatMap((fields) => fields.unread(harmless))];
  }
}
