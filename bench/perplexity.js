// A model's perplexity on a text, by the method of llama.cpp's llama-perplexity, so that the two can be compared. The text is cut into
// chunks of 512 tokens. Each chunk's first 257 are context, and its other 255 are scored.
// Usage: perplexity.js MODEL TEXT [--quantize FORM] [--cache-dtype fp8] [--dtype TYPE] [--chunks N]

import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { open, scope } from 'freshet';
import { loadModel } from 'freshet/llm';

const [CHUNK, MOST_ROWS] = [512, 16];
const options = Object.fromEntries(
  ['quantize', 'cache-dtype', 'dtype', 'chunks'].map((name) => [name, { type: 'string' }]),
);
const { values: flags, positionals } = parseArgs({ options, allowPositionals: true });
const [source, path] = positionals;

const gpu = await open();
const model = await loadModel(gpu, source, {
  quantize: flags.quantize,
  cacheDtype: flags['cache-dtype'],
  dtype: flags.dtype,
});
// llama.cpp drops a last line break, and starts every chunk with the token that starts a text, if the model has one.
const tokens = await model.tokenizer.encode(readFileSync(path, 'utf8').replace(/\n$/, ''));
const start = await model.tokenizer.encode('');
const count = Math.min(Math.floor(tokens.length / CHUNK), Number(flags.chunks ?? Infinity));
const chunks = Array.from({ length: count }, (_, i) => [
  ...start,
  ...tokens.slice(i * CHUNK + start.length, (i + 1) * CHUNK),
]);

let [loss, scored] = [0, 0];
for (let first = 0; first < count; first += MOST_ROWS) {
  const rows = gpu.tensor(chunks.slice(first, first + MOST_ROWS), { dtype: 'i32' });
  const cache = model.cache({ rows: rows.shape[0], length: CHUNK });
  for (let [from, to] = [0, CHUNK / 2 + 1]; to < CHUNK; from = to++) {
    const mean = scope(() => model.forward(rows.slice(1, from, to), cache).crossEntropy(rows.select(1, to)));
    loss += rows.shape[0] * (await mean.item());
    scored += rows.shape[0];
    mean.free();
  }
  cache.free();
}
const perplexity = Number(Math.exp(loss / scored).toFixed(4));
console.log(
  JSON.stringify({ model: source, ...flags, device: gpu.info.model, dtype: model.dtype, scored, perplexity }),
);
await gpu.close();
