// Multiplies groups of up to 64 rows by packed weights, which are unpacked in registers. Each group may have a matrix of its own, out
// of a stack, as the experts of a mixture do.

import { memoise } from '../../base/containers/memoise.js';
import type { DType } from '../../base/dtype.js';
import { pieceTerms, type Section, TILE_ROWS } from '../../base/packing.js';
import { tuningOf } from '../fusion/tuning.js';
import type { Tensor } from '../tensor.js';
import { CHOICES, onTensorCores } from './choices.js';
import { type Chunk, Fragments, type Half, LANES, multiply } from './fragments.js';
import { emptyOn, kernelOver, type Packed, rowsOf } from './launching.js';
import { bySection, unpackEight, within } from './unpacking.js';

const MOST_GROUP_ROWS = 64;
const SCALAR_BLOCK = 256;

export interface Routes {
  /** The rows of each matrix in the stack. */
  readonly outputs: number;
  /** i32: for each group, its matrix, or -1 for results of zero. */
  readonly matrices: Tensor;
  /** i32: for each row of the result, the row of x that it takes, or -1 for any. The groups have equally many. */
  readonly sources?: Tensor;
  /** Without `sources`, each row of x serves this many neighbouring rows of the result. */
  readonly share?: number;
}

interface Form {
  readonly sections: readonly Section[];
  readonly dtype: DType;
  /** The columns of the result. */
  readonly n: number;
  readonly routed: boolean;
  /** As in `Routes`, or 0 with sources. */
  readonly share: number;
}

interface TiledForm extends Form {
  /** A group's rows, in eights. */
  readonly eights: number;
  readonly warps: number;
  readonly tiles: number;
  readonly splits: number;
}

const times = (count: number, text: (index: number) => string): string =>
  Array.from({ length: count }, (_, index) => text(index)).join('\n');

/** The terms of a step. Two steps of a group's rows fit in shared memory. */
const termsOf = (eights: number): number => (eights > 4 ? 128 : 256);

const widthOf = ({ routed, n }: Form, { rows }: Section): number => (routed ? n : rows);

const blocksAcross = (form: Omit<TiledForm, 'splits'>, sections = form.sections): number =>
  sections.reduce((sum, one) => sum + Math.ceil(widthOf(form as Form, one) / TILE_ROWS / form.tiles / form.warps), 0);

const schemaOf = ({ dtype, routed, share }: Form, result: DType): Record<string, string> => ({
  ...{ x: `${dtype}[]`, out: `${result}[]`, m: 'i32', height: 'i32' },
  ...(routed && { matrices: 'i32[]' }),
  ...(share === 0 && { sources: 'i32[]' }),
});

const sourceOf = ({ share }: Form): string =>
  share === 0 ? 'Math.max(sources[row], 0)' : `Math.trunc(row / ${share})`;

/**
 * Each warp has tiles of its own, and all share the group's rows. Those are copied a step ahead, into the order in which lanes read
 * them, with a swizzle that spreads the copies over the banks. The weights are also loaded a step ahead.
 */
