// The state of a generation that stays on the device, and the work that turns logits into the next tokens.

import { type DeviceBuffer, type Stream, scope, type Tensor } from '../index.js';
import { advance, draw } from './kernels/choice.js';
import { BINS, narrow, PASSES, tally, weigh } from './kernels/filters.js';

export interface Sampling {
  /** 0 is greedy. */
  readonly temperature: number;
  readonly topK: number;
  readonly topP: number;
  readonly seed: number;
  readonly stopTokens: readonly number[];
}

const MOST_PARTS = 64;

export class Sampler {
  /** [rows, 1]: the newest token of each row. */
  readonly tokens: Tensor;
  /** 1 for each row that goes on, and 0 for one that has finished. */
  readonly active: Tensor;
  /** For each row, its newest token and its place in `FINISHES`. */
  readonly reports: DeviceBuffer<'i32'>;
  readonly #left: DeviceBuffer<'i32'>;
  readonly #stops: DeviceBuffer<'i32'>;
  /** Each row's least key that may be drawn. */
  readonly #floors: DeviceBuffer<'u32'>;
  readonly #search: DeviceBuffer<'u32'>;
  readonly #stream: Stream;
  readonly #sampling: Sampling;

  /** `budgets` has the most tokens for each row. All is freed with the stream. */
  constructor(stream: Stream, budgets: readonly number[], sampling: Sampling) {
    const rows = budgets.length;
    this.#stream = stream;
    this.#sampling = sampling;
    this.tokens = stream.zeros('i32', rows).asTensor([rows, 1]);
    this.active = stream.upload(new Int32Array(rows).fill(1)).asTensor();
    this.reports = stream.zeros('i32', 2 * rows);
    this.#left = stream.upload(Int32Array.from(budgets));
    this.#stops = stream.upload(Int32Array.from(sampling.stopTokens));
    this.#floors = stream.zeros('u32', rows);
    this.#search = stream.zeros('u32', 2 * rows);
  }

  /** `logits` is [rows, vocabulary], and `lengths` has each row's position. */
  choose(logits: Tensor, lengths: Tensor): void {
    const stream = this.#stream;
    const { temperature, seed } = this.#sampling;
    const [rows, vocabulary] = logits.shape;
    const parts = Math.min(stream.device.info.parallel ? MOST_PARTS : 1, Math.ceil(vocabulary / BINS));
    scope(() => {
      if (temperature > 0) this.#filter(logits, parts);
      const found = { scores: stream.empty('f32', rows * parts), candidates: stream.empty('i32', rows * parts) };
      const noise = { temperature, seedLow: seed % 2 ** 32, seedHigh: Math.floor(seed / 2 ** 32), lengths };
      stream.launch(
        draw(temperature > 0),
        { blocks: [parts, rows], block: BINS },
        { logits, vocabulary, floors: this.#floors, ...noise, ...found },
      );
      const { tokens, active, reports } = this;
      stream.launch(
        advance(),
        { blocks: rows, block: parts },
        { ...found, stops: this.#stops, left: this.#left, active, tokens, reports },
      );
    });
  }

  /** As in transformers, top-p applies to what top-k leaves. */
  #filter(logits: Tensor, parts: number): void {
    const stream = this.#stream;
    const floors = this.#floors;
    const { temperature, topK, topP } = this.#sampling;
    const [rows, vocabulary] = logits.shape;
    if (topK >= vocabulary && topP >= 1) return;
    const shape = { blocks: [parts, rows], block: BINS } as const;
    const [search, bins] = [this.#search, stream.empty('u32', rows * parts * BINS)];
    const shares = stream.empty('f32', 2 * rows * parts);
    const common = { logits, vocabulary, temperature, floors, shares };
    const findFloor = (count: number): void => {
      for (let pass = 0; pass < PASSES; pass++) {
        stream.launch(tally(count === 0), shape, { ...common, pass, search, bins });
        stream.launch(
          narrow(),
          { blocks: rows, block: BINS },
          { bins, parts, pass, count, fraction: topP, search, floors },
        );
      }
    };
    if (topK < vocabulary) findFloor(topK);
    else stream.fill(floors, 0);
    if (topP >= 1) return;
    stream.launch(weigh(), shape, common);
    findFloor(0);
  }
}
