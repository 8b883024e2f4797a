// CSV files as people save them read like clean ones, or are refused with the place and the cause.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { parse } from 'csv-parse/sync';
import { readCsv } from '../../dist/io/csv.js';
import { parserOptions, readRecords } from '../../dist/io/csv-records.js';
import { InputError } from '../../dist/io/errors.js';
import { fileOf, seeded } from './scratch.js';

const read = (content, options) => readCsv(fileOf(content), options);

function rowsOf(examples) {
  return Array.from(examples.labels, (label, row) => [...examples.row(row), examples.classes[label]]);
}

const CLEAN = 'a,größe,label\n1.5,2000,café\n-0.25,4,tea\n3,1234.5,café\n';
const ROWS = [
  [1.5, 2000, 'café'],
  [-0.25, 4, 'tea'],
  [3, 1234.5, 'café'],
];

for (const [name, content] of Object.entries({
  clean: CLEAN,
  'no last newline': CLEAN.trim(),
  'CRLF and a byte-order mark': `\ufeff${CLEAN.replaceAll('\n', '\r\n')}`,
  'CR alone': CLEAN.replaceAll('\n', '\r'),
  'UTF-16': Buffer.from(`\ufeff${CLEAN}`, 'utf16le'),
  'big-endian UTF-16 with no mark': Buffer.from(CLEAN, 'utf16le').swap16(),
  'Windows-1252': Buffer.from(CLEAN, 'latin1'),
  'decomposed accents': CLEAN.normalize('NFD'),
  gzip: gzipSync(CLEAN),
  'spaces, aligned': CLEAN.replaceAll(',', '   '),
  'padding outside quotes': CLEAN.replace(/[^,\n]+/g, ' "$&" '),
  'semicolons, decimal commas and grouping': 'a;größe;label\n1,5;2.000;café\n-0,25;4;tea\n3;1.234,5;café\n',
  'quoted decimal commas': 'a,größe,label\n"1,5",2000,café\n"\u22120,25",4,tea\n3,"1 234,5",café\n',
  'quoted grouping': 'a,größe,label\n1.5,"2,000",café\n-0.25,4,tea\n3,"1,234.5",café\n',
  'a title and empty rows': `Survey, 2024\n,,\n\n${CLEAN.replace('tea\n', 'tea\n,,\n\n')}\n`,
  "Excel's sep line": `sep=;\n${CLEAN.replaceAll(',', ';')}`,
  'empty columns on both sides': CLEAN.replace(/.+/g, ',$&,,'),
  "pandas' row numbers": ',a,größe,label\n0,1.5,2000,café\n1,-0.25,4,tea\n2,3,1234.5,café\n',
  "NumPy's header and a comment": `# ${CLEAN}# end\n`,
  'two files joined': CLEAN.replace('tea\n', 'tea\n\ufeffa,größe,label\n'),
})) {
  test(`reads ${name}`, async () => {
    const examples = await read(content);
    assert.deepEqual(rowsOf(examples), ROWS);
    assert.deepEqual(examples.featureNames, ['a', 'größe']);
  });
}

test('the label is the named column, else "label" in any case, else the last', async () => {
  const body = '1,5,7\n2,6,8\n';
  assert.deepEqual((await read(`a,LABEL,c\n${body}`)).classes, ['5', '6']);
  assert.deepEqual((await read(`a,LABEL,c\n${body}`, { label: 'A' })).classes, ['1', '2']);
  assert.deepEqual((await read(`a,b,c\n${body}`)).classes, ['7', '8']);
  assert.deepEqual((await read(`2019,2020,kind\n${body}`)).featureNames, ['2019', '2020']);
  assert.deepEqual(rowsOf(await read(body, { label: '1' })), [
    [5, 7, '1'],
    [6, 8, '2'],
  ]);
});

