// Compares the gradients of steps.js's models, compiled in bf16, with PyTorch's in f64, and gives the error of its own bf16 too.
// Usage: step-accuracy.js [NAME…]. It runs step-accuracy.py with $PYTHON, and fails if an error is over 1.5 times PyTorch's.

import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { compile, open, valueAndGrad } from 'freshet';
import { writeSafetensors } from 'freshet/io';
import { crossEntropy } from 'freshet/nn';
import { Gpt2, SMALL } from '../examples/gpt2.js';
import { ResNet50, VisionTransformer } from './steps.js';

const gpu = await open();
const random = gpu.random(1);
const [rows, images] = gpu.kind === 'cpu' ? [1, 2] : [4, 32];
const tokens = () => random.integers([rows, SMALL.context], 50_257);
const pictures = () => [random.normal([images, 224, 224, 3]), random.integers([images], 1000)];
const CASES = {
  gpt2: () => [new Gpt2(gpu, random, { ...SMALL, vocabulary: 50_257 }), tokens(), tokens()],
  resnet50() {
    const model = new ResNet50(gpu, random, true);
    // At full strength, the untrained branches amplify any rounding until it is as large as the gradient.
    for (const { widen } of model.blocks) widen.norm.weight.assign(0.1);
    return [model, ...pictures()];
  },
  vit: () => [new VisionTransformer(gpu, random), ...pictures()],
};

/** Each parameter with its gradient, in the order of the model's fields. */
function pairsOf(model, gradients) {
  if (gradients?.shape) return [[model, gradients]];
  if (typeof gradients !== 'object' || gradients === null) return [];
  return Object.keys(gradients).flatMap((key) =>
    key.startsWith('running') ? [] : pairsOf(model[key], gradients[key]),
  );
}

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(CASES);
const folder = mkdtempSync(join(tmpdir(), 'freshet-steps-'));
try {
  for (const name of names) {
    const [model, inputs, labels] = CASES[name]();
    const gradients = compile(() => valueAndGrad((model) => crossEntropy(model.forward(inputs), labels))(model)[1])();
    const named = pairsOf(model, gradients).flatMap((pair, i) => [
      [`parameter${i}`, pair[0]],
      [`gradient${i}`, pair[1]],
    ]);
    const tensors = new Map();
    for (const [key, tensor] of [['inputs', inputs], ['labels', labels], ...named])
      tensors.set(key, { data: await tensor.read(), shape: tensor.shape });
    await writeSafetensors(join(folder, name), { tensors });
  }
  await gpu.close();
  const script = fileURLToPath(new URL('step-accuracy.py', import.meta.url));
  execFileSync(process.env.PYTHON ?? 'python3', [script, folder, ...names], { stdio: 'inherit' });
} finally {
  rmSync(folder, { recursive: true });
}
