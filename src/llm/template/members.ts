// Attributes, subscripts and slices, and the methods of Python's strings, dicts and lists that change nothing.

import { formatBraces } from './formats.js';
import {
  asNumber,
  asText,
  type Callable,
  type Dict,
  equal,
  isList,
  isTrue,
  itemsOf,
  Namespace,
  repr,
  takes,
  tuple,
  typeName,
  type Value,
} from './values.js';

/** Python's white space, which has four separators and U+0085 that JavaScript's lacks, and lacks U+FEFF. */
const SPACE = '\\p{White_Space}\\x1c-\\x1f';
const [IS_SPACE, WORDS] = [new RegExp(`^[${SPACE}]+$`, 'u'), new RegExp(`[^${SPACE}]+`, 'gu')];
// biome-ignore lint/suspicious/noControlCharactersInRegex: Python ends a line at each of these.
const LINE_END = /(\r\n|[\n-\r\x1c-\x1e\x85\u2028\u2029])/;

export function strip(text: string, characters: Value, start = true, end = true): string {
  const goes = (point: string): boolean =>
    characters == null ? IS_SPACE.test(point) : asText(characters).includes(point);
  const firstOf = (part: string): string => [...part.slice(0, 2)][0];
  const lastOf = (part: string): string => [...part.slice(-2)].pop() as string;
  let rest = text;
  while (start && rest && goes(firstOf(rest))) rest = rest.slice(firstOf(rest).length);
  while (end && rest && goes(lastOf(rest))) rest = rest.slice(0, -lastOf(rest).length);
  return rest;
}

function split(text: string, separator: Value, limit: Value = -1n, fromEnd = false): string[] {
  const cuts = asNumber(limit) < 0 ? Infinity : asNumber(limit);
  if (separator === '') throw new RangeError('split was given an empty separator');
  if (fromEnd) {
    const reverse = (part: string): string => [...part].reverse().join('');
    return split(reverse(text), separator && reverse(asText(separator)), limit)
      .map(reverse)
      .reverse();
  }
  if (separator == null) {
    const words = [...text.matchAll(WORDS)];
    const whole = words.slice(0, cuts).map(([word]) => word);
    return cuts < words.length ? [...whole, text.slice(words[cuts].index)] : whole;
  }
  const parts = text.split(asText(separator));
  return cuts < parts.length ? [...parts.slice(0, cuts), parts.slice(cuts).join(asText(separator))] : parts;
}

export function splitLines(text: string, keepEnds = false): string[] {
  const parts = text.split(LINE_END);
  const lines = parts.flatMap((part, i) => (i % 2 === 1 ? [] : part + ((keepEnds && parts[i + 1]) || '')));
  return lines.at(-1) === '' ? lines.slice(0, -1) : lines;
}

export function replace(text: string, old: string, fresh: string, count: Value): string {
  const parts = old === '' ? ['', ...text, ''] : text.split(old);
  const most = count == null || asNumber(count) < 0 ? Infinity : asNumber(count);
  return parts.reduce((joined, part, i) => joined + (i <= most ? fresh : old) + part);
}

export const capitalise = (text: string): string => text.toLowerCase().replace(/^./su, (first) => first.toUpperCase());
export const isLower = (text: string): boolean => /\p{Lowercase}/u.test(text) && !/\p{Uppercase}/u.test(text);
export const isUpper = (text: string): boolean => /\p{Uppercase}/u.test(text) && !/\p{Lowercase}/u.test(text);

/** Python's `sequence[start:stop:step]`. */
export function slice(sequence: Value, start: Value, stop: Value, step?: Value): Value {
  if (typeof sequence === 'string') return (slice([...sequence], start, stop, step) as string[]).join('');
  if (!isList(sequence)) throw new TypeError(`${typeName(sequence)} cannot be sliced`);
  const stride = asNumber(step ?? 1);
  if (stride === 0) throw new RangeError("a slice's step cannot be zero");
  const { length } = sequence;
  const [least, most] = stride > 0 ? [0, length] : [-1, length - 1];
  const place = (bound: Value, usual: number): number =>
    bound == null ? usual : Math.max(least, Math.min(most, asNumber(bound) + (asNumber(bound) < 0 ? length : 0)));
  const [from, to] = [place(start, stride > 0 ? least : most), place(stop, stride > 0 ? most : least)];
  const items = Array.from({ length: Math.ceil((to - from) / stride) }, (_, i) => sequence[from + i * stride]);
  return Object.isFrozen(sequence) ? tuple(items) : items;
}

type Methods<Self> = Readonly<Record<string, (self: Self) => Callable>>;

/** Positions count code points. */
const search = (last: boolean, must: boolean) => (text: string) =>
  takes('sub start end', (part, start, end) => {
    const within = slice(text, start, end) as string;
    const at = last ? within.lastIndexOf(asText(part)) : within.indexOf(asText(part));
    if (at < 0 && must) throw new RangeError(`${repr(part)} was not found`);
    return BigInt(at < 0 ? -1 : [...(slice(text, 0n, start ?? 0n) + within.slice(0, at))].length);
  });

const affix = (method: 'startsWith' | 'endsWith') => (text: string) =>
  takes('affix start end', (choices, start, end) => {
    const within = start === undefined ? text : (slice(text, start, end) as string);
    return (isList(choices) ? choices : [choices]).some((choice) => within[method](asText(choice)));
  });

