// Prints the way from a float's bits to a double, and back.

import { flush, flushBits } from '../arithmetic/floats.js';
import { decode, double, doubleBits, encode, FORMATS, Rounding, single, singleBits } from '../arithmetic/rounding.js';
import type { Type } from '../syntax/values.js';
import type { Words, Writer } from '../translate/writer.js';

const ROUNDINGS = { rn: Rounding.Nearest, rz: Rounding.Zero, rm: Rounding.Down, rp: Rounding.Up, rna: Rounding.Away };

export interface Encoding {
  readonly rounding?: Rounding;
  /** `.ftz`, which doubles ignore. */
  readonly flushes?: boolean;
  readonly finite?: boolean;
}

export function takeRounding(w: Writer): Rounding | undefined {
  const name = w.take('rn', 'rz', 'rm', 'rp', 'rna');
  return name && ROUNDINGS[name];
}

export const isPacked = ({ name }: Type): boolean => name.endsWith('x2');
const elementOf = ({ name }: Type): string => name.replace(/x2$/, '');

export function leastNormal(type: Type): number {
  return type.name === 'f64' ? 2 ** -1022 : 2 ** (2 - 2 ** (FORMATS[elementOf(type)].exponent - 1));
}

/** The value of each element, lowest first, as a double. */
export function valuesOf(w: Writer, type: Type, words: Words, flushes = false): string[] {
  if (type.name === 'f64') return [w.call(double, words)];
  const parts = isPacked(type) ? [words[0], `${words[0]} >> ${type.bits / 2}`] : words;
  return parts.map((bits) => {
    const value =
      type.bits === 32 && !isPacked(type)
        ? w.call(single, bits)
        : w.call(decode, bits, w.use(FORMATS[elementOf(type)]));
    return flushes ? w.call(flush, value, leastNormal(type)) : value;
  });
}

/** The reverse of `valuesOf`. For f64 the value must be rounded already. */
export function wordsOf(w: Writer, type: Type, values: readonly string[], encoding: Encoding = {}): Words {
  if (type.name === 'f64') return w.call64(doubleBits, values);
  const { rounding = Rounding.Nearest, flushes = false, finite = false } = encoding;
  const format = FORMATS[elementOf(type)];
  const [low, high] = values.map((value) => {
    const plain = type.name === 'f32' && rounding === Rounding.Nearest;
    const bits = plain ? w.call(singleBits, value) : w.call(encode, value, w.use(format), rounding, finite);
    const exponent = ~(-1 << format.exponent) << format.fraction;
    return flushes ? w.call(flushBits, bits, exponent, 1 << (format.exponent + format.fraction)) : bits;
  });
  return [type.name === 'tf32' ? `(${low} << 13)` : high ? `(${low} | ${high} << ${type.bits / 2})` : low];
}