test('numeric labels sort by value, and spellings of one number are one class', async () => {
  const { classes, labels } = await read('x,label\n0,100\n0,-1\n0,7\n0,7.0\n0,20\n');
  assert.deepEqual(classes, ['-1', '7', '20', '100']);
  assert.deepEqual([...labels], [3, 0, 1, 1, 2]);
});

test('a later cell settles what an earlier 1,234 meant', async () => {
  assert.equal((await read('x;label\n1,234;a\n0,5;b\n')).row(0)[0], 1.234);
  assert.equal((await read('x;label\n1,234;a\n0.5;b\n')).row(0)[0], 1234);
  assert.equal((await read('x;label\n1.234;a\n0,5;b\n')).row(0)[0], 1234);
  assert.equal((await read('x,label\n1.234,a\n5,b\n')).row(0)[0], 1.234);
});

test('a column of text is left out, with a note, only when the label is certain', async () => {
  const body = 'ann,1,0\nbo,2,1\ncy,3,0\ndi,4,1\ned,5,0\n';
  const { featureNames, notes } = await read(`name,x,label\n${body}`);
  assert.deepEqual(featureNames, ['x']);
  assert.match(notes.join(), /Left out "name"/);
  await assert.rejects(read(`name,x,y\n${body}`), /row 2, column 1 \("name"\).*--label/);
});

const numbered = (count, line) => `x,label\n${Array.from({ length: count }, (_, row) => line(row)).join('\n')}\n`;

for (const [name, content, message, options] of [
  ['a word', 'a,b,label\n1,2,0\n\n3,oops,1\n', /data\.csv: row 4, column 2 \("b"\): "oops" is not a finite number/],
  ['a word in the first row, with no header', '1,oops,0\n3,4,1\n5,6,0\n', /row 1, column 2: "oops"/],
  ['an empty cell', 'a,b,label\n1,2,0\n,4,1\n', /row 3, column 1 \("a"\): the cell is empty/],
  ['a column of prices', `a,b,label\n${'1,$2.50,0\n2,$3,1\n'.repeat(4)}`, /row 2, column 2.*"\$2\.50"/],
  ['hexadecimal', 'a,label\n1,0\n0x10,1\n', /row 3, column 1/],
  ['overflow', 'a,label\n1.5,0\n1e999,1\n', /row 3, column 1.*not a finite/],
  ['a short row', 'a,b,label\n1,2,0\n3,4\n', /row 3, column 3 \("label"\).*2 of 3 cells/],
  ['a long row', 'a,b,label\n1,2,0\n3,4,5,1\n5,6,1\n', /row 3, column 4: "1" is outside/],
  ['an open quote', 'a,b,label\n1,2,0\n3,"4,1\n5,6,1\n', /row 3, column 2: a quote opens/],
  ['an empty label', 'a,b,label\n1,2,0\n3,4,\n5,6,1\n', /row 3, column 3 \("label"\): the label is empty/],
  ['a missing label', numbered(9, (row) => `1,${row === 4 ? 'NA' : row % 2}`), /row 6, column 2.*"NA"/],
  ['an ambiguous number', 'x;label\n1,234;a\n5;b\n', /row 2, column 1.*decimal mark or a thousands separator/],
  ['mixed decimal marks', 'x;label\n1,5;a\n2.5;b\n', /row 3, column 1.*decimal comma implied by "1,5" in row 2/],
  ['one class', 'x,label\n1,a\n2,a\n', /"a" in every row/],
  ['measurements as labels', numbered(500, (row) => `1,${(row % 50) / 8}`), /regression target/],
  ['identifiers as labels', numbered(50, (row) => `1,id${row}`), /50 different values/],
  ['an unknown column', CLEAN, /no column "kind". The columns are "a", "größe", "label"/, { label: 'kind' }],
  ['two label columns', 'label,x,label\n1,2,3\n', /columns 1 and 3/],
  ['an empty file', '', /is empty/],
  ['a header alone', 'a,b,label\n', /no data/],
  ['one column', 'a\n1\n2\n', /only one column/],
  ['a workbook', Buffer.from('504b03041400', 'hex'), /workbook/],
  ['cut gzip', gzipSync(CLEAN).subarray(0, 30), /cut short/],
  ['control characters, spelled out', 'a,label\n1,0\n\x1b[2J,1\n', /"\\u001b\[2J"/],
  ['a word far down', numbered(40_000, (row) => `${row === 39_000 ? 'x' : row},${row % 2}`), /row 39002, column 1/],
]) {
  test(`refuses ${name}`, () => assert.rejects(read(content, options), { name: 'InputError', message }));
}

