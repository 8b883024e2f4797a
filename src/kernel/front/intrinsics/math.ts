// Math and Number, as kernels see them.

import { type Division, type Expression, FLOAT_FUNCTIONS, isReal, type Operator } from '../../ir.js';
import { type Builtin, builtin, type Meaning } from '../builder.js';
import { binary, bits, power } from '../operators.js';
import { refuse } from '../source/source.js';
import { isLoose, withHazards } from '../types/notes.js';
import {
  byValue,
  commonType,
  convert,
  convertExactly,
  exactly,
  exactQuotient,
  hazardsAmong,
  literal,
  literalValue,
  lossless,
  operation,
  promote,
} from '../types/types.js';
import { hasElements, lifted } from './vectors.js';

const MANY = 64;

type Rule = (...operands: Expression[]) => Expression;

/** A function of scalars, or of the elements of vectors. */
export function scalarFunction(least: number, most: number, rule: Rule): Builtin {
  const each = builtin(least, (call) => rule(...call.args.map((_, at) => call.scalar(at))), most);
  const { lower } = lifted(each);
  return {
    ...each,
    lower(call) {
      if (most === MANY && call.args.length === 1 && hasElements(call.builder, call.args[0])) {
        refuse('This compares its arguments. To compare the elements of one vector, spread it, as in Math.max(...v).');
      }
      return lower(call);
    },
  };
}

export function real(operator: Operator): Rule {
  return (...operands) => promote(operator, commonType(operands, 'f32'), operands);
}

function rounding(operator: Operator, division?: Division): Rule {
  return (x) => (division && exactQuotient(x, division)) ?? (isReal(x.type) ? lossless(real(operator)(x)) : x);
}

function sameType(operator: Operator): Rule {
  return (x) => promote(operator, commonType([x]), [x]);
}

function extreme(operator: 'min' | 'max'): Rule {
  return (...operands) =>
    operands.reduce((a, b) => {
      const value = byValue(operator, a, b);
      return isLoose(value) ? withHazards(value, hazardsAmong(a, 'f32') | hazardsAmong(b, 'f32')) : value;
    });
}

/** The cast of an open real is kept, so that the value can still be computed in f64 and rounded once. */
function fround(x: Expression): Expression {
  return isLoose(x) ? operation('cast', 'f32', x) : convertExactly(x, 'f32');
}

const RULES: readonly (readonly [name: string, least: number, most: number, rule: Rule])[] = [
  ...FLOAT_FUNCTIONS.map((name) => [name, 1, 1, real(name)] as const),
  ['abs', 1, 1, sameType('abs')],
  ['sign', 1, 1, sameType('sign')],
  ['min', 1, MANY, extreme('min')],
  ['max', 1, MANY, extreme('max')],
  ['floor', 1, 1, rounding('floor', 'floorDiv')],
  ['ceil', 1, 1, rounding('ceil', 'ceilDiv')],
  ['trunc', 1, 1, rounding('trunc', 'quot')],
  ['round', 1, 1, rounding('round')],
  ['pow', 2, 2, power],
  ['atan2', 2, 2, real('atan2')],
  ['hypot', 2, MANY, (...operands) => operands.reduce((a, b) => real('hypot')(a, b))],
  ['fround', 1, 1, fround],
  ['imul', 2, 2, (a, b) => exactly(promote('mul', 'i32', [bits(a), bits(b)]))],
  ['clz32', 1, 1, (x) => operation('clz', 'i32', convert(convert(bits(x), 'u32'), 'i32'))],
];

function folding(name: string, rule: Rule): Rule {
  const fold = Math[name as keyof Math] as (...values: number[]) => number;
  return (...operands) => {
    const values = operands.map(literalValue);
    return values.every((value) => value !== undefined) ? literal(fold(...values)) : rule(...operands);
  };
}

export const MATH: ReadonlyMap<string, Meaning> = new Map<string, Meaning>([
  ...RULES.map(([name, least, most, rule]) => [name, scalarFunction(least, most, folding(name, rule))] as const),
  ...(['E', 'LN10', 'LN2', 'LOG10E', 'LOG2E', 'PI', 'SQRT1_2', 'SQRT2'] as const).map(
    (name) => [name, literal(Math[name])] as const,
  ),
]);

const isNotANumber = builtin(1, (call) => {
  const value = call.builder.hold(call.scalar(0));
  return binary('!==', value, value);
});

export const NUMBER: ReadonlyMap<string, Meaning> = new Map<string, Meaning>([
  ['isNaN', lifted(isNotANumber)],
  [
    'isFinite',
    scalarFunction(1, 1, (x) => binary('<', real('abs')(isReal(x.type) ? x : convert(x, 'f32')), literal(Infinity))),
  ],
  ['NaN', literal(NaN)],
  ['POSITIVE_INFINITY', literal(Infinity)],
  ['NEGATIVE_INFINITY', literal(-Infinity)],
]);
