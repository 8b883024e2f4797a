// Times whole training steps of GPT-2 small, ResNet-50 and ViT-B/16 in bf16, and reports their memory. steps.py is the peer.
// Usage: steps.js [NAME…]. For each kernel's own time, run it under `freshet profile`.

import { compile, concat, open, valueAndGrad } from 'freshet';
import { AdamW, attention, BatchNorm, Conv2d, crossEntropy, LayerNorm, Linear, SGD } from 'freshet/nn';
import { Gpt2, SMALL, trainer } from '../examples/gpt2.js';
import { median } from './median.js';

const [STEPS, ROUNDS] = [10, 7];
const [IMAGES, SIDE, CLASSES] = [128, 224, 1000];
const precision = 'bf16';

const gpt2 = (vocabulary) => (gpu, random) =>
  trainer(new Gpt2(gpu, random, { ...SMALL, vocabulary }), random.integers([20_000], vocabulary), random, SMALL);

class ConvolutionWithNorm {
  constructor(gpu, random, channelsLast, inputs, outputs, window, stride = 1) {
    const options = { stride, padding: window >> 1, bias: false, channelsLast, precision };
    this.convolution = new Conv2d(inputs, outputs, window, random, options);
    this.norm = new BatchNorm(outputs, gpu, { channelsLast });
  }

  forward(x) {
    return this.norm.forward(this.convolution.forward(x));
  }
}

class Bottleneck {
  constructor(unit, inputs, width, stride) {
    this.narrow = unit(inputs, width, 1);
    this.spatial = unit(width, width, 3, stride);
    this.widen = unit(width, 4 * width, 1);
    this.shortcut = inputs === 4 * width ? undefined : unit(inputs, 4 * width, 1, stride);
  }

  forward(x) {
    const residual = this.widen.forward(this.spatial.forward(this.narrow.forward(x).relu()).relu());
    return residual.add(this.shortcut?.forward(x) ?? x).relu();
  }
}

export class ResNet50 {
  constructor(gpu, random, channelsLast) {
    const unit = (...sizes) => new ConvolutionWithNorm(gpu, random, channelsLast, ...sizes);
    this.channelsLast = channelsLast;
    this.stem = unit(3, 64, 7, 2);
    this.blocks = [3, 4, 6, 3].flatMap((count, stage) => {
      const width = 64 << stage;
      const first = stage === 0 ? new Bottleneck(unit, 64, width, 1) : new Bottleneck(unit, 2 * width, width, 2);
      return [first, ...Array.from({ length: count - 1 }, () => new Bottleneck(unit, 4 * width, width, 1))];
    });
    this.head = new Linear(2048, CLASSES, random, { precision });
  }

  forward(images) {
    const { channelsLast } = this;
    const pooled = this.stem.forward(images).relu().maxPool2d(3, { stride: 2, padding: 1, channelsLast });
    const features = this.blocks.reduce((x, block) => block.forward(x), pooled);
    return this.head.forward(features.mean(channelsLast ? [1, 2] : [2, 3]));
  }
}

class EncoderBlock {
  constructor(gpu, random, width) {
    this.attentionNorm = new LayerNorm(width, gpu);
    this.qkv = new Linear(width, 3 * width, random, { precision });
    this.output = new Linear(width, width, random, { precision });
    this.mlpNorm = new LayerNorm(width, gpu);
    this.up = new Linear(width, 4 * width, random, { precision });
    this.down = new Linear(4 * width, width, random, { precision });
  }

  forward(input) {
    const [q, k, v] = this.qkv.forward(this.attentionNorm.forward(input)).split(3, -1);
    const x = input.add(this.output.forward(attention(q, k, v, { heads: 12 })));
    return x.add(this.down.forward(this.up.forward(this.mlpNorm.forward(x)).gelu()));
  }
}

export class VisionTransformer {
  constructor(gpu, random, width = 768, patch = 16) {
    this.patches = new Conv2d(3, width, patch, random, { stride: patch, channelsLast: true, precision });
    this.classToken = gpu.zeros([1, 1, width]);
    this.positions = random.normal([(SIDE / patch) ** 2 + 1, width]).mul(0.02);
    this.blocks = Array.from({ length: 12 }, () => new EncoderBlock(gpu, random, width));
    this.norm = new LayerNorm(width, gpu);
    this.head = new Linear(width, CLASSES, random, { precision });
  }

  forward(images) {
    const patches = this.patches.forward(images).flatten(1, 2);
    const first = this.classToken.broadcastTo([patches.shape[0], 1, patches.shape[2]]);
    const tokens = concat([first, patches], 1).add(this.positions);
    return this.head.forward(
      this.norm.forward(this.blocks.reduce((x, block) => block.forward(x), tokens).select(1, 0)),
    );
  }
}

function classifier(model, optimiser, random, channelsLast) {
  const images = random.normal(channelsLast ? [IMAGES, SIDE, SIDE, 3] : [IMAGES, 3, SIDE, SIDE]);
  const labels = random.integers([IMAGES], CLASSES);
  return compile((lr) => {
    const [loss, gradients] = valueAndGrad((model) => crossEntropy(model.forward(images), labels))(model);
    optimiser.step(gradients, lr);
    return loss;
  });
}

const resnet50 = (channelsLast) => (gpu, random) => {
  const model = new ResNet50(gpu, random, channelsLast);
  return classifier(model, new SGD(model, { momentum: 0.9, weightDecay: 1e-4 }), random, channelsLast);
};

function vit(gpu, random) {
  const model = new VisionTransformer(gpu, random);
  return classifier(model, new AdamW(model), random, true);
}

export const RATE = 1e-4;
export const WORK = {
  gpt2: gpt2(50_257),
  resnet50: resnet50(true),
  vit,
  'gpt2-50304': gpt2(50_304),
  'resnet50-nchw': resnet50(false),
};

async function measure(make) {
  const gpu = await open();
  const start = performance.now();
  const step = make(gpu, gpu.random(1));
  const firstLoss = await step(RATE).item();
  const firstStepSeconds = (performance.now() - start) / 1000;
  const times = [];
  for (let round = -2; round < ROUNDS; round++) {
    const from = performance.now();
    for (let i = 0; i < STEPS; i++) step(RATE).free();
    await gpu.main.finished();
    if (round >= 0) times.push((performance.now() - from) / STEPS);
  }
  const lastLoss = await step(RATE).item();
  if (!(lastLoss < firstLoss)) throw new Error(`The loss went from ${firstLoss} to ${lastLoss}.`);
  const { peakBytes } = await gpu.memory();
  await gpu.close();
  return { ms: median(times), peakBytes, firstStepSeconds, firstLoss, lastLoss };
}

if (import.meta.filename === process.argv[1]) {
  const names = process.argv.length > 2 ? process.argv.slice(2) : ['gpt2', 'resnet50', 'vit'];
  const unknown = names.find((name) => !Object.hasOwn(WORK, name));
  if (unknown) throw new Error(`There is no model named ${unknown}. Choose from ${Object.keys(WORK).join(', ')}.`);
  for (const name of names) console.log(JSON.stringify({ [name]: await measure(WORK[name]) }));
}
