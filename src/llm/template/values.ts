// The values of a chat template, which behave as Python's do: how they print, compare and iterate.

/**
 * A bigint is Python's int and a number its float. A frozen array is a tuple, a Map is a dict, null is None, and undefined
 * is Jinja's Undefined.
 */
export type Value = string | bigint | number | boolean | null | undefined | readonly Value[] | Dict | Callable;
export type Dict = Map<Value, Value>;
export type Callable = (args: readonly Value[], named: Dict) => Value;

/** The one kind of value whose attributes a template may set. */
export class Namespace extends Map<Value, Value> {}

export const tuple = (items: readonly Value[]): readonly Value[] => Object.freeze([...items]);
export const isList = (value: Value): value is readonly Value[] => Array.isArray(value);
export const isNumeric = (value: Value): value is bigint | number | boolean =>
  typeof value === 'bigint' || typeof value === 'number' || typeof value === 'boolean';

export function fromJson(json: string): Value {
  return JSON.parse(json, (_, value) => {
    if (Number.isSafeInteger(value)) return BigInt(value);
    return typeof value === 'object' && value && !Array.isArray(value) ? new Map(Object.entries(value)) : value;
  });
}

export function typeName(value: Value): string {
  if (isList(value)) return 'a list';
  if (value instanceof Map) return 'a dict';
  if (isNumeric(value)) return 'a number';
  return value === null ? 'None' : value === undefined ? 'an undefined value' : `a ${typeof value}`;
}

export function asText(value: Value): string {
  if (typeof value !== 'string') throw new TypeError(`a string was expected, not ${typeName(value)}`);
  return value;
}

export function asNumber(value: Value): number {
  if (!isNumeric(value)) throw new TypeError(`a number was expected, not ${typeName(value)}`);
  return Number(value);
}

/** A function with these parameters, which a call may fill by position or by name. */
export function takes(names: string, body: (...args: Value[]) => Value): Callable {
  const parameters = names.split(' ').filter(Boolean);
  return (args, named) => {
    if (args.length > parameters.length) throw new TypeError(`a call has more arguments than (${parameters})`);
    const all = [...args];
    for (const [name, value] of named) {
      if (!parameters.includes(name as string)) throw new TypeError(`a call has the unknown argument ${name}`);
      all[parameters.indexOf(name as string)] = value;
    }
    return body(...all);
  };
}

export function isTrue(value: Value): boolean {
  return isList(value) ? value.length > 0 : value instanceof Map ? value.size > 0 : Boolean(value);
}

/** What a loop goes through. Strings are made of code points. */
export function itemsOf(value: Value): readonly Value[] {
  if (isList(value)) return value;
  if (typeof value === 'string') return [...value];
  if (value instanceof Map) return [...value.keys()];
  if (value === undefined) return [];
  throw new TypeError(`${typeName(value)} has no items`);
}

export function equal(a: Value, b: Value): boolean {
  if (isNumeric(a) && isNumeric(b)) return Number(a) === Number(b);
  if (isList(a) && isList(b)) return a.length === b.length && a.every((item, i) => equal(item, b[i]));
  if (a instanceof Map && b instanceof Map) return a.size === b.size && [...a].every(([k, v]) => equal(v, b.get(k)));
  return a === b;
}

/** Negative if `a` comes first. */
export function compare(a: Value, b: Value): number {
  if (isNumeric(a) && isNumeric(b)) return Number(a) - Number(b);
  // UTF-8 sorts as code points do, and UTF-16 does not.
  if (typeof a === 'string' && typeof b === 'string') return Buffer.compare(Buffer.from(a), Buffer.from(b));
  if (!isList(a) || !isList(b)) throw new TypeError(`${typeName(a)} cannot be compared with ${typeName(b)}`);
  const at = a.findIndex((item, i) => i < b.length && !equal(item, b[i]));
  return at < 0 ? a.length - b.length : compare(a[at], b[at]);
}

/** Python writes at least two digits in an exponent. */
export const padExponent = (text: string): string => text.replace(/(?<=e[-+])\d$/, '0$&');

function floatText(value: number): string {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? 'nan' : value > 0 ? 'inf' : '-inf';
  if (value !== 0 && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e16)) return padExponent(value.toExponential());
  return Object.is(value, -0) ? '-0.0' : Number.isInteger(value) ? value.toFixed(1) : String(value);
}

const ESCAPES: Readonly<Record<string, string>> = { '\n': '\\n', '\r': '\\r', '\t': '\\t', '\\': '\\\\' };

function quoted(text: string): string {
  const mark = text.includes("'") && !text.includes('"') ? '"' : "'";
  const escaped = text.replace(/(?! )[\p{C}\p{Z}\\]/gu, (character) => {
    const hex = (character.codePointAt(0) as number).toString(16);
    const [letter, digits] = hex.length <= 2 ? ['x', 2] : hex.length <= 4 ? ['u', 4] : ['U', 8];
    return ESCAPES[character] ?? `\\${letter}${hex.padStart(digits, '0')}`;
  });
  return mark + escaped.replaceAll(mark, `\\${mark}`) + mark;
}

export function repr(value: Value): string {
  if (typeof value === 'string') return quoted(value);
  if (typeof value === 'number') return floatText(value);
  if (typeof value === 'boolean') return value ? 'True' : 'False';
  if (typeof value === 'function') return '<function>';
  if (value instanceof Map) return `{${[...value].map(([key, item]) => `${repr(key)}: ${repr(item)}`).join(', ')}}`;
  if (!isList(value)) return value === null ? 'None' : value === undefined ? 'Undefined' : String(value);
  const items = value.map(repr).join(', ');
  return Object.isFrozen(value) ? `(${items}${value.length === 1 ? ',' : ''})` : `[${items}]`;
}

export const str = (value: Value): string =>
  typeof value === 'string' ? value : value === undefined ? '' : repr(value);
