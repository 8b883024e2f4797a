// Logic, shifts, and the instructions on fields of bits.

import * as bits from '../arithmetic/bits.js';
import { shiftLeft64, shiftRight64 } from '../arithmetic/words.js';
import { B32, U32 } from '../syntax/values.js';
import { constantIn, type Writer } from '../translate/writer.js';
import type { Family, Translate } from './table.js';

export const LOGIC = {
  and: (p: string, q: string) => `(${p} && ${q})`,
  or: (p: string, q: string) => `(${p} || ${q})`,
  xor: (p: string, q: string) => `(!${p} !== !${q})`,
};

function logic(name: keyof typeof LOGIC, operator: string): Translate {
  return (w) => {
    const type = w.type();
    const [a, b] = w.sources(type, 2);
    w.result(type, type.kind === 'p' ? LOGIC[name](a[0], b[0]) : a.map((word, i) => `${word} ${operator} ${b[i]}`));
  };
}

function shift(w: Writer): void {
  const type = w.type();
  const [a] = w.sources(type, 1);
  const count = w.word(w.operands[2], U32);
  const [left, signed] = [w.name === 'shl', type.kind === 's'];
  if (type.bits === 64) {
    w.result(type, left ? w.call64(shiftLeft64, a, count) : w.call64(shiftRight64, a, count, signed));
    return;
  }
  const shifted = `${a} ${left ? '<<' : signed ? '>>' : '>>>'} ${count} | 0`;
  const small = (constantIn(count) ?? 32) >>> 0 < 32;
  w.result(type, small ? shifted : `(${count} >>> 0 < 32 ? ${shifted} : ${signed && !left ? `${a} >> 31` : 0})`);
}

/** The selectors that each mode of `prmt` stands for, by the low two bits of its last operand. */
const PERMUTATIONS = {
  f4e: [0x3210, 0x4321, 0x5432, 0x6543],
  b4e: [0x5670, 0x6701, 0x7012, 0x0123],
  rc8: [0x0000, 0x1111, 0x2222, 0x3333],
  ecl: [0x3210, 0x3211, 0x3222, 0x3333],
  ecr: [0x0000, 0x1110, 0x2210, 0x3210],
  rc16: [0x1010, 0x3232, 0x1010, 0x3232],
};

export const BITS: Family = {
  and: logic('and', '&'),
  or: logic('or', '|'),
  xor: logic('xor', '^'),
  shl: shift,
  shr: shift,
  not(w) {
    const type = w.type();
    const flipped = w.sources(type, 1)[0].map((word) => `${type.kind === 'p' ? '!' : '~'}${word}`);
    w.result(type, flipped);
  },
  cnot(w) {
    const type = w.type();
    w.result(type, `((${w.sources(type, 1)[0].join(' | ')}) === 0 ? 1 : 0)`);
  },
  popc(w) {
    const counts = w.sources(w.type(), 1)[0].map((word) => w.call(bits.countOnes, word));
    w.result(U32, counts.join(' + '));
  },
  clz(w) {
    const [[low, high]] = w.sources(w.type(), 1);
    w.result(U32, high ? `${high} === 0 ? 32 + Math.clz32(${low}) : Math.clz32(${high})` : `Math.clz32(${low})`);
  },
  brev(w) {
    const type = w.type();
    const reversed = w.sources(type, 1)[0].map((word) => w.call(bits.reverse, word));
    w.result(type, reversed.reverse());
  },
  bfind(w) {
    const type = w.type();
    const signed = type.kind === 's';
    const [[low, high = signed ? `${low} >> 31` : '0']] = w.sources(type, 1);
    w.result(U32, w.call(bits.findHighest, low, high, signed, w.take('shiftamt') ? type.bits - 1 : 0));
  },
  fns: (w) => w.result(w.type(), w.call(bits.findNth, ...w.sources(B32, 3))),
  bfe(w) {
    const type = w.type();
    const args = [...w.sources(type, 1), w.word(w.operands[2]), w.word(w.operands[3]), type.kind === 's'];
    w.result(type, type.bits === 64 ? w.call64(bits.extract64, ...args) : w.call(bits.extract32, ...args));
  },
  bfi(w) {
    const type = w.type();
    const args = [...w.sources(type, 2), w.word(w.operands[3]), w.word(w.operands[4])];
    w.result(type, type.bits === 64 ? w.call64(bits.insert64, ...args) : w.call(bits.insert32, ...args));
  },
  prmt(w) {
    const [a, b, c] = w.sources(B32, 3);
    const mode = w.take('f4e', 'b4e', 'rc8', 'ecl', 'ecr', 'rc16');
    w.result(w.type(), w.call(bits.permute, a, b, mode ? `${w.use(PERMUTATIONS[mode])}[${c} & 3]` : c));
  },
  shf(w) {
    const modes = [w.need('l', 'r') === 'l', w.need('clamp', 'wrap') === 'clamp'];
    w.result(w.type(), w.call(bits.funnelShift, ...w.sources(B32, 3), ...modes));
  },
  lop3: (w) => w.result(w.type(), w.call(bits.lookUp3, ...w.sources(B32, 4))),
  bmsk: (w) => w.result(w.type(), w.call(bits.bitMask, ...w.sources(B32, 2), w.need('clamp', 'wrap') === 'clamp')),
  szext(w) {
    const type = w.type();
    const [a, b] = w.sources(B32, 2);
    const length = w.need('clamp', 'wrap') === 'clamp' ? `Math.min(${b} >>> 0, 32)` : `${b} & 31`;
    w.result(type, w.call(bits.extract32, a, 0, length, type.kind === 's'));
  },
};
