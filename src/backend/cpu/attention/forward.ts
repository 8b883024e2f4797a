// Flash attention's forward pass on one thread: a block of queries meets each block of keys, under an online softmax.

import { GROUP_BYTES } from '../matmul/layout.js';
import type { Block } from './block.js';
import { RECORD } from './layout.js';
import { Operand } from './operand.js';

/** The highest score starts as the lowest finite float, so that subtracting it from -Infinity does not give NaN. */
const LOWEST: Readonly<Record<number, number>> = { 4: -(2 - 2 ** -23) * 2 ** 127, 8: -Number.MAX_VALUE };
/** Splits start at multiples of this, which every tile's width divides. */
const SPLIT_GRAIN = 48;

export class Forward {
  readonly #block: Block;
  readonly #keys: Operand;
  readonly #values: Operand;

  constructor(block: Block) {
    const { k, v, size, valueSize } = block.plan;
    this.#block = block;
    this.#keys = new Operand(block, k, size);
    this.#values = new Operand(block, v, valueSize);
  }

  /** Attends from the block to one split of the keys that it sees. With several splits, the result is a part. */
  attend(split: number): void {
    const block = this.#block;
    const { splits, keys, blockKeys, wideBytes, partPitch, valuePitch, sumsAt } = block.plan;
    const sums = splits > 1 ? block.partOf(split, 0) : block.scratch + sumsAt;
    const pitch = splits > 1 ? partPitch : valuePitch;
    block.loadQueries();
    block.kernels.clear(sums, block.lines * pitch);
    for (let line = 0, lowest = LOWEST[wideBytes]; line < block.lines; line++) this.#note(line, lowest, 0);

    block.narrowTo(0, block.lines, 0, keys);
    const share = Math.max(0, Math.ceil((block.end - block.first) / splits / SPLIT_GRAIN)) * SPLIT_GRAIN;
    const start = block.first + split * share;
    const end = Math.min(block.end, start + share);
    for (let first = start; first < end; first += blockKeys)
      this.#addKeys(first, Math.min(end, first + blockKeys), sums, pitch, first > start);

    if (splits === 1) this.#finish();
    for (let line = 0; splits > 1 && line < block.lines; line++) {
      const [record, statistics] = [block.recordOf(line), this.#statisticsOf(split, line)];
      block.write(statistics, block.read(record + RECORD.highest));
      block.write(statistics + wideBytes, block.read(record + RECORD.total));
    }
  }

  /** Joins the block's parts. Each line is one row of weights, one for each split, times a matrix of its parts. */
  merge(): void {
    const block = this.#block;
    const { splits, wideBytes, valueSize, valuePitch, scoresAt, sumsAt } = block.plan;
    const [weights, groups] = [block.scratch + scoresAt, block.groupsOf(valueSize)];
    const step = block.partOf(1, 0) - block.partOf(0, 0);
    for (let line = 0; line < block.lines; line++) {
      const first = this.#statisticsOf(0, line);
      let [highest, total] = [Number.NEGATIVE_INFINITY, 0];
      for (let split = 0; split < splits; split++) highest = Math.max(highest, block.read(first + split * step));
      for (let split = 0; split < splits; split++) {
        const weight = Math.exp(block.read(first + split * step) - highest);
        block.write(weights + split * wideBytes, weight);
        total += weight * block.read(first + split * step + wideBytes);
      }
      const sums = block.scratch + sumsAt + line * valuePitch;
      block.calls.grid(weights, block.partOf(0, line), step, 1, groups, splits, sums, valuePitch, 0);
      this.#note(line, highest, total);
    }
    this.#finish();
  }

  #statisticsOf(split: number, line: number): number {
    return this.#block.partOf(split, line + 1) - GROUP_BYTES;
  }

  #note(line: number, highest: number, total: number): void {
    const block = this.#block;
    block.write(block.recordOf(line) + RECORD.highest, highest);
    block.write(block.recordOf(line) + RECORD.total, total);
  }

  #addKeys(first: number, end: number, sums: number, sumsPitch: number, shrinks: boolean): void {
    const block = this.#block;
    const { kernels, scratch, plan } = block;
    const { stripQueries, pitch } = plan;
    const scores = scratch + plan.scoresAt;
    this.#keys.loadForDots(first, end, plan.keysTransposedAt);
    this.#values.loadForSums(first, end, plan.valuesAt, plan.valuePitch);
    for (let line = 0; line < block.lines; line += stripQueries) {
      const count = Math.min(stripQueries, block.lines - line);
      if (!block.narrowTo(line, count, first, end)) continue;
      const record = block.recordOf(line);
      const own = sums + line * sumsPitch;
      this.#keys.dots(scratch + plan.queriesAt + line * pitch, count, scores);
      block.finishScores(line, count, 0);
      kernels.weigh(scratch, record, count, scores, block.groupsOf(block.end - block.first), 0);
      if (shrinks) kernels.multiplyRows(scratch, record, count, own, block.groupsOf(plan.valueSize), sumsPitch);
      this.#values.addWeighted(scores, count, own, sumsPitch);
    }
  }

  /** Divides the sums by their totals, and writes the output and the statistics. */
  #finish(): void {
    const block = this.#block;
    const { kernels, scratch, lines } = block;
    const { out, wideBytes, valueSize, valuePitch, sumsAt } = block.plan;
    const sums = scratch + sumsAt;
    const [records, highests, totals] = [block.recordOf(0), block.statisticOf(0, 0), block.statisticOf(1, 0)];
    for (let line = 0; line < lines; line++) {
      const record = records + line * RECORD.bytes;
      if (block.read(record + RECORD.total) === 0) {
        kernels.clear(sums + line * valuePitch, valuePitch);
        this.#note(line, 0, 1);
      }
      block.write(highests + line * wideBytes, block.read(record + RECORD.highest));
      block.write(totals + line * wideBytes, block.read(record + RECORD.total));
    }
    kernels.divideRows(scratch, records, lines, sums, block.groupsOf(valueSize), valuePitch);
    block.store(out, valueSize, sums, valuePitch);
  }
}
