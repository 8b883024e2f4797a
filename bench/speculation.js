// Times speculative decoding. First comes the cost of a step that checks five tokens, against a plain step with no draft. Then, with
// --draft, come the acceptance and the speed-up, as the engine chooses its widths and at each fixed one.
// Usage: speculation.js MODEL [--draft MODEL|lookup] [--lengths 512,16384] [--temperature T] [--tokens N] [--dtype TYPE] [--quantize FORM]
// A model with no tokenizer gets random prompts, and random weights accept next to nothing. That still shows what turning off costs.

import { parseArgs } from 'node:util';
import { open } from 'freshet';
import { Engine } from '../dist/llm/engine/engine.js';
import { generation } from '../dist/llm/engine/generation.js';
import { checkRequest } from '../dist/llm/engine/request.js';
import { sizingOf } from '../dist/llm/engine/sizing.js';
import { Network } from '../dist/llm/models/network.js';
import { Governor, WIDEST, WIDTHS } from '../dist/llm/speculation/governor.js';
import { loadWithDraft } from '../dist/llm/speculation/load.js';
import { freshPrompt } from './llm.js';
import { median } from './median.js';

const QUESTIONS = [
  'Why is the sky blue?',
  'Write a Python function that merges two sorted lists.',
  'Rename the variable s to total in this code:\n\ndef mean(values):\n    s = 0\n    count = 0\n    for value in values:\n' +
    '        if value is None:\n            continue\n        s += value\n        count += 1\n    if count == 0:\n' +
    '        raise ValueError("There are no values.")\n    return s / count',
];

const names = ['draft', 'lengths', 'temperature', 'tokens', 'dtype', 'quantize'];
const options = Object.fromEntries(names.map((name) => [name, { type: 'string' }]));
const { values: flags, positionals } = parseArgs({ options, allowPositionals: true });
const gpu = await open();
const isCpu = gpu.kind === 'cpu';
const { parts, draft } = await loadWithDraft(gpu, positionals[0], {
  draft: flags.draft,
  dtype: flags.dtype,
  quantize: flags.quantize,
});
const { config, tokenizer } = parts;
const network = new Network(config, parts.weights);
const small = typeof draft === 'object' ? new Network(draft.config, draft.weights) : undefined;
const report = (name, figures) => console.log(JSON.stringify({ name, ...figures }));
const rounded = (value) => Number(value.toFixed(3));
report('start', { device: gpu.info.model, dtype: parts.weights.dtype });

let fixedWidth;
const { choose } = Governor.prototype;
Governor.prototype.choose = function (...args) {
  return fixedWidth ?? choose.apply(this, args);
};

const engineWith = (own) => new Engine(network, sizingOf(parts, undefined, own === 'lookup' ? undefined : own), own);
const generate = (engine, prompt, own) =>
  generation({ engine }, checkRequest([prompt], own, config, engine.cacheTokens));

/** By the clock, so drafting by lookup, sampling, accepting and delivery all count. The first steps fill the queue. */
async function stepMs(engine, prompt) {
  const [skipped, timed] = isCpu ? [3, 8] : [10, 40];
  const stepsSoFar = () => engine.stats.outputTokens - engine.stats.acceptedTokens;
  const before = stepsSoFar();
  let first;
  for await (const _ of generate(engine, prompt, { maxTokens: WIDEST * (skipped + timed + 10), stopTokens: [] })) {
    const now = { steps: stepsSoFar() - before, ms: performance.now() };
    if (now.steps >= skipped) first ??= now;
    if (first && now.steps >= first.steps + timed) return (now.ms - first.ms) / (now.steps - first.steps);
  }
}

const [plain, looking] = [undefined, 'lookup'].map(engineWith);
fixedWidth = WIDEST;
for (const length of (flags.lengths ?? (isCpu ? '128' : '512,3500,16384')).split(',').map(Number)) {
  if (!(length > 0 && length + 400 <= config.context)) continue;
  const [prompt, times] = [freshPrompt(parts, length), [[], []]];
  for (let round = 0; round < 4; round++)
    for (const [i, engine] of [plain, looking].entries()) times[i].push(await stepMs(engine, prompt));
  const [plainMs, checkMs] = times.map((all) => median(all.slice(1)));
  report(`a step after ${length} tokens`, {
    plainMs: rounded(plainMs),
    fiveTokensMs: rounded(checkMs),
    ratio: rounded(checkMs / plainMs),
  });
}
looking.free();

/** The time is that after each answer's first token, so it includes the draft model's pass over the prompt. */
async function answer(engine, prompt, maxTokens) {
  const own = {
    maxTokens,
    temperature: Number(flags.temperature ?? 0),
    seed: 1,
    ...(!tokenizer && { stopTokens: [] }),
  };
  const [tokens, times] = [[], []];
  for await (const { token } of generate(engine, prompt, own)) {
    tokens.push(token);
    times.push(performance.now());
  }
  return { tokens, ms: times.at(-1) - times[0] };
}

if (draft) {
  const chats = QUESTIONS.map(
    (content) => tokenizer?.encodeChat([{ role: 'user', content }]) ?? freshPrompt(parts, 64),
  );
  const prompts = await Promise.all(chats);
  const ways = [
    { engine: plain },
    ...[undefined, ...WIDTHS.slice(1)].map((width) => ({ width, engine: engineWith(small ?? draft) })),
  ];
  for (const { width, engine } of ways) {
    // This compiles the kernels and builds the graphs.
    for (fixedWidth of width ? [1, width] : WIDTHS) await answer(engine, freshPrompt(parts, isCpu ? 4 : 64), 3);
    engine.forget();
  }
  // The ways take turns, so that a machine which gets busy slows them alike.
  const answers = ways.map(() => []);
  for (const prompt of prompts) {
    for (const [i, { width, engine }] of ways.entries()) {
      fixedWidth = width;
      answers[i].push(await answer(engine, prompt, Number(flags.tokens ?? 96)));
    }
  }
  const tokenMs = (some) =>
    some.reduce((sum, { ms }) => sum + ms, 0) / some.reduce((sum, { tokens }) => sum + tokens.length - 1, 0);
  report('with no draft', { tokenMs: rounded(tokenMs(answers[0])) });
  for (const [i, { width, engine }] of [...ways.entries()].slice(1)) {
    const { outputTokens, draftedTokens, acceptedTokens } = engine.stats;
    report(width ? `always ${width - 1} drafted` : 'as the engine chooses', {
      ...{ draftedTokens, accepted: rounded(acceptedTokens / draftedTokens) },
      tokensPerStep: rounded(outputTokens / (outputTokens - acceptedTokens)),
      speedUp: rounded(tokenMs(answers[0]) / tokenMs(answers[i])),
      byPrompt: answers[i].map((one, at) => rounded(tokenMs([answers[0][at]]) / tokenMs([one]))),
      sameTokens: answers[i].every(({ tokens }, at) => `${tokens}` === `${answers[0][at].tokens}`),
    });
  }
}
tokenizer?.free();
await gpu.close();
