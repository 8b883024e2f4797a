// Computes blocks of a matmul on one thread, by calling its WebAssembly kernels on that thread's scratch memory.

import type { Routine } from '../pool/board.js';
import type { Exports } from '../wasm/engine.js';
import { times } from '../wasm/procedure.js';
import {
  BLOCK,
  BLOCK_PITCH,
  DOT_COLUMNS,
  GROUP_BYTES,
  LINE_BYTES,
  SCRATCH,
  THIN,
  THIN_PITCH,
  TILE_ROWS,
} from './layout.js';
import { Method, PLAN_FIELDS, type Plan } from './plan.js';

const PACKED = times(TILE_ROWS + 1, (rows) => `packed${rows}`);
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
 * Multiplies the left block in scratch by the packed panels, which are padded by a cache line, and adds the result to
 * the sums.
 */
export function multiplyPanels(
  kernels: Exports,
  scratch: number,
  rows: number,
  panels: number,
  depth: number,
  pitch: number,
  keep: number,
): void {
  const left = scratch + SCRATCH.left;
  const rest = rows % TILE_ROWS;
  const whole = rows - rest;
  const [tile, edge] = [kernels[PACKED[TILE_ROWS]], kernels[PACKED[rest]]];
  for (let index = 0; index < panels; index++) {
    const panel = scratch + SCRATCH.right + index * (depth * GROUP_BYTES + LINE_BYTES);
    const sums = scratch + SCRATCH.sums + index * GROUP_BYTES;
    tile(left, panel, depth, whole / TILE_ROWS, sums, pitch, keep);
    if (rest > 0) edge(left + whole * BLOCK_PITCH, panel, depth, 1, sums + whole * pitch, pitch, keep);
  }
}

class Blocks {
  readonly #kernels: Exports;
  readonly #plan: Plan;
  readonly #group: number;
  /** Addresses in the scratch, and the pitch of the sums. */
  readonly #scratch: number;
  readonly #left: number;
  readonly #right: number;
  readonly #sums: number;
  readonly #pitch: number;

  constructor(kernels: Exports, plan: Plan, scratch: number) {
    this.#kernels = kernels;
    this.#plan = plan;
    this.#group = GROUP_BYTES / plan.wideBytes;
    this.#scratch = scratch;
    this.#left = scratch + SCRATCH.left;
    this.#right = scratch + SCRATCH.right;
    this.#sums = scratch + SCRATCH.sums;
    this.#pitch = plan.blockColumns * plan.wideBytes + LINE_BYTES;
  }

  runChunk(chunk: number): void {
    const { batch, m, n, blockRows, blockColumns, blocksPerChunk } = this.#plan;
    const down = Math.ceil(m / blockRows);
    const each = down * Math.ceil(n / blockColumns);
    const end = Math.min(batch * each, (chunk + 1) * blocksPerChunk);
    for (let block = chunk * blocksPerChunk; block < end; block++) {
      const top = (block % down) * blockRows;
      const left = Math.floor((block % each) / down) * blockColumns;
      this.#make(Math.floor(block / each), top, left, Math.min(blockRows, m - top), Math.min(blockColumns, n - left));
    }
  }

  #make(matrix: number, top: number, left: number, rows: number, columns: number): void {
    const p = this.#plan;
    const packs = p.method === Method.Packed;
    const depthStep = (packs ? BLOCK : THIN).depthBytes / p.wideBytes;
    for (let start = 0; start < p.k; start += depthStep) {
      const depth = Math.min(depthStep, p.k - start);
      const a = p.a + matrix * p.aBatch + top * p.aRow + start * p.aColumn;
      const b = p.b + matrix * p.bBatch + start * p.bRow + left * p.bColumn;
      const keep = start === 0 ? 0 : -1;
      this.#widen(a, p.aRow, p.aColumn, rows, depth, this.#left, packs ? BLOCK_PITCH : THIN_PITCH, GROUP_BYTES);
      if (packs) this.#packed(b, rows, columns, depth, keep);
      else if (p.method === Method.Dots) this.#dots(b, rows, columns, depth, keep);
      else this.#sweep(b, rows, columns, depth, keep);
    }
    const groups = p.cColumn === p.bytes ? Math.floor(columns / this.#group) : 0;
    const c = p.c + matrix * p.cBatch + top * p.cRow + left * p.cColumn;
    this.#kernels.narrow(this.#sums, this.#pitch, rows, groups, columns - groups * this.#group, c, p.cRow, p.cColumn);
  }

