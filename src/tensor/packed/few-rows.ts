// The multiplying warps of a fused matmul of a few rows, for packed weights. fusion/print/few-rows.ts prints the rest.

import { pieceTerms, type Section, TILE_ROWS } from '../../base/packing.js';
import type { Matmul } from '../../command/library-calls.js';
import type { Tuning } from '../fusion/tuning.js';
import { CHOICES, onTensorCores } from './choices.js';
import { type Chunk, chunksOf, Fragments, type Half, LANES, multiply } from './fragments.js';
import { bySection, piecesOf, unpackEight, within } from './unpacking.js';

const SCALAR_WARPS = 8;

interface Operands {
  readonly words: string;
  /** The array of the rows, and where they start. */
  readonly x: string;
  readonly start: string;
}

export interface PackedProduct {
  readonly warps: number;
  /** How many partial sums of [row, column] it leaves in the shared array `sums`. */
  readonly parts: number;
  readonly registers?: number;
  text(operands: Operands): string;
}

/** A warp takes every so many chunks. It keeps several in flight, of which the first load while the previous kernel still runs. */
function onCores(section: Section, { m, k, dtype }: Matmul, warps: number, { words, x, start }: Operands): string {
  const [terms, pieces] = [pieceTerms(section.packing), piecesOf(section)];
  const share = Math.ceil(chunksOf(section) / warps);
  const rounds = Math.ceil(share / CHOICES.depth);
  const depth = Math.ceil(share / rounds);
  const slots = Array.from({ length: depth }, (_, slot) => new Fragments(section, dtype as Half, `slot${slot}`));
  const chunk = (round: string, slot: number): Chunk => ({
    ...{ first: 'warp', step: warps, count: `(${round}) * ${depth} + ${slot}` },
    ragged: 4 * warps * ((rounds - 1) * depth + slot + 1) > pieces,
  });
  const steps = slots.map((slot, at) => {
    const halves = [0, 1].map(
      (h) => `${slot.left(`left${h}`, 'i', h)}\n${multiply('mine', `left${h}`, 'terms', h, dtype as Half)}`,
    );
    const own = chunk('round', at);
    const later = `${4 * warps} * (${own.count})`;
    const [piece, further] = own.ragged
      ? [`Math.min(4 * warp + q + ${later}, ${pieces - 1})`, '0']
      : ['(4 * warp + q)', later];
    return `{
${slot.scale(own)}
const first = ${start} + Math.min(g, ${m - 1}) * ${k} + ${terms} * ${piece};
for (let i = 0; i < ${terms / 8}; i++) {
const terms = t.loadWords(${x}, first, 4, ${terms} * ${further} + 8 * i);
${halves.join('\n')}
}
${rounds > 1 ? `if (round < ${rounds - 1}) ${slot.load(words, 'tile', chunk(`Math.min(round + 1, ${rounds - 1})`, at))}` : ''}
}`;
  });
  return `${LANES}
const warp = t.warp % ${warps};
${slots.map((slot, at) => `${slot.declare()}\n${slot.load(words, 'tile', chunk('0', at))}`).join('\n')}
const mine = t.array('f32', 4);
for (let round = 0; round < ${rounds}; round++) {
${steps.join('\n')}
}
for (let e = 0; e < 4; e++) {
const own = 2 * q + (e & 1);
if (own < ${m}) sums[(warp * ${m} + own) * 16 + g + 4 * (e & 2)] = mine[e];
}`;
}

/** Each warp takes two columns. */
function onScalars(section: Section, { m, k }: Matmul, { words, x, start }: Operands): string {
  return `const mine = t.array('f32', ${2 * m});
const upperRow = 16 * tile + (t.warp & 7), lowerRow = upperRow + 8;
for (let eighth = t.lane; eighth < ${k / 8}; eighth += t.warpSize) {
const upper = t.array('f32', 8), lower = t.array('f32', 8);
${unpackEight(section, words, 'upperRow', 'eighth', 'upper')}
${unpackEight(section, words, 'lowerRow', 'eighth', 'lower')}
for (let own = 0; own < ${m}; own++) {
const terms = t.load(${x}, ${start} + own * ${k} + 8 * eighth, 8);
for (let e = 0; e < 8; e++) {
mine[2 * own] += upper[e] * terms[e];
mine[2 * own + 1] += lower[e] * terms[e];
}
}
}
for (let i = 0; i < ${2 * m}; i++) {
const sum = t.warpSum(mine[i]);
if (t.lane === 0) sums[(i >> 1) * 16 + (i & 1) * 8 + (t.warp & 7)] = sum;
}`;
}

export function packedProduct(call: Matmul, sections: readonly Section[], tuning: Tuning): PackedProduct {
  const usesCores = onTensorCores(tuning, call.dtype);
  const chunks = Math.min(...sections.map(chunksOf));
  const warps = usesCores ? Math.ceil(chunks / Math.ceil(chunks / CHOICES.warps)) : SCALAR_WARPS;
  const held = Math.max(...sections.map((section) => new Fragments(section, 'f16', '').registers));
  const text = (operands: Operands): string =>
    bySection(
      sections,
      't.block.x',
      ({ firstRow, rows }) => (firstRow + rows) / TILE_ROWS,
      (section) =>
        `const tile = ${within(`t.block.x - ${section.firstRow / TILE_ROWS}`, section.rows / TILE_ROWS)};
${usesCores ? onCores(section, call, warps, operands) : onScalars(section, call, operands)}`,
    );
  return {
    warps,
    parts: usesCores ? warps : 1,
    registers: usesCores ? CHOICES.registers + CHOICES.depth * held : undefined,
    text,
  };
}