const partition = (last: boolean) => (text: string) =>
  takes('sep', (separator) => {
    const [before, after] = split(text, separator, 1n, last);
    return tuple(after !== undefined ? [before, separator, after] : last ? ['', '', text] : [text, '', '']);
  });

const pad = (before: (room: number, width: number) => number) => (text: string) =>
  takes('width fillchar', (width, fill = ' ') => {
    const room = Math.max(0, asNumber(width) - [...text].length);
    const left = before(room, asNumber(width));
    return asText(fill).repeat(left) + text + asText(fill).repeat(room - left);
  });

const plain = (body: (text: string) => Value) => (text: string) => takes('', () => body(text));
const matches = (pattern: RegExp) => plain((text) => pattern.test(text));

const STRING_METHODS: Methods<string> = {
  strip: (text) => takes('chars', (characters) => strip(text, characters)),
  lstrip: (text) => takes('chars', (characters) => strip(text, characters, true, false)),
  rstrip: (text) => takes('chars', (characters) => strip(text, characters, false, true)),
  split: (text) => takes('sep maxsplit', (separator, limit) => split(text, separator, limit)),
  rsplit: (text) => takes('sep maxsplit', (separator, limit) => split(text, separator, limit, true)),
  splitlines: (text) => takes('keepends', (keep) => splitLines(text, isTrue(keep))),
  partition: partition(false),
  rpartition: partition(true),
  replace: (text) => takes('old new count', (old, fresh, count) => replace(text, asText(old), asText(fresh), count)),
  removeprefix: (text) =>
    takes('prefix', (part) => (text.startsWith(asText(part)) ? text.slice(asText(part).length) : text)),
  removesuffix: (text) =>
    takes('suffix', (part) => text.slice(0, text.length - (text.endsWith(asText(part)) ? asText(part).length : 0))),
  join: (text) => takes('items', (items) => itemsOf(items).map(asText).join(text)),
  format: (text) => (args, named) => formatBraces(text, args, named),
  startswith: affix('startsWith'),
  endswith: affix('endsWith'),
  find: search(false, false),
  rfind: search(true, false),
  index: search(false, true),
  rindex: search(true, true),
  count: (text) => takes('sub', (part) => BigInt(split(text, part).length - 1)),
  ljust: pad(() => 0),
  rjust: pad((room) => room),
  center: pad((room, width) => (room >> 1) + (room & width & 1)),
  zfill: (text) =>
    takes('width', (width) =>
      text.replace(/^[-+]?/, (sign) => sign + '0'.repeat(Math.max(0, asNumber(width) - [...text].length))),
    ),
  upper: plain((text) => text.toUpperCase()),
  lower: plain((text) => text.toLowerCase()),
  capitalize: plain(capitalise),
  title: plain((text) => text.replace(/\p{Cased}+/gu, capitalise)),
  islower: plain(isLower),
  isupper: plain(isUpper),
  isspace: matches(IS_SPACE),
  isalpha: matches(/^\p{L}+$/u),
  isalnum: matches(/^[\p{L}\p{N}]+$/u),
  isdigit: matches(/^[\p{Nd}²³¹⁰⁴-⁹₀-₉①-⑨]+$/u),
};

const DICT_METHODS: Methods<Dict> = {
  get: (dict) =>
    takes('key default', (key, ...usual) => (dict.has(key) ? dict.get(key) : usual.length > 0 ? usual[0] : null)),
  items: (dict) => takes('', () => [...dict].map(tuple)),
  keys: (dict) => takes('', () => [...dict.keys()]),
  values: (dict) => takes('', () => [...dict.values()]),
  copy: (dict) => takes('', () => new Map(dict)),
};

const LIST_METHODS: Methods<readonly Value[]> = {
  count: (list) => takes('value', (value) => BigInt(list.filter((item) => equal(item, value)).length)),
  index: (list) =>
    takes('value', (value) => {
      const at = list.findIndex((item) => equal(item, value));
      if (at < 0) throw new RangeError(`${repr(value)} is not in the list`);
      return BigInt(at);
    }),
};

function methodOf(object: Value, name: Value): Callable | undefined {
  if (object === undefined) throw new TypeError(`${repr(name)} is read from an undefined value`);
  const from = <Self>(methods: Methods<Self>, self: Self) =>
    typeof name === 'string' && Object.hasOwn(methods, name) ? methods[name](self) : undefined;
  if (typeof object === 'string') return from(STRING_METHODS, object);
  if (isList(object)) return from(LIST_METHODS, object);
  return object instanceof Map && !(object instanceof Namespace) ? from(DICT_METHODS, object) : undefined;
}

/** `object.name` prefers a method to an item. */
export function attribute(object: Value, name: Value): Value {
  return methodOf(object, name) ?? subscript(object, name);
}

/** `object[key]` prefers an item to a method. */
export function subscript(object: Value, key: Value): Value {
  if (object instanceof Map && object.has(key)) return object.get(key);
  if (typeof key === 'bigint' && (typeof object === 'string' || isList(object))) return itemsOf(object).at(Number(key));
  return methodOf(object, key);
}
