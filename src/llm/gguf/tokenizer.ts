// Reads a GGUF file's tokenizer as the files that transformers would have for it. It runs on the tokenizer's thread.

import { partsOf } from '../../io/gguf/header.js';
import { parseGguf } from '../../io/gguf/parse.js';
import type { JsonObject } from '../files.js';
import { Fields } from '../models/config-fields.js';
import type { TokenizerFiles } from '../tokenizer/read.js';
import type { Step } from '../tokenizer/steps.js';

enum TokenType {
  Normal = 1,
  Unknown = 2,
  Control = 3,
  UserDefined = 4,
}

/** GGUF often keeps only one of a model's stop tokens, so llama.cpp knows the others by their texts. */
const ENDS = [
  ...['<|endoftext|>', '<|end_of_text|>', '</s>', '<eos>', '<｜end▁of▁sentence｜>'],
  ...['<|eot_id|>', '<|eom_id|>', '<|im_end|>', '<|end|>', '<end_of_turn>'],
];

const SPACE = '▁';
const BYTES: Step = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: true, use_regex: true };

const CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const LEAD = '[^\\r\\n\\p{L}\\p{N}]?';
const [UPPER, LOWER] = ['[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]', '[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]'];

/** The patterns of OpenAI's tokenizers and their descendants differ in words, in numbers, and in what may follow punctuation. */
function splitting(words: string, digits: string, trailing = ''): Step[] {
  const Regex = `${words}|\\p{N}${digits}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n${trailing}]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+`;
  return [
    { type: 'Split', pattern: { Regex }, behavior: 'Isolated', invert: false },
    { ...BYTES, use_regex: false },
  ];
}

const ANY_CASE = `${CONTRACTIONS}|${LEAD}\\p{L}+`;
const byCase = (ending: string): string => `${LEAD}${UPPER}*${LOWER}+${ending}|${LEAD}${UPPER}+${LOWER}*${ending}`;

/** GGUF keeps only a name for the steps before a byte-level model. */
interface Family {
  readonly steps: readonly Step[];
  readonly normalizer?: Step;
  /** A word that is in the vocabulary is one token, whatever the merges would make of it. */
  readonly ignoresMerges?: boolean;
  readonly addsBos?: boolean;
}

const named = (names: string, family: Family): Record<string, Family> =>
  Object.fromEntries(names.split(' ').map((name) => [name, family]));

const FAMILIES: Readonly<Record<string, Family>> = {
  ...named('gpt-2 phi-2 olmo mpt', { steps: [BYTES] }),
  ...named('smollm starcoder refact', { steps: [{ type: 'Digits', individual_digits: true }, BYTES] }),
  ...named('llama-bpe llama3 llama-v3 falcon3', {
    steps: splitting(ANY_CASE, '{1,3}'),
    ignoresMerges: true,
    addsBos: true,
  }),
  ...named('smaug-bpe', { steps: splitting(ANY_CASE, '{1,3}'), ignoresMerges: true }),
  ...named('dbrx', { steps: splitting(ANY_CASE, '{1,3}') }),
  ...named('qwen2 deepseek-r1-qwen', { steps: splitting(ANY_CASE, ''), normalizer: { type: 'NFC' } }),
  ...named('tekken pixtral', { steps: splitting(byCase(''), '', '/'), ignoresMerges: true, addsBos: true }),
  ...named('gpt-4o', { steps: splitting(byCase(`${CONTRACTIONS}?`), '{1,3}', '/') }),
};

interface Vocabulary {
  readonly tokens: readonly string[];
  readonly types: readonly unknown[] | undefined;
  readonly vocab: Readonly<Record<string, number>>;
}

type Model = (fields: Fields, vocabulary: Vocabulary) => { readonly file: JsonObject; readonly addsBos: boolean };

const isText = (item: unknown): boolean => typeof item === 'string';

function required(fields: Fields, key: string, length: number | undefined, what: string, suits = isText): unknown[] {
  const list = fields.list(key, length, what, suits);
  if (list === undefined) throw fields.bad(key, `a list of ${what}`);
  return list;
}

