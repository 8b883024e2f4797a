// The state of a generation that stays on the device, and the work that turns logits into the next tokens.

import { type DeviceBuffer, type Stream, scope, type Tensor } from '../../index.js';
import { advance, draw } from '../kernels/choice.js';
import { BINS, narrow, PASSES, tally, weigh } from '../kernels/filters.js';
import { penalise } from '../kernels/penalty.js';

export interface Sampling {
  /** 0 is greedy. */
  readonly temperature: number;
  readonly topK: number;
  readonly topP: number;
  /** 1 is none. */
  readonly repetitionPenalty: number;
  readonly seed: number;
  readonly stopTokens: readonly number[];
}

/**
 * The sampler's parameters of a decode graph. While the graph is being recorded, the numbers are graph scalars, which
 * only kernels can read.
 */
export interface SamplerState {
  /** [rows, 1]: the newest token of each row. */
  readonly tokens: Tensor;
  /** 1 for each row that is still generating, and 0 for one that has finished. */
  readonly active: Tensor;
  /** Two words for each row: its newest token, and its finish reason as an index into `FINISHES`. */
  readonly reports: DeviceBuffer<'i32'>;
  readonly left: DeviceBuffer<'i32'>;
  readonly stops: DeviceBuffer<'i32'>;
  /** Each row's top-k or top-p threshold: the smallest logit that may be sampled, as a key from `keyOf`. */
  readonly floors: DeviceBuffer<'u32'>;
  readonly search: DeviceBuffer<'u32'>;
  readonly temperature: number;
  readonly topK: number;
  readonly topP: number;
  readonly seedLow: number;
  readonly seedHigh: number;
  /** Absent when there is no repetition penalty, so that a step pays nothing for it. */
  readonly penalty?: { readonly seen: DeviceBuffer<'u32'>; readonly factor: number };
}

const MOST_PARTS = 64;
/**
 * The list of stop tokens is padded to a multiple of this with an id that is never sampled, so that a different number
 * of them seldom needs a new graph.
 */
const STOPS_STEP = 8;

type Prompts = readonly (readonly number[])[];

/**
 * A bitmap of the vocabulary for each prompt, with its tokens set. The embedding kernel reports ids that are out of
 * range.
 */
function bitsOf(prompts: Prompts, vocabulary: number): Uint32Array {
  const words = Math.ceil(vocabulary / 32);
  const bits = new Uint32Array(prompts.length * words);
  for (const [row, prompt] of prompts.entries()) {
    for (const token of prompt)
      if (token >= 0 && token < vocabulary) bits[row * words + (token >> 5)] |= 1 << (token & 31);
  }
  return bits;
}

export class Sampler {
  readonly state: SamplerState;
  /** Equal for samplers that launch the same kernels. */
  readonly form: string;
  readonly #stream: Stream;
  readonly #random: boolean;
  readonly #byCount: boolean;
  readonly #byMass: boolean;

  /** `budgets` has the most tokens that each row may generate. The buffers are freed with the stream. */
  constructor(stream: Stream, budgets: readonly number[], vocabulary: number, sampling: Sampling, prompts: Prompts) {
    const { temperature, topK, topP, repetitionPenalty: factor, seed, stopTokens } = sampling;
    const rows = budgets.length;
    const stops = new Int32Array(Math.max(1, Math.ceil(stopTokens.length / STOPS_STEP)) * STOPS_STEP).fill(-1);
    stops.set(stopTokens);
    this.#stream = stream;
    this.#random = temperature > 0;
    this.#byCount = this.#random && topK < vocabulary;
    this.#byMass = this.#random && topP < 1;
    this.form = `${[this.#random, this.#byCount, this.#byMass, factor !== 1, stops.length]}`;
    this.state = {
      tokens: stream.upload(Int32Array.from(prompts, (prompt) => prompt[prompt.length - 1])).asTensor([rows, 1]),
      active: stream.upload(new Int32Array(rows).fill(1)).asTensor(),
      reports: stream.zeros('i32', 2 * rows),
      left: stream.upload(Int32Array.from(budgets)),
      stops: stream.upload(stops),
      floors: stream.zeros('u32', rows),
      search: stream.zeros('u32', 2 * rows),
      temperature,
      topK: Math.min(topK, vocabulary),
      topP,
      seedLow: seed % 2 ** 32,
      seedHigh: Math.floor(seed / 2 ** 32),
      ...(factor !== 1 && { penalty: { seen: stream.upload(bitsOf(prompts, vocabulary)), factor } }),
    };
  }

  /**
   * Samples each row's next token. `logits` is [rows, vocabulary], and a repetition penalty overwrites it. `lengths`
   * has each row's position. While a graph is being recorded, `state` is that graph's parameters.
   */
  choose(logits: Tensor, lengths: Tensor, state = this.state): void {
    const stream = this.#stream;
    const { tokens, active, reports, left, stops, floors, temperature, seedLow, seedHigh, penalty } = state;
    const [rows, vocabulary] = logits.shape;
    const parts = Math.min(stream.device.info.parallel ? MOST_PARTS : 1, Math.ceil(vocabulary / BINS));
    if (penalty) {
      const words = Math.ceil(vocabulary / 32);
      const shape = { blocks: [Math.ceil(words / BINS), rows], block: BINS } as const;
      stream.launch(penalise(), shape, { logits, vocabulary, words, tokens, ...penalty });
    }
    scope(() => {
      if (this.#byCount || this.#byMass) this.#filter(logits, parts, state);
      const found = { scores: stream.empty('f32', rows * parts), candidates: stream.empty('i32', rows * parts) };
      stream.launch(
        draw(this.#random),
        { blocks: [parts, rows], block: BINS },
        { logits, vocabulary, floors, temperature, seedLow, seedHigh, lengths, ...found },
      );
      stream.launch(advance(), { blocks: rows, block: parts }, { ...found, stops, left, active, tokens, reports });
    });
  }

  /** As in transformers, top-p applies to what top-k leaves. */
  #filter(logits: Tensor, parts: number, { floors, search, temperature, topK, topP }: SamplerState): void {
    const stream = this.#stream;
    const [rows, vocabulary] = logits.shape;
    const shape = { blocks: [parts, rows], block: BINS } as const;
    const bins = stream.empty('u32', rows * parts * BINS);
    const shares = stream.empty('f32', 2 * rows * parts);
    const common = { logits, vocabulary, temperature, floors, shares };
    const findFloor = (byMass: boolean): void => {
      for (let pass = 0; pass < PASSES; pass++) {
        stream.launch(tally(byMass), shape, { ...common, pass, search, bins });
        stream.launch(
          narrow(),
          { blocks: rows, block: BINS },
          { bins, parts, pass, count: byMass ? 0 : topK, fraction: topP, search, floors },
        );
      }
    };
    if (this.#byCount) findFloor(false);
    else stream.fill(floors, 0);
    if (!this.#byMass) return;
    stream.launch(weigh(), shape, common);
    findFloor(true);
  }
}
