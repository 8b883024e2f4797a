// Integer arithmetic on the bytes or the halves of a word, which intrinsics such as `__vsadu4` and `__vimax3_s16x2` use.

import { extract32 } from '../arithmetic/bits.js';
import { B32 } from '../syntax/values.js';
import type { Writer } from '../translate/writer.js';
import type { Family } from './table.js';

const FORMULAS: Readonly<Record<string, (a: string, b: string) => string>> = {
  add: (a, b) => `${a} + ${b}`,
  sub: (a, b) => `${a} - ${b}`,
  absdiff: (a, b) => `Math.abs(${a} - ${b})`,
  min: (a, b) => `Math.min(${a}, ${b})`,
  max: (a, b) => `Math.max(${a}, ${b})`,
};

function partsOf(w: Writer, name: string, bits: number, signs: readonly boolean[]): string[] {
  const sources = w.sources(B32, 2);
  return Array.from({ length: 32 / bits }, (_, i) => {
    const [a, b] = sources.map((word, which) => w.call(extract32, word, i * bits, bits, signs[which]));
    return `(${FORMULAS[name](a, b)})`;
  });
}

const merged = (parts: readonly string[], bits: number): string =>
  parts.map((part, i) => `(${part} & ${2 ** bits - 1}) << ${i * bits}`).join(' | ');

/** `add`, `min` and `max` of `.s16x2` or `.u16x2`. */
export function onHalves(w: Writer): void {
  if (!Object.hasOwn(FORMULAS, w.name)) throw w.unsupported();
  const signed = w.need('s16x2', 'u16x2') === 's16x2';
  const parts = partsOf(w, w.name, 16, [signed, signed]);
  w.result(B32, merged(w.take('relu') ? parts.map((part) => `Math.max(0, ${part})`) : parts, 16));
}

/** The video instructions, such as `vabsdiff4`, with no selectors on their operands. */
function video(w: Writer): void {
  const bits = 32 / Number(w.name.at(-1));
  const [signed, ...signs] = [w.type(), w.type(), w.type()].map(({ kind }) => kind === 's');
  const parts = partsOf(w, w.name.slice(1, -1), bits, signs);
  const least = signed ? -(2 ** (bits - 1)) : 0;
  const clamp = (part: string): string => `Math.max(${least}, Math.min(${least + 2 ** bits - 1}, ${part}))`;
  if (w.take('add')) w.result(B32, `${w.word(w.operands[3])} + ${parts.join(' + ')} | 0`);
  else w.result(B32, merged(w.take('sat') ? parts.map(clamp) : parts, bits));
}

export const VIDEO: Family = Object.fromEntries(
  Object.keys(FORMULAS).flatMap((name) => [2, 4].map((count) => [`v${name}${count}`, video])),
);
