// The time and peak memory to load a CSV file of 100 MB for training, in several forms, and to refuse one whose row is
// too long. Prints JSON. Names on the command line choose the forms.

import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { join } from 'node:path';
import { mix } from '../dist/base/numbers.js';

const BYTES = 100e6;
const digits = readFileSync(new URL('../examples/digits.csv', import.meta.url), 'utf8');
const [header, ...images] = digits
  .trim()
  .split('\n')
  .map((line) => line.split(','));
const image = (row) => images[row % images.length];
const decimals = (row) => image(row).map((cell, i) => (i < header.length - 1 ? (cell / 17).toFixed(6) : cell));

let draws = 0;
const below = (bound) => (mix(++draws) >>> 0) % bound;
const gappy = (cell) => (below(20) === 0 ? '?' : cell);
const names = (count) => Array.from({ length: count }, (_, column) => `c${column}`).join();

/** Each gives the header's line, and a row's from its number. */
const FORMS = {
  integers: [header.join(), (row) => image(row).join()],
  decimals: [header.join(), (row) => decimals(row).join()],
  semicolons: [header.join(';'), (row) => `${decimals(row).join(';').replaceAll('.', ',')}\r`],
  quoted: [header.join(), (row) => `"${image(row).join('","')}"`],
  // An id, a unique name, a date, categories few and many, a column that turns out to be text, and gaps.
  mixed: [
    'id,name,joined,plan,town,rooms,age,income,label',
    (row) =>
      [
        row,
        `"Name ${below(2 ** 30).toString(36)}, A"`,
        `20${10 + below(15)}-0${1 + below(9)}-${10 + below(18)}`,
        ['basic', 'plus', 'pro'][below(3)],
        gappy(`Town ${below(5000)}`),
        ['1', '2', '3+'][below(3)],
        gappy(18 + below(60)),
        gappy(below(1e7) / 100),
        below(2) ? 'yes' : 'no',
      ].join(),
  ],
  letters: [names(23), () => [...Array.from({ length: 22 }, () => gappy('abcdefgh'[below(8)])), 'ep'[below(2)]].join()],
  regression: ['x,y,z', () => [below(1e5) / 100, below(1000), below(1e7) / 100].join()],
};

const LONG_ROW = `${'1,'.repeat(9e6)}1\n`;
const REFUSED = {
  longFirstRow: LONG_ROW,
  longLaterRow: `${digits}${LONG_ROW}`,
  openQuote: `${digits}"${digits.repeat(70)}`,
};

const program = `
  import { loadDataset } from ${JSON.stringify(new URL('../dist/apps/train/data/dataset.js', import.meta.url).href)};
  const { train, test, message } = await loadDataset(process.argv[1], { seed: 0 }).catch((error) => error);
  const { user, system } = process.cpuUsage();
  console.log(JSON.stringify({
    rows: train && train.labels.length + test.labels.length,
    error: message?.replace(/^.*?csv: /, ''),
    seconds: performance.now() / 1e3,
    cpuSeconds: (user + system) / 1e6,
    peakBytes: process.resourceUsage().maxRSS * 1024,
  }));
`;

const folder = mkdtempSync(join(tmpdir(), 'freshet-bench-'));
const path = join(folder, 'data.csv');
const load = () => JSON.parse(execFileSync(process.execPath, ['--input-type=module', '--eval', program, path]));
const chosen = (all) =>
  Object.entries(all).filter(([name]) => process.argv.length === 2 || process.argv.includes(name));

/** In parts, since the peak memory that a child reports starts from its parent's. Gives the number of rows. */
function write(first, lineOf) {
  writeFileSync(path, `${first}\n`);
  let rows = 0;
  for (let bytes = 0; bytes < BYTES; ) {
    const part = Array.from({ length: 1000 }, () => `${lineOf(rows++)}\n`).join('');
    writeFileSync(path, part, { flag: 'a' });
    bytes += part.length;
  }
  return rows;
}

const results = { machine: `${cpus()[0].model}, ${cpus().length} cores, Node ${process.version}` };
try {
  for (const [name, form] of chosen(FORMS)) {
    const rows = write(...form);
    results[name] = load();
    if (results[name].rows !== rows)
      throw new Error(`${name}: wrote ${rows} rows, and got ${JSON.stringify(results[name])}.`);
  }
  for (const [name, text] of chosen(REFUSED)) {
    writeFileSync(path, text);
    results[name] = load();
    if (!/over the limit/.test(results[name].error)) throw new Error(`${name}: got ${JSON.stringify(results[name])}.`);
  }
} finally {
  rmSync(folder, { recursive: true });
}
console.log(JSON.stringify(results));
