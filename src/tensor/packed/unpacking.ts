// Text in the kernel language that finds and unpacks a section's weights, in f32. `words` names the matrix's array.

import { type Field, highWords, pieceTerms, type Section } from '../../base/packing.js';

export const piecesOf = ({ terms, packing }: Section): number => terms / pieceTerms(packing);

/** A piece's number in its plane. Rows count from the section's first. */
export function pieceAt(section: Section, row: string, piece: string): string {
  const pieces = piecesOf(section);
  return section.packing.fp8
    ? `((${row}) * ${pieces} + ${piece})`
    : `((((${row}) >> 1) * ${pieces} + ${piece}) * 2 + ((${row}) & 1))`;
}

/** The word that has the entry for a term, in a row of a tile. */
export function fieldAt({ at, span, count, wide }: Field, tile: string, row: string, term: string): string {
  const entry = count === 1 ? '0' : `Math.trunc((${term}) / ${span})`;
  return `${at} + ((${tile}) * ${count} + ${entry}) * ${wide ? 16 : 8} + ((${row}) & ${wide ? 15 : 7})`;
}

/** A weight is (centred + lift) × scale + offset, where `centred` is its code less 2^(bits − 1), or its fp8. */
export interface Scaling {
  readonly scale: string;
  readonly lift?: string;
  readonly offset?: string;
}

/** `entries` have each field's bits at their low end. `odd` is 1 for the second 16 terms of a run, and else 0. */
export function scalingOf({ packing }: Section, entries: readonly string[], odd: string): Scaling {
  const { bits, scales, shift } = packing;
  const centre = `${2 ** (bits - 1)}`;
  const [first, second, third] = entries.map((entry) => `t.bitcast(${entry}, '${scales === 'f32' ? 'f32' : 'f16'}')`);
  if (scales === 'nested') {
    const bytes = `t.i32(${entries[0]})`;
    if (!shift) return { scale: `${second} * t.f32((${bytes} << (24 - 8 * (${odd}))) >> 24)` };
    const offset = `-${third} * t.f32((${bytes} >> 8) & 255)`;
    return { scale: `${second} * t.f32(${bytes} & 255)`, lift: centre, offset };
  }
  if (shift === 'offsets') return { scale: first, lift: centre, offset: second };
  return { scale: first, lift: shift && `(${centre} - ${second})` };
}

/** The code of term `j` of the eight, as an f32. */
function centredCode({ packing: { bits, fp8 } }: Section): string {
  const byte = 'codes[j >> 2] >>> (8 * (j & 3))';
  if (fp8) return `t.bitcast(${byte}, 'f8_e4m3')`;
  if (bits === 8) return `t.f32((t.i32(${byte}) << 24) >> 24)`;
  const low = '((codes >>> (4 * (j >> 1) + 16 * (j & 1))) & 15)';
  const high = `(((high >>> (${bits - 4} * (j >> 1) + 16 * (j & 1))) & ${2 ** (bits - 4) - 1}) << 4)`;
  return `t.f32(t.i32(${bits === 4 ? low : `${low} | ${high}`}) - ${2 ** (bits - 1)})`;
}

/** A block that fills the array `into` with the eight weights of a row from term 8 × `eighth` on. Both are variables. */
export function unpackEight(section: Section, words: string, row: string, eighth: string, into: string): string {
  const { packing, low, high, fields } = section;
  const extra = highWords(packing);
  const lines = [`const piece = ${pieceAt(section, row, `(${eighth} >> ${packing.bits === 8 ? 1 : 2})`)};`];
  lines.push(
    packing.bits === 8
      ? `const codes = t.load(${words}, ${low} + 4 * piece + 2 * (${eighth} & 1), 2);`
      : `const codes = ${words}[${low} + 4 * piece + (${eighth} & 3)];`,
  );
  if (extra > 0) {
    const bit = `${4 * extra} * t.i32(${eighth} & 3)`;
    lines.push(`const high = ${words}[${high} + ${extra} * piece + ((${bit}) >> 4)] >>> ((${bit}) & 15);`);
  }
  const entries = fields.map((field, i) => {
    const word = `${words}[${fieldAt(field, `${row} >> 4`, row, `8 * ${eighth}`)}]`;
    lines.push(`const entry${i} = ${field.wide ? word : `${word} >>> (2 * t.i32(${row} & 8))`};`);
    return `entry${i}`;
  });
  const { scale, lift = '0', offset } = scalingOf(section, entries, `t.i32(${eighth} >> 1) & 1`);
  return `{
${lines.join('\n')}
const scale = ${scale}, lift = t.f32(${lift}), offset = t.f32(${offset ?? 0});
for (let j = 0; j < 8; j++) ${into}[j] = (${centredCode(section)} + lift) * scale${offset ? ' + offset' : ''};
}`;
}

/** Runs the text for the section that `value` falls in. `endOf` gives the first value past each. */
export function bySection(
  sections: readonly Section[],
  value: string,
  endOf: (section: Section, index: number) => number,
  textOf: (section: Section, index: number) => string,
): string {
  const branches = sections.map((section, index) => {
    const test = index < sections.length - 1 ? `if (${value} < ${endOf(section, index)}) ` : '';
    return `${test}{\n${textOf(section, index)}\n}`;
  });
  return branches.join(' else ');
}

/** Holds a subscript to `count` values from 0, which also proves it in range. */
export const within = (value: string, count: number): string => `Math.max(0, Math.min(${value}, ${count - 1}))`;
