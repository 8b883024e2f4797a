// Seeded strings of mixed scripts, and the tokenizers that scripts/compare-tokenizers.js tries them on.

import { createHash } from 'node:crypto';
import { seeded } from '../../support/random.js';
import { alteredModel, jsonOf } from '../models.js';

/** The suite tries this many, against digests of Python's answers. */
export const QUICK_COUNT = 200;

const BLOCKS = [
  '21-7e 61-7a 30-39 a0-ff 100-24f 300-36f 370-3ff 400-4ff 530-58f 590-5ff 600-6ff 900-97f 980-9ff b80-bff e00-e7f',
  '10a0-10ff 1100-11ff 1200-137f 1e00-1fff 2000-206f 2070-218f 2190-27bf 3000-303f 3040-30ff 3200-33ff 4e00-9fff',
  'ac00-d7a3 fb00-fdff fe00-ffff 1d400-1d7ff 1f1e6-1f1ff 1f300-1faff 20000-2a6df 0-20 7f-9f 0-d7ff e000-1ffff 20000-10ffff',
].flatMap((line) => line.split(' ').map((range) => range.split('-').map((hex) => Number.parseInt(hex, 16))));
const WORDS = [
  ..."The rain over the river don't I'LL we've 's 12345 3.14 ½ ² x_1 ... ?! -- naïve İstanbul ΟΔΟΣ Straße ﬁn ＡＢＣ".split(
    ' ',
  ),
  ...'e\u0301\u0323 привет مرحبا नमस्ते 日本語 한국어 👩🏽‍🚀 ▁ \ufeff \ufffd \u{11f04}\u{31350} \u{1d2c0} \u{11de0}'.split(
    ' ',
  ),
  ...'<s> </s> <unk> <mask> [MASK] [SEP] <|endoftext|> <|im_end|> <|begin|> ##ing <0x41>'.split(' '),
];
const GAPS = [
  '',
  '',
  '',
  ' ',
  ' ',
  ' ',
  ' ',
  '  ',
  '\n',
  '\n\n',
  '\r\n',
  '\t',
  ' \n ',
  '\u00a0',
  '\u3000',
  '\u0085',
  '\u200b',
  '-',
  ', ',
];

export function mixedTexts(count) {
  return Array.from({ length: count }, (_, seed) => {
    const { below, chance, pick } = seeded(seed);
    const run = ([first, last]) =>
      String.fromCodePoint(...Array.from({ length: 1 + below(6) }, () => first + below(last - first + 1)));
    return (
      Array.from({ length: below(14) }, () => pick(GAPS) + (chance(0.4) ? pick(WORDS) : run(pick(BLOCKS)))).join('') +
      pick(GAPS)
    );
  });
}

export const PRETRAINED = [
  'HuggingFaceTB/SmolLM2-135M-Instruct',
  'openai-community/gpt2',
  'google-bert/bert-base-uncased',
  'FacebookAI/xlm-roberta-base',
];

/** A folder with the tokenizer of a tiny model, some of its stages replaced, and only this config. */
export function alteredTokenizer(model, stages, config = {}) {
  return alteredModel(model, {
    'tokenizer.json': JSON.stringify({ ...jsonOf(model, 'tokenizer.json'), ...stages }),
    'tokenizer_config.json': JSON.stringify(config),
  });
}

export const BYTES = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: true, use_regex: true };
export const metaspace = (scheme, split = false) => ({
  type: 'Metaspace',
  replacement: '▁',
  prepend_scheme: scheme,
  split,
});
const LLAMA_3 =
  "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";
const BERT = {
  type: 'BertNormalizer',
  clean_text: true,
  handle_chinese_chars: true,
  strip_accents: null,
  lowercase: true,
};
const PIECES = { type: 'WordPiece', unk_token: '?', continuing_subword_prefix: '##', max_input_chars_per_word: 9 };
const LETTERS = [...'?abcdefghijklmnopqrstuvwxyz.,'];

/** Each piece starts with a space of its own, so every cut shows in the tokens. */
const cutBy = (step) => [
  'llama',
  {
    pre_tokenizer: { type: 'Sequence', pretokenizers: [step, { ...BYTES, add_prefix_space: true, use_regex: false }] },
  },
];
const split = (pattern, behavior, invert = false) => cutBy({ type: 'Split', pattern, behavior, invert });

/** By name, the arguments of `alteredTokenizer`. */
export const VARIANTS = {
  "GPT-2's pattern": cutBy(BYTES),
  "Llama 3's pattern": split({ Regex: LLAMA_3 }, 'Isolated'),
  'a split that joins the next piece': split({ String: '-' }, 'MergedWithNext'),
  'an inverted split that joins the last': split({ Regex: '[\\p{Lu}\\p{M}\\p{S}]' }, 'MergedWithPrevious', true),
  'single digits': cutBy({ type: 'Digits', individual_digits: true }),
  'runs of digits': cutBy({ type: 'Digits', individual_digits: false }),
  'a prefix space': ['llama', { pre_tokenizer: { ...BYTES, add_prefix_space: true }, normalizer: { type: 'NFC' } }],
  'a space mark at the start': [
    'byte-fallback',
    { normalizer: null, pre_tokenizer: metaspace('first'), decoder: metaspace('first') },
  ],
  'no space mark at the start': [
    'byte-fallback',
    { normalizer: { type: 'NFKC' }, pre_tokenizer: metaspace('never', true), decoder: metaspace('never') },
  ],
  'word pieces': [
    'llama',
    {
      added_tokens: [],
      normalizer: BERT,
      pre_tokenizer: { type: 'BertPreTokenizer' },
      post_processor: { type: 'BertProcessing', cls: ['a', 1], sep: ['b', 2] },
      decoder: { type: 'WordPiece', prefix: '##', cleanup: true },
      model: {
        ...PIECES,
        vocab: Object.fromEntries(
          [...LETTERS, ...LETTERS.map((letter) => `##${letter}`)].map((text, id) => [text, id]),
        ),
      },
    },
  ],
};

/** For each text, its tokens and what they decode to. */
export async function answersOf(tokenizer, texts) {
  const encoded = await Promise.all(texts.map((text) => tokenizer.encode(text)));
  return encoded.map((tokens) => [tokens, tokenizer.decode(tokens)]);
}

export const digestOf = (answers) => createHash('sha256').update(JSON.stringify(answers)).digest('hex').slice(0, 16);
