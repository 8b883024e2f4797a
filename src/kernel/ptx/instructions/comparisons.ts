// Comparisons, and the instructions that choose by one.

import { compare64 } from '../arithmetic/words.js';
import { PRED, type Type } from '../syntax/values.js';
import type { Words, Writer } from '../translate/writer.js';
import { LOGIC } from './bits.js';
import { isPacked, leastNormal, valuesOf } from './formats.js';
import type { Family } from './table.js';

const OPERATORS = { eq: '===', ne: '!==', lt: '<', le: '<=', gt: '>', ge: '>=' } as const;
const UNSIGNED = { lo: '<', ls: '<=', hi: '>', hs: '>=' } as const;
/** A comparison that holds for NaN is the negation of one that does not. */
const UNORDERED = { ltu: '>=', leu: '>', gtu: '<=', geu: '<', neu: '===' } as const;

const differ = (a: number, b: number): boolean => a < b || a > b;
const eitherNaN = (a: number, b: number): boolean => Number.isNaN(a) || Number.isNaN(b);
const keysOf = <T extends object>(table: T) => Object.keys(table) as (keyof T & string)[];

export function compareIntegers(w: Writer, type: Type, a: Words, operator: string, b: Words): string {
  const signed = type.kind === 's';
  if (type.bits === 64) return `(${w.call(compare64, a, b, signed)} ${operator} 0)`;
  return signed || operator.length === 3 ? `(${a} ${operator} ${b})` : `(${a} >>> 0 ${operator} ${b} >>> 0)`;
}

/** The comparison of the two sources, for each element. */
function compare(w: Writer, type: Type): string[] {
  const [a, b] = w.sources(type, 2);
  if (type.kind !== 'f') {
    const unsigned = w.take(...keysOf(UNSIGNED));
    return [compareIntegers(w, type, a, unsigned ? UNSIGNED[unsigned] : OPERATORS[w.need(...keysOf(OPERATORS))], b)];
  }
  const flushes = w.take('ftz') !== undefined;
  const name = w.need(...keysOf(OPERATORS), ...keysOf(UNORDERED), 'equ', 'num', 'nan');
  const right = valuesOf(w, type, b, flushes);
  return valuesOf(w, type, a, flushes).map((x, i) => {
    const y = right[i];
    if (name === 'ne' || name === 'equ') return `${name === 'equ' ? '!' : ''}${w.call(differ, x, y)}`;
    if (name === 'nan' || name === 'num') return `${name === 'num' ? '!' : ''}${w.call(eitherNaN, x, y)}`;
    return name in UNORDERED
      ? `!(${x} ${UNORDERED[name as keyof typeof UNORDERED]} ${y})`
      : `(${x} ${OPERATORS[name as keyof typeof OPERATORS]} ${y})`;
  });
}

/** Combines a test with the last operand, if the instruction has a Boolean operator. */
function combiner(w: Writer): (test: string) => string {
  const operator = w.take('and', 'or', 'xor');
  return (test) => (operator ? LOGIC[operator](test, w.word(w.operands[3], PRED)) : test);
}

const ONES: Readonly<Record<string, number>> = { f32: 0x3f800000, f16: 0x3c00, bf16: 0x3f80 };

function choose(w: Writer, type: Type, test: string): void {
  const [a, b] = w.sources(type, 2);
  w.result(
    type,
    a.map((word, i) => `(${test} ? ${word} : ${b[i]})`),
  );
}

export const COMPARISONS: Family = {
  setp(w) {
    const [first, second = `!${first}`] = compare(w, w.type());
    const combine = combiner(w);
    const [p, q] = w.items(w.operands[0]);
    if (q) w.emit(`x3 = ${combine(second)};`);
    w.write(p, PRED, [combine(first)]);
    if (q) w.write(q, PRED, ['x3']);
  },
  set(w) {
    const [to, from] = [w.type(), w.type()];
    const one = ONES[to.name.replace('x2', '')] ?? (isPacked(from) ? 0xffff : -1);
    const combine = combiner(w);
    const parts = compare(w, from).map((test, i) => `(${combine(test)} ? ${one << (16 * i)} : 0)`);
    w.result(to, `(${parts.join(' | ')})`);
  },
  selp: (w) => choose(w, w.type(), w.word(w.operands[3], PRED)),
  slct(w) {
    const [type, by] = [w.type(), w.type()];
    const words = w.read(w.operands[3], by);
    choose(w, type, `${by.kind === 'f' ? valuesOf(w, by, words, w.take('ftz') !== undefined) : words} >= 0`);
  },
  testp(w) {
    const type = w.type();
    const size = `Math.abs(${valuesOf(w, type, w.sources(type, 1)[0])})`;
    const subnormal = `(${size} > 0 && ${size} < ${leastNormal(type)})`;
    const tests = {
      finite: `${size} < Infinity`,
      infinite: `${size} === Infinity`,
      number: `${size} >= 0`,
      notanumber: `!(${size} >= 0)`,
      normal: `${size} < Infinity && !${subnormal}`,
      subnormal,
    };
    w.result(PRED, tests[w.need(...keysOf(tests))]);
  },
};
