// The meaning of JavaScript's operators on typed values.

import { type Expression, isLong, isReal, type Operator } from '../ir.js';
import { compare } from './comparisons.js';
import { refuse } from './source/source.js';
import { isLongInteger, noted } from './types/notes.js';
import {
  among,
  byValue,
  commonType,
  convert,
  convertExactly,
  exactQuotient,
  hazardsAmong,
  isHugeLiteral,
  isTypedReal,
  join,
  literal,
  literalValue,
  lossless,
  operation,
  promote,
  refuseHugeLiteral,
} from './types/types.js';

/**
 * Expressions of only literals are folded as JavaScript would evaluate them, since a bundler may already have done so.
 */
const FOLD: Readonly<Record<string, (a: number, b: number) => number | boolean>> = {
  '+': (a, b) => a + b,
  '-': (a, b) => a - b,
  '*': (a, b) => a * b,
  '/': (a, b) => a / b,
  '%': (a, b) => a % b,
  '**': (a, b) => a ** b,
  '&': (a, b) => a & b,
  '|': (a, b) => a | b,
  '^': (a, b) => a ^ b,
  '<<': (a, b) => a << b,
  '>>': (a, b) => a >> b,
  '>>>': (a, b) => a >>> b,
  '<': (a, b) => a < b,
  '<=': (a, b) => a <= b,
  '>': (a, b) => a > b,
  '>=': (a, b) => a >= b,
  '==': (a, b) => a === b,
  '===': (a, b) => a === b,
  '!=': (a, b) => a !== b,
  '!==': (a, b) => a !== b,
};

const ARITHMETIC: Readonly<Record<string, Operator>> = { '+': 'add', '-': 'sub', '*': 'mul' };
const BITWISE: Readonly<Record<string, Operator>> = { '&': 'bitAnd', '|': 'bitOr', '^': 'bitXor' };

function known(expression: Expression): number | undefined {
  return expression.kind === 'constant' && expression.type === 'bool'
    ? Number(expression.value)
    : literalValue(expression);
}

/** The operand of a bitwise operator. As in JavaScript, a float is truncated and then wraps to 32 bits. */
export function bits(value: Expression): Expression {
  if (!isReal(value.type)) return value;
  if (literalValue(value) !== undefined) return literal((literalValue(value) as number) | 0);
  const quotient = exactQuotient(value, 'quot');
  if (quotient) return quotient;
  // Each step is exact, and an infinity ends as NaN, which converts to 0.
  const whole = lossless(promote('trunc', value.type, [value]));
  const turns = lossless(promote('round', value.type, [lossless(binary('*', whole, literal(2 ** -32)))]));
  return convert(lossless(binary('-', whole, lossless(binary('*', turns, literal(2 ** 32))))), 'i32');
}

function bitwise(symbol: string, a: Expression, b: Expression): Expression {
  if (symbol === '|' && literalValue(b) === 0) return convertExactly(a, a.type === 'u32' ? 'i32' : join(a.type, 'i32'));
  const type = commonType([a, b]);
  // A masked index stays an index. But one that is combined with a u32 is taken to be a hash, and becomes u32.
  const hash = type === 'index' && [a, b].some((it) => it.type === 'u32');
  return promote(BITWISE[symbol], hash ? 'u32' : type, [a, b]);
}

function shift(symbol: string, value: Expression, count: Expression): Expression {
  let type = join(value.type, 'i32');
  if (literalValue(value) !== undefined) type = isLong(count.type) ? join(type, count.type) : type;
  if (symbol === '>>>') type = isLong(type) ? 'u64' : 'u32';
  if (literalValue(count) === 0) return convertExactly(value, type);
  return operation(symbol === '<<' ? 'shl' : 'shr', type, convert(value, type), convert(count, 'i32'));
}

