// Reads a tokenizer's files, and merges tokenizer_config.json into tokenizer.json as transformers does.

import { join } from 'node:path';
import { messageOf } from '../../base/errors.js';
import { isObject } from '../../base/json.js';
import { InputError, printable } from '../../io/errors.js';
import { FILES, isGgufFile, type JsonObject, readJson, readText } from '../files.js';
import { ChatFormat, type ChatSettings } from './chat.js';
import { Encoder } from './encoder.js';
import { frameOf, type PairTemplate, pairTemplateOf } from './frames.js';
import { type Step, type Steps, stepsOf, withNewerUnicode, withPrefixSpace } from './steps.js';
import { packTexts, type TokenTexts } from './token-texts.js';

/** Everything needed to start another encoder thread without reading the files again. */
export interface Recipe {
  /** The amended tokenizer.json, in shared memory. */
  readonly definition: Uint8Array;
  readonly chat: ChatSettings;
}

export interface Description {
  readonly recipe: Recipe;
  readonly texts: TokenTexts;
  /** The special tokens that go around a text. */
  readonly before: readonly number[];
  readonly after: readonly number[];
  readonly pair: PairTemplate;
  readonly endsOfTurn: readonly number[];
}

interface AddedToken {
  readonly id: number;
  readonly content: string;
  readonly special?: boolean;
}

/** The limit on token ids, since the tables have an entry for every id up to the highest. */
const MAX_TOKEN = 2 ** 24;

/** A token is written as its text, or as an object with that as its content. */
function tokenOf(written: unknown): Omit<AddedToken, 'id'> | undefined {
  const token = isObject(written) ? written : { content: written };
  return typeof token.content === 'string' && token.content !== '' ? { ...token, content: token.content } : undefined;
}

/** `bos_token` and the like, by name. */
function namedTokensOf(config: JsonObject): [string, Omit<AddedToken, 'id'>][] {
  const extra = isObject(config.extra_special_tokens) ? config.extra_special_tokens : {};
  return Object.entries({ ...config, ...extra }).flatMap(([name, written]) => {
    const token = name.endsWith('_token') && tokenOf(written);
    return token ? [[name, token]] : [];
  });
}

/** In the order in which transformers adds them, which decides the ids of those that the vocabulary lacks. */
function addedTokensOf(file: JsonObject, config: JsonObject): AddedToken[] {
  const listed = Object.entries(config.added_tokens_decoder ?? {}).map(([id, token]) => ({
    ...tokenOf(token),
    id: Number(id),
  }));
  const tokens = new Map<string, AddedToken>();
  for (const token of [...((file.added_tokens ?? []) as AddedToken[]), ...listed]) {
    if (token.content) tokens.set(token.content, token as AddedToken);
  }
  const named = namedTokensOf(config).map(([, token]) => token);
  const unnamed = [config.additional_special_tokens, config.extra_special_tokens]
    .filter(Array.isArray)
    .flat()
    .map(tokenOf);
  for (const token of [...named, ...unnamed]) {
    if (token && !tokens.has(token.content)) tokens.set(token.content, { ...token, id: 0, special: true });
  }
  const usual = { single_word: false, lstrip: false, rstrip: false, special: false };
  return [...tokens.values()].map((token) => ({ ...usual, normalized: !token.special, ...token }));
}

function vocabularyOf({ model }: JsonObject): string[] {
  if (!isObject(model) || typeof model.vocab !== 'object' || !model.vocab) throw new TypeError('it has no vocabulary');
  if (Array.isArray(model.vocab)) return model.vocab.map(([text]) => text);
  const texts: string[] = [];
  for (const [text, id] of Object.entries(model.vocab)) {
    if (id >= MAX_TOKEN) throw new RangeError(`it has the id ${id}, and ids end at ${MAX_TOKEN - 1}`);
    texts[id] = text;
  }
  return texts;
}

/** `lowerCase` is sentence-transformers' option, which adds a step whatever the tokenizer's own settings are. */
function normalizersOf(file: JsonObject, config: JsonObject, lowerCase: boolean): Step[] {
  const settings = {
    lowercase: config.do_lower_case,
    strip_accents: config.strip_accents,
    handle_chinese_chars: config.tokenize_chinese_chars,
  };
  const given = Object.fromEntries(Object.entries(settings).filter(([, value]) => typeof value === 'boolean'));
  const isBert = /^Bert/.test(String(config.tokenizer_class ?? 'Bert'));
  const steps = stepsOf(file.normalizer, 'normalizers').map((step) =>
    isBert && step.type === 'BertNormalizer' ? { ...step, ...given } : step,
  );
  return lowerCase && !steps.some(({ type }) => type === 'Lowercase') ? [{ type: 'Lowercase' }, ...steps] : steps;
}

function stepsFor(file: JsonObject, config: JsonObject, lowerCase: boolean): Steps {
  const steps = {
    normalizers: normalizersOf(file, config, lowerCase),
    pretokenizers: stepsOf(file.pre_tokenizer, 'pretokenizers'),
    decoders: stepsOf(file.decoder, 'decoders'),
  };
  const { add_prefix_space: wanted, legacy } = config;
  return typeof wanted === 'boolean' ? withPrefixSpace(steps, wanted, legacy === true) : steps;
}