  /** Copies a block in vectors as far as its layout allows, and then its edges. */
  #widen(
    from: number,
    rowStep: number,
    columnStep: number,
    rows: number,
    columns: number,
    to: number,
    pitch: number,
    groupStep: number,
  ): void {
    const { widenRows, widenColumns, widenEach } = this.#kernels;
    const groups = Math.floor(columns / this.#group);
    const whole = groups * this.#group;
    let done = 0;
    if (columnStep === this.#plan.bytes) {
      widenRows(from, rowStep, rows, groups, to, pitch, groupStep);
      done = rows;
    } else if (rowStep === this.#plan.bytes) {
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

  /** The last panel's unused lanes hold stale data, which affects only sums that are never stored. */
  #packed(b: number, rows: number, columns: number, depth: number, keep: number): void {
    const { bRow, bColumn } = this.#plan;
    this.#widen(b, bRow, bColumn, depth, columns, this.#right, GROUP_BYTES, depth * GROUP_BYTES + LINE_BYTES);
    multiplyPanels(this.#kernels, this.#scratch, rows, Math.ceil(columns / this.#group), depth, this.#pitch, keep);
  }

  #dots(b: number, rows: number, columns: number, depth: number, keep: number): void {
    const { bColumn, wideBytes } = this.#plan;
    const pitch = this.#pitch;
    const slab = rows > DOTS.length ? DOT_SLAB : columns;
    for (let first = 0; first < columns; first += slab) {
      const width = Math.min(slab, columns - first);
      for (let top = 0; top < rows; top += DOTS.length) {
        const less = Math.min(DOTS.length, rows - top) - 1;
        const rest = width % DOT_COLUMNS[less];
        const whole = width - rest;
        const a = this.#left + top * THIN_PITCH;
        const from = b + first * bColumn;
        const sums = this.#sums + top * pitch + first * wideBytes;
        const { wide, single } = DOTS[less];
        this.#kernels[wide](a, from, bColumn, depth, whole / DOT_COLUMNS[less], sums, pitch, keep);
        if (rest === 0) continue;
        this.#kernels[single](a, from + whole * bColumn, bColumn, depth, rest, sums + whole * wideBytes, pitch, keep);
      }
    }
  }

  #sweep(b: number, rows: number, columns: number, depth: number, keep: number): void {
    const { bRow, bytes, wideBytes } = this.#plan;
    const pitch = this.#pitch;
    const groups = Math.floor(columns / this.#group);
    const whole = groups * this.#group;
    for (let start = 0; start < depth; start += SWEEP_DEPTH) {
      const band = Math.min(SWEEP_DEPTH, depth - start);
      for (let top = 0; top < rows; top += TILE_ROWS) {
        const sweep = this.#kernels[SWEEP[Math.min(TILE_ROWS, rows - top)]];
        const a = this.#left + top * THIN_PITCH + start * wideBytes;
        sweep(a, b + start * bRow, bRow, band, groups, this.#sums + top * pitch, pitch, start === 0 ? keep : -1);
      }
    }
    if (whole === columns) return;
    // A last, partial group would be read past the operand's end, so it is packed, and done a row at a time.
    this.#widen(b + whole * bytes, bRow, bytes, depth, columns - whole, this.#right, GROUP_BYTES, 0);
    for (let row = 0; row < rows; row++) {
      const sums = this.#sums + row * pitch + whole * wideBytes;
      this.#kernels[PACKED[1]](this.#left + row * THIN_PITCH, this.#right, depth, 1, sums, pitch, keep);
    }
  }
}

export const multiplyBlocks: Routine = (kernels, args, scratch) => {
  const plan: Record<string, number> = {};
  for (let i = 0; i < PLAN_FIELDS.length; i++) plan[PLAN_FIELDS[i]] = args[i];
  const blocks = new Blocks(kernels, plan as Plan, scratch);
  return (chunk) => blocks.runChunk(chunk);
};
