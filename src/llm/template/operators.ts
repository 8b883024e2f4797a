// Python's binary operators, and Jinja's tests, which are what follows `is`.

import { formatPercent } from './formats.js';
import { isLower, isUpper } from './members.js';
import {
  asText,
  compare,
  equal,
  isList,
  isNumeric,
  itemsOf,
  Namespace,
  str,
  tuple,
  typeName,
  type Value,
} from './values.js';

function contains(whole: Value, part: Value): boolean {
  return typeof whole === 'string' ? whole.includes(asText(part)) : itemsOf(whole).some((item) => equal(item, part));
}

export const COMPARISONS: Readonly<Record<string, (a: Value, b: Value) => boolean>> = {
  '==': equal,
  '!=': (a, b) => !equal(a, b),
  '<': (a, b) => compare(a, b) < 0,
  '<=': (a, b) => compare(a, b) <= 0,
  '>': (a, b) => compare(a, b) > 0,
  '>=': (a, b) => compare(a, b) >= 0,
  in: (a, b) => contains(b, a),
  'not in': (a, b) => !contains(b, a),
};

const ARITHMETIC: Readonly<Record<string, (a: number, b: number) => number>> = {
  '+': (a, b) => a + b,
  '-': (a, b) => a - b,
  '*': (a, b) => a * b,
  '/': (a, b) => a / b,
  '//': (a, b) => Math.floor(a / b),
  '%': (a, b) => (a % b !== 0 && a < 0 !== b < 0 ? (a % b) + b : a % b),
  '**': (a, b) => a ** b,
};

export function operate(operator: string, a: Value, b: Value): Value {
  if (operator in COMPARISONS) return COMPARISONS[operator](a, b);
  if (operator === '~') return str(a) + str(b);
  if (isNumeric(a) && isNumeric(b)) {
    const result = ARITHMETIC[operator](Number(a), Number(b));
    if (!Number.isFinite(result)) throw new RangeError(`${str(a)} ${operator} ${str(b)} has no finite result`);
    const whole = typeof a !== 'number' && typeof b !== 'number' && operator !== '/' && Number.isInteger(result);
    return whole ? BigInt(result) : result;
  }
  if (operator === '%' && typeof a === 'string') return formatPercent(a, b);
  if (operator === '+' && typeof a === 'string' && typeof b === 'string') return a + b;
  if (operator === '+' && isList(a) && isList(b)) return Object.isFrozen(a) ? tuple([...a, ...b]) : [...a, ...b];
  if (operator === '*') {
    const [sequence, count] = typeof a === 'bigint' ? [b, a] : [a, b];
    const times = Math.max(0, Number(count));
    if (typeof count === 'bigint' && typeof sequence === 'string') return sequence.repeat(times);
    if (typeof count === 'bigint' && isList(sequence)) return Array(times).fill(sequence).flat();
  }
  throw new TypeError(`${operator} does not apply to ${typeName(a)} and ${typeName(b)}`);
}

const isIterable = (value: Value): boolean =>
  value === undefined ||
  typeof value === 'string' ||
  isList(value) ||
  (value instanceof Map && !(value instanceof Namespace));

const TESTS: Readonly<Record<string, (value: Value, other: Value) => boolean>> = {
  ...COMPARISONS,
  ...{ eq: equal, equalto: equal, ne: COMPARISONS['!='], le: COMPARISONS['<='], ge: COMPARISONS['>='] },
  ...{ lt: COMPARISONS['<'], lessthan: COMPARISONS['<'], gt: COMPARISONS['>'], greaterthan: COMPARISONS['>'] },
  defined: (value) => value !== undefined,
  undefined: (value) => value === undefined,
  none: (value) => value === null,
  true: (value) => value === true,
  false: (value) => value === false,
  sameas: (value, other) => value === other,
  boolean: (value) => typeof value === 'boolean',
  integer: (value) => typeof value === 'bigint',
  float: (value) => typeof value === 'number',
  number: isNumeric,
  string: (value) => typeof value === 'string',
  mapping: (value) => value instanceof Map && !(value instanceof Namespace),
  iterable: isIterable,
  sequence: isIterable,
  callable: (value) => typeof value === 'function' || value === undefined,
  lower: (value) => isLower(str(value)),
  upper: (value) => isUpper(str(value)),
  even: (value) => equal(operate('%', value, 2n), 0n),
  odd: (value) => equal(operate('%', value, 2n), 1n),
  divisibleby: (value, other) => equal(operate('%', value, other), 0n),
};

export function passes(name: string, value: Value, other?: Value): boolean {
  if (!Object.hasOwn(TESTS, name)) throw new RangeError(`the test "${name}" is not supported`);
  return TESTS[name](value, other);
}
