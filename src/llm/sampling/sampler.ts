// Turns a step's logits into tokens, on the device, with different settings for each row.

import { type DeviceBuffer, scope, type Tensor } from '../../index.js';
import { addBiases, applyMasks, countTokens, penalise } from './adjustments.js';
import { commit, draw } from './choice.js';
import { applyMinP, BINS, narrow, PASSES, tally, weigh } from './filters.js';
import { type Logprobs, readLogprobs } from './logprobs.js';
import { FIELDS } from './settings.js';
import { type Section, viewOf, type Words } from './words.js';

export interface Sampling {
  /** 0 is greedy. */
  readonly temperature: number;
  readonly topK: number;
  readonly topP: number;
  readonly minP: number;
  /** 1 is none. */
  readonly repetitionPenalty: number;
  readonly presencePenalty: number;
  readonly frequencyPenalty: number;
  readonly logitBias: readonly (readonly [token: number, bias: number])[];
  /** How many of the likeliest tokens to report. Undefined reports no log probability at all. */
  readonly logprobs: number | undefined;
  readonly seed: number;
}

/** A row of logits from which a token is wanted. */
export interface Draw {
  readonly sampling: Sampling;
  /** The seed, the row and the length decide the random numbers. */
  readonly row: number;
  readonly length: number;
  readonly promptLength: number;
  readonly slot: number;
  /** Where its pages start in the page table. */
  readonly tableStart: number;
  readonly mask: Uint32Array | undefined;
}

/** Says which kernels a step needs, so that it pays nothing for a setting that none of its rows has. */
export interface SamplingPlan {
  readonly rows: number;
  readonly uses: Readonly<Record<'noise' | 'topK' | 'topP' | 'minP', boolean>>;
  /** The longest row that has a penalty, or 0. */
  readonly penalisedLength: number;
  readonly settings: Section;
  readonly biases: Section;
  readonly masks: Section;
  /** The rows that want log probabilities, and how many alternatives each wants. */
  readonly logged: { readonly rows: readonly number[]; readonly counts: readonly number[]; readonly section: Section };
}

/** What sampling reads and writes of the engine's state. */
export interface Sequences {
  /** The newest token in each slot. */
  readonly latest: DeviceBuffer<'i32'>;
  /** [pages, pageTokens]: the token at each place of the cache. */
  readonly history: Tensor;
  readonly table: DeviceBuffer<'i32'>;
  /** Enqueues a change to the sampled tokens, before they are read. */
  readonly amend?: (tokens: DeviceBuffer<'i32'>) => void;
}

export interface Sampled {
  /** -1 for a row whose logits have a NaN, or nothing above -Infinity. */
  readonly tokens: Int32Array;
  /** By row. */
  readonly logprobs: ReadonlyMap<number, Logprobs>;
}

const MOST_PARTS = 64;

/** A row with no draw is sampled greedily, which shows whether its logits are sound. */
export function planSampling(draws: readonly (Draw | undefined)[], vocabulary: number, words: Words): SamplingPlan {
  const integers = new Int32Array(draws.length * FIELDS.RECORD);
  const floats = new Float32Array(integers.buffer);
  const uses = { noise: false, topK: false, topP: false, minP: false };
  const [biases, logged, counts]: number[][] = [[], [], []];
  const masksStart = words.length;
  let penalisedLength = 0;
  for (const [index, one] of draws.entries()) {
    const at = index * FIELDS.RECORD;
    floats[at + FIELDS.TOP_P] = 1;
    for (const field of [FIELDS.SLOT, FIELDS.TABLE, FIELDS.MASK]) integers[at + field] = -1;
    if (one === undefined) continue;
    const { temperature, topK, topP, minP, repetitionPenalty, presencePenalty, frequencyPenalty, seed } = one.sampling;
    integers[at + FIELDS.SLOT] = one.slot;
    integers[at + FIELDS.LENGTH] = one.length;
    if (temperature > 0) {
      floats[at + FIELDS.TEMPERATURE] = temperature;
      floats[at + FIELDS.TOP_P] = topP;
      floats[at + FIELDS.MIN_P] = minP;
      integers[at + FIELDS.TOP_K] = topK < vocabulary ? topK : 0;
      integers[at + FIELDS.SEED_LOW] = seed % 2 ** 32;
      integers[at + FIELDS.SEED_HIGH] = Math.floor(seed / 2 ** 32);
      integers[at + FIELDS.ROW] = one.row;
      uses.noise = true;
      uses.topK ||= topK < vocabulary;
      uses.topP ||= topP < 1;
      uses.minP ||= minP > 0;
    }
    if (repetitionPenalty !== 1 || presencePenalty !== 0 || frequencyPenalty !== 0) {
      floats[at + FIELDS.REPETITION] = repetitionPenalty;
      floats[at + FIELDS.PRESENCE] = presencePenalty;
      floats[at + FIELDS.FREQUENCY] = frequencyPenalty;
      integers[at + FIELDS.PROMPT_LENGTH] = one.promptLength;
      integers[at + FIELDS.TABLE] = one.tableStart;
      penalisedLength = Math.max(penalisedLength, one.length);
    }
    if (one.mask) integers[at + FIELDS.MASK] = words.add(one.mask).start - masksStart;
    for (const [token, bias] of one.sampling.logitBias) biases.push(index, token, bias);
    if (one.sampling.logprobs !== undefined) {
      logged.push(index);
      counts.push(one.sampling.logprobs);
    }
  }
  const masks = { start: masksStart, length: words.length - masksStart };
  const entries = Int32Array.from(biases);
  const amounts = new Float32Array(entries.buffer);
  for (let i = 2; i < biases.length; i += 3) amounts[i] = biases[i];
  return {
    ...{ rows: draws.length, uses, penalisedLength, masks, settings: words.add(integers), biases: words.add(entries) },
    logged: { rows: logged, counts, section: words.add(Int32Array.from(logged)) },
  };
}

