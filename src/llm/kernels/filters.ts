// Top-k and top-p. Both find a floor under which logits are dropped, eight bits at a time, and ties at the floor stay.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread } from '../../index.js';

export const BINS = 256;
export const PASSES = 4;
/** A probability counts as this many units, since sums of integers do not depend on their order. */
const CERTAIN = 2 ** 30;

/** A u32 that sorts as the float does. */
export function keyOf(t: Thread, value: number): number {
  const bits = t.bitcast(value === 0 ? t.f32(0) : value, 'u32');
  return bits >>> 31 === 1 ? ~bits : bits | 0x80000000;
}

/** Each block's share of the softmax over the logits that are still in: its highest, and its sum from that. */
export const weigh = memoise(() =>
  kernel(
    { logits: 'f32[]', vocabulary: 'i32', temperature: 'f32', floors: 'u32[]', shares: 'f32[]' },
    ({ logits, vocabulary, temperature, floors, shares }, t, { keyOf }) => {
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
    { name: 'weighLogits', helpers: { keyOf } },
  ),
);

/** Each block counts its logits, or adds up their probabilities, by the next byte of those that match the prefix so far. */
export const tally = memoise((BY_MASS: boolean) =>
  kernel(
    {
      logits: 'f32[]',
      vocabulary: 'i32',
      temperature: 'f32',
      pass: 'i32',
      floors: 'u32[]',
      shares: 'f32[]',
      search: 'u32[]',
      bins: 'u32[]',
    },
    ({ logits, vocabulary, temperature, pass, floors, shares, search, bins }, t, { keyOf, BY_MASS, BINS, CERTAIN }) => {
      const row = t.block.y;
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
    { name: 'tallyLogits', helpers: { keyOf }, constants: { BY_MASS, BINS, CERTAIN } },
  ),
);

/**
 * A block for each row finds the byte at which the tally, from the top, reaches what is wanted: `count`, or else the
 * `fraction` of all. `search` holds each row's prefix and what is still wanted.
 */
export const narrow = memoise(() =>
  kernel(
    { bins: 'u32[]', parts: 'i32', pass: 'i32', count: 'u32', fraction: 'f64', search: 'u32[]', floors: 'u32[]' },
    ({ bins, parts, pass, count, fraction, search, floors }, t, { BINS, PASSES }) => {
      const row = t.block.x;
      const byte = BINS - 1 - t.local.x;
      let mine = t.u32(0);
      for (let part = 0; part < parts; part++) mine += bins[(row * parts + part) * BINS + byte];
      const prefix = pass > 0 ? search[2 * row] : 0;
      const carried = pass > 0 ? search[2 * row + 1] : 0;
      const total = t.blockSum(mine);
      const reached = t.blockScan(mine);
      const wanted = pass > 0 ? carried : count > 0 ? count : Math.max(1, t.u32(Math.ceil(fraction * total)));
      // Logits that are not numbers weigh nothing. The draw reports them.
      if (total === 0 ? byte === 0 : reached >= wanted && reached - mine < wanted) {
        search[2 * row] = (prefix << 8) | byte;
        search[2 * row + 1] = wanted - (reached - mine);
        if (pass === PASSES - 1) floors[row] = (prefix << 8) | byte;
      }
    },
    { name: 'narrowLogits', constants: { BINS, PASSES } },
  ),
);