const byteLevel: Model = (fields, { vocab }) => {
  const isGpt2 = fields.get('general.architecture') === 'gpt2';
  const {
    steps,
    normalizer,
    ignoresMerges = false,
    addsBos = false,
  } = fields.choice('tokenizer.ggml.pre', isGpt2 ? 'gpt-2' : undefined, FAMILIES);
  const merges = required(fields, 'tokenizer.ggml.merges', undefined, 'texts');
  const model = { type: 'BPE', vocab, merges, ignore_merges: ignoresMerges };
  return { file: { model, normalizer, pre_tokenizer: { pretokenizers: steps }, decoder: BYTES }, addsBos };
};

/** SentencePiece joins whichever neighbours make the piece with the highest score, so each way to cut a piece in two is a merge. */
const sentencePiece: Model = (fields, { tokens, types, vocab }) => {
  const scores = required(
    fields,
    'tokenizer.ggml.scores',
    tokens.length,
    'numbers',
    (one) => typeof one === 'number',
  ) as number[];
  const pieces = [...tokens.keys()].filter((id) => (types?.[id] ?? TokenType.Normal) === TokenType.Normal);
  const merges: string[] = [];
  for (const id of pieces.sort((a, b) => scores[b] - scores[a] || a - b)) {
    const piece = tokens[id];
    for (let cut = 1; cut < piece.length && !piece.includes(' '); cut++) {
      const [left, right] = [piece.slice(0, cut), piece.slice(cut)];
      if (left in vocab && right in vocab) merges.push(`${left} ${right}`);
    }
  }
  const prefixed = fields.flag('tokenizer.ggml.add_space_prefix', true);
  const replace = (from: string, content: string): Step => ({ type: 'Replace', pattern: { String: from }, content });
  const unknown = tokens[types?.indexOf(TokenType.Unknown) ?? -1];
  const decoders = [replace(SPACE, ' '), { type: 'ByteFallback' }, { type: 'Fuse' }];
  const file = {
    model: { type: 'BPE', vocab, merges, byte_fallback: true, fuse_unk: true, unk_token: unknown },
    normalizer: { normalizers: [...(prefixed ? [{ type: 'Prepend', prepend: SPACE }] : []), replace(' ', SPACE)] },
    decoder: { decoders: [...decoders, ...(prefixed ? [{ type: 'Strip', content: ' ', start: 1, stop: 0 }] : [])] },
  };
  return { file, addsBos: true };
};

export async function readGgufTokenizer(given: string): Promise<TokenizerFiles> {
  const [path] = partsOf(given);
  const fields = new Fields(path, (await parseGguf(path)).metadata);
  const model = fields.choice('tokenizer.ggml.model', undefined, { gpt2: byteLevel, llama: sentencePiece });
  const tokens = required(fields, 'tokenizer.ggml.tokens', undefined, 'texts') as string[];
  const types = fields.list('tokenizer.ggml.token_type', tokens.length, 'numbers', Number.isInteger);
  const vocab: Record<string, number> = Object.create(null);
  // The library numbers by position, so a repeated text gets a name that no input has.
  for (const [id, text] of tokens.entries()) vocab[text in vocab ? `\0${id}` : text] = id;
  const { file, addsBos } = model(fields, { tokens, types, vocab });
  // Phi-3's markers swallow the white space after them, which GGUF does not record.
  const strips = model === sentencePiece && fields.get('general.architecture') === 'phi3';
  const added_tokens = tokens.flatMap((content, id) => {
    const special = types?.[id] === TokenType.Control || types?.[id] === TokenType.Unknown;
    const rstrip = strips && !['<unk>', '<s>', '<|endoftext|>'].includes(content);
    return special || types?.[id] === TokenType.UserDefined ? { id, content, special, normalized: false, rstrip } : [];
  });
  const names = Object.entries({ bos: 'bos', eos: 'eos', eot: 'eot', unk: 'unknown', pad: 'padding' });
  const config = {
    ...Object.fromEntries(
      names.map(([name, key]) => [`${name}_token`, tokens[Number(fields.get(`tokenizer.ggml.${key}_token_id`))]]),
    ),
    add_bos_token: fields.flag('tokenizer.ggml.add_bos_token', addsBos),
    add_eos_token: fields.flag('tokenizer.ggml.add_eos_token', false),
    chat_template: [
      { name: 'default', template: fields.get('tokenizer.chat_template') },
      { name: 'tool_use', template: fields.get('tokenizer.chat_template.tool_use') },
    ],
  };
  const ends = ENDS.filter((text) => types?.[vocab[text]] === TokenType.Control);
  return { file: { ...file, added_tokens }, config, ends };
}
