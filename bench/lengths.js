// A compiled six-layer encoder, shaped like MiniLM, over 200 random lengths from 8 to 512. Prints JSON.
// Usage: node bench/lengths.js [ROWS] [LAYERS]

import assert from 'node:assert/strict';
import { compile, open, scope } from '../dist/index.js';
import { Embedding, LayerNorm, Linear, MultiheadAttention } from '../dist/nn/index.js';
import { median } from './median.js';

const [rows = 1, depth = 6] = process.argv.slice(2).map(Number);
const [SIZE, WORDS, LONGEST] = [384, 30_522, 512];

const gpu = await open();
const random = gpu.random(1);
const options = gpu.kind === 'cpu' ? {} : { precision: 'bf16' };
const [words, places] = [WORDS, LONGEST].map((count) => new Embedding(count, SIZE, random));
const layers = Array.from({ length: depth }, () => ({
  attention: new MultiheadAttention(SIZE, 12, random, options),
  up: new Linear(SIZE, 4 * SIZE, random, options),
  down: new Linear(4 * SIZE, SIZE, random, options),
  norms: [new LayerNorm(SIZE, gpu), new LayerNorm(SIZE, gpu)],
}));

function encode(ids) {
  let x = words.forward(ids).add(places.forward(gpu.arange(ids.lengths[1])));
  for (const { attention, up, down, norms } of layers) {
    x = norms[0].forward(x.add(attention.forward(x)));
    x = norms[1].forward(x.add(down.forward(up.forward(x).gelu())));
  }
  return x;
}

let traces = 0;
const compiled = compile((ids) => {
  traces++;
  return encode(ids);
});

const times = { traced: [], newLength: [], seenLength: [], newLengthOnHost: [] };
const seen = new Set();
for (let call = 0, state = 1; call < 200; call++) {
  state = (state * 48_271) % (2 ** 31 - 1);
  const length = 8 + (state % (LONGEST - 7));
  const ids = random.integers([rows, length], WORDS);
  await gpu.main.finished();
  const [before, start] = [traces, performance.now()];
  const result = compiled(ids);
  const returned = performance.now();
  await gpu.main.finished();
  const kind = traces > before ? 'traced' : seen.has(length) ? 'seenLength' : 'newLength';
  times[kind].push(performance.now() - start);
  if (kind === 'newLength') times.newLengthOnHost.push(returned - start);
  seen.add(length);
  if (call % 20 === 0) {
    const error = await scope(() => encode(ids).sub(result).abs().max()).item();
    assert.ok(error < (options.precision ? 0.1 : 1e-3), `At length ${length}, eager code differs by ${error}.`);
  }
  ids.free();
  result.free();
}

const summary = (ms) => ({ calls: ms.length, medianMs: median(ms), mostMs: Math.max(...ms) });
const calls = Object.fromEntries(Object.entries(times).map(([kind, ms]) => [kind, summary(ms)]));
console.log(JSON.stringify({ device: gpu.info.model, rows, depth, traces, ...calls }, undefined, 2));
await gpu.close();
