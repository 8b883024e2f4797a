// Compares logits with transformers' f32, for each model that `llm.py make DIR` has saved. Usage: llm-accuracy.js DIR
// It fails if an error in bf16, largest or root mean square, is past twice that of transformers' own bf16.

import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { open, scope } from 'freshet';
import { loadModel } from 'freshet/llm';
import { readSafetensors } from '../dist/io/safetensors.js';

const REFERENCE = 'reference.safetensors';

function errorOf(found, exact) {
  let [max, squares] = [0, 0];
  for (let i = 0; i < exact.length; i++) {
    const error = Math.abs(found[i] - exact[i]);
    max = Math.max(max, error);
    squares += error ** 2;
  }
  return { max, rms: Math.sqrt(squares / exact.length) };
}

/** The logits after the first `prefill` tokens, and after each later one. */
async function logitsOf(gpu, model, tokens, prefill) {
  const { vocabulary } = model.config;
  const logits = new Float32Array((tokens.length - prefill + 1) * vocabulary);
  const cache = model.cache({ rows: 1, length: tokens.length });
  for (let end = prefill; end <= tokens.length; end++) {
    const part = tokens.subarray(end === prefill ? 0 : end - 1, end);
    const step = scope(() => model.forward(gpu.tensor(part, { shape: [1, part.length] }), cache));
    logits.set(await step.read(), (end - prefill) * vocabulary);
    step.free();
  }
  cache.free();
  return logits;
}

async function compare(gpu, folder) {
  const { tensors, metadata } = await readSafetensors(join(folder, REFERENCE));
  const [tokens, exact, theirs] = ['tokens', 'f32', 'bf16'].map((name) => tensors.get(name).data);
  const model = await loadModel(gpu, folder, { dtype: 'bf16' });
  const { vocabulary } = model.config;
  const ours = await logitsOf(gpu, model, tokens, Number(metadata.prefill));
  model.free();
  const phase = (...range) => {
    const [freshet, transformers] = [ours, theirs].map((all) =>
      errorOf(all.subarray(...range), exact.subarray(...range)),
    );
    return { freshet, transformers, ratio: Math.max(freshet.max / transformers.max, freshet.rms / transformers.rms) };
  };
  return { prefill: phase(0, vocabulary), decode: phase(vocabulary) };
}

const [root] = process.argv.slice(2);
const names =
  root && existsSync(root) ? readdirSync(root).filter((name) => existsSync(join(root, name, REFERENCE))) : [];
if (names.length === 0) {
  console.error('Usage: llm-accuracy.js DIR, after `python bench/llm.py make DIR`.');
  process.exit(2);
}
const gpu = await open();
const show = ({ max, rms }) => `max ${max.toExponential(2)}, rms ${rms.toExponential(2)}`;
const models = {};
for (const name of names) {
  models[name] = await compare(gpu, join(root, name));
  for (const [phase, { freshet, transformers, ratio }] of Object.entries(models[name])) {
    // A NaN must fail too.
    const passed = ratio <= 2;
    if (!passed) process.exitCode = 1;
    const verdict = `${ratio.toFixed(2)}×${passed ? '' : ', FAILED'}`;
    console.error(
      `${`${name} ${phase}`.padEnd(22)} ours: ${show(freshet)}; their bf16: ${show(transformers)}; ${verdict}`,
    );
  }
}
await gpu.close();
console.log(JSON.stringify({ device: gpu.info.model, models }));
