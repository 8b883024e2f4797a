// Checks that a run with FRESHET_KERNEL_DUMP=FOLDER launched a kernel from every call of kernel() in the build.
// Usage: node scripts/check-kernel-coverage.js FOLDER

import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { deserialize } from 'node:v8';
import { tokenizer } from 'acorn';

const dist = fileURLToPath(new URL('../dist', import.meta.url));
/** Its kernel only warms up the compiler. */
const NEVER_LAUNCHED = 'warm-up.js';
const [folder] = process.argv.slice(2);

function callsIn(file) {
  const tokens = [...tokenizer(readFileSync(file, 'utf8'), { ecmaVersion: 'latest', locations: true })];
  const isCall = ({ value }, i) =>
    value === 'kernel' && tokens[i + 1]?.type.label === '(' && !['.', 'function'].includes(tokens[i - 1].type.label);
  return tokens.filter(isCall).map(({ loc }) => `${file}:${loc.start.line}`);
}

const launched = new Set(
  readdirSync(folder).map((name) => {
    const { caller } = deserialize(readFileSync(join(folder, name)));
    return `${caller?.file}:${caller?.line}`;
  }),
);
const calls = readdirSync(dist, { recursive: true })
  .filter((name) => name.endsWith('.js') && !name.endsWith(NEVER_LAUNCHED))
  .flatMap((name) => callsIn(join(dist, name)));
const missing = calls.filter((call) => !launched.has(call));
for (const call of missing) console.error(`No test in this run launched the kernel at ${call}.`);
console.log(`${calls.length - missing.length} of ${calls.length} kernels were launched.`);
process.exitCode = missing.length > 0 || calls.length === 0 ? 1 : 0;
