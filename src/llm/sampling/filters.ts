// Top-k, top-p and min-p filtering. Each raises a row's threshold (the floor), the first two by radix selection, eight bits at
// a time. Logits below the floor are dropped, and those equal to it are kept.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread } from '../../index.js';
import type { Numbers } from '../kernels/epilogues.js';
import { FIELDS, floatAt } from './settings.js';

export const BINS = 256;
export const PASSES = 4;
/**
 * Probabilities are summed in fixed point, with 1 as this many units, since integer sums do not depend on their order.
 */
const CERTAIN = 2 ** 30;

/** Maps a float to a u32 key that sorts in the same order. */
export function keyOf(t: Thread, value: number): number {
  const bits = t.bitcast(value === 0 ? t.f32(0) : value, 'u32');
  return bits >>> 31 === 1 ? ~bits : bits | 0x80000000;
}

/** Whether a row does without top-p, or else without top-k. */
function skips(t: Thread, c: typeof FIELDS & { BY_MASS: boolean }, settings: Numbers, row: number): boolean {
  if (c.BY_MASS) return t.bitcast(settings[row * c.RECORD + c.TOP_P], 'f32') >= 1;
  return settings[row * c.RECORD + c.TOP_K] === 0;
}

/**
 * A partial softmax over the logits that top-k has kept. Each block writes its maximum, and its sum of exponentials
 * relative to that maximum.
 */
export const weigh = memoise(() =>
  kernel(
    { logits: 'f32[]', vocabulary: 'i32', settings: 'i32[]', floors: 'u32[]', shares: 'f32[]' },
    ({ logits, vocabulary, settings, floors, shares }, t, { keyOf, floatAt, RECORD, TEMPERATURE }) => {
      const temperature = floatAt(t, settings, t.block.y * RECORD + TEMPERATURE);
      const first = t.block.y * vocabulary;
      const floor = floors[t.block.y];
      let mine = t.f32(-Infinity);
      for (let i = t.global.x; i < vocabulary; i += t.threads.x) mine = Math.max(mine, logits[first + i]);
      const highest = t.blockMax(mine);
      let sum = t.f32(0);
      for (let i = t.global.x; i < vocabulary; i += t.threads.x) {
        const logit = logits[first + i];
        if (keyOf(t, logit) >= floor && logit > -Infinity) sum += Math.exp((logit - highest) / temperature);
      }
      const total = t.blockSum(sum);
      if (t.local.x === 0) t.store(shares, 2 * (t.block.y * t.blocks.x + t.block.x), [highest, total]);
    },
    { name: 'weighLogits', writes: ['shares'], helpers: { keyOf, floatAt }, constants: FIELDS },
  ),
);

/**
 * One pass of the radix selection. Among the keys that match the prefix found so far, each block makes a histogram of
 * the next byte. A bin holds a count for top-k, or a sum of probabilities for top-p.
 */
export const tally = memoise((BY_MASS: boolean) =>
  kernel(
    {
      logits: 'f32[]',
      vocabulary: 'i32',
      settings: 'i32[]',
      pass: 'i32',
      floors: 'u32[]',
      shares: 'f32[]',
      search: 'u32[]',
      bins: 'u32[]',
    },
    ({ logits, vocabulary, settings, pass, floors, shares, search, bins }, t, c) => {
      const { keyOf, BY_MASS, BINS, CERTAIN } = c;
      const row = t.block.y;
      if (c.skips(t, c, settings, row)) return;
      const temperature = c.floatAt(t, settings, row * c.RECORD + c.TEMPERATURE);
      const ours = t.shared('u32', BINS);
      ours[t.local.x] = 0;
      let highest = t.f32(0);
      let unit = t.f32(0);
      let floor = t.u32(0);
      if (BY_MASS) {
        const at = 2 * (row * t.blocks.x + t.local.x);
        const peak = t.local.x < t.blocks.x ? shares[at] : -Infinity;
        highest = t.blockMax(peak);
        unit = CERTAIN / t.blockSum(peak > -Infinity ? shares[at + 1] * Math.exp((peak - highest) / temperature) : 0);
        floor = floors[row];
      }
      t.barrier();
      const shift = 24 - 8 * pass;
      const prefix = pass > 0 ? search[2 * row] : 0;
      for (let i = t.global.x; i < vocabulary; i += t.threads.x) {
        const logit = logits[row * vocabulary + i];
        const key = keyOf(t, logit);
        if (key < floor || (key >>> shift) >>> 8 !== prefix) continue;
        const weight = BY_MASS ? t.u32(Math.exp((logit - highest) / temperature) * unit + 0.5) : 1;
        if (weight > 0) t.atomicAdd(ours, (key >>> shift) & 255, weight);
      }
      t.barrier();
      bins[(row * t.blocks.x + t.block.x) * BINS + t.local.x] = ours[t.local.x];
    },
    {
      name: 'tallyLogits',
      writes: ['bins'],
      helpers: { keyOf, floatAt, skips },
      constants: { ...FIELDS, BY_MASS, BINS, CERTAIN },
    },
  ),
);

