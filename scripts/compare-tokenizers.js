// Compares tokens, and the text that they decode to, with Python's tokenizers on seeded strings of mixed scripts.
//
//   node scripts/compare-tokenizers.js [--count 10000] [--record] [MODEL...]
//
// It needs a build, and `pip install tokenizers` in the Python that PYTHON names, by default python3. With no MODEL it tries
// all of test/llm/tokenizer/cases.js. --record rewrites the digests of Python's answers, which the suite checks.

import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual, parseArgs } from 'node:util';
import { findTokenizer } from '../dist/llm/hub.js';
import { loadTokenizer } from '../dist/llm/index.js';
import {
  alteredTokenizer,
  answersOf,
  digestOf,
  mixedTexts,
  PRETRAINED,
  QUICK_COUNT,
  VARIANTS,
} from '../test/llm/tokenizer/cases.js';

const REFERENCE = `
import json, sys, tokenizers
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1])
tokenizer.no_truncation()
tokenizer.no_padding()
encodings = tokenizer.encode_batch(json.load(sys.stdin.buffer))
json.dump([tokenizers.__version__, [[e.ids, tokenizer.decode(e.ids)] for e in encodings]], sys.stdout)
`;

const { values, positionals } = parseArgs({
  options: { count: { type: 'string', default: '10000' }, record: { type: 'boolean' } },
  allowPositionals: true,
});
if (values.record && (positionals.length > 0 || !(values.count >= QUICK_COUNT))) {
  throw new Error(`--record needs all the tokenizers, and a count of at least ${QUICK_COUNT}.`);
}
const texts = mixedTexts(Number(values.count));
const digests = {};
for (const name of positionals.length > 0 ? positionals : [...PRETRAINED, ...Object.keys(VARIANTS)]) {
  const folder = name in VARIANTS ? alteredTokenizer(...VARIANTS[name]) : await findTokenizer(name, {});
  const args = ['-c', REFERENCE, join(folder, 'tokenizer.json')];
  const output = execFileSync(process.env.PYTHON ?? 'python3', args, {
    input: JSON.stringify(texts),
    maxBuffer: 2 ** 30,
  });
  const [version, expected] = JSON.parse(output);
  const tokenizer = await loadTokenizer(folder);
  const found = await answersOf(tokenizer, texts);
  tokenizer.free();
  const wrong = [...texts.keys()].filter((i) => !isDeepStrictEqual(found[i], expected[i]));
  console.log(`${name}: ${texts.length - wrong.length} of ${texts.length} equal those of tokenizers ${version}.`);
  for (const i of wrong.slice(0, 3))
    console.log(JSON.stringify({ text: texts[i], expected: expected[i], found: found[i] }));
  if (wrong.length > 0) process.exitCode = 1;
  digests[name] = digestOf(expected.slice(0, QUICK_COUNT));
}
if (values.record) {
  writeFileSync(
    new URL('../test/fixtures/tokenizer-digests.json', import.meta.url),
    `${JSON.stringify(digests, null, 2)}\n`,
  );
}
