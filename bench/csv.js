// The time and peak memory to load a CSV file of 100 MB for training, in several forms. Prints JSON.

import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { join } from 'node:path';

const BYTES = 100e6;
const digits = readFileSync(new URL('../examples/digits.csv', import.meta.url), 'utf8');
const [header, ...rows] = digits
  .trim()
  .split('\n')
  .map((line) => line.split(','));
const decimals = (row) => row.map((cell, i) => (i < row.length - 1 ? (cell / 17).toFixed(6) : cell));

/** Each gives the header's line and a row's. */
const FORMS = {
  integers: [header.join(), (row) => row.join()],
  decimals: [header.join(), (row) => decimals(row).join()],
  semicolons: [header.join(';'), (row) => `${decimals(row).join(';').replaceAll('.', ',')}\r`],
  quoted: [header.join(), (row) => `${row.slice(0, -1).join()},"digit, ${row.at(-1)}"`],
};

const program = `
  import { loadDataset } from ${JSON.stringify(new URL('../dist/io/dataset.js', import.meta.url).href)};
  const { train, test } = await loadDataset(process.argv[1], { seed: 0 });
  const { user, system } = process.cpuUsage();
  console.log(JSON.stringify({
    rows: train.labels.length + test.labels.length,
    seconds: performance.now() / 1e3,
    cpuSeconds: (user + system) / 1e6,
    peakBytes: process.resourceUsage().maxRSS * 1024,
  }));
`;

const folder = mkdtempSync(join(tmpdir(), 'freshet-bench-'));
const results = { machine: `${cpus()[0].model}, ${cpus().length} cores, Node ${process.version}` };
try {
  for (const [name, [first, lineOf]] of Object.entries(FORMS)) {
    const path = join(folder, 'data.csv');
    const body = `${rows.map(lineOf).join('\n')}\n`;
    const repeats = Math.ceil(BYTES / body.length);
    writeFileSync(path, `${first}\n${body.repeat(repeats)}`);
    results[name] = JSON.parse(execFileSync(process.execPath, ['--input-type=module', '--eval', program, path]));
    if (results[name].rows !== repeats * rows.length) throw new Error(`${name}: read ${results[name].rows} rows.`);
  }
} finally {
  rmSync(folder, { recursive: true });
}
console.log(JSON.stringify(results));
