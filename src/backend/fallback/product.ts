// The text of a tiled matmul, whatever its operands and its epilogue are. Each block takes tiles of the result in turn.

import { memoise } from '../../base/containers/memoise.js';
import { accumulatorOf, DTYPES, type DType } from '../../base/dtype.js';
import { divisor, roundUp } from '../../base/numbers.js';
import type { Matmul } from '../../command/library-calls.js';
import { RUN_BYTES } from '../../kernel/tiles.js';
import { type Launches, type Place, quotient, type Sizes, sizedKernel } from './launches.js';
import type { ProductSizes, Tile, Tiling } from './tiling.js';

/** Blocks that run together take tiles from this many rows of them, so that they share operands in the cache. */
const BAND = 8;
const THREADS = 256;

/** Text in terms of `matrix`, the place in the batch, and of `top` and `left`, the tile's place in the result. */
export interface ProductText {
  readonly tile: Tile;
  readonly dtype: DType;
  readonly tf32: boolean;
  /** Statements for the start of the kernel, and for the start of each tile. */
  readonly views: string;
  readonly before?: string;
  /** An expression for the steps of this tile's sum, if that is not the same for all. It rules out splits. */
  readonly steps?: string;
  /** Statements for the start of each step. */
  readonly step?: string;
  /** Expressions for the two operands' tiles, for the terms from `start` on. */
  readonly a: string;
  readonly b: string;
  /** Statements that store the tile `sum`. With several splits, `split` says which part of the terms it has. */
  readonly store: string;
}

/** The sizes that `productText` reads. */
export function productSizes({ batch, m, n, k }: ProductSizes, { tile, splits }: Tiling): Sizes {
  const [down, across] = [Math.ceil(m / tile.rows), Math.ceil(n / tile.columns)];
  const steps = Math.ceil(k / tile.depth);
  return {
    ...{ batch, m, n, k, down, steps, share: Math.ceil(steps / splits), works: batch * splits * down * across },
    ...divisor('tiles', down * across),
    ...divisor('splits', splits),
    ...divisor('banded', BAND * across),
    ...divisor('lastBand', down % BAND || BAND),
  };
}

export const PRODUCT_SIZES = Object.keys(
  productSizes(
    { batch: 1, m: 1, n: 1, k: 1 } as ProductSizes,
    { tile: { rows: 1, columns: 1, depth: 1 }, splits: 1 } as Tiling,
  ),
);

export function productText({
  tile,
  dtype,
  tf32,
  views,
  before = '',
  steps = 'steps',
  step = '',
  a,
  b,
  store,
}: ProductText): string {
  const { rows, columns, depth, warps } = tile;
  return `t.warps(${warps});
  ${views}
  for (let work = t.block.x; work < works; work += t.blocks.x) {
    const part = ${quotient('work', 'tiles')}, inPart = work - part * tiles;
    const matrix = ${quotient('part', 'splits')}, split = part - matrix * splits;
    const band = ${quotient('inPart', 'banded')}, inBand = inPart - band * banded;
    const isLast = (band + 1) * ${BAND} > down;
    const along = isLast ? ${quotient('inBand', 'lastBand')} : inBand >> ${Math.log2(BAND)};
    const top = (band * ${BAND} + inBand - along * (isLast ? lastBand : ${BAND})) * ${rows}, left = along * ${columns};
    ${before}
    const end = Math.min(${steps}, (split + 1) * share);
    let sum = t.tile([${rows}, ${columns}], t.${accumulatorOf(dtype)}(0));
    for (let step = split * share; step < end; step++) {
      const start = step * ${depth};
      ${step}
      sum = t.matmul(${a}, ${b}, sum, { tf32: ${tf32} });
    }
    ${store}
  }`;
}

/** A batch of matrices in an array. If it is `transposed`, its columns are contiguous, and not its rows. */
export interface Operand {
  readonly name: string;
  readonly transposed: boolean;
  /** Names of sizes, or numbers. */
  readonly shape: readonly [batch: string | number, rows: string | number, columns: string | number];
  readonly strides: readonly [batch: string | number, line: string | number];
}

