// What both passes do with a block of one pair's queries: find the keys that each sees, and compute strips of scores.

import { TileCalls } from '../matmul/calls.js';
import { GROUP_BYTES } from '../matmul/layout.js';
import type { Exports } from '../wasm/engine.js';
import { FRAME, RECORD } from './layout.js';
import { MaskKind, type Plan, type Strided } from './plan.js';

const MASKS = { [MaskKind.Bools]: 'maskByBools', [MaskKind.Stored]: 'maskAsStored', [MaskKind.Wide]: 'maskByWide' };

/** Queries are numbered within their pair, and a block's are its lines. Addresses are in bytes. */
export class Block {
  readonly plan: Plan;
  readonly kernels: Exports;
  readonly calls: TileCalls;
  readonly scratch: number;
  /** The queries in a pair. */
  readonly each: number;
  readonly #words: Int32Array;
  readonly #floats: Float32Array | Float64Array;
  readonly #floatShift: number;

  /** The pair, the number of its keys that may be seen, and where the keys of a head's first query end. */
  pair = 0;
  #row = 0;
  #kvHead = 0;
  #length = 0;
  #firstEnd = 0;
  /** The block's first query, and its number of lines. */
  top = 0;
  lines = 0;
  /** The keys that the last call of `narrowTo` found. */
  first = 0;
  end = 0;

  constructor(plan: Plan, kernels: Exports, scratch: number, heap: SharedArrayBuffer) {
    this.plan = plan;
    this.kernels = kernels;
    this.calls = new TileCalls(kernels, plan.bytes, plan.pitch);
    this.scratch = scratch;
    this.each = plan.group * plan.queries;
    this.#words = new Int32Array(heap);
    this.#floats = plan.wideBytes === 4 ? new Float32Array(heap) : new Float64Array(heap);
    this.#floatShift = Math.log2(plan.wideBytes);
  }

  /** Reads a wide float. */
  read(address: number): number {
    return this.#floats[address >>> this.#floatShift];
  }

  write(address: number, value: number): void {
    this.#floats[address >>> this.#floatShift] = value;
  }

  recordOf(line: number): number {
    return this.scratch + FRAME.records + line * RECORD.bytes;
  }

  groupsOf(columns: number): number {
    return Math.ceil((columns * this.plan.wideBytes) / GROUP_BYTES);
  }

  /** The address of a line's part in the workspace. */
  partOf(split: number, line: number): number {
    const { workspace, pairs, partPitch } = this.plan;
    return workspace + ((split * pairs + this.pair) * this.each + this.top + line) * partPitch;
  }

  /** The address of a line's highest score, if `which` is 0, or of its total. */
  statisticOf(which: number, line: number): number {
    const { statistics, pairs, wideBytes } = this.plan;
    return statistics + ((which * pairs + this.pair) * this.each + this.top + line) * wideBytes;
  }

  /** The address of a line's row in the scores' gradient. */
  keptOf(line: number): number {
    const { dScores, visibleKeys, wideBytes } = this.plan;
    return dScores + (this.pair * this.each + this.top + line) * visibleKeys * wideBytes;
  }

  /** The address of a line's vector in an array that has the queries' heads. */
  queryIn({ at, row, head, step }: Strided, line: number): number {
    const { group, queries } = this.plan;
    const own = Math.floor((this.top + line) / queries);
    return at + this.#row * row + (this.#kvHead * group + own) * head + (this.top + line - own * queries) * step;
  }

  /** The address of a key's vector in an array that has the keys' heads. */
  keyIn({ at, row, head, step }: Strided, key: number): number {
    const { page } = this.plan;
    if (page === 0) return at + this.#row * row + this.#kvHead * head + key * step;
    return at + this.#tableAt(2 + Math.floor(key / page)) * row + this.#kvHead * head + (key % page) * step;
  }

  /** How many of the keys from `key` to `end` are in one page. */
  runFrom(key: number, end: number): number {
    const { page } = this.plan;
    return page === 0 ? end - key : Math.min(end - key, page - (key % page));
  }

  /** Makes this the block of up to `most` of a pair's queries, from `top`. */
  moveTo(pair: number, top: number, most: number): void {
    const { kvHeads, visibleKeys, offset, tableRow } = this.plan;
    this.pair = pair;
    this.#row = Math.floor(pair / kvHeads);
    this.#kvHead = pair % kvHeads;
    this.#length = tableRow > 0 ? Math.min(visibleKeys, this.#tableAt(0)) : visibleKeys;
    this.#firstEnd = offset + 1 + (tableRow > 0 ? this.#tableAt(1) : 0);
    this.top = top;
    this.lines = Math.min(most, this.each - top);
  }