/**
 * Extends each row's prefix by one byte, with a block for each row. It adds up the histogram from the highest bin down
 * until it reaches the target, which is a count for top-k, or a fraction of the total for top-p. `search` holds
 * each row's prefix and what remains of its target.
 */
export const narrow = memoise((BY_MASS: boolean) =>
  kernel(
    { settings: 'i32[]', bins: 'u32[]', parts: 'i32', pass: 'i32', search: 'u32[]', floors: 'u32[]' },
    ({ settings, bins, parts, pass, search, floors }, t, c) => {
      const { BINS, PASSES } = c;
      const row = t.block.x;
      if (c.skips(t, c, settings, row)) return;
      const count = c.BY_MASS ? 0 : t.u32(settings[row * c.RECORD + c.TOP_K]);
      const fraction = t.f64(c.floatAt(t, settings, row * c.RECORD + c.TOP_P));
      const byte = BINS - 1 - t.local.x;
      let mine = t.u32(0);
      for (let part = 0; part < parts; part++) mine += bins[(row * parts + part) * BINS + byte];
      const prefix = pass > 0 ? search[2 * row] : 0;
      const carried = pass > 0 ? search[2 * row + 1] : 0;
      const total = t.blockSum(mine);
      const reached = t.blockScan(mine);
      const wanted = pass > 0 ? carried : count > 0 ? count : Math.max(1, t.u32(Math.ceil(fraction * total)));
      // NaN logits have no weight, so the total can be 0. `commit` reports them.
      if (total === 0 ? byte === 0 : reached >= wanted && reached - mine < wanted) {
        search[2 * row] = (prefix << 8) | byte;
        search[2 * row + 1] = wanted - (reached - mine);
        if (pass === PASSES - 1) floors[row] = (prefix << 8) | byte;
      }
    },
    {
      name: 'narrowLogits',
      writes: ['search', 'floors'],
      helpers: { floatAt, skips },
      constants: { ...FIELDS, BY_MASS, BINS, PASSES },
    },
  ),
);

/** Drops the tokens that are under min-p times as likely as the likeliest, with a thread for each row. */
export const applyMinP = memoise(() =>
  kernel(
    { settings: 'i32[]', shares: 'f32[]', parts: 'i32', floors: 'u32[]' },
    ({ settings, shares, parts, floors }, t, c) => {
      const row = t.global.x;
      const ratio = c.floatAt(t, settings, row * c.RECORD + c.MIN_P);
      if (ratio === 0) return;
      let highest = t.f32(-Infinity);
      for (let part = 0; part < parts; part++) highest = Math.max(highest, shares[2 * (row * parts + part)]);
      const temperature = c.floatAt(t, settings, row * c.RECORD + c.TEMPERATURE);
      floors[row] = Math.max(floors[row], c.keyOf(t, highest + temperature * Math.log(ratio)));
    },
    { name: 'applyMinP', writes: ['floors'], helpers: { keyOf, floatAt }, constants: FIELDS },
  ),
);