/** `2n ** 60n` is how large constants are written, so it must not become a float. */
function bigintPower(a: Expression, b: Expression): Expression | undefined {
  if (a.kind !== 'constant' || b.kind !== 'constant') return undefined;
  if (typeof a.value !== 'bigint' || typeof b.value !== 'bigint') return undefined;
  if (b.value < 0n || b.value > 64n) refuse(`The exponent is ${b.value}n. Use 0n to 64n, or floats.`);
  return literal(a.value ** b.value);
}

/** A GPU's `pow` can be just below an integer that it should equal, and a cast would then truncate it to one less. */
export function power(a: Expression, b: Expression): Expression {
  const value = promote('pow', commonType([a, b], 'f32'), [a, b]);
  if (isReal(a.type) || isReal(b.type)) return value;
  const [isWhole, rounded] = [binary('>=', b, literal(0)), promote('round', 'f32', [value])];
  if (isWhole.kind === 'constant') return isWhole.value ? rounded : value;
  return select(isWhole, rounded, value);
}

export function binary(symbol: string, a: Expression, b: Expression): Expression {
  if (!Object.hasOwn(FOLD, symbol)) refuse(`Kernels have no ${symbol} operator. They hold only numbers and arrays.`);
  const [x, y] = [known(a), known(b)];
  if (x !== undefined && y !== undefined) return literal(FOLD[symbol](x, y));
  if (/^[-+*%&|^]$/.test(symbol)) {
    if (isLongInteger(a) && isHugeLiteral(b)) refuseHugeLiteral(b);
    if (isLongInteger(b) && isHugeLiteral(a)) refuseHugeLiteral(a);
  }
  switch (symbol) {
    case '+':
    case '-':
    case '*':
      return promote(ARITHMETIC[symbol], commonType([a, b]), [a, b]);
    case '/':
      return promote('div', commonType([a, b], 'f32'), [a, b]);
    case '**':
      return bigintPower(a, b) ?? power(a, b);
    case '%':
      return byValue('rem', a, b);
    case '&':
    case '|':
    case '^':
      return bitwise(symbol, bits(a), bits(b));
    case '<<':
    case '>>':
    case '>>>':
      return shift(symbol, bits(a), bits(b));
    case '<':
      return compare('lt', a, b);
    case '<=':
      return compare('le', a, b);
    case '>':
      return compare('lt', b, a);
    case '>=':
      return compare('le', b, a);
    default:
      return compare(symbol.startsWith('=') ? 'eq' : 'ne', a, b);
  }
}

export function not(value: Expression): Expression {
  const test = convert(value, 'bool');
  if (test.kind === 'constant') return literal(!test.value);
  return test.kind === 'operation' && test.operator === 'not' ? test.operands[0] : operation('not', 'bool', test);
}

/** Whether all the conditions hold. Each is evaluated only if those before it do. */
export function all(...conditions: Expression[]): Expression {
  return conditions.reduce((a, b) => {
    if (a.kind === 'constant') return a.value ? b : a;
    if (b.kind === 'constant') return b.value ? a : b;
    return operation('and', 'bool', a, b);
  });
}

export function unary(symbol: string, value: Expression): Expression {
  const number = known(value);
  switch (symbol) {
    case '+':
      return value.type === 'bool' ? binary('+', value, literal(0)) : value;
    case '-':
      if (number !== undefined) return literal(-number);
      // The least i64 is written as the negation of a u64.
      if (value.kind === 'constant' && (value.type === 'i64' || value.value === 2n ** 63n)) {
        return literal(BigInt.asIntN(64, -BigInt(value.value)));
      }
      return promote('neg', commonType([value]), [value]);
    case '~':
      return binary('^', value, literal(-1));
    default:
      return refuse(`Kernels have no ${symbol} operator. Types are fixed at compile time.`);
  }
}

export function select(test: Expression, yes: Expression, no: Expression): Expression {
  const type = join(yes.type, no.type);
  const choice = operation('select', type, test, among(yes, type), among(no, type));
  const loose = type === 'f32' && !isTypedReal(yes) && !isTypedReal(no);
  const hazards = hazardsAmong(yes, type) | hazardsAmong(no, type);
  return loose || hazards ? noted(choice, { loose, hazards }) : choice;
}
