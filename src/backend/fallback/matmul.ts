// The fallback matmul, for integers and for machines without cuBLAS.

import { memoise } from '../../base/containers/memoise.js';
import { accumulatorOf, DTYPES, type DType } from '../../base/dtype.js';
import { roundUp } from '../../base/numbers.js';
import type { Fallback } from '../../command/fallback.js';
import type { Matmul, MatrixStrides } from '../../command/library-calls.js';
import type { DeviceInfo } from '../../command/protocol.js';
import { RUN_BYTES } from '../../kernel/tiles.js';
import { Launches, type Place, sizedKernel } from './launches.js';
import {
  ACTIVATIONS,
  addSplit,
  loadText,
  type Operand,
  PARTS,
  PRODUCT_SIZES,
  productSizes,
  productText,
  viewText,
} from './product.js';
import { rearrange } from './rearrange.js';
import { chooseTiling, streamingTiling, type Tile } from './tiling.js';

/** A matmul with fewer multiplications than this is not worth a launch that aligns its operands. */
const WORTH_ALIGNING = 2 ** 24;
const FEW_ROWS = 48;

interface Form extends Pick<Matmul, 'dtype' | 'tf32' | 'epilogue'> {
  readonly result: DType;
  readonly tile: Tile;
  readonly transposed: readonly [a: boolean, b: boolean];
  readonly isSplit: boolean;
  /** The kernel's `a` is the call's `b`, and it computes the result's transpose. */
  readonly swapped: boolean;
}

const kernelFor = memoise(({ dtype, tf32, result, epilogue, tile, transposed, isSplit, swapped }: Form) => {
  const { rows, columns, depth, stages, streamedStages } = tile;
  const loading = (isB: boolean): [number, boolean] =>
    isB && streamedStages ? [streamedStages, true] : [stages, false];
  const a: Operand = { name: 'a', transposed: transposed[0], shape: ['batch', 'm', 'k'], strides: ['aBatch', 'aLine'] };
  const b: Operand = { name: 'b', transposed: transposed[1], shape: ['batch', 'k', 'n'], strides: ['bBatch', 'bLine'] };
  const finish = epilogue ? `const z = sum + added; sum = ${ACTIVATIONS[epilogue]};` : '';
  const byElements = {
    views: '',
    before: `const row = top + t.rows(${rows}); ${epilogue ? 'const added = row < m ? bias[row] : 0;' : ''}`,
    store: `${finish} const column = left + t.columns(${columns});
    if (row < m && column < n) c[(part * n + column) * cRow + row] = sum;`,
  };
  const byTiles = {
    views: `${PARTS.view} ${epilogue ? 'const biases = t.view(bias, [1, n]);' : ''}`,
    before: epilogue && `const added = t.loadTile(biases, [0, left], [1, ${columns}], { stages: 2 });`,
    store: `${finish} ${PARTS.store}`,
  };
  const ending = swapped ? byElements : byTiles;
  const body = productText({
    ...{ tile, dtype, tf32, ...ending },
    views: [viewText(a), viewText(b), ending.views].join('\n  '),
    a: loadText(a, ['top', 'start'], [rows, depth], ...loading(swapped)),
    b: loadText(b, ['start', 'left'], [depth, columns], ...loading(!swapped)),
  });
  const arrays = { a: dtype, b: dtype, ...(epilogue && { bias: result }), c: isSplit ? accumulatorOf(dtype) : result };
  return sizedKernel('matmul', arrays, [...PRODUCT_SIZES, 'aBatch', 'aLine', 'bBatch', 'bLine', 'cRow'], body);
});

/** An operand as tiles load it. `line` is the stride between its rows, or if it is `transposed`, between its columns. */
interface Prepared {
  readonly place: Place;
  readonly transposed: boolean;
  readonly batch: number;
  readonly line: number;
}

/** Copies an operand to scratch if no axis is contiguous, or if that makes a large matmul faster. */
function prepare(launches: Launches, call: Matmul, side: 0 | 1, { arch = 0 }: DeviceInfo): Prepared {
  const { dtype, batch, m, n, k } = call;
  const [rows, columns, strides]: [number, number, MatrixStrides] = side === 0 ? [m, k, call.a] : [k, n, call.b];
  const { bytes } = DTYPES[dtype];
  const run = RUN_BYTES / bytes;
  const [byRows, byColumns] = [strides.column === 1 || columns === 1, strides.row === 1 || rows === 1];
  const given = byColumns && (!byRows || (columns === 1 && rows > 1));
  const line = (given ? columns : rows) === 1 ? 0 : given ? strides.column : strides.row;
  const step = batch === 1 ? 0 : strides.batch;
  const isLarge = arch >= 80 && batch * m * n * k >= WORTH_ALIGNING;
  // The tensor cores take 8-bit operands at full speed only with each sum's terms side by side.
  const transposed = isLarge && bytes === 1 ? side === 1 : given;
  const suits = !isLarge || (transposed === given && line % run === 0 && step % run === 0);
  if ((byRows || byColumns) && suits) return { place: side, transposed, batch: step, line };

  const [lines, length] = transposed ? [columns, rows] : [rows, columns];
  const [count, width] = [step === 0 ? 1 : batch, roundUp(length, run)];
  const place = launches.scratch(dtype, count * lines * width);
  const from = transposed ? { batch: step, row: strides.column, column: strides.row } : strides;
  rearrange(launches, dtype, [side, place], [count, lines, length, width], from);
  return { place, transposed, batch: count === 1 ? 0 : lines * width, line: width };
}

export function tiledMatmul(call: Matmul, info: DeviceInfo): Fallback {
  const { dtype, result, tf32, batch, m, n, k, epilogue } = call;
  const span = ({ batch: step, row, column }: MatrixStrides, rows: number, columns: number): number =>
    (batch - 1) * step + (rows - 1) * row + (columns - 1) * column + 1;
  const launches = new Launches(Math.max(batch * m * n, span(call.a, m, k), span(call.b, k, n)));
  // The copy engine is slow to fill rows with zeros, so a result with few rows is computed as its transpose.
  const swapped = m <= FEW_ROWS && n > m;
  const product = swapped ? { ...call, m: n, n: m } : call;
  const prepared = [prepare(launches, call, 0, info), prepare(launches, call, 1, info)];
  const [a, b] = swapped ? prepared.reverse() : prepared;
  const tiling = call.streams ? streamingTiling(call, info, swapped) : chooseTiling(product, info);
  const { tile, splits, blocks } = tiling;
  const isSplit = splits > 1;
  const transposed = [a.transposed !== swapped, b.transposed !== swapped] as const;
  const kernel = kernelFor({
    dtype,
    tf32,
    result,
    epilogue: isSplit ? undefined : epilogue,
    tile,
    transposed,
    isSplit,
    swapped,
  });
  const sizes = { ...productSizes(product, tiling), aBatch: a.batch, aLine: a.line, bBatch: b.batch, bLine: b.line };
  const add = (outputs: readonly Place[], cRow: number): void =>
    launches.add(kernel, blocks, [a.place, b.place, ...outputs], { ...sizes, cRow });
  const to = { place: epilogue ? 3 : 2, dtype: result, cBatch: m * n, cRow: n, epilogue, bias: epilogue && 2 };
  if (isSplit) addSplit(launches, call, splits, to, (parts, cRow) => add([parts], cRow));
  else add(epilogue ? [2, 3] : [2], n);
  return launches.fallback;
}
