// The filters and global functions that transformers gives a chat template.

import { fixed, formatPercent, strftime, toJson } from './formats.js';
import { attribute, capitalise, replace, slice, splitLines, strip, subscript } from './members.js';
import { operate, passes } from './operators.js';
import {
  asNumber,
  asText,
  type Callable,
  compare,
  type Dict,
  equal,
  isNumeric,
  isTrue,
  itemsOf,
  Namespace,
  str,
  takes,
  tuple,
  type Value,
} from './values.js';

/** The limit of Jinja's sandbox. */
const LONGEST_RANGE = 100_000;

/** Follows a path such as "function.name". */
function pick(item: Value, path: Value): Value {
  if (path == null) return item;
  return str(path)
    .split('.')
    .reduce<Value>((value, key) => subscript(value, /^\d+$/.test(key) ? BigInt(key) : key), item);
}

function keyOf(item: Value, caseSensitive: Value, path: Value): Value {
  const key = pick(item, path);
  return typeof key === 'string' && !isTrue(caseSensitive) ? key.toLowerCase() : key;
}

function sorted(items: Value, reverse: Value, caseSensitive: Value, path: Value): Value[] {
  const keyed = itemsOf(items).map((item) => ({ item, key: keyOf(item, caseSensitive, path) }));
  return keyed.sort((a, b) => (isTrue(reverse) ? -1 : 1) * compare(a.key, b.key)).map(({ item }) => item);
}

const pairsOf = (dict: Value): Value => (dict === undefined ? [] : call(attribute(dict, 'items'), []));

const extreme = (highest: boolean): Callable =>
  takes('value case_sensitive attribute', (items, exact, path) => sorted(items, highest, exact, path)[0]);

const selection =
  (wanted: boolean, byAttribute: boolean): Callable =>
  ([items, ...args]) => {
    const [path, test, other] = byAttribute ? args : [null, ...args];
    const holds = (value: Value): boolean => (test === undefined ? isTrue(value) : passes(asText(test), value, other));
    return itemsOf(items ?? []).filter((item) => holds(pick(item, path)) === wanted);
  };

function numberOf(value: Value): number | undefined {
  if (isNumeric(value)) return Number(value);
  return typeof value === 'string' && /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i.test(value)
    ? Number(value)
    : undefined;
}

const ENTITIES: Readonly<Record<string, string>> = {
  '&': '&amp;',
  '<': '&lt;',
  '>': '&gt;',
  '"': '&#34;',
  "'": '&#39;',
};
const ofText = (body: (text: string) => Value): Callable => takes('value', (value) => body(str(value)));
const ofItems = (body: (items: readonly Value[]) => Value): Callable => takes('value', (value) => body(itemsOf(value)));

