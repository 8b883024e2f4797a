// Reads a config's rotary embedding, with any scaling for long contexts, as the angles that it turns each pair by.

import { rotaryFrequencies } from '../../nn/index.js';
import { type Fields, MOST_TOKENS } from './config-fields.js';

/** Element i of a head turns with element i + pairs. A head may have further elements, which do not turn. */
export interface Rope {
  /** Each pair's angle at position 1. */
  readonly frequencies: readonly number[];
  /** Multiplies the cosines and the sines. */
  readonly factor: number;
  /** LongRoPE: a sequence of more than `after` tokens uses these frequencies instead, for all its tokens. */
  readonly long?: { readonly after: number; readonly frequencies: readonly number[] };
  /** The context that the scaling makes possible, if it says. */
  readonly context?: number;
}

export interface RopeSettings {
  /** The elements of a head that turn. */
  readonly size: number;
  readonly base: number;
  /** The config's `max_position_embeddings`. */
  readonly context: number;
  /** The context before scaling, if the config has it outside the rotary embedding's own options. */
  readonly originalContext?: number;
}

type Scaling = (rope: Fields, settings: RopeSettings, plain: readonly number[]) => Rope;

const originalOf = (rope: Fields, { context, originalContext }: RopeSettings): number => {
  const own = rope.count('original_max_position_embeddings', context, MOST_TOKENS);
  return originalContext ?? own;
};

const linear: Scaling = (rope, _, plain) => ({
  frequencies: plain.map((frequency) => frequency / rope.positive('factor')),
  factor: 1,
});

const llama3: Scaling = (rope, settings) => {
  const [lowFrequencyFactor, highFrequencyFactor] = ['low', 'high'].map((end) => rope.positive(`${end}_freq_factor`));
  if (highFrequencyFactor <= lowFrequencyFactor) throw rope.bad('high_freq_factor', 'above low_freq_factor');
  const [factor, originalContext] = [rope.positive('factor'), originalOf(rope, settings)];
  const scaling = { factor, lowFrequencyFactor, highFrequencyFactor, originalContext };
  return { frequencies: [...rotaryFrequencies(settings.size, { base: settings.base, scaling })], factor: 1 };
};

/** Pairs that turn many times in the original context are kept, those that turn less than once are slowed, and the rest blended. */
const yarn: Scaling = (rope, settings, plain) => {
  const { size, base, context } = settings;
  const original = originalOf(rope, settings);
  const stretch = rope.positive('factor', context / original);
  const pairTurning = (turns: number): number =>
    (size * Math.log(original / (2 * Math.PI * turns))) / (2 * Math.log(base));
  const ends = [pairTurning(rope.positive('beta_fast', 32)), pairTurning(rope.positive('beta_slow', 1))];
  const [from, to] = rope.flag('truncate', true) ? [Math.floor(ends[0]), Math.ceil(ends[1])] : ends;
  const [first, last] = [Math.max(from, 0), Math.min(to, size - 1)];
  const frequencies = plain.map((frequency, pair) => {
    const slowed = Math.min(1, Math.max(0, (pair - first) / (last - first || 0.001)));
    return frequency * (1 - slowed + slowed / stretch);
  });
  const gain = (weight: number): number => 1 + 0.1 * weight * Math.log(Math.max(1, stretch));
  const hasWeights = [rope.get('mscale'), rope.get('mscale_all_dim')].every(Boolean);
  const usual = hasWeights ? gain(rope.positive('mscale')) / gain(rope.positive('mscale_all_dim')) : gain(1);
  const longest = Math.min(MOST_TOKENS, Math.floor(original * stretch));
  return { frequencies, factor: rope.positive('attention_factor', usual), context: longest };
};

export const longRope: Scaling = (rope, settings, plain) => {
  const after = originalOf(rope, settings);
  const [short, long] = ['short_factor', 'long_factor'].map((key) => {
    const divisors = rope.list(key, plain.length, 'positive numbers', (one) => typeof one === 'number' && one > 0);
    if (divisors === undefined) throw rope.bad(key, `a list of ${plain.length} positive numbers`);
    return plain.map((frequency, pair) => frequency / (divisors[pair] as number));
  });
  const stretch = Math.max(1, rope.positive('factor', settings.context / after));
  const factor = rope.positive('attention_factor', Math.sqrt(1 + Math.log(stretch) / Math.log(Math.max(2, after))));
  return { frequencies: short, factor, long: { after, frequencies: long } };
};

export const unscaled: Scaling = (_rope, _settings, plain) => ({ frequencies: plain, factor: 1 });

/** The options of the rotary embedding, under their name in version 4 of transformers or in version 5. */
export function ropeFieldsOf(fields: Fields): Fields | undefined {
  return fields.nested('rope_scaling') ?? fields.nested('rope_parameters');
}

/** `given.base` holds unless `rope` has its own. */
export function readRope(
  rope: Fields | undefined,
  given: RopeSettings,
  scalings: Readonly<Record<string, Scaling>> = { default: unscaled, linear, llama3, yarn },
): Rope {
  const settings = { ...given, base: rope?.positive('rope_theta', given.base) ?? given.base };
  const plain = [...rotaryFrequencies(settings.size, { base: settings.base })];
  if (rope === undefined) return { frequencies: plain, factor: 1 };
  const keys = ['rope_type', 'type'].filter((key) => rope.get(key) !== undefined);
  return rope.choice(keys[0] ?? 'rope_type', 'default', scalings)(rope, settings, plain);
}
