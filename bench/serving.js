// Times many users of one language model, through the library, with prompts that the prefix cache has never seen.
// Usage: serving.js MODEL [--only REGEX] [--lengths FILE] [--quantize FORM] [--cache-dtype fp8]. The CPU device gets smaller loads.
// FILE has the mixed requests' tokens in and out, as JSON pairs, so that a peer can be given the same.

import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { open } from 'freshet';
import { loadModel } from 'freshet/llm';
import { freshPrompt } from './llm.js';

const options = {
  only: { type: 'string', default: '.' },
  ...Object.fromEntries(['lengths', 'quantize', 'cache-dtype'].map((name) => [name, { type: 'string' }])),
};
const { values: flags, positionals } = parseArgs({ options, allowPositionals: true });
const gpu = await open();
const loadedAt = performance.now();
const model = await loadModel(gpu, positionals[0], { quantize: flags.quantize, cacheDtype: flags['cache-dtype'] });
const report = (name, figures) => console.log(JSON.stringify({ name, ...figures }));
report('start', { device: gpu.info.model, dtype: model.dtype, ms: Math.round(performance.now() - loadedAt) });

await model.prepare();
report('prepared', { ms: Math.round(performance.now() - loadedAt) });

async function answer(prompt, maxTokens) {
  const tokens = [];
  const pieces = model.generate(prompt, { maxTokens, stopTokens: [] });
  for await (const { token } of pieces) tokens.push(token);
  return { tokens, usage: pieces.usage };
}

/** Each job is the tokens in and out. The best of `rounds` counts, so that one which compiles kernels does not. */
async function time(name, jobs, rounds = 3) {
  if (!new RegExp(flags.only).test(name)) return;
  let ms = Infinity;
  for (let round = 0; round < rounds; round++) {
    const prompts = jobs.map(([length]) => freshPrompt(model, length));
    const start = performance.now();
    await Promise.all(jobs.map(([, count], i) => answer(prompts[i], count)));
    ms = Math.min(ms, performance.now() - start);
  }
  const tokens = jobs.reduce((sum, [, count]) => sum + count, 0);
  report(name, { ms: Number(ms.toFixed(1)), tokensPerSecond: Math.round((1000 * tokens) / ms) });
  return ms;
}

const users = (count, length, out) =>
  time(`${count} at once, ${length} tokens in and ${out} out`, Array(count).fill([length, out]));

if (gpu.kind === 'cpu') {
  for (const count of [1, 8]) await users(count, 16, 64);
} else {
  for (const count of [1, 8, 32, 128]) {
    const [first, all] = [await users(count, 512, 1), await users(count, 512, 80)];
    if (first && all) report(`a step of ${count} at once`, { ms: Number(((all - first) / 79).toFixed(3)) });
  }
  if (model.config.context > 16_384) await users(1, 16_384, 1);
  await users(64, 512, 128);
  const spread = (i, step) => 100 + ((i * step) % 925);
  const jobs = flags.lengths
    ? JSON.parse(readFileSync(flags.lengths, 'utf8'))
    : Array.from({ length: 256 }, (_, i) => [spread(i, 571), spread(i, 383)]);
  await time('256 requests of 100 to 1,024 tokens in and out', jobs, 2);
}

const first = freshPrompt(model, 300);
const { tokens } = await answer(first, 20);
report('a second turn', (await answer([...first, ...tokens, ...freshPrompt(model, 10)], 1)).usage);
const { layers, kvHeads, headSize } = model.config;
const elementBytes = flags['cache-dtype'] ? 1 : model.dtype === 'f32' ? 4 : 2;
const cacheBytes = model.stats.cacheTokens.total * 2 * layers * kvHeads * headSize * elementBytes;
const { peakBytes, reservedBytes } = await gpu.memory();
const beyond = Number((Math.max(peakBytes, reservedBytes) / (model.weightBytes + cacheBytes) - 1).toFixed(3));
report('the engine', { ...model.stats, weightBytes: model.weightBytes, cacheBytes, peakBytes, reservedBytes, beyond });
await gpu.close();
