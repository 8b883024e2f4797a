// Times the step of `freshet finetune` on seeded random tokens, and reports its memory. finetune.py is the peer, on the same tokens.
// Usage: finetune.js MODEL [--batch 4] [--length 2048] [--documents 1] [--rounds 5] [--recompute] [--full] [--quantize FORM]
// `random-model.js 1b bf16 MODEL` writes a model. For each kernel's own time, run this under `freshet profile`.

import { parseArgs } from 'node:util';
import { openGroup } from 'freshet';
import { loadModel } from 'freshet/llm';
import { Trainer } from '../dist/apps/finetune/trainer.js';
import { median } from './median.js';

const [STEPS, RATE] = [4, 1e-4];
const counts = { batch: 4, length: 2048, documents: 1, rounds: 5 };
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    ...Object.fromEntries(
      Object.entries(counts).map(([name, usual]) => [name, { type: 'string', default: `${usual}` }]),
    ),
    ...{ recompute: { type: 'boolean', default: false }, full: { type: 'boolean' }, quantize: { type: 'string' } },
  },
});
const [rows, length, documents, rounds] = Object.keys(counts).map((name) => Number(values[name]));

const group = await openGroup();
const gpu = group.device;
const precision = gpu.kind === 'cpu' ? 'f32' : 'bf16';
const how = values.full ? { dtype: 'f32' } : { dtype: precision, lora: {}, quantize: values.quantize };
const model = await loadModel(gpu, positionals[0], how);

const size = rows * length;
const tokenAt = (i) => (i * i * 31 + i * 7919) % model.config.vocabulary;
const positionAt = (i) => (i % length) % Math.ceil(length / documents);
const words = Int32Array.from(
  [tokenAt, (i) => tokenAt(i + 1), positionAt].flatMap((at) => Array.from({ length: size }, (_, i) => at(i))),
);

const start = performance.now();
const trainer = new Trainer(group, model, precision);
const recomputes = await trainer.prepare({ rows, length, isPacked: documents > 1 }, undefined, values.recompute);
const step = () => trainer.step(words, size * group.size, RATE);
const firstLoss = await step();
const firstStepSeconds = (performance.now() - start) / 1000;
const times = [];
let lastLoss;
for (let round = -1; round < rounds; round++) {
  const from = performance.now();
  lastLoss = (await Promise.all(Array.from({ length: STEPS }, step))).at(-1);
  if (round >= 0) times.push((performance.now() - from) / STEPS);
}
if (!(lastLoss < firstLoss)) throw new Error(`The loss went from ${firstLoss} to ${lastLoss}.`);
const { peakBytes } = await gpu.memory();
const ms = median(times);
if (group.rank === 0) {
  const tokensPerSecond = (1000 * size * group.size) / ms;
  console.log(JSON.stringify({ ms, tokensPerSecond, peakBytes, recomputes, firstStepSeconds, firstLoss, lastLoss }));
}
trainer.free();
model.free();
await group.close();