/** The arguments that most of the kernels take. */
interface Common {
  readonly logits: Tensor;
  readonly vocabulary: number;
  readonly settings: DeviceBuffer<'i32'>;
}

function adjust(common: Common, plan: SamplingPlan, words: DeviceBuffer<'i32'>, { history, table }: Sequences): void {
  const { logits, vocabulary, settings } = common;
  const { stream } = logits;
  const everyLogit = { threads: [vocabulary, plan.rows] } as const;
  if (plan.biases.length > 0) {
    const biases = viewOf(words, plan.biases);
    stream.launch(addBiases(), { threads: biases.length / 3 }, { logits, vocabulary, biases });
  }
  if (plan.penalisedLength > 0) {
    const counts = stream.zeros('i32', plan.rows * vocabulary);
    const args = { settings, table, history, pageTokens: history.shape[1], vocabulary, counts };
    stream.launch(countTokens(), { threads: [plan.penalisedLength, plan.rows] }, args);
    stream.launch(penalise(), everyLogit, { ...common, counts });
  }
  if (plan.masks.length > 0) stream.launch(applyMasks(), everyLogit, { ...common, masks: viewOf(words, plan.masks) });
}

/** Each row's smallest logit that may be drawn. As in transformers, top-p applies to what top-k leaves. */
function floorsOf(common: Common, { rows, uses }: SamplingPlan, parts: number): DeviceBuffer<'u32'> {
  const { settings } = common;
  const { stream } = common.logits;
  const shape = { blocks: [parts, rows], block: BINS } as const;
  const [floors, search] = [stream.zeros('u32', rows), stream.empty('u32', 2 * rows)];
  const [bins, shares] = [stream.empty('u32', rows * parts * BINS), stream.empty('f32', 2 * rows * parts)];
  const select = (byMass: boolean): void => {
    for (let pass = 0; pass < PASSES; pass++) {
      stream.launch(tally(byMass), shape, { ...common, floors, shares, pass, search, bins });
      stream.launch(narrow(byMass), { blocks: rows, block: BINS }, { settings, bins, parts, pass, search, floors });
    }
  };
  if (uses.topK) select(false);
  if (uses.topP || uses.minP) stream.launch(weigh(), shape, { ...common, floors, shares });
  if (uses.topP) select(true);
  if (uses.minP) stream.launch(applyMinP(), { threads: rows }, { settings, shares, parts, floors });
  return floors;
}

const partsOf = ({ stream, shape }: Tensor): number =>
  Math.min(stream.device.info.parallel ? MOST_PARTS : 1, Math.ceil(shape[1] / BINS));

/** Each row's token, which also goes to its slot of `latest`. */
function drawTokens(
  common: Common,
  rows: number,
  noise: boolean,
  floors: DeviceBuffer<'u32'> | undefined,
  latest: DeviceBuffer<'i32'>,
): DeviceBuffer<'i32'> {
  const { logits, settings } = common;
  const [{ stream }, parts] = [logits, partsOf(logits)];
  const found = { scores: stream.empty('f32', rows * parts), candidates: stream.empty('i32', rows * parts) };
  const tokens = stream.empty('i32', rows);
  stream.launch(
    draw(noise, floors !== undefined),
    { blocks: [parts, rows], block: BINS },
    { ...common, floors: floors ?? stream.empty('u32', rows), ...found },
  );
  stream.launch(commit(), { blocks: rows, block: parts }, { ...found, settings, latest, tokens });
  return tokens;
}

/** Draws with each row's temperature and noise alone, so its kernels are the same for all settings and can be in a graph. */
export function drawPlainly(logits: Tensor, settings: DeviceBuffer<'i32'>, slots: DeviceBuffer<'i32'>): void {
  const [rows, vocabulary] = logits.shape;
  scope(() => void drawTokens({ logits, vocabulary, settings }, rows, true, undefined, slots));
}

/** `logits` is [rows or more, vocabulary], and is overwritten. `words` has the plan's sections. */
export async function sample(
  logits: Tensor,
  plan: SamplingPlan,
  words: DeviceBuffer<'i32'>,
  sequences: Sequences,
): Promise<Sampled> {
  const { stream } = logits;
  const { rows, uses, logged } = plan;
  const vocabulary = logits.shape[1];
  const reads = scope(() => {
    const settings = viewOf(words, plan.settings);
    const common = { logits, vocabulary, settings };
    const loggedRows = logged.rows.length > 0 ? viewOf(words, logged.section).asTensor() : undefined;
    const logs = loggedRows && logits.take(loggedRows, 0).logSoftmax();
    adjust(common, plan, words, sequences);
    const isFiltered = uses.topK || uses.topP || uses.minP;
    const floors = isFiltered ? floorsOf(common, plan, partsOf(logits)) : undefined;
    const tokens = drawTokens(common, rows, uses.noise, floors, sequences.latest);
    const chosen = loggedRows && tokens.asTensor().take(loggedRows, 0);
    sequences.amend?.(tokens);
    return [stream.download(tokens), logs && chosen ? readLogprobs(logs, chosen, logged.counts) : []] as const;
  });
  const [tokens, logprobs] = await Promise.all(reads);
  return { tokens, logprobs: new Map(logprobs.map((entry, i) => [logged.rows[i], entry])) };
}
