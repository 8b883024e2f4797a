// Times a training step of the example transformer and of a small CNN, and reports their memory. training.py is the peer.
// Usage: training.js [NAME…]

import { compile, open, valueAndGrad } from 'freshet';
import { AdamW, Conv2d, crossEntropy, Dropout, Linear } from 'freshet/nn';
import { LARGE, Transformer, trainer } from '../examples/transformer.js';

const [STEPS, ROUNDS] = [100, 7];

function transformer(gpu, random) {
  const size = { ...LARGE, characters: 96 };
  return trainer(new Transformer(gpu, random, size), random.integers([100_000], size.characters), random, size);
}

const cnn = (precision) => (_, random) => {
  const options = { padding: 1, channelsLast: true, precision };
  const model = [
    new Conv2d(1, 32, 3, random, options),
    new Conv2d(32, 64, 3, random, options),
    new Linear(7 * 7 * 64, 128, random, { precision }),
    new Linear(128, 10, random, { precision }),
  ];
  const [early, late] = [new Dropout(0.25, random), new Dropout(0.5, random)];
  const [images, labels] = [random.normal([128, 28, 28, 1]), random.integers([128], 10)];
  const optimiser = new AdamW(model);
  const shrink = (x) => x.maxPool2d(2, { channelsLast: true }).relu();
  const loss = ([first, second, hidden, output]) => {
    const features = shrink(second.forward(shrink(first.forward(images)))).flatten(1);
    return crossEntropy(
      output.forward(late.forward(hidden.forward(early.forward(features), { activation: 'relu' }))),
      labels,
    );
  };
  return compile((lr) => {
    const [value, gradients] = valueAndGrad(loss)(model);
    optimiser.step(gradients, lr);
    return value;
  });
};

export const WORK = { transformer, 'cnn-bf16': cnn('bf16'), 'cnn-tf32': cnn('tf32'), 'cnn-f32': cnn('f32') };

async function measure(make) {
  const gpu = await open();
  const start = performance.now();
  const step = make(gpu, gpu.random(1));
  const firstLoss = await step(1e-3).item();
  const firstStepSeconds = (performance.now() - start) / 1000;
  const times = [];
  for (let round = -2; round < ROUNDS; round++) {
    const from = performance.now();
    for (let i = 0; i < STEPS; i++) step(1e-3).free();
    await gpu.main.finished();
    if (round >= 0) times.push((1000 * (performance.now() - from)) / STEPS);
  }
  const lastLoss = await step(1e-3).item();
  if (!(lastLoss < firstLoss)) throw new Error(`The loss went from ${firstLoss} to ${lastLoss}.`);
  const { peakBytes } = await gpu.memory();
  await gpu.close();
  return { us: times.sort((a, b) => a - b)[ROUNDS >> 1], peakBytes, firstStepSeconds, firstLoss, lastLoss };
}

if (import.meta.filename === process.argv[1]) {
  const results = {};
  for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(WORK))
    results[name] = await measure(WORK[name]);
  console.log(JSON.stringify(results));
}
