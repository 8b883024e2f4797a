// Times a language model's prefill and decode, and reports its memory. Usage: llm.js MODEL_DIR

import { randomInt } from 'node:crypto';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { open } from 'freshet';
import { loadModel } from 'freshet/llm';
import { median } from './median.js';

const [CACHED, STEPS, ROUNDS] = [512, 64, 9];

/** The prefix cache has none of it. */
export const freshPrompt = ({ config }, length) => Array.from({ length }, () => randomInt(config.vocabulary));

/** Through the public iterator, so sampling and delivery count. */
export async function time(model, rows, options = {}) {
  const [firsts, steps] = [[], []];
  for (let round = -2; round < ROUNDS; round++) {
    const prompts = Array.from({ length: rows }, () => freshPrompt(model, CACHED));
    const times = [performance.now()];
    // The first steps are enqueued behind the prefill, so the clock starts after them.
    for await (const { row } of model.generateBatch(prompts, { maxTokens: STEPS + 9, stopTokens: [], ...options })) {
      if (row === 0) times.push(performance.now());
    }
    if (round < 0) continue;
    firsts.push(1000 * (times[1] - times[0]));
    steps.push((1000 * (times.at(-1) - times.at(-1 - STEPS))) / STEPS);
  }
  return { firstTokenUs: median(firsts), stepUs: median(steps), tokensPerSecond: (rows * 1e6) / median(steps) };
}

async function timePrefill(gpu, model) {
  const tokens = gpu.arange(CACHED).reshape([1, CACHED]);
  const cache = model.cache({ length: CACHED });
  const times = [];
  for (let round = 0; round < 23; round++) {
    cache.lengths.assign(0);
    await gpu.main.finished();
    const start = performance.now();
    model.forward(tokens, cache).free();
    await gpu.main.finished();
    times.push(1000 * (performance.now() - start));
  }
  cache.free();
  return median(times.slice(2));
}

if (import.meta.filename === process.argv[1]) {
  const [folder] = process.argv.slice(2);
  const gpu = await open();
  const start = performance.now();
  const model = await loadModel(gpu, folder);
  const loadSeconds = (performance.now() - start) / 1000;
  const { layers, kvHeads, headSize } = model.config;
  const weightBytes = readdirSync(folder)
    .filter((name) => /^model.*\.safetensors$/.test(name))
    .reduce((sum, name) => sum + statSync(join(folder, name)).size, 0);
  const memory = async (rows) => {
    const cacheBytes = rows * layers * 2 * kvHeads * (CACHED + STEPS + 8) * headSize * (model.dtype === 'f32' ? 4 : 2);
    const { peakBytes, reservedBytes } = await gpu.memory();
    return { peakBytes, reservedBytes, overhead: Math.max(peakBytes, reservedBytes) / (weightBytes + cacheBytes) - 1 };
  };
  const result = {
    device: gpu.info.model,
    loadSeconds,
    weightBytes,
    batch1: { ...(await time(model, 1)), ...(await memory(1)) },
    temperature: await time(model, 1, { temperature: 0.8 }),
    topKAndTopP: await time(model, 1, { temperature: 0.8, topK: 50, topP: 0.9 }),
    prefillUs: await timePrefill(gpu, model),
    batch8: { ...(await time(model, 8)), ...(await memory(8)) },
  };
  await gpu.close();
  console.log(JSON.stringify(result));
}
