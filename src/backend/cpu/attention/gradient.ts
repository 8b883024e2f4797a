// Flash attention's gradient on one thread: a block of keys meets each strip of its pair's queries, and the weights are
// recomputed. The keys' and values' gradients are summed in scratch, and the queries' in the workspace.

import { GROUP_BYTES, TILE_ROWS } from '../matmul/layout.js';
import type { Block } from './block.js';
import { RECORD } from './layout.js';
import { Operand } from './operand.js';

export class Gradient {
  readonly #block: Block;
  readonly #keys: Operand;
  readonly #values: Operand;

  constructor(block: Block) {
    const { k, v, size, valueSize } = block.plan;
    this.#block = block;
    this.#keys = new Operand(block, k, size);
    this.#values = new Operand(block, v, valueSize);
  }

  /** Does one split of the job's keys. Splits take blocks in turn, so that they share a causal triangle evenly. */
  differentiate(pair: number, split: number): void {
    const { firstKey, endKey, splits, blockKeys } = this.#block.plan;
    if (firstKey === 0) this.#startParts(pair, split);
    for (let first = firstKey + split * blockKeys; first < endKey; first += splits * blockKeys)
      this.#doKeys(pair, split, first, Math.min(endKey, first + blockKeys));
  }

  /** Adds up the block's parts, as one row of scales times a matrix with a row for each split. */
  gather(): void {
    const block = this.#block;
    const { dq, size, scale, splits, wideBytes, partPitch, scoresAt } = block.plan;
    const [scales, parts] = [block.scratch + scoresAt, block.partOf(0, 0)];
    for (let split = 0; split < splits; split++) block.write(scales + split * wideBytes, scale);
    const groups = (block.lines * partPitch) / GROUP_BYTES;
    block.calls.grid(scales, parts, block.partOf(1, 0) - parts, 1, groups, splits, parts, 0, 0);
    block.store(dq, size, parts, partPitch);
  }

  /** Where a part keeps the dot product of its query's output with that output's gradient. */
  #dotOf(split: number, line: number): number {
    return this.#block.partOf(split, line + 1) - GROUP_BYTES;
  }

  #startParts(pair: number, split: number): void {
    const block = this.#block;
    const { out, grad, valueSize, stripQueries, pitch, partPitch, gradsAt } = block.plan;
    const grads = block.scratch + gradsAt;
    for (let top = 0; top < block.each; top += stripQueries) {
      block.moveTo(pair, top, stripQueries);
      block.kernels.clear(block.partOf(split, 0), block.lines * partPitch);
      block.load(grad, valueSize, grads);
      for (let line = 0; line < block.lines; line++) {
        const result = block.queryIn(out, line);
        block.kernels.dots1x1(grads + line * pitch, result, 0, valueSize, 1, this.#dotOf(split, line), 0, 0);
      }
    }
  }

  #doKeys(pair: number, split: number, first: number, end: number): void {
    const block = this.#block;
    const { kernels, calls, scratch, plan } = block;
    const { dk, dv, stripQueries, keyPitch, valuePitch } = plan;
    const [keySums, valueSums] = [scratch + plan.keySumsAt, scratch + plan.valueSumsAt];
    kernels.clear(keySums, (end - first) * keyPitch);
    kernels.clear(valueSums, (end - first) * valuePitch);
    block.moveTo(pair, 0, block.each);
    if (block.narrowTo(0, block.lines, first, end)) {
      this.#keys.loadForDots(block.first, block.end, plan.keysTransposedAt);
      this.#keys.loadForSums(block.first, block.end, plan.keysAt, keyPitch);
      this.#values.loadForDots(block.first, block.end, plan.valuesTransposedAt);
      for (let top = 0; top < block.each; top += stripQueries) {
        block.moveTo(pair, top, stripQueries);
        if (block.narrowTo(0, block.lines, first, end)) this.#doStrip(split, block.first - first);
      }
    }
    calls.narrow(keySums, keyPitch, end - first, plan.size, block.keyIn(dk, first), dk.step);
    calls.narrow(valueSums, valuePitch, end - first, plan.valueSize, block.keyIn(dv, first), dv.step);
  }

  /** `skipped` counts the keys of the block that come before those which the strip sees. */
  #doStrip(split: number, skipped: number): void {
    const block = this.#block;
    const { kernels, scratch, plan, lines } = block;
    const { size, valueSize, pitch, keyPitch, valuePitch } = plan;
    const [queries, grads] = [scratch + plan.queriesAt, scratch + plan.gradsAt];
    const [scores, slopes, bends] = [scratch + plan.scoresAt, scratch + plan.slopesAt, scratch + plan.bendsAt];
    const [records, groups] = [block.recordOf(0), block.groupsOf(block.end - block.first)];
    block.loadQueries();
    block.load(plan.grad, valueSize, grads);
    for (let line = 0; line < lines; line++) {
      const record = block.recordOf(line);
      block.write(record + RECORD.highest, block.read(block.statisticOf(0, line)));
      block.write(record + RECORD.total, block.read(block.statisticOf(1, line)));
      block.write(record + RECORD.dot, block.read(this.#dotOf(split, line)));
    }

    this.#keys.dots(queries, lines, scores);
    this.#values.dots(grads, lines, slopes);
    block.finishScores(0, lines, bends - scores);
    kernels.differentiate(scratch, records, lines, scores, groups, slopes - scores);
    if (plan.keepsScores) kernels.keep(scratch, records, lines, slopes, groups, 0);
    if (plan.softCap > 0) kernels.bend(scratch, records, lines, slopes, groups, bends - slopes);

    const down = Math.ceil((block.end - block.first) / TILE_ROWS);
    const keySums = scratch + plan.keySumsAt + skipped * keyPitch;
    const valueSums = scratch + plan.valueSumsAt + skipped * valuePitch;
    kernels.gridTransposed(scores, grads, pitch, lines, down, block.groupsOf(valueSize), valueSums, valuePitch, -1);
    kernels.gridTransposed(slopes, queries, pitch, lines, down, block.groupsOf(size), keySums, keyPitch, -1);
    this.#keys.addWeighted(slopes, lines, block.partOf(split, 0), plan.partPitch);
  }
}
