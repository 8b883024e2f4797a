// Integer arithmetic.

import { dot } from '../arithmetic/bits.js';
import * as words from '../arithmetic/words.js';
import { S32, type Type, typeNamed } from '../syntax/values.js';
import type { Words, Writer } from '../translate/writer.js';
import { compareIntegers } from './comparisons.js';
import type { Family } from './table.js';

const saturated = (sum: string): string => `Math.max(-0x80000000, Math.min(0x7fffffff, ${sum})) | 0`;

export function sum(w: Writer, a: Words, b: Words, sign: '+' | '-' = '+'): Words {
  return a.length === 1 ? [`(${a} ${sign} ${b} | 0)`] : w.call64(sign === '+' ? words.add64 : words.subtract64, a, b);
}

/** A sum that takes or leaves the carry flag, a word at a time. */
function chain(w: Writer, type: Type, a: Words, b: Words, sign: '+' | '-', carriesIn: boolean): void {
  const carriesOut = w.take('cc');
  w.emit(`{ let c = ${carriesIn ? 'carry' : 0}, s;`);
  for (const i of a.keys())
    w.emit(`s = (${a[i]} >>> 0) ${sign} (${b[i]} >>> 0) ${sign} c; const s${i} = s | 0; c = s === s >>> 0 ? 0 : 1;`);
  w.result(type, ['s0', 's1'].slice(0, a.length));
  w.emit(`${carriesOut ? 'carry = c;' : ''} }`);
}

const carries = (w: Writer): boolean => w.name.endsWith('c') || w.instruction.opcode.includes('.cc');

function addOrSubtract(w: Writer): void {
  const type = w.type();
  const [a, b] = w.sources(type, 2);
  const sign = w.name.startsWith('add') ? '+' : '-';
  if (carries(w)) chain(w, type, a, b, sign, w.name.endsWith('c'));
  else w.result(type, type === S32 && w.take('sat') ? saturated(`${a} ${sign} ${b}`) : sum(w, a, b, sign));
}

/** The part of a product that the instruction asks for, and its type. */
function product(w: Writer): [Type, Words] {
  const part = w.need('lo', 'hi', 'wide');
  const type = w.type();
  const signed = type.kind === 's';
  const [a, b] = w.sources(type, 2);
  if (type.bits === 64) {
    if (part === 'wide') throw w.unsupported();
    return [type, part === 'lo' ? w.call64(words.multiply64, a, b) : w.call64(words.high64, a, b, signed)];
  }
  if (w.name.endsWith('24')) {
    const [x, y] = [a, b].map((it) => `(${it} << 8 ${signed ? '>>' : '>>>'} 8)`);
    return [type, [part === 'lo' ? `imul(${x}, ${y})` : `(Math.floor(${x} * ${y} / 65536) | 0)`]];
  }
  const low = `imul(${a}, ${b})`;
  const high = type.bits === 16 ? `(${low} >> 16)` : w.call(signed ? words.highSigned : words.highUnsigned, a, b);
  if (part !== 'wide') return [type, [part === 'lo' ? low : high]];
  return [typeNamed(type.kind + 2 * type.bits), type.bits === 16 ? [low] : [low, high]];
}

const multiply = (w: Writer): void => w.result(...product(w));

function multiplyAdd(w: Writer): void {
  const [type, term] = product(w);
  const addend = w.read(w.operands[3], type);
  if (carries(w)) chain(w, type, term, addend, '+', w.name === 'madc');
  else w.result(type, type === S32 && w.take('sat') ? saturated(`${term} + ${addend}`) : sum(w, term, addend));
}

function divide(w: Writer): void {
  const type = w.type();
  const args = [...w.sources(type, 2), type.kind === 's', w.name === 'rem'];
  w.result(type, type.bits === 64 ? w.call64(words.divide64, ...args) : w.call(words.divide32, ...args));
}

function extreme(w: Writer): void {
  const type = w.type();
  const [a, b] = w.sources(type, 2);
  w.emit(`x3 = ${compareIntegers(w, type, a, w.name === 'min' ? '<' : '>', b)};`);
  const chosen = a.map((word, i) => `(x3 ? ${word} : ${b[i]})`);
  w.result(type, type === S32 && w.take('relu') ? `Math.max(0, ${chosen})` : chosen);
}

function dotProduct(w: Writer): void {
  const half = w.name === 'dp2a' ? w.need('lo', 'hi') : undefined;
  const signs = [w.type(), w.type()].map(({ kind }) => kind === 's');
  const [a, b, c] = w.sources(S32, 3);
  w.result(S32, w.call(dot, a, half === 'hi' ? `${b} >> 16` : b, c, half ? 16 : 8, ...signs));
}

export const INTEGERS: Family = {
  add: addOrSubtract,
  addc: addOrSubtract,
  sub: addOrSubtract,
  subc: addOrSubtract,
  mul: multiply,
  mul24: multiply,
  mad: multiplyAdd,
  madc: multiplyAdd,
  mad24: multiplyAdd,
  div: divide,
  rem: divide,
  min: extreme,
  max: extreme,
  dp2a: dotProduct,
  dp4a: dotProduct,
  neg(w) {
    const type = w.type();
    const [a] = w.sources(type, 1);
    w.result(type, sum(w, ['0', '0'].slice(0, a.length), a, '-'));
  },
  abs(w) {
    const type = w.type();
    const [a] = w.sources(type, 1);
    w.emit(`x3 = ${a.at(-1)} >> 31;`);
    const flipped = a.map((word) => `(${word} ^ x3)`);
    w.result(type, sum(w, flipped, ['x3', 'x3'].slice(0, a.length), '-'));
  },
  sad(w) {
    const type = w.type();
    const [a, b, c] = w.sources(type, 3);
    w.emit(`x3 = ${compareIntegers(w, type, a, '<', b)};`);
    const pick = (first: Words, second: Words): Words => first.map((word, i) => `(x3 ? ${word} : ${second[i]})`);
    w.result(type, sum(w, sum(w, pick(b, a), pick(a, b), '-'), c));
  },
};
