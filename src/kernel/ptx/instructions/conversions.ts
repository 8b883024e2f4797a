// `cvt`: between integers, between floats, and from either to the other.

import { fmaExact } from '../arithmetic/exact.js';
import { saturate, toInteger, toInteger64 } from '../arithmetic/floats.js';
import { oddSum, Rounding, roundToInteger } from '../arithmetic/rounding.js';
import { fromBig, toBig, WORD } from '../arithmetic/words.js';
import type { Type } from '../syntax/values.js';
import type { Words, Writer } from '../translate/writer.js';
import { isPacked, takeRounding, valuesOf, wordsOf } from './formats.js';

const TO_INTEGER = { rni: Rounding.Nearest, rzi: Rounding.Zero, rmi: Rounding.Down, rpi: Rounding.Up };

function takeIntegerRounding(w: Writer): Rounding | undefined {
  const name = w.take('rni', 'rzi', 'rmi', 'rpi');
  return name && TO_INTEGER[name];
}

function clamp(low: number, high: number, fromSigned: boolean, bits: number, toSigned: boolean): number {
  const value = toBig(low, high, fromSigned);
  const end = 1n << BigInt(toSigned ? bits - 1 : bits);
  const least = toSigned ? -end : 0n;
  return fromBig(value < least ? least : value >= end ? end - 1n : value);
}

function betweenIntegers(w: Writer, to: Type, from: Type): Words {
  const [[low, high = from.kind === 's' ? `${low} >> 31` : '0']] = w.sources(from, 1);
  const words = w.take('sat') ? w.call64(clamp, low, high, from.kind === 's', to.bits, to.kind === 's') : [low, high];
  return words.slice(0, to.bits === 64 ? 2 : 1);
}

function floatToInteger(w: Writer, to: Type, from: Type): Words {
  const rounding = takeIntegerRounding(w);
  if (rounding === undefined) throw w.unsupported();
  // These conversions always saturate.
  w.take('sat');
  const value = valuesOf(w, from, w.sources(from, 1)[0], w.take('ftz') !== undefined);
  const signed = to.kind === 's';
  if (to.bits === 64) return w.call64(toInteger64, value, rounding, signed);
  const least = signed ? -(2 ** (to.bits - 1)) : 0;
  const nan = from.name === 'f64' ? 1 << (to.bits - 1) : 0;
  return [w.call(toInteger, value, rounding, least, least + 2 ** to.bits - 1, nan)];
}

/** An integer's value, as a double that is exact or is fit to be rounded to the target. */
function integerValue(w: Writer, to: Type, from: Type, rounding: Rounding): string {
  const [[low, high]] = w.sources(from, 1);
  const top = from.kind === 's' ? (high ?? low) : `(${high ?? low} >>> 0)`;
  if (high === undefined) return top;
  if (to.name !== 'f64') return w.call(oddSum, `${top} * ${WORD}`, `${low} >>> 0`);
  if (rounding === Rounding.Nearest) return `${top} * ${WORD} + (${low} >>> 0)`;
  return `${w.call(fmaExact, top, WORD, `${low} >>> 0`, rounding)} + 0`;
}

function toFloat(w: Writer, to: Type, from: Type): Words {
  const rounding = takeRounding(w) ?? Rounding.Nearest;
  const whole = takeIntegerRounding(w);
  const [ftz, saturates, rectifies, finite] = ['ftz', 'sat', 'relu', 'satfinite'].map((it) => w.take(it) !== undefined);
  // Of two sources, the first goes in the upper half.
  const sources = (): Words[] => w.sources(from, isPacked(to) && !isPacked(from) ? 2 : 1).reverse();
  const inputs =
    from.kind === 'f'
      ? sources().flatMap((words) => valuesOf(w, from, words, ftz && from.name === 'f32'))
      : [integerValue(w, to, from, rounding)];
  const values = inputs.map((input) => {
    const value = whole === undefined ? input : w.call(roundToInteger, input, whole);
    return saturates ? w.call(saturate, value) : rectifies ? `Math.max(0, ${value})` : value;
  });
  return wordsOf(w, to, values, { rounding, finite, flushes: ftz && to.name === 'f32' });
}

export function convert(w: Writer): void {
  const [to, from] = [w.type(), w.type()];
  w.result(to, (to.kind === 'f' ? toFloat : from.kind === 'f' ? floatToInteger : betweenIntegers)(w, to, from));
}
