// GPT-2, trained from scratch on the bytes of a text file and then asked to go on. Usage: gpt2.js [FILE] [STEPS]

import { readFileSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { compile, concat, open, scope, valueAndGrad } from 'freshet';
import {
  AdamW,
  attention,
  clipGradients,
  cosineSchedule,
  crossEntropy,
  Embedding,
  LayerNorm,
  Linear,
} from 'freshet/nn';

class Block {
  constructor(gpu, random, { width, heads, precision }) {
    this.heads = heads;
    this.attentionNorm = new LayerNorm(width, gpu);
    this.qkv = new Linear(width, 3 * width, random, { precision });
    this.output = new Linear(width, width, random, { precision });
    this.mlpNorm = new LayerNorm(width, gpu);
    this.up = new Linear(width, 4 * width, random, { precision });
    this.down = new Linear(4 * width, width, random, { precision });
  }

  /** The residual stream, `input`, stays in f32 whatever the precision of the matmuls. */
  forward(input) {
    const [q, k, v] = this.qkv.forward(this.attentionNorm.forward(input)).split(3, -1);
    const x = input.add(this.output.forward(attention(q, k, v, { heads: this.heads, causal: true })));
    return x.add(this.down.forward(this.up.forward(this.mlpNorm.forward(x), { activation: 'geluTanh' })));
  }
}

export class Gpt2 {
  constructor(gpu, random, size) {
    const { vocabulary, context, width, layers, precision } = size;
    this.precision = precision;
    this.tokens = new Embedding(vocabulary, width, random, { deviation: 0.02 });
    this.positions = new Embedding(context, width, random, { deviation: 0.01 });
    this.blocks = Array.from({ length: layers }, () => new Block(gpu, random, size));
    this.norm = new LayerNorm(width, gpu);
  }

  /** From tokens of shape [batch, context] to the logits of each next token. */
  forward(ids) {
    const embedded = this.tokens.forward(ids).add(this.positions.weight);
    const hidden = this.norm.forward(this.blocks.reduce((x, block) => block.forward(x), embedded));
    // The head shares its weights with the embedding of tokens.
    return hidden.cast(this.precision).matmul(this.tokens.weight.cast(this.precision).transpose());
  }
}

/** One graph draws a batch from the tokens, finds the gradients, clips them and updates the model. */
export function trainer(model, tokens, random, { batch, context }) {
  const optimiser = new AdamW(model, { betas: [0.9, 0.95], weightDecay: 0.1 });
  return compile((lr) => {
    const starts = random.integers([batch, 1], tokens.size - context);
    const windows = tokens.gather(starts.add(tokens.device.arange(context + 1)));
    const [ids, next] = [windows.slice(1, 0, -1), windows.slice(1, 1)];
    const [loss, gradients] = valueAndGrad((model) => crossEntropy(model.forward(ids), next))(model);
    optimiser.step(clipGradients(gradients, 1).gradients, lr);
    return loss;
  });
}

/** GPT-2 small. */
export const SMALL = { batch: 16, context: 1024, width: 768, heads: 12, layers: 12, precision: 'bf16' };
const TINY = { batch: 8, context: 16, width: 32, heads: 2, layers: 1, precision: 'f32' };

async function main(file = new URL('../README.md', import.meta.url), count) {
  const gpu = await open();
  const size = { ...(gpu.kind === 'cpu' ? TINY : SMALL), vocabulary: 256 };
  const steps = Number(count ?? (gpu.kind === 'cpu' ? 60 : 200));
  if (!(Number.isInteger(steps) && steps > 0)) throw new Error(`STEPS must be a whole number from 1, not ${count}.`);
  const bytes = readFileSync(file);
  if (bytes.length <= size.context) throw new Error(`The text must be over ${size.context} bytes long.`);
  const tokens = gpu.tensor(Int32Array.from(bytes));
  const random = gpu.random(1);
  const model = new Gpt2(gpu, random, size);
  const step = trainer(model, tokens, random, size);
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
  const window = tokens.slice(0, 0, size.context).unsqueeze(0).copy();
  const extend = compile(() => {
    const logits = model.forward(window).select(1, -1);
    const id = logits.sub(random.uniform(logits.shape).log().neg().log()).argmax(1, { keepDims: true });
    window.assign(concat([window.slice(1, 1), id], 1));
    return id;
  });
  const written = scope(() => concat(Array.from({ length: 200 }, () => extend())));
  console.log(new TextDecoder().decode(Uint8Array.from(await written.read())));
  await gpu.close();
}

if (import.meta.url === pathToFileURL(process.argv[1]).href) await main(...process.argv.slice(2));
