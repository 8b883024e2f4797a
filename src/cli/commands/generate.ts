// `freshet generate`: text from a language model, as it is made.

import { randomInt } from 'node:crypto';
import { messageOf } from '../../base/errors.js';
import { InputError, printable, quote } from '../../io/errors.js';
import type { EngineStats, GenerateOptions, Model, Piece } from '../../llm/index.js';
import { parseArguments, UsageError, wholeNumber } from '../arguments.js';
import { withDevice } from '../device.js';
import { LOAD_FLAGS, loadOptionsOf, loadWithProgress, MODEL_USAGE } from '../model.js';
import { grouped, printJson } from '../output.js';

export const usage = `Usage: freshet generate MODEL PROMPT [options]

Continues PROMPT with a language model, and prints the new text as it is made.
${MODEL_USAGE}
Put -- before a PROMPT that starts with a dash.

  --chat           send PROMPT as a user's message, in the model's chat template
  --max-tokens N   the most new tokens (default: 256, or what fits the context)
  --temperature T  0 takes the likeliest token, and more samples more freely (default: 0)
  --top-k N        sample from the N likeliest tokens (default: all)
  --top-p P        sample from the likeliest tokens that make up this share (default: 1)
  --repetition-penalty R
                   above 1 discourages tokens already seen (default: the model's, else 1)
  --seed N         makes sampling repeatable (default: a random one, which is reported)
  --dtype TYPE     of the weights: bf16, f16, f32 (default: as stored; f32 on the CPU if it fits)
  --quantize FORM  round the weights as they load: fp8, int8, int4 (default: as stored)
  --cache-dtype fp8
                   keep the KV cache in fp8 (default: in the dtype of the weights)
  --draft MODEL    decode faster, to the same text, with a smaller model that guesses ahead;
                   or with "lookup", which guesses from the text so far (default: none)
  --device NAME    cuda, cuda:1, cpu (default: FRESHET_DEVICE, else the best one here)
  --json           print the result as one JSON object`;

const FLAGS = {
  chat: 'boolean',
  'max-tokens': 'string',
  temperature: 'string',
  'top-k': 'string',
  'top-p': 'string',
  'repetition-penalty': 'string',
  seed: 'string',
  ...LOAD_FLAGS,
  device: 'string',
  json: 'boolean',
} as const;

const MAX_COUNT = 2 ** 31 - 1;
const INTERRUPTED = 130;

type Sampling = GenerateOptions & { readonly temperature: number };

interface Completion {
  text: string;
  readonly tokens: number[];
  finish: 'stop' | 'length' | 'interrupted';
  firstTokenSeconds: number | null;
  /** After the first token, which includes the prompt's time. */
  tokensPerSecond: number | null;
}

function realNumber(flag: string, text: string | undefined, wanted: string, fits: (value: number) => boolean) {
  if (text === undefined) return undefined;
  if (/^(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text) && fits(Number(text))) return Number(text);
  throw new UsageError(`--${flag} takes a number ${wanted}, not ${quote(text)}.`);
}

/** Any error here comes from the prompt, an option, or a model with no tokenizer, so it is reported as bad input. */
async function start(model: Model, prompt: string, chat: boolean, options: Sampling & { signal: AbortSignal }) {
  try {
    const { tokenizer } = model;
    const { signal } = options;
    const tokens = await (chat
      ? tokenizer.encodeChat([{ role: 'user', content: prompt }], { signal })
      : tokenizer.encode(prompt, { signal }));
    return { promptTokens: tokens.length, steps: model.generate(tokens, options) };
  } catch (cause) {
    throw new InputError(messageOf(cause), { cause });
  }
}

