// Covers a block of any shape with calls of the WebAssembly kernels, which copy whole groups and compute whole tiles.

import type { Exports } from '../wasm/engine.js';
import { times } from '../wasm/procedure.js';
import { DOT_COLUMNS, GROUP_BYTES, TILE_ROWS } from './layout.js';

const GRID = times(TILE_ROWS + 1, (rows) => `grid${rows}`);
const SWEEP = times(TILE_ROWS + 1, (rows) => `sweep${rows}`);
const DOTS = DOT_COLUMNS.map((columns, less) => ({ wide: `dots${less + 1}x${columns}`, single: `dots${less + 1}x1` }));

/** Rows of the right operand that a sweep follows at once: few enough for the processor to prefetch them all. */
const SWEEP_DEPTH = 8;
/**
 * The number of columns that are multiplied by every row before the next are read, so that each comes from memory only
 * once.
 */
const DOT_SLAB = 12;

/**
 * Addresses, steps and pitches are in bytes. In a product, `a` is the widened left operand, and `keep` is -1 to add to
 * the sums or 0 to replace them.
 */
export class TileCalls {
  readonly #kernels: Exports;
  readonly #bytes: number;
  readonly #wideBytes: number;
  readonly #group: number;
  readonly #leftPitch: number;

  /** `bytes` is the size of an element as stored, and `leftPitch` the one that the kernels were written for. */
  constructor(kernels: Exports, bytes: number, leftPitch: number) {
    this.#kernels = kernels;
    this.#bytes = bytes;
    this.#wideBytes = Math.max(4, bytes);
    this.#group = GROUP_BYTES / this.#wideBytes;
    this.#leftPitch = leftPitch;
  }

  /** Copies a block in vectors as far as its layout allows, and then its edges. */
  widen(
    from: number,
    rowStep: number,
    columnStep: number,
    rows: number,
    columns: number,
    to: number,
    pitch: number,
    groupStep: number = GROUP_BYTES,
  ): void {
    const { widenRows, widenColumns, widenEach } = this.#kernels;
    const groups = Math.floor(columns / this.#group);
    const whole = groups * this.#group;
    let done = 0;
    if (columnStep === this.#bytes) {
      widenRows(from, rowStep, rows, groups, to, pitch, groupStep);
      done = rows;
    } else if (rowStep === this.#bytes) {
      done = rows - (rows % this.#group);
      widenColumns(from, columnStep, done / this.#group, groups, to, pitch, groupStep);
    }
    if (done < rows) {
      widenEach(from + done * rowStep, rowStep, columnStep, rows - done, whole, to + done * pitch, pitch, groupStep);
    }
    if (whole < columns) {
      const edge = from + whole * columnStep;
      widenEach(edge, rowStep, columnStep, rows, columns - whole, to + groups * groupStep, pitch, groupStep);
    }
  }

  /** Rounds a block of sums into a result. */
  narrow(
    from: number,
    pitch: number,
    rows: number,
    columns: number,
    to: number,
    rowStep: number,
    columnStep: number = this.#bytes,
  ): void {
    const groups = columnStep === this.#bytes ? Math.floor(columns / this.#group) : 0;
    this.#kernels.narrow(from, pitch, rows, groups, columns - groups * this.#group, to, rowStep, columnStep);
  }

  /** The right operand is widened, and stored by rows. */
  grid(
    a: number,
    b: number,
    rowStep: number,
    rows: number,
    groups: number,
    depth: number,
    sums: number,
    pitch: number,
    keep: number,
  ): void {
    const rest = rows % TILE_ROWS;
    const whole = rows - rest;
    if (whole > 0) this.#kernels[GRID[TILE_ROWS]](a, b, rowStep, depth, whole / TILE_ROWS, groups, sums, pitch, keep);
    if (rest === 0) return;
    const edge = this.#kernels[GRID[rest]];
    edge(a + whole * this.#leftPitch, b, rowStep, depth, 1, groups, sums + whole * pitch, pitch, keep);
  }

  /** The right operand is read in place, and its columns are contiguous. */
  dots(
    a: number,
    b: number,
    columnStep: number,
    rows: number,
    columns: number,
    depth: number,
    sums: number,
    pitch: number,
    keep: number,
  ): void {
    const slab = rows > DOTS.length ? DOT_SLAB : columns;
    for (let first = 0; first < columns; first += slab) {
      const width = Math.min(slab, columns - first);
      for (let top = 0; top < rows; top += DOTS.length) {
        const less = Math.min(DOTS.length, rows - top) - 1;
        const rest = width % DOT_COLUMNS[less];
        const whole = width - rest;
        const left = a + top * this.#leftPitch;
        const from = b + first * columnStep;
        const to = sums + top * pitch + first * this.#wideBytes;
        const { wide, single } = DOTS[less];
        this.#kernels[wide](left, from, columnStep, depth, whole / DOT_COLUMNS[less], to, pitch, keep);
        if (rest === 0) continue;
        const edge = this.#kernels[single];
        edge(left, from + whole * columnStep, columnStep, depth, rest, to + whole * this.#wideBytes, pitch, keep);
      }
    }
  }

  /** The right operand is read in place, and its rows are contiguous. */
  sweep(
    a: number,
    b: number,
    rowStep: number,
    rows: number,
    groups: number,
    depth: number,
    sums: number,
    pitch: number,
    keep: number,
  ): void {
    for (let start = 0; start < depth; start += SWEEP_DEPTH) {
      const band = Math.min(SWEEP_DEPTH, depth - start);
      for (let top = 0; top < rows; top += TILE_ROWS) {
        const sweep = this.#kernels[SWEEP[Math.min(TILE_ROWS, rows - top)]];
        const left = a + top * this.#leftPitch + start * this.#wideBytes;
        sweep(left, b + start * rowStep, rowStep, band, groups, sums + top * pitch, pitch, start === 0 ? keep : -1);
      }
    }
  }
}
