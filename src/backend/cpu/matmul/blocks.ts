// Computes blocks of a matmul on one thread, by calling its WebAssembly kernels on that thread's scratch memory.

import type { Routine } from '../pool/board.js';
import type { Exports } from '../wasm/engine.js';
import { times } from '../wasm/procedure.js';
import { TileCalls } from './calls.js';
import { BLOCK, BLOCK_PITCH, GROUP_BYTES, LINE_BYTES, SCRATCH, THIN, THIN_PITCH, TILE_ROWS } from './layout.js';
import { Method, PLAN_FIELDS, type Plan } from './plan.js';

/** So few columns of quantised weights stay in the first cache once they are unpacked. */
const UNPACKED_COLUMNS = 4;

const PACKED = times(TILE_ROWS + 1, (rows) => `packed${rows}`);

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
  readonly #calls: TileCalls;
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
    this.#calls = new TileCalls(kernels, plan.bytes, THIN_PITCH);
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
      this.#calls.widen(a, p.aRow, p.aColumn, rows, depth, this.#left, packs ? BLOCK_PITCH : THIN_PITCH, GROUP_BYTES);
      if (this.#kernels.unpackRow) this.#quantised(left, start, rows, columns, depth, keep);
      else if (packs) this.#packed(b, rows, columns, depth, keep);
      else if (p.method === Method.Sweep) this.#sweep(b, rows, columns, depth, keep);
      else this.#calls.dots(this.#left, b, p.bColumn, rows, columns, depth, this.#sums, this.#pitch, keep);
    }
    const c = p.c + matrix * p.cBatch + top * p.cRow + left * p.cColumn;
    this.#calls.narrow(this.#sums, this.#pitch, rows, columns, c, p.cRow, p.cColumn);
  }

  /** The last panel's unused lanes hold stale data, which affects only sums that are never stored. */
  #packed(b: number, rows: number, columns: number, depth: number, keep: number): void {
    const { bRow, bColumn } = this.#plan;
    this.#calls.widen(b, bRow, bColumn, depth, columns, this.#right, GROUP_BYTES, depth * GROUP_BYTES + LINE_BYTES);
    multiplyPanels(this.#kernels, this.#scratch, rows, Math.ceil(columns / this.#group), depth, this.#pitch, keep);
  }

  /** The right operand is unpacked a few columns at a time, into a part of the scratch that the method leaves free. */
  #quantised(left: number, start: number, rows: number, columns: number, depth: number, keep: number): void {
    const packs = this.#plan.method === Method.Packed;
    const [count, pitch] = packs ? [this.#group, BLOCK_PITCH] : [UNPACKED_COLUMNS, 4 * depth + LINE_BYTES];
    const unpacked = packs ? this.#scratch + SCRATCH.spare : this.#right;
    const panelBytes = depth * GROUP_BYTES + LINE_BYTES;
    for (let first = 0; first < columns; first += count) {
      for (let i = 0; i < count; i++)
        this.#kernels.unpackRow(this.#plan.b, left + first + i, start, depth, unpacked + i * pitch);
      if (packs)
        this.#calls.widen(
          unpacked,
          4,
          pitch,
          depth,
          count,
          this.#right + (first / count) * panelBytes,
          GROUP_BYTES,
          panelBytes,
        );
      else this.#calls.dots(this.#left, unpacked, pitch, rows, count, depth, this.#sums + 4 * first, this.#pitch, keep);
    }
    if (packs) multiplyPanels(this.#kernels, this.#scratch, rows, columns / count, depth, this.#pitch, keep);
  }

  #sweep(b: number, rows: number, columns: number, depth: number, keep: number): void {
    const { bRow, bytes, wideBytes } = this.#plan;
    const pitch = this.#pitch;
    const groups = Math.floor(columns / this.#group);
    const whole = groups * this.#group;
    this.#calls.sweep(this.#left, b, bRow, rows, groups, depth, this.#sums, pitch, keep);
    if (whole === columns) return;
    // A last, partial group would be read past the operand's end, so it is packed, and done a row at a time.
    this.#calls.widen(b + whole * bytes, bRow, bytes, depth, columns - whole, this.#right, GROUP_BYTES, 0);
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