function sectionText(form: TiledForm, section: Section, firstBlock: number): string {
  const { n, routed, eights, warps, tiles, splits } = form;
  const dtype = form.dtype as Half;
  const [k, piece, terms] = [section.terms, pieceTerms(section.packing), termsOf(eights)];
  const [chunks, runs, width] = [terms / 4 / piece, piece / 8, widthOf(form, section) / TILE_ROWS];
  const share = Math.ceil(Math.ceil(k / terms) / splits);
  const fragments = (name: string): Fragments[][] =>
    Array.from({ length: chunks }, (_, chunk) =>
      Array.from({ length: tiles }, (_, tile) => new Fragments(section, dtype, `${name}${chunk}x${tile}`)),
    );
  const [now, next] = [fragments('now'), fragments('next')];
  const each = (text: (chunk: number, tile: number) => string): string =>
    times(chunks, (chunk) => times(tiles, (tile) => text(chunk, tile)));
  const chunkOf = (step: string, chunk: number): Chunk => ({
    ...{ first: `split * ${share * chunks} + ${chunk}`, step: chunks, count: step },
    ragged: splits * share * terms > k,
  });
  const placeOf = (step: string, chunk: string, eight: string, run: string, lane: string): string =>
    `((((((${step}) & 1) * ${chunks} + ${chunk}) * ${eights} + ${eight}) * ${runs} + ${run}) * 32 + ((${lane}) ^ (${run} * ${8 / runs}))) * 8`;
  const [across, down] = [terms / 8, (32 * warps) / (terms / 8)];
  const copies = Math.ceil((8 * eights) / down);
  const fetch = (
    step: string,
  ): string => `${each((chunk, tile) => next[chunk][tile].load('words', `tile${tile}`, chunkOf(step, chunk)))}
${
  step === '0'
    ? `const starts = t.array('i32', ${copies});
for (let c = 0; c < ${copies}; c++) {
const row = Math.min(group * height + Math.min(line + ${down} * c, height - 1), m - 1);
starts[c] = ${sourceOf(form)};
}`
    : ''
}
for (let c = 0; c < ${copies}; c++) {
const row = line + ${down} * c;
const from = t.index(starts[c]) * ${k} + 8 * Math.min((split * ${share} + ${step}) * ${across} + run, ${k / 8 - 1});
const to = ${placeOf(step, `Math.trunc(run / ${4 * runs})`, '(row >> 3)', `(run % ${runs})`, `4 * (row & 7) + (Math.trunc(run / ${runs}) & 3)`)};
if (row < ${8 * eights}) t.copy(rows, to, x, from, 8);
}`;
  const compute = (chunk: number): string => `${times(tiles, (tile) => now[chunk][tile].scale(chunkOf('step', chunk)))}
for (let i = 0; i < ${runs}; i++) {
${times(tiles, (tile) => times(2, (h) => now[chunk][tile].left(`left${tile}x${h}`, 'i', h)))}
${times(
  eights,
  (eight) => `{
const terms = t.loadWords(rows, ${placeOf('step', `${chunk}`, `${eight}`, 'i', 'lane')}, 4);
${times(2, (h) => times(tiles, (tile) => multiply(`sums${tile}x${eight}`, `left${tile}x${h}`, 'terms', h, dtype)))}
}`,
)}
}`;
  const storeTile = (eight: number, tile: number): string =>
    `${width % (warps * tiles) === 0 ? '' : `if (firstTile + ${tile} < ${width}) `}for (let half = 0; half < 2; half++)
out[at + ${16 * tile} + 8 * half] = sums${tile}x${eight}[2 * half + e];`;
  const store = (eight: number): string => `for (let e = 0; e < 2; e++) {
const own = ${8 * eight} + 2 * q + e, row = group * height + own;
const at = (split * m + row) * ${n} + ${section.firstRow} + 16 * firstTile + g;
if (own < height && row < m) {
${times(tiles, (tile) => storeTile(eight, tile))}
}
}`;
  const stacked = routed ? `matrix * ${width} + ` : '';
  return `const firstTile = ((block - ${firstBlock}) * ${warps} + t.warp) * ${tiles};
${times(tiles, (tile) => `const tile${tile} = ${within(`${stacked}firstTile + ${tile}`, section.rows / TILE_ROWS)};`)}
const line = Math.trunc(t.local.x / ${across}), run = t.local.x % ${across};
${each((chunk, tile) => `${now[chunk][tile].declare()}\n${next[chunk][tile].declare()}`)}
${times(tiles, (tile) => times(eights, (eight) => `const sums${tile}x${eight} = t.array('f32', 4);`))}
${fetch('0')}
for (let turn = 0; turn < ${routed ? '(matrix < 0 ? 0 : turns)' : 'turns'}; turn++) {
const step = Math.min(turn, ${share - 1});
t.barrier();
${each((chunk, tile) => now[chunk][tile].copyFrom(next[chunk][tile]))}
if (step < ${share - 1}) {
const following = Math.min(step + 1, ${share - 1});
${fetch('following')}
}
${times(chunks, compute)}
}
${times(eights, store)}`;
}

