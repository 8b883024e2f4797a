// Says what photographs show, with a transformers.js pipeline. The first import is all that moves it to Freshet.
// It needs `npm install @huggingface/transformers`. MODEL is a name on the Hugging Face Hub, or a folder laid out like one.
// Usage: node examples/onnx/classify.js PHOTOGRAPH... [--model MODEL]

import 'freshet/transformers';
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { pipeline } from '@huggingface/transformers';

const options = { model: { type: 'string', default: 'Xenova/resnet-50' } };
const { values, positionals: photographs } = parseArgs({ options, allowPositionals: true });
if (photographs.length === 0) {
  console.error('Usage: node examples/onnx/classify.js PHOTOGRAPH... [--model MODEL]');
  process.exit(2);
}

const model = existsSync(values.model) ? resolve(values.model) : values.model;
const classify = await pipeline('image-classification', model, { dtype: 'fp32' });
for (const photograph of photographs) {
  console.log(photograph);
  for (const { label, score } of await classify(photograph, { top_k: 3 }))
    console.log(`${(100 * score).toFixed(1).padStart(6)}%  ${label}`);
}
await classify.dispose();
