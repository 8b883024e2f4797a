// Adjusts the steps in tokenizer.json for the settings in tokenizer_config.json, and for the encoder's older Unicode
// tables.

import { memoise } from '../../base/containers/memoise.js';
import { isObject } from '../../base/json.js';

/** A normaliser, pre-tokenizer, post-processor or decoder. */
export type Step = { readonly type?: string } & Readonly<Record<string, unknown>>;

export interface Steps {
  readonly normalizers: readonly Step[];
  readonly pretokenizers: readonly Step[];
  readonly decoders: readonly Step[];
}

/**
 * The steps of a stage in order, with nested sequences flattened. `key` is the field in which a sequence lists its
 * steps.
 */
export function stepsOf(stage: unknown, key: string): Step[] {
  if (stage == null) return [];
  if (!isObject(stage)) throw new TypeError(`one of its ${key} is not an object`);
  return Array.isArray(stage[key]) ? stage[key].flatMap((step) => stepsOf(step, key)) : [stage];
}

const SPACE_MARK = '▁';
/** Puts a space before a text that does not start with one. */
const PREFIX_SPACE: Step = { type: 'Metaspace', replacement: ' ', prepend_scheme: 'always', split: false };

export const prepends = (metaspace: Step): boolean =>
  metaspace.prepend_scheme !== 'never' && metaspace.add_prefix_space !== false;

/** Applies `add_prefix_space`. With `legacy`, a SentencePiece model's space also follows each special token. */
export function withPrefixSpace(steps: Steps, wanted: boolean, legacy: boolean): Steps {
  const isPrepend = (step: Step): boolean => step.type === 'Prepend' && step.prepend === SPACE_MARK;
  const adds = (step: Step): boolean => (step.type === 'Metaspace' ? prepends(step) : step.add_prefix_space === true);
  if ((steps.normalizers.some(isPrepend) || steps.pretokenizers.some(adds)) === wanted) return steps;
  const scheme = !wanted ? 'never' : legacy ? 'always' : 'first';
  const amend = (step: Step): Step => {
    if (step.type === 'Metaspace') return { ...step, add_prefix_space: undefined, prepend_scheme: scheme };
    return step.type === 'ByteLevel' ? { ...step, add_prefix_space: false } : step;
  };
  const normalizers = steps.normalizers.filter((step) => !isPrepend(step));
  const pretokenizers = steps.pretokenizers.map(amend);
  const decoders = steps.decoders.filter((step) => step.type !== 'Strip' || step.content !== ' ').map(amend);
  if (wanted) {
    const has = (list: readonly Step[], type: string): boolean => list.some((step) => step.type === type);
    // ByteLevel's own setting would put a space before each piece that an earlier step has cut.
    if (has(pretokenizers, 'ByteLevel')) pretokenizers.unshift(PREFIX_SPACE);
    else if (normalizers.some((step) => step.content === SPACE_MARK)) {
      pretokenizers.unshift({ ...PREFIX_SPACE, replacement: SPACE_MARK, prepend_scheme: scheme });
    }
    if (has(decoders, 'Fuse')) decoders.push({ type: 'Strip', content: ' ', start: 1, stop: 0 });
  }
  return { normalizers, pretokenizers, decoders };
}

/**
 * The encoder's regular expressions know Unicode 14, and those of Python's tokenizers 0.23 know Unicode 16. These ranges
 * hold every character that came between the two, and none that came in Unicode 17.
 */
const NEWER_RANGES =
  '897-897 cf3-ece 1b4e-1c8a 2427-2429 2ffc-31ef a7cb-a7cd a7da-a7dc 105c0-105f3 10d40-10ec4 10efc-11b09 11bc0-11bf9 ' +
  '11f00-11f5a 1342f-143fa 16100-16139 16d40-16d79 18cff-18cff 1b132-1b155 1cc00-1ccf9 1cd00-1ceb3 1d2c0-1d2d3 ' +
  '1df25-1e5ff 1f6dc-1f776 1f77b-1f8c1 1fa75-1fa89 1fa8f-1fac6 1face-1fae9 1faf7-1fbef 2b739-2b739 2ebf0-2ee5d 31350-323af';
/** Python's Digits step asks Rust, which knows the numerals of Unicode 17 too. */
const NUMERAL = '[\\p{N}\\x{11de0}-\\x{11de9}\\x{16ff4}-\\x{16ff6}]';
/** The pattern that ByteLevel has built in, which is GPT-2's. */
const WORD = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

function split(pattern: string, behavior: string): Step {
  return { type: 'Split', pattern: { Regex: pattern }, behavior, invert: false };
}

/** A general category, such as `\p{L}`, as a class that has the newer characters too. */
const classOf = memoise((category: string): string => {
  const runs = new RegExp(`${category}+`, 'gu');
  const written = (character: string | undefined): string => `\\x{${character?.codePointAt(0)?.toString(16)}}`;
  const ranges = NEWER_RANGES.split(' ').flatMap((range) => {
    const [first, last] = range.split('-').map((hex) => Number.parseInt(hex, 16));
    const all = String.fromCodePoint(...Array.from({ length: last - first + 1 }, (_, i) => first + i));
    return (all.match(runs) ?? []).map((run) => `${written(run)}-${written([...run.slice(-2)].pop())}`);
  });
  return `[${category}${ranges.join('')}]`;
});

const widen = (pattern: string): string =>
  pattern.replace(/(\\p\{[LMNPS][a-z]?\})|\\./g, (escaped, category) => (category ? classOf(category) : escaped));

/**
 * The same pre-tokenizers with their built-in patterns written out, so that every pattern can be extended to Unicode
 * 16.
 */
export function withNewerUnicode(pretokenizers: readonly Step[]): Step[] {
  return pretokenizers.flatMap<Step>((step) => {
    if (step.type === 'Digits') return split(widen(NUMERAL), step.individual_digits ? 'Isolated' : 'Contiguous');
    if (step.type === 'ByteLevel' && step.use_regex !== false) {
      const bytes = { ...step, add_prefix_space: false, use_regex: false };
      return [...(step.add_prefix_space ? [PREFIX_SPACE] : []), split(widen(WORD), 'Isolated'), bytes];
    }
    const regex = step.type === 'Split' && isObject(step.pattern) && step.pattern.Regex;
    return typeof regex === 'string' ? { ...step, pattern: { Regex: widen(regex) } } : step;
  });
}