export function viewText({ name, transposed, shape: [batch, rows, columns], strides }: Operand): string {
  const sides = transposed ? [columns, rows] : [rows, columns];
  return `const ${name}View = t.view(${name}, [${batch}, ${sides.join(', ')}], { strides: [${strides.join(', ')}, 1] });`;
}

export function loadText(
  { name, transposed }: Pick<Operand, 'name' | 'transposed'>,
  at: readonly string[],
  shape: readonly number[],
  stages: number,
  streamed = false,
): string {
  const order = <T>(pair: readonly T[]): string => (transposed ? pair.toReversed() : pair).join(', ');
  const load = `t.loadTile(${name}View, [matrix, ${order(at)}], [${order(shape)}], { stages: ${stages}${streamed ? ', streamed: true' : ''} })`;
  return transposed ? `t.transpose(${load})` : load;
}

/** The epilogues, applied to a sum `z` that already includes its bias. NaN is preserved. */
export const ACTIVATIONS: Readonly<Record<NonNullable<Matmul['epilogue']>, string>> = {
  bias: 'z',
  relu: 'z < 0 ? 0 : z',
  geluTanh: `z * t.rsqrt(1 + t.fastExp(z * (${-2 * Math.sqrt(2 / Math.PI)} + ${-2 * 0.044715 * Math.sqrt(2 / Math.PI)} * z * z))) ** 2`,
};

/** The array that a split product writes, as `c`: [batch, splits, m, cRow] of the type that sums are kept in. */
export const PARTS = {
  view: 'const cView = t.view(c, [batch * splits, m, cRow]);',
  store: 't.storeTile(cView, [part, top, left], sum);',
} as const;

const SUMMED = ['m', 'n', 'splits', 'width', 'count', 'cBatch', 'cRow'];

const summing = memoise((wide: DType, result: DType, epilogue: Matmul['epilogue'], run: number) => {
  const body = `const at = t.global.x * ${run};
  if (at >= count) return;
  const line = Math.trunc(at / width), column = at - line * width, matrix = Math.trunc(line / m), row = line - matrix * m;
  const sums = t.array('${wide}', ${run});
  for (let split = 0; split < splits; split += 4) {
    const first = ((matrix * splits + split) * m + row) * width + column, last = splits - 1 - split;
    ${[0, 1, 2, 3].map((at) => `const part${at} = t.load(parts, first + Math.min(${at}, last) * m * width, ${run});`).join(' ')}
    for (let i = 0; i < ${run}; i++) sums[i] += part0[i] + (last > 0 ? part1[i] : 0) + (last > 1 ? part2[i] : 0) + (last > 2 ? part3[i] : 0);
  }
  for (let i = 0; i < ${run}; i++) {
    if (column + i >= n) continue;
    const z = sums[i]${epilogue ? ' + bias[column + i]' : ''};
    c[matrix * cBatch + row * cRow + column + i] = ${ACTIVATIONS[epilogue ?? 'bias']};
  }`;
  return sizedKernel(
    'matmul_sum',
    { parts: wide, ...(epilogue && { bias: result }), c: result },
    SUMMED,
    body,
    THREADS,
  );
});

export interface Destination {
  readonly place: Place;
  readonly dtype: DType;
  readonly cBatch: number;
  readonly cRow: number;
  readonly epilogue?: Matmul['epilogue'];
  readonly bias?: Place;
}

/** Adds a product's launch, by `add`, into scratch. A second launch then sums the splits, in order, into `to`. */
export function addSplit(
  launches: Launches,
  { dtype, batch, m, n }: ProductSizes,
  splits: number,
  to: Destination,
  add: (parts: Place, cRow: number) => void,
): void {
  const wide = accumulatorOf(dtype);
  const run = RUN_BYTES / DTYPES[wide].bytes;
  const width = roundUp(n, run);
  const parts = launches.scratch(wide, batch * splits * m * width);
  add(parts, width);
  const count = batch * m * width;
  const arrays = to.bias === undefined ? [parts, to.place] : [parts, to.bias, to.place];
  const sizes = { m, n, splits, width, count, cBatch: to.cBatch, cRow: to.cRow };
  launches.add(summing(wide, to.dtype, to.epilogue, run), Math.ceil(count / run / THREADS), arrays, sizes);
}