  /** Finds the part of the keys from `first` to `end` that `count` lines see, and returns whether there is any. */
  narrowTo(line: number, count: number, first: number, end: number): boolean {
    const { queries, window } = this.plan;
    const earliest = (this.top + line) % queries;
    const wraps = earliest + count > queries;
    this.first = Math.max(first, this.#firstEnd + (wraps ? 0 : earliest) - window);
    this.end = Math.min(end, this.#length, this.#firstEnd + (wraps ? queries : earliest + count) - 1);
    return this.first < this.end;
  }

  /** Widens the block's vectors of an array, to be a left operand. */
  load(array: Strided, size: number, to: number): void {
    const { bytes, pitch } = this.plan;
    for (let line = 0, run = 0; line < this.lines; line += run) {
      run = this.#runOfHead(line);
      this.calls.widen(this.queryIn(array, line), array.step, bytes, run, size, to + line * pitch, pitch);
    }
  }

  /** Rounds the block's vectors into an array. */
  store(array: Strided, size: number, from: number, pitch: number): void {
    for (let line = 0, run = 0; line < this.lines; line += run) {
      run = this.#runOfHead(line);
      this.calls.narrow(from + line * pitch, pitch, run, size, this.queryIn(array, line), array.step);
    }
  }

  /** Multiplies the block's vectors, which have the size of a query, by the call's scale. */
  scale(start: number, pitch: number): void {
    const { scale, size } = this.plan;
    for (let line = 0; line < this.lines; line++) this.write(this.recordOf(line) + RECORD.factor, scale);
    this.kernels.multiplyRows(this.scratch, this.recordOf(0), this.lines, start, this.groupsOf(size), pitch);
  }

  loadQueries(): void {
    const { q, size, queriesAt, pitch } = this.plan;
    this.load(q, size, this.scratch + queriesAt);
    this.scale(this.scratch + queriesAt, pitch);
  }

  /**
   * Turns the dot products of `count` lines with the keys that `narrowTo` found into their scores. If `bends` is not 0,
   * the soft cap's derivatives go that far after them.
   */
  finishScores(line: number, count: number, bends: number): void {
    const { kernels, scratch, plan } = this;
    const [record, scores, groups] = [
      this.recordOf(line),
      scratch + plan.scoresAt,
      this.groupsOf(this.end - this.first),
    ];
    if (plan.softCap > 0) {
      this.write(scratch + FRAME.cap, plan.softCap);
      (bends === 0 ? kernels.softCap : kernels.softCapAndBends)(scratch, record, count, scores, groups, bends);
    }
    const kind: MaskKind = plan.maskKind;
    const isWhole = this.#seesAll(line, count) && (this.end - this.first) * plan.wideBytes === groups * GROUP_BYTES;
    if (!isWhole || kind !== MaskKind.None || plan.keepsScores) this.#noteColumns(line, count);
    if (kind !== MaskKind.None) kernels[MASKS[kind]](scratch, record, count, scores, groups, 0);
    if (!isWhole) kernels.hide(scratch, record, count, scores, groups, 0);
  }

  /** Whether each of the lines sees all the keys that `narrowTo` found. */
  #seesAll(line: number, count: number): boolean {
    const { queries, window } = this.plan;
    const first = (this.top + line) % queries;
    const [earliest, latest] = first + count > queries ? [0, queries - 1] : [first, first + count - 1];
    return this.#firstEnd + latest - window <= this.first && this.#firstEnd + earliest >= this.end;
  }

  /** Writes in each line's record which columns it sees. */
  #noteColumns(firstLine: number, count: number): void {
    const { queries, window, mask, maskBytes, keepsScores, wideBytes } = this.plan;
    const words = this.#words;
    const { first, end } = this;
    for (let line = firstLine, query = (this.top + line) % queries; line < firstLine + count; line++) {
      const start = Math.min(end, Math.max(first, this.#firstEnd + query - window));
      const seen = Math.max(0, Math.min(end, this.#firstEnd + query) - start);
      const record = this.recordOf(line);
      words[(record + RECORD.start) >>> 2] = start - first;
      words[(record + RECORD.count) >>> 2] = seen;
      if (maskBytes > 0) words[(record + RECORD.mask) >>> 2] = this.queryIn(mask, line) + start * maskBytes;
      if (keepsScores) words[(record + RECORD.kept) >>> 2] = this.keptOf(line) + start * wideBytes;
      if (++query === queries) query = 0;
    }
  }

  #runOfHead(line: number): number {
    const { queries } = this.plan;
    return Math.min(this.lines - line, queries - ((this.top + line) % queries));
  }

  #tableAt(column: number): number {
    const { table, tableRow } = this.plan;
    return this.#words[(table >>> 2) + this.#row * tableRow + column];
  }
}
