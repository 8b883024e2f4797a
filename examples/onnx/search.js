// Finds the passages of text files that are nearest in meaning to a query, with a sentence encoder.
// Usage: node examples/onnx/search.js QUERY FILE...

import { readFile } from 'node:fs/promises';
import { concat, open, scope } from 'freshet';
import { loadTokenizer } from 'freshet/llm';
import { loadOnnx } from 'freshet/onnx';

const MODEL = 'Xenova/all-MiniLM-L6-v2';
/** The model was trained on texts of up to this many tokens. */
const LONGEST = 256;
const BATCH = 32;
const SHOWN = 3;

const [query, ...files] = process.argv.slice(2);
if (files.length === 0) {
  console.error('Usage: node examples/onnx/search.js QUERY FILE...');
  process.exit(2);
}

const gpu = await open();
const tokenizer = await loadTokenizer(MODEL);
const model = await loadOnnx(gpu, `hf://${MODEL}/onnx/model.onnx`, { precision: 'tf32' });

/** A text that is too long for the model is halved, at a space if it has one. */
async function passagesOf(text) {
  const tokens = [...(await tokenizer.encode(text))];
  if (tokens.length <= LONGEST) return [{ text, tokens }];
  const cut = Math.max(text.lastIndexOf(' ', text.length / 2), text.length >> 2);
  return [...(await passagesOf(text.slice(0, cut))), ...(await passagesOf(text.slice(cut)))];
}

/** A unit vector for each passage, on the device: the mean of its tokens' states. */
async function embed(passages) {
  const length = Math.max(...passages.map(({ tokens }) => tokens.length));
  const rows = passages.map(({ tokens }) => Array.from({ length }, (_, i) => tokens[i] ?? -1));
  const inputs = scope(() => {
    const ids = gpu.tensor(rows, { dtype: 'i64' });
    return { input_ids: ids.maximum(0), attention_mask: ids.ge(0).cast('i64'), token_type_ids: ids.mul(0) };
  });
  const { last_hidden_state: states } = await model.run(inputs);
  const vectors = scope(() => {
    const sums = states.mul(inputs.attention_mask.cast('f32').unsqueeze(2)).sum(1);
    return sums.div(sums.norm(1, { keepDims: true }));
  });
  for (const tensor of [states, ...Object.values(inputs)]) tensor.free();
  return vectors;
}

const passages = [];
for (const file of files) {
  const paragraphs = (await readFile(file, 'utf8')).split(/\n\s*\n/).map((text) => text.replace(/\s+/g, ' ').trim());
  for (const paragraph of paragraphs.filter(Boolean))
    for (const passage of await passagesOf(paragraph)) passages.push({ file, ...passage });
}
// Passages of like lengths go together, so that a batch has little padding.
passages.sort((a, b) => a.tokens.length - b.tokens.length);
const batches = [];
for (let first = 0; first < passages.length; first += BATCH)
  batches.push(await embed(passages.slice(first, first + BATCH)));

if (passages.length > 0) {
  const wanted = (await embed(await passagesOf(query))).mean(0);
  const { values, indices } = concat(batches).matmul(wanted).topK(Math.min(SHOWN, passages.length));
  const scores = await values.read();
  for (const [rank, index] of (await indices.read()).entries())
    console.log(`${scores[rank].toFixed(3)}  ${passages[index].file}\n${passages[index].text.trim()}\n`);
}
tokenizer.free();
await gpu.close();
