// The CPU device's matrix product, for f32 and f64.

import type { Matmul } from '../../command/command.js';

type Floats = Float32Array | Float64Array;

/** Columns of the right operand packed at a time, so that they stay in cache while the rows pass. */
const PANEL_ELEMENTS = 1 << 15;

/** Copies `count` lines of `k` elements into groups of four interleaved lines. Lines past the end are zero. */
function pack(
  into: Float64Array,
  from: Floats,
  base: number,
  count: number,
  k: number,
  lineStep: number,
  step: number,
) {
  for (let line = 0; line < Math.ceil(count / 4) * 4; line++) {
    let to = (line & ~3) * k + (line & 3);
    let at = base + line * lineStep;
    for (let i = 0; i < k; i++, to += 4, at += step) into[to] = line < count ? from[at] : 0;
  }
}

const tile = new Float64Array(8);

/** Two rows by four columns: eight sums and their operands fit the processor's registers. */
function multiplyTile(rows: Float64Array, rowAt: number, columns: Float64Array, columnAt: number, k: number): void {
  let [s0, s1, s2, s3, s4, s5, s6, s7] = [0, 0, 0, 0, 0, 0, 0, 0];
  for (let p = rowAt, q = columnAt, end = columnAt + 4 * k; q < end; p += 4, q += 4) {
    const a0 = rows[p];
    const a1 = rows[p + 1];
    const b0 = columns[q];
    const b1 = columns[q + 1];
    const b2 = columns[q + 2];
    const b3 = columns[q + 3];
    s0 += a0 * b0;
    s1 += a0 * b1;
    s2 += a0 * b2;
    s3 += a0 * b3;
    s4 += a1 * b0;
    s5 += a1 * b1;
    s6 += a1 * b2;
    s7 += a1 * b3;
  }
  tile[0] = s0;
  tile[1] = s1;
  tile[2] = s2;
  tile[3] = s3;
  tile[4] = s4;
  tile[5] = s5;
  tile[6] = s6;
  tile[7] = s7;
}

function multiplyRows(
  rows: Float64Array,
  height: number,
  columns: Float64Array,
  width: number,
  call: Matmul,
  c: Floats,
  at: number,
): void {
  const { n, k } = call;
  for (let j = 0; j < width; j += 4) {
    for (let i = 0; i < height; i += 2) {
      multiplyTile(rows, i, columns, j * k, k);
      for (let y = 0; y < 2 && i + y < height; y++) {
        for (let x = 0; x < 4 && j + x < width; x++) c[at + (i + y) * n + j + x] = tile[4 * y + x];
      }
    }
  }
}

let scratch = new Float64Array(0);

/** Yields after each few million operations, so that other streams get their turn. */
export function* matmul(call: Matmul, a: Floats, b: Floats, c: Floats): Generator<void> {
  const { batch, m, n, k } = call;
  const panel = Math.min(Math.ceil(n / 4) * 4, Math.max(32, Math.floor(PANEL_ELEMENTS / k) & ~3));
  // Another stream's product may run while this one pauses, so the scratch is taken, not shared.
  const memory = scratch.length >= (panel + 4) * k ? scratch : new Float64Array((panel + 4) * k);
  scratch = new Float64Array(0);
  const rows = memory.subarray(0, 4 * k);
  const columns = memory.subarray(4 * k);
  let operations = 0;
  for (let product = 0; product < batch; product++) {
    for (let left = 0; left < n; left += panel) {
      const width = Math.min(panel, n - left);
      pack(columns, b, product * call.b.batch + left * call.b.column, width, k, call.b.column, call.b.row);
      for (let top = 0; top < m; top += 4) {
        const height = Math.min(4, m - top);
        pack(rows, a, product * call.a.batch + top * call.a.row, height, k, call.a.row, call.a.column);
        multiplyRows(rows, height, columns, width, call, c, (product * m + top) * n + left);
        operations += 4 * width * k;
        if (operations > 2e6) {
          operations = 0;
          yield;
        }
      }
    }
  }
  if (memory.length <= 4 * PANEL_ELEMENTS) scratch = memory;
}
