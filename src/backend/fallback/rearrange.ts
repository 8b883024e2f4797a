// Copies a batch of matrices of any strides into rows that tiles can load in whole runs.

import { memoise } from '../../base/containers/memoise.js';
import type { DType } from '../../base/dtype.js';
import type { MatrixStrides } from '../../command/library-calls.js';
import { type Launches, type Place, sizedKernel } from './launches.js';

const AREA = 4096;
const THREADS = 256;
const SIZES = ['rows', 'columns', 'width', 'batchStride', 'rowStride', 'columnStride'];

/** A block reads a rectangle along whichever axis is contiguous, and writes it along the rows. */
const kernelFor = memoise((dtype: DType, byColumns: boolean, across: number) => {
  const down = AREA / across;
  const turns = `for (let turn = 0; turn < ${AREA / THREADS}; turn++)`;
  const at = `(t.local.x + ${THREADS} * turn)`;
  const along = (fast: string, side: number, slow: string): string =>
    `const ${fast} = ${at} & ${side - 1}, ${slow} = ${at} >> ${Math.log2(side)};`;
  const body = `const perRow = Math.ceil(width / ${across}), pieces = perRow * Math.ceil(rows / ${down});
  const matrix = Math.trunc(t.block.x / pieces), piece = t.block.x % pieces;
  const top = Math.trunc(piece / perRow) * ${down}, left = (piece % perRow) * ${across};
  const staged = t.shared('${dtype}', ${down * (across + 1)});
  ${turns} {
    ${byColumns ? along('y', down, 'x') : along('x', across, 'y')}
    const inside = top + y < rows && left + x < columns;
    staged[y * ${across + 1} + x] = inside ? from[matrix * batchStride + (top + y) * rowStride + (left + x) * columnStride] : 0;
  }
  t.barrier();
  ${turns} {
    ${along('x', across, 'y')}
    if (top + y < rows && left + x < width) to[(matrix * rows + top + y) * width + left + x] = staged[y * ${across + 1} + x];
  }`;
  return sizedKernel('rearrange', { from: dtype, to: dtype }, SIZES, body, THREADS);
});

/** `to` gets [batch, rows, width], with zeros after the first `columns` of each row. */
export function rearrange(
  launches: Launches,
  dtype: DType,
  [from, to]: readonly [Place, Place],
  [batch, rows, columns, width]: readonly number[],
  strides: MatrixStrides,
): void {
  const across = width <= 16 ? 8 : rows <= 16 ? 512 : 64;
  const blocks = batch * Math.ceil((rows * across) / AREA) * Math.ceil(width / across);
  const steps = { batchStride: strides.batch, rowStride: strides.row, columnStride: strides.column };
  launches.add(kernelFor(dtype, strides.row < strides.column, across), blocks, [from, to], {
    rows,
    columns,
    width,
    ...steps,
  });
}
