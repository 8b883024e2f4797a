// Float arithmetic, in every format. An approximate instruction gives the correctly rounded result, or nearly.

import { divideExact, fma, fmaExact, multiplyExact, sqrtExact } from '../arithmetic/exact.js';
import * as floats from '../arithmetic/floats.js';
import { Rounding, sumFor } from '../arithmetic/rounding.js';
import type { Type } from '../syntax/values.js';
import type { Writer } from '../translate/writer.js';
import { isPacked, takeRounding, valuesOf, wordsOf } from './formats.js';
import type { Family, Translate } from './table.js';

type Helper = (...words: number[]) => number;
/** Prints the result as a double. For f64 that is rounded as asked, and otherwise it is fit to be rounded again. */
type Formula = (w: Writer, values: readonly string[], rounding: Rounding, type: Type) => string;

/** `plain` has the helpers for f32 and f64 with no modifier but `.rn`. */
function operation(count: number, formula: Formula, plain?: readonly [Helper, Helper]): Translate {
  return (w) => {
    const type = w.type();
    if (type.kind !== 'f') throw w.unsupported();
    const rounding = takeRounding(w) ?? Rounding.Nearest;
    const [flushes, saturates, rectifies] = ['ftz', 'sat', 'relu'].map((it) => w.take(it) !== undefined);
    const approximate = w.take('approx', 'full');
    const sources = w.sources(type, count);
    if (plain && rounding === Rounding.Nearest && !flushes && !saturates && !approximate) {
      if (type.name === 'f32') return w.result(type, w.call(plain[0], ...sources));
      if (type.name === 'f64') return w.result(type, w.call64(plain[1], ...sources));
    }
    const inputs = sources.map((words) => valuesOf(w, type, words, flushes));
    const results = inputs[0].map((_, element) => {
      const values = inputs.map((input) => input[element]);
      const value = formula(w, values, rounding, type);
      return saturates ? w.call(floats.saturate, value) : rectifies ? `Math.max(0, ${value})` : value;
    });
    w.result(type, wordsOf(w, type, results, { rounding, flushes }));
  };
}

const isDirected = (rounding: Rounding, type: Type): boolean => type.name === 'f64' && rounding !== Rounding.Nearest;

const fused: Formula = (w, [a, b, c], rounding, type) => {
  if (type.name !== 'f64') return w.call(sumFor, `${a} * ${b}`, c, rounding);
  return isDirected(rounding, type) ? w.call(fmaExact, a, b, c, rounding) : w.call(fma, a, b, c);
};

const quotient: Formula = (w, [a, b], rounding, type) =>
  isDirected(rounding, type) ? w.call(divideExact, a, b, rounding) : `${a} / ${b}`;

/** `div.approx` multiplies by a reciprocal, which for a very large divisor is zero. */
const divideRoughly = (a: number, b: number): number => (Math.abs(b) > 2 ** 126 ? a * (0 / b) : a / b);

/** The approximate forms for f64 see only the high word of their operand, and give only that of their result. */
function seed(exact: Translate, formula: (value: string) => string): Translate {
  return (w) => {
    if (!/\.approx\.ftz\.f64$/.test(w.instruction.opcode)) return exact(w);
    const type = w.type();
    w.need('approx');
    w.need('ftz');
    const [value] = valuesOf(w, type, ['0', w.sources(type, 1)[0][1]]);
    const [low, high] = wordsOf(w, type, [formula(w.call(floats.flush, value, 2 ** -1022))]);
    w.result(type, [`(${low}, 0)`, high]);
  };
}

const extreme: Translate = (w) => {
  const least = w.name === 'min';
  const helper = w.take('NaN') ? (least ? Math.min : Math.max) : least ? floats.minimum : floats.maximum;
  if (w.operands.length !== 3) throw w.unsupported('it has three inputs');
  operation(2, (_, values) => w.call(helper, values))(w);
};

/** `abs` and `neg` change only the sign bit, unless they flush. */
function signed(operator: '& ~' | '^', formula: (value: string) => string): Translate {
  return (w) => {
    if (w.instruction.opcode.includes('.ftz')) return operation(1, (_, [a]) => formula(a))(w);
    const type = w.type();
    const [words] = w.sources(type, 1);
    const sign = isPacked(type) ? 0x80008000 : 2 ** (Math.min(type.bits, 32) - 1);
    w.result(type, [...words.slice(0, -1), `${words.at(-1)} ${operator} ${sign}`]);
  };
}

const unary = (helper: (value: number) => number): Translate => operation(1, (w, values) => w.call(helper, values));
const multiplyAdd = operation(3, fused, [floats.fmaSingles, floats.fmaDoubles]);

export const FLOATS: Family = {
  add: operation(2, (w, [a, b], ...rest) => fused(w, [a, '1', b], ...rest), [floats.addSingles, floats.addDoubles]),
  sub: operation(2, (w, [a, b], ...rest) => fused(w, [a, '1', `-${b}`], ...rest), [
    floats.subtractSingles,
    floats.subtractDoubles,
  ]),
  mul: operation(
    2,
    (w, [a, b], rounding, type) => (isDirected(rounding, type) ? w.call(multiplyExact, a, b, rounding) : `${a} * ${b}`),
    [floats.multiplySingles, floats.multiplyDoubles],
  ),
  fma: multiplyAdd,
  mad: multiplyAdd,
  div: operation(
    2,
    (w, values, ...rest) =>
      w.instruction.opcode.includes('.approx') ? w.call(divideRoughly, values) : quotient(w, values, ...rest),
    [floats.divideSingles, floats.divideDoubles],
  ),
  rcp: seed(
    operation(1, (w, [a], ...rest) => quotient(w, ['1', a], ...rest)),
    (value) => `1 / ${value}`,
  ),
  sqrt: operation(1, (w, [a], rounding, type) =>
    isDirected(rounding, type) ? w.call(sqrtExact, a, rounding) : `Math.sqrt(${a})`,
  ),
  rsqrt: seed(
    operation(1, (_, [a]) => `1 / Math.sqrt(${a})`),
    (value) => `1 / Math.sqrt(${value})`,
  ),
  sin: unary(Math.sin),
  cos: unary(Math.cos),
  lg2: unary(Math.log2),
  tanh: unary(Math.tanh),
  ex2: operation(1, (_, [a]) => `2 ** ${a}`),
  min: extreme,
  max: extreme,
  abs: signed('& ~', (value) => `Math.abs(${value})`),
  neg: signed('^', (value) => `-${value}`),
  copysign(w) {
    const type = w.type();
    const [sign, size] = w.sources(type, 2);
    w.result(type, [...size.slice(0, -1), `${size.at(-1)} & 0x7fffffff | ${sign.at(-1)} & 0x80000000`]);
  },
};