test('random tables survive random ways of saving them', async () => {
  for (let seed = 0; seed < 300; seed++) {
    const { next, below, pick } = seeded(seed);
    const width = 1 + below(6);
    const classes = pick([
      ['0', '1'],
      ['-3', '10', '4'],
      ['a, b', 'say "c"', '日本;語', 'two\nlines'],
    ]);
    const value = () => pick([below(2000) - 1000, (next() - 0.5) * 10 ** (below(60) - 30), below(99) + 0.25]);
    // The long ones cross chunks, in the middle of characters and line ends.
    const length = seed % 50 === 0 ? 9000 : 8 + below(20);
    const rows = Array.from({ length }, (_, row) => [
      ...Array.from({ length: width }, value),
      classes[row % classes.length],
    ]);
    const delimiter = pick([',', ';', '\t', '|']);
    const [mark, quoteAll, pad] = [pick(['.', ',']), next() < 0.3, pick(['', '', ' '])];
    const cell = (item) => {
      const text = typeof item === 'number' ? String(item).replace('.', mark) : item;
      return quoteAll || /["\n]/.test(text) || text.includes(delimiter)
        ? `"${text.replaceAll('"', '""')}"`
        : pad + text + pad;
    };
    const header = [...Array.from({ length: width }, (_, column) => `f${column}`), 'kind'];
    const above = pick([[], [header], [['Results'], [], header]]);
    const lines = [...above, ...rows].flatMap((row) => [row.map(cell).join(delimiter), ...(next() < 0.1 ? [''] : [])]);
    const text = pick(['', '\ufeff']) + lines.join(pick(['\n', '\r\n', '\r']));
    const bytes = Buffer.from(text, pick(['utf8', 'utf16le']));
    const found = await read(bytes).then(rowsOf, (error) => error.message);
    assert.deepEqual(found, rows, `seed ${seed}: ${String(found).slice(0, 200)}`);
  }
});

test('splitting lines gives the records that csv-parse gives', async () => {
  for (let seed = 0; seed < 1000; seed++) {
    const { below, pick } = seeded(seed);
    const pieces = Array.from({ length: below(20) }, () => pick(['1', 'é', ',', ',', '\n', '\n', ' ', '"a"', '"']));
    let expected;
    try {
      expected = parse(pieces.join(''), parserOptions(','));
    } catch {
      expected = 'InputError';
    }
    const chunks = (async function* () {
      yield* pieces;
    })();
    const records = [];
    const found = await readRecords(chunks, ',', (cells) => records.push(cells)).catch((error) => error.name);
    assert.deepEqual(found ?? records, expected, `seed ${seed}`);
  }
});

test('a damaged file gives finite numbers or an InputError, never a crash', async () => {
  for (let seed = 0; seed < 600; seed++) {
    const { below, pick } = seeded(seed);
    const bytes = Buffer.from(CLEAN).subarray(0, seed % 3 ? undefined : below(CLEAN.length));
    for (let edits = 1 + below(6); edits > 0; edits--) {
      bytes[below(bytes.length)] = pick([below(256), ...Buffer.from('",;\n .')]);
    }
    const result = await read(bytes).catch((error) => error);
    const finite = () => rowsOf(result).every((row) => row.slice(0, -1).every(Number.isFinite));
    assert.ok(result instanceof Error ? result instanceof InputError : finite(), `seed ${seed}: ${result.stack}`);
  }
});