async function collect(steps: AsyncIterable<Piece>, signal: AbortSignal, show: boolean): Promise<Completion> {
  const result: Completion = {
    text: '',
    tokens: [],
    finish: 'interrupted',
    firstTokenSeconds: null,
    tokensPerSecond: null,
  };
  const startMs = performance.now();
  try {
    for await (const { token, text, finish } of steps) {
      const seconds = (performance.now() - startMs) / 1000;
      result.firstTokenSeconds ??= seconds;
      if (result.tokens.length > 0)
        result.tokensPerSecond = result.tokens.length / (seconds - result.firstTokenSeconds);
      result.tokens.push(token);
      result.text += text;
      result.finish = finish ?? result.finish;
      // A model can write anything, and a terminal would obey its escapes.
      if (show) process.stdout.write(process.stdout.isTTY ? text.replace(/[^\n\t]+/g, printable) : text);
    }
  } catch (error) {
    if (error !== signal.reason) throw error;
  } finally {
    if (show && result.text !== '' && !result.text.endsWith('\n')) process.stdout.write('\n');
  }
  return result;
}

function summary(
  { tokens, firstTokenSeconds, tokensPerSecond }: Completion,
  { temperature, seed }: Sampling,
  { draftedTokens, acceptedTokens }: EngineStats,
): string {
  const parts = [`${grouped(tokens.length)} token${tokens.length === 1 ? '' : 's'}`];
  if (firstTokenSeconds !== null) parts.push(`${grouped(1000 * firstTokenSeconds)} ms to the first`);
  if (tokensPerSecond !== null) parts.push(`${tokensPerSecond.toFixed(1)} tokens/s`);
  if (draftedTokens > 0) parts.push(`${grouped(acceptedTokens)} of ${grouped(draftedTokens)} drafted tokens accepted`);
  if (temperature > 0) parts.push(`seed ${seed}`);
  return `${parts.join(', ')}.`;
}

export async function run(args: readonly string[]): Promise<number> {
  const { flags, operands } = parseArguments(args, FLAGS, ['MODEL', 'PROMPT']);
  const [source, prompt] = operands;
  const loading = loadOptionsOf(flags);
  const sampling: Sampling = {
    maxTokens: wholeNumber('max-tokens', flags['max-tokens'], 1, MAX_COUNT) ?? 256,
    temperature: realNumber('temperature', flags.temperature, 'from 0 to a million, such as 0.7', (t) => t <= 1e6) ?? 0,
    topK: wholeNumber('top-k', flags['top-k'], 1, MAX_COUNT),
    topP: realNumber('top-p', flags['top-p'], 'above 0 and at most 1', (share) => share > 0 && share <= 1),
    repetitionPenalty: realNumber(
      'repetition-penalty',
      flags['repetition-penalty'],
      'from a millionth to a million, such as 1.1',
      (factor) => factor >= 1e-6 && factor <= 1e6,
    ),
    seed: wholeNumber('seed', flags.seed, 0, 2 ** 32 - 1) ?? randomInt(2 ** 32),
  };
  if (sampling.temperature === 0 && (sampling.topK ?? sampling.topP) !== undefined) {
    console.error('--top-k and --top-p have no effect unless --temperature is above 0.');
  }

  const stop = new AbortController();
  const { signal } = stop;
  let status = 0;
  // Only once, so that a second Ctrl-C does not wait for the device.
  process.once('SIGINT', () => {
    status = INTERRUPTED;
    stop.abort();
  });
  process.stdout.once('error', () => stop.abort());

  await withDevice(flags.device, async (gpu) => {
    const model = await loadWithProgress(gpu, source, { ...loading, signal });
    sampling.repetitionPenalty ??= model.config.repetitionPenalty;
    const { promptTokens, steps } = await start(model, prompt, flags.chat === true, { ...sampling, signal });
    console.error(`Generating on ${gpu.name} (${gpu.info.model}) in ${model.dtype}.`);
    const result = await collect(steps, signal, !flags.json);
    console.error(summary(result, sampling, model.stats));
    const { draftedTokens, acceptedTokens } = model.stats;
    const drafts = loading.draft === undefined ? {} : { draftedTokens, acceptedTokens };
    if (flags.json)
      printJson({ ...result, promptTokens, ...drafts, ...sampling, dtype: model.dtype, device: gpu.name });
  }).catch((error: unknown) => {
    if (!signal.aborted) throw error;
    if (flags.json) printJson({ error: 'Interrupted.' });
  });
  return status;
}
