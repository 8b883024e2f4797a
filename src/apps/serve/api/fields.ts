// Reads the fields of a request's JSON, with errors that name them. A field that is null counts as absent.

import { isDeepStrictEqual } from 'node:util';
import { describe } from '../../../base/errors.js';
import { isObject } from '../../../base/json.js';
import { quote } from '../../../io/errors.js';
import { ApiError, badParameter } from '../errors.js';

const MOST_FREE_VALUES = 2 ** 15;

function shown(value: unknown): string {
  return Array.isArray(value) ? `an array of ${value.length}` : isObject(value) ? 'an object' : describe(value);
}

export const isString = (value: unknown): value is string => typeof value === 'string';

export class Fields {
  readonly json: Readonly<Record<string, unknown>>;
  readonly #path: string;
  readonly #read = new Set<string>();

  /** `path` says where the object is in the body, and is empty for the body itself. */
  constructor(json: unknown, path = '') {
    if (!isObject(json)) {
      const problem = `must be an object, not ${shown(json)}`;
      throw path ? badParameter(path, problem) : new ApiError(400, `The body ${problem}.`);
    }
    this.json = json;
    this.#path = path;
  }

  pathOf(name: string): string {
    return this.#path ? `${this.#path}.${name}` : name;
  }

  any(name: string): unknown {
    this.#read.add(name);
    return this.json[name] ?? undefined;
  }

  get<T>(name: string, wanted: string, fits: (value: unknown) => boolean): T | undefined {
    const value = this.any(name);
    if (value === undefined || fits(value)) return value as T | undefined;
    throw badParameter(this.pathOf(name), `must be ${wanted}, not ${shown(value)}`);
  }

  missing(name: string): never {
    throw badParameter(this.pathOf(name), 'is required');
  }

  string(name: string): string | undefined {
    return this.get(name, 'a string', isString);
  }

  boolean(name: string): boolean | undefined {
    return this.get(name, 'true or false', (value) => typeof value === 'boolean');
  }

  number(name: string, least: number, most: number): number | undefined {
    const fits = (value: unknown): boolean => typeof value === 'number' && value >= least && value <= most;
    return this.get(name, `a number from ${least} to ${most}`, fits);
  }

  integer(name: string, least: number, most = Infinity): number | undefined {
    const fits = (value: unknown): boolean =>
      Number.isInteger(value) && Number(value) >= least && Number(value) <= most;
    return this.get(
      name,
      `a whole number${most < Infinity ? ` from ${least} to ${most}` : `, ${least} or more`}`,
      fits,
    );
  }

  oneOf<const T extends string>(name: string, choices: readonly T[]): T | undefined {
    return this.get(name, choices.map(quote).join(' or '), (value) => choices.includes(value as T));
  }

  object(name: string): Fields | undefined {
    const value = this.any(name);
    return value === undefined ? undefined : new Fields(value, this.pathOf(name));
  }

  list(name: string, least: number, most: number): unknown[] | undefined {
    const fits = (value: unknown): boolean => Array.isArray(value) && value.length >= least && value.length <= most;
    return this.get(name, `an array of ${least} to ${most} items`, fits);
  }

  objects(name: string, least: number, most: number): Fields[] | undefined {
    return this.list(name, least, most)?.map((item, at) => new Fields(item, `${this.pathOf(name)}[${at}]`));
  }

  /** For fields of free form, which are copied and turned back into text in one turn of the event loop. */
  checkSizes(...names: string[]): void {
    for (const name of names) {
      const values = [this.json[name]];
      for (const value of values) {
        if (typeof value !== 'object' || value === null) continue;
        const count = values.length + (Array.isArray(value) ? value : Object.keys(value)).length;
        if (count > MOST_FREE_VALUES) throw badParameter(name, `is past the limit of ${MOST_FREE_VALUES} values`);
        values.push(...Object.values(value));
      }
    }
  }

  /** For fields that have no effect on the answer. */
  ignore(...names: string[]): void {
    for (const name of names) this.#read.add(name);
  }

  /** For a field that is not supported, but that clients send with a value that asks for nothing. */
  ignoreIf(name: string, neutral: unknown): void {
    if (isDeepStrictEqual(this.json[name], neutral)) this.ignore(name);
  }

  /** A field that nothing has read would otherwise be ignored in silence. */
  refuseOthers(): void {
    const other = Object.keys(this.json).find((name) => !this.#read.has(name) && this.json[name] !== null);
    if (other === undefined) return;
    const param = this.pathOf(other.slice(0, 100));
    throw new ApiError(400, `The parameter ${quote(param)} is not supported.`, {
      param,
      code: 'unsupported_parameter',
    });
  }
}

export function tokenIds(list: readonly unknown[], param: string, vocabulary: number): number[] {
  const bad = list.findIndex((id) => !(Number.isInteger(id) && Number(id) >= 0 && Number(id) < vocabulary));
  if (bad < 0) return list as number[];
  throw badParameter(param, `has ${shown(list[bad])} at index ${bad}, and token ids are from 0 to ${vocabulary - 1}`);
}

/** A required field that has a text, an array of token ids, or an array of several of those. */
export function readInputs(body: Fields, name: string, most: number, vocabulary: number): (string | number[])[] {
  const isInput = (value: unknown): boolean => isString(value) || (Array.isArray(value) && value.length > 0);
  const wanted = 'a string or an array of token ids';
  const given = body.get<string | unknown[]>(name, `${wanted}, or an array of those`, isInput) ?? body.missing(name);
  if (isString(given)) return [given];
  if (typeof given[0] === 'number') return [tokenIds(given, name, vocabulary)];
  if (given.length > most) throw badParameter(name, `has ${given.length} items, past the limit of ${most}`);
  return given.map((item, at) => {
    if (!isInput(item)) throw badParameter(`${name}[${at}]`, `must be ${wanted}, not ${shown(item)}`);
    return isString(item) ? item : tokenIds(item as unknown[], `${name}[${at}]`, vocabulary);
  });
}