const tiledKernel = memoise((form: TiledForm) => {
  const { sections, dtype, routed, eights, warps, splits } = form;
  const across = blocksAcross(form);
  const before = (count: number): number => blocksAcross(form, sections.slice(0, count));
  const body = `${LANES}
const rows = t.shared('${dtype}', ${2 * 8 * eights * termsOf(eights)});
const block = t.block.x % ${across}, split = Math.trunc(t.block.x / ${across}) % ${splits};
const group = Math.trunc(t.block.x / ${across * splits});
${routed ? 'const matrix = t.index(matrices[group]);' : ''}
${bySection(
  sections,
  'block',
  (_, index) => before(index + 1),
  (section, index) => sectionText(form, section, before(index)),
)}`;
  // The number of steps is an argument too, so that their loop is not unrolled.
  const schema = { ...schemaOf(form, splits > 1 ? 'f32' : dtype), turns: 'i32' };
  return kernelOver(sections, { name: 'packedMatmul', schema, writes: 'out', block: 32 * warps, body });
});

/** Without tensor cores, a warp takes one element of the result, or on the CPU device a thread does. It serves only a stack. */
const scalarKernel = memoise((form: Form, byWarp: boolean) => {
  const { sections, dtype, n } = form;
  const [section] = sections;
  const body = `const at = ${byWarp ? 'Math.trunc(t.global.x / t.warpSize)' : 't.global.x'};
const row = Math.min(Math.trunc(at / ${n}), m - 1), matrix = t.index(matrices[Math.trunc(row / height)]);
const own = ${within(`matrix * ${n} + at % ${n}`, section.rows)}, start = t.index(${sourceOf(form)}) * ${section.terms};
let sum = t.f32(0);
for (let eighth = ${byWarp ? 't.lane' : 0}; eighth < ${section.terms / 8} && matrix >= 0; eighth += ${byWarp ? 't.warpSize' : 1}) {
const weights = t.array('f32', 8), terms = t.load(x, start + 8 * eighth, 8);
${unpackEight(section, 'words', 'own', 'eighth', 'weights')}
for (let e = 0; e < 8; e++) sum += weights[e] * terms[e];
}
${byWarp ? 'sum = t.warpSum(sum);' : ''}
if (at < out.length${byWarp ? ' && t.lane === 0' : ''}) out[at] = sum;`;
  const schema = schemaOf(form, dtype);
  return kernelOver(sections, { name: 'packedDots', schema, writes: 'out', block: SCALAR_BLOCK, body });
});

/** `x` is [rows, terms], and contiguous. The result is the sum of the parts, each [rows, outputs]. Without routes it needs tensor cores. */
export function byGroups(x: Tensor, { words, sections }: Packed, routes?: Routes): Tensor[] {
  const { stream, dtype } = x;
  const tuning = tuningOf(stream.context);
  const { sources, share = sources ? 0 : 1 } = routes ?? {};
  const m = sources?.size ?? share * x.shape[0];
  const groups = routes?.matrices.size ?? Math.ceil(m / MOST_GROUP_ROWS);
  const height = Math.ceil(m / groups);
  const form = { sections, dtype, n: routes?.outputs ?? rowsOf(sections), routed: routes !== undefined, share };
  const args = { words, x, m, height, ...(routes && { matrices: routes.matrices }), ...(sources && { sources }) };
  if (!onTensorCores(tuning, dtype)) {
    const out = emptyOn(stream, dtype, [m, form.n]);
    const blocks = Math.ceil((out.size * (tuning.parallel ? tuning.warpSize : 1)) / SCALAR_BLOCK);
    stream.launch(scalarKernel(form, tuning.parallel), { blocks, block: SCALAR_BLOCK }, { ...args, out } as never);
    return [out];
  }
  const eights = height <= 8 ? 1 : 2 * Math.ceil(height / 16);
  const shaped = { ...form, eights, warps: CHOICES.blockWarps, tiles: CHOICES.warpTiles };
  const [blocks, steps] = [groups * blocksAcross(shaped), Math.ceil(x.shape[1] / termsOf(eights))];
  const wanted = Math.round((CHOICES.blocksPerProcessor * tuning.processors) / blocks);
  const splits = Math.ceil(steps / Math.ceil(steps / Math.max(1, Math.min(wanted, CHOICES.mostSplits, steps >> 1))));
  const out = emptyOn(stream, splits > 1 ? 'f32' : dtype, [splits, m, form.n]);
  const shape = { blocks: blocks * splits, block: 32 * shaped.warps };
  stream.launch(tiledKernel({ ...shaped, splits }), shape, { ...args, out, turns: Math.ceil(steps / splits) } as never);
  return Array.from({ length: splits }, (_, split) => out.select(0, split));
}