function definitionOf(file: JsonObject, steps: Steps, added: readonly AddedToken[]): Uint8Array {
  // Truncation, padding and dropout are left over from training, and would change a prompt without a word.
  const json = JSON.stringify({
    added_tokens: added,
    normalizer: steps.normalizers.length > 0 ? { type: 'Sequence', normalizers: steps.normalizers } : null,
    pre_tokenizer: { type: 'Sequence', pretokenizers: withNewerUnicode(steps.pretokenizers) },
    model: { ...(file.model as JsonObject), dropout: undefined },
  });
  const definition = new Uint8Array(new SharedArrayBuffer(Buffer.byteLength(json)));
  Buffer.from(definition.buffer).write(json);
  return definition;
}

/** What tokenizer.json and tokenizer_config.json hold, and any further tokens that end an answer. */
export interface TokenizerFiles {
  readonly file: JsonObject;
  readonly config: JsonObject;
  readonly ends?: readonly string[];
}

async function describe(
  { file, config, ends = [] }: TokenizerFiles,
  templates: ChatSettings['templates'],
  lowerCase: boolean,
): Promise<[Description, Encoder]> {
  const texts = vocabularyOf(file);
  const added = addedTokensOf(file, config);
  const steps = stepsFor(file, config, lowerCase);
  const definition = definitionOf(file, steps, added);
  const encoder = await Encoder.from(definition);
  // The library numbers the added tokens itself, after the vocabulary's.
  const firstAdded = Object.keys(texts).length;
  for (let id = firstAdded, end = texts.length + added.length; id < end; id++) texts[id] ??= encoder.textOf(id);

  const named = Object.fromEntries(namedTokensOf(config).map(([name, { content }]) => [name, content]));
  const special = new Set([
    ...Object.values(named),
    ...added.filter((token) => token.special).map(({ content }) => content),
  ]);
  const idsOf = (...wanted: (string | undefined)[]): number[] =>
    wanted.flatMap((text) => (text ? texts.indexOf(text) : []));
  const processors = stepsOf(file.post_processor, 'processors');
  const [before, after] = frameOf(processors);
  const [[bos], [eos]] = [idsOf(named.bos_token), idsOf(named.eos_token)];
  if (config.add_bos_token === true && bos !== undefined && !before.includes(bos)) before.unshift(bos);
  if (config.add_eos_token === true && eos !== undefined && !after.includes(eos)) after.push(eos);

  const chat = { templates, named };
  const closing = new ChatFormat(chat).afterAnswer();
  const description = {
    recipe: { definition, chat },
    texts: packTexts(texts, special, steps.decoders),
    before: before.filter((token) => config.add_bos_token !== false || token !== bos),
    after: after.filter((token) => config.add_eos_token !== false || token !== eos),
    pair: pairTemplateOf(processors),
    endsOfTurn: idsOf(
      named.eos_token,
      named.eot_token,
      [...special].find((text) => text.trim() && closing.startsWith(text)),
      ...ends,
    ),
  };
  return [description, encoder];
}

/** Template files take priority over the config, which has either one template or a list of named ones. */
async function readTemplates(folder: string | undefined, config: JsonObject): Promise<ChatSettings['templates']> {
  const written = config.chat_template;
  const listed = Array.isArray(written) ? written : [{ name: 'default', template: written }];
  const inConfig = (name: string): string | undefined => {
    const text = listed.find((entry) => entry?.name === name)?.template;
    return typeof text === 'string' ? text : undefined;
  };
  const [usual, tools] = await Promise.all(
    [FILES.chatTemplate, FILES.toolTemplate].map((name) =>
      folder === undefined ? folder : readText(join(folder, name)),
    ),
  );
  return (usual ?? tools) === undefined
    ? { usual: inConfig('default'), tools: inConfig('tool_use') }
    : { usual, tools };
}

async function readFiles(folder: string): Promise<TokenizerFiles> {
  const file = (await readJson(join(folder, FILES.tokenizer))) ?? {};
  const config = {
    ...(await readJson(join(folder, FILES.specialTokens))),
    ...(await readJson(join(folder, FILES.tokenizerConfig))),
  };
  return { file, config };
}

/** `source` is a folder or a GGUF file. */
export async function readDescription(source: string, lowerCase: boolean): Promise<[Description, Encoder]> {
  const folder = (await isGgufFile(source)) ? undefined : source;
  const path = folder === undefined ? source : join(folder, FILES.tokenizer);
  const files =
    folder === undefined
      ? await (await import('../gguf/tokenizer.js')).readGgufTokenizer(source)
      : await readFiles(folder);
  const templates = await readTemplates(folder, files.config);
  return describe(files, templates, lowerCase).catch((cause: unknown) => {
    throw new InputError(
      `${printable(path)} is not a tokenizer that can be used: ${printable(messageOf(cause))}. Save or download it again.`,
      { cause },
    );
  });
}