const FILTERS: Readonly<Record<string, Callable>> = {
  tojson: toJson,
  default: takes('value default_value boolean', (value, usual = '', orFalse) =>
    value === undefined || (isTrue(orFalse) && !isTrue(value)) ? usual : value,
  ),
  string: ofText((text) => text),
  safe: ofText((text) => text),
  escape: ofText((text) => text.replace(/[&<>"']/g, (character) => ENTITIES[character])),
  upper: ofText((text) => text.toUpperCase()),
  lower: ofText((text) => text.toLowerCase()),
  capitalize: ofText(capitalise),
  title: ofText((text) => text.replace(/[^-\s({[<]+/g, capitalise)),
  wordcount: ofText((text) => BigInt(text.match(/[\p{L}\p{N}_]+/gu)?.length ?? 0)),
  trim: takes('value chars', (value, characters) => strip(str(value), characters)),
  center: takes('value width', (value, width = 80n) => call(attribute(str(value), 'center'), [width])),
  replace: takes('value old new count', (value, old, fresh, count) => replace(str(value), str(old), str(fresh), count)),
  format: ([value, ...args], named) => formatPercent(str(value), named.size > 0 ? named : tuple(args)),
  indent: takes('value width first blank', (value, width = 4n, first, blank) => {
    const margin = typeof width === 'string' ? width : ' '.repeat(asNumber(width));
    const lines = splitLines(`${asText(value)}\n`);
    return lines.map((line, i) => (isTrue(i === 0 ? first : line || blank) ? margin + line : line)).join('\n');
  }),
  truncate: takes('value length killwords end leeway', (value, length = 255n, midWord, end = '...', leeway = 5n) => {
    if (itemsOf(value).length <= asNumber(length) + asNumber(leeway)) return value;
    const kept = asText(slice(value, 0n, asNumber(length) - itemsOf(end).length));
    return (isTrue(midWord) ? kept : kept.replace(/ [^ ]*$/, '')) + asText(end);
  }),
  int: takes('value default', (value, usual = 0n) => {
    const number = numberOf(value);
    return number === undefined ? usual : BigInt(Math.trunc(number));
  }),
  float: takes('value default', (value, usual = 0) => numberOf(value) ?? usual),
  abs: takes('value', (value) => (asNumber(value) < 0 ? operate('-', 0n, value) : value)),
  round: takes('value precision method', (value, digits = 0n, method = 'common') => {
    const scale = 10 ** asNumber(digits);
    if (method === 'ceil' || method === 'floor') return Math[method](asNumber(value) * scale) / scale;
    return typeof value === 'bigint' && scale >= 1 ? value : Number(fixed(asNumber(value), asNumber(digits)));
  }),
  length: ofItems((items) => BigInt(items.length)),
  list: ofItems((items) => [...items]),
  first: ofItems((items) => items[0]),
  last: ofItems((items) => items.at(-1)),
  reverse: takes('value', (value) => slice(typeof value === 'string' ? value : itemsOf(value), null, null, -1n)),
  items: takes('value', pairsOf),
  join: takes('value d attribute', (items, glue, path) =>
    itemsOf(items)
      .map((item) => str(pick(item, path)))
      .join(str(glue)),
  ),
  sum: takes('value attribute start', (items, path, start = 0n) =>
    itemsOf(items).reduce((sum, item) => operate('+', sum, pick(item, path)), start),
  ),
  min: extreme(false),
  max: extreme(true),
  sort: takes('value reverse case_sensitive attribute', sorted),
  dictsort: takes('value case_sensitive by reverse', (dict, exact, by, reverse) =>
    sorted(pairsOf(dict), reverse, exact, by === 'value' ? 1n : 0n),
  ),
  unique: takes('value case_sensitive attribute', (items, exact, path) => {
    const keys = itemsOf(items).map((item) => keyOf(item, exact, path));
    return itemsOf(items).filter((_, i) => keys.findIndex((key) => equal(key, keys[i])) === i);
  }),
  select: selection(true, false),
  reject: selection(false, false),
  selectattr: selection(true, true),
  rejectattr: selection(false, true),
  map: ([items, name, ...args], named) =>
    itemsOf(items ?? []).map((item) => {
      if (name !== undefined) return filterOf(asText(name))([item, ...args], named);
      const value = pick(item, named.get('attribute'));
      return value === undefined ? named.get('default') : value;
    }),
};

const ALIASES: Readonly<Record<string, string>> = { count: 'length', d: 'default', e: 'escape' };

export function filterOf(written: string): Callable {
  const name = Object.hasOwn(ALIASES, written) ? ALIASES[written] : written;
  if (!Object.hasOwn(FILTERS, name)) throw new RangeError(`the filter "${name}" is not supported`);
  return FILTERS[name];
}

function call(callee: Value, args: readonly Value[]): Value {
  if (typeof callee !== 'function') throw new TypeError('a dict was expected');
  return callee(args, new Map());
}

function entriesOf([source]: readonly Value[], named: Dict): [Value, Value][] {
  return [...(source instanceof Map ? source : (itemsOf(source).map(itemsOf) as [Value, Value][])), ...named];
}

export const GLOBALS: Readonly<Record<string, Value>> = {
  ...{ true: true, false: false, none: null, True: true, False: false, None: null },
  dict: (args, named) => new Map(entriesOf(args, named)),
  namespace: (args, named) => new Namespace(entriesOf(args, named)),
  range: takes('start stop step', (...args) => {
    const [start, stop, step = 1] = (args.length === 1 ? [0, ...args] : args).map(asNumber);
    const length = Math.ceil((stop - start) / step);
    if (!(length <= LONGEST_RANGE)) throw new RangeError(`a range may have at most ${LONGEST_RANGE} numbers`);
    return Array.from({ length }, (_, i) => BigInt(start + i * step));
  }),
  joiner: takes('sep', (separator = ', ') => {
    let calls = 0;
    return () => (calls++ > 0 ? separator : '');
  }),
  strftime_now: takes('format', (format) => strftime(new Date(), asText(format))),
  raise_exception: takes('message', (message) => {
    throw new Error(str(message));
  }),
};
