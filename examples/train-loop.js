// A training loop of your own: a small network learns the handwritten digits, one graph launch a step.

import { readFile } from 'node:fs/promises';
import { compile, open, valueAndGrad } from 'freshet';
import { AdamW, Linear } from 'freshet/nn';

const STEPS = 400;
const BATCH = 64;

const text = await readFile(new URL('digits.csv', import.meta.url), 'utf8');
const lines = text.trim().split('\n').slice(1);
const rows = lines.map((line) => line.split(',').map(Number));

const gpu = await open();

function toDevice(part) {
  const pixels = part.map((row) => row.slice(0, 64).map((pixel) => pixel / 16));
  const digits = Int32Array.from(part, (row) => row[64]);
  return { x: gpu.tensor(pixels), y: gpu.tensor(digits) };
}
const train = toDevice(rows.filter((_, index) => index % 5 !== 0));
const test = toDevice(rows.filter((_, index) => index % 5 === 0));

// A model is any nest of objects and arrays with tensors in it.
const random = gpu.random(1);
const model = { hidden: new Linear(64, 64, random), output: new Linear(64, 10, random) };
const forward = ({ hidden, output }, x) => output.forward(hidden.forward(x).relu());
const optimiser = new AdamW(model);

// Traced once. The random state is on the device, so each replay draws a new batch.
const step = compile((lr) => {
  const count = train.y.size;
  const scaled = random.uniform([BATCH]).mul(count);
  const batch = scaled.minimum(count - 1).cast('i32');
  const batchLoss = (model) => forward(model, train.x.gather(batch)).crossEntropy(train.y.gather(batch));
  const [loss, gradients] = valueAndGrad(batchLoss)(model);
  optimiser.step(gradients, lr);
  return loss;
});

for (let done = 1; done <= STEPS; done++) {
  const loss = step(0.02 * (1 - done / STEPS));
  // Not awaited: the line appears when the device gets there, and the loop runs ahead.
  if (done % 100 === 0) loss.item().then((value) => console.log(`step ${done}: loss ${value.toFixed(4)}`));
  loss.free();
  await gpu.main.ready;
}

const accuracy = forward(model, test.x).argmax(1).eq(test.y).cast('f32').mean();
console.log(`held-out accuracy: ${(100 * (await accuracy.item())).toFixed(1)}%`);
await gpu.close();
