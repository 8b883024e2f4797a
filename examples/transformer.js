// A character-level transformer, trained on a text file and then asked to go on. Usage: transformer.js [FILE] [STEPS]

import { readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { compile, concat, open, scope, valueAndGrad } from 'freshet';
import {
  AdamW,
  clipGradients,
  cosineSchedule,
  crossEntropy,
  Embedding,
  LayerNorm,
  Linear,
  MultiheadAttention,
} from 'freshet/nn';

class Block {
  constructor(gpu, random, { width, heads, precision }) {
    this.attentionNorm = new LayerNorm(width, gpu);
    this.attention = new MultiheadAttention(width, heads, random, { precision });
    this.mlpNorm = new LayerNorm(width, gpu);
    this.up = new Linear(width, 4 * width, random, { precision });
    this.down = new Linear(4 * width, width, random, { precision });
  }

  forward(input) {
    const x = input.add(this.attention.forward(this.attentionNorm.forward(input), { causal: true }));
    return x.add(this.down.forward(this.up.forward(this.mlpNorm.forward(x)).gelu()));
  }
}

export class Transformer {
  constructor(gpu, random, size) {
    const { characters, context, width, layers, precision } = size;
    this.characters = new Embedding(characters, width, random, { deviation: 0.1 });
    this.positions = new Embedding(context, width, random, { deviation: 0.1 });
    this.blocks = Array.from({ length: layers }, () => new Block(gpu, random, size));
    this.norm = new LayerNorm(width, gpu);
    this.head = new Linear(width, characters, random, { precision });
  }

  /** From ids of shape [batch, context] to the logits of each next character. */
  forward(ids) {
    const embedded = this.characters.forward(ids).add(this.positions.weight);
    return this.head.forward(this.norm.forward(this.blocks.reduce((x, block) => block.forward(x), embedded)));
  }
}

/** One graph draws a batch from the text, finds the gradients, clips them and updates the model. */
export function trainer(model, text, random, { batch, context }) {
  const optimiser = new AdamW(model);
  return compile((lr) => {
    const starts = random.integers([batch, 1], text.size - context);
    const windows = text.gather(starts.add(text.device.arange(context + 1)));
    const [ids, next] = [windows.slice(1, 0, -1), windows.slice(1, 1)];
    const [loss, gradients] = valueAndGrad((model) => crossEntropy(model.forward(ids), next))(model);
    optimiser.step(clipGradients(gradients, 1).gradients, lr);
    return loss;
  });
}

export const LARGE = { batch: 32, context: 256, width: 256, heads: 4, layers: 4, precision: 'bf16', steps: 2000 };
const SMALL = { batch: 8, context: 16, width: 32, heads: 2, layers: 1, precision: 'f32', steps: 100 };

async function main(file = new URL('../README.md', import.meta.url), count) {
  const gpu = await open();
  const source = [...readFileSync(file, 'utf8')];
  const alphabet = [...new Set(source)].sort();
  const size = { ...(gpu.kind === 'cpu' ? SMALL : LARGE), characters: alphabet.length };
  const steps = Number(count ?? size.steps);
  if (source.length <= size.context) throw new Error(`The text must be over ${size.context} characters long.`);
  const text = gpu.tensor(Int32Array.from(source, (character) => alphabet.indexOf(character)));
  const random = gpu.random(1);
  const model = new Transformer(gpu, random, size);
  const step = trainer(model, text, random, size);
  const rate = cosineSchedule({ lr: 0.4 / size.width, steps, warmup: steps / 20 });

  for (let i = 0; i < steps; i++) {
    const loss = step(rate(i));
    // The read is not awaited, so the device never runs dry.
    if (i % Math.ceil(steps / 5) === 0 || i === steps - 1)
      loss.item().then((value) => console.log(`step ${i}: loss ${value.toFixed(3)}`));
    loss.free();
    await gpu.main.ready;
  }

  // The largest of the logits plus Gumbel noise is a draw from their softmax.
  const window = text.slice(0, 0, size.context).unsqueeze(0).copy();
  const extend = compile(() => {
    const logits = model.forward(window).select(1, -1);
    const id = logits.sub(random.uniform(logits.shape).log().neg().log()).argmax(1, { keepDims: true });
    window.assign(concat([window.slice(1, 1), id], 1));
    return id;
  });
  const written = scope(() => concat(Array.from({ length: 200 }, () => extend())));
  console.log(Array.from(await written.read(), (id) => alphabet[id]).join(''));
  await gpu.close();
}

if (import.meta.url === pathToFileURL(process.argv[1]).href) await main(...process.argv.slice(2));
