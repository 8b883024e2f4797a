// CSV files as people save them read like clean ones, or are refused with the place and the cause.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { readCsvFor } from '../../../../dist/apps/train/table/csv.js';
import { InputError } from '../../../../dist/io/errors.js';
import { fileOf, seeded } from '../../../io/scratch.js';
import { csvOf, namesOf, read, rowsOf } from './tables.js';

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
  'big-endian UTF-16': Buffer.from(`\ufeff${CLEAN}`, 'utf16le').swap16(),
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
  "R's header, one cell short": '"a" "größe" "label"\n"1" 1.5 2000 "café"\n"2" -0.25 4 "tea"\n"3" 3 1234.5 "café"\n',
  'a row of totals': 'n,a,größe,label\nx,1.5,2000,café\ny,-0.25,4,tea\nz,3,1234.5,café\nTotal,4.25,3238.5,\n',
  'a row of units': CLEAN.replace('\n', '\n-,mm,\n'),
  'a Markdown fence': `\`\`\`csv\n${CLEAN}\`\`\`\n`,
  'two files joined': CLEAN.replace('tea\n', 'tea\n\ufeffa,größe,label\n'),
})) {
  test(`reads ${name}`, async () => {
    const examples = await read(content);
    assert.deepEqual(rowsOf(examples), ROWS);
    assert.deepEqual(namesOf(examples), ['a', 'größe']);
  });
}

test('an empty cell above row numbers marks a header, whatever its names are', async () => {
  for (const [header, rowAt, names] of [
    [',2019,2020,2021', (row) => `${row},${row / 8},${row % 5},${row % 2}`, ['2019', '2020']],
    [',0,1,2', (row) => `${row},${row % 3},${row % 4},${row % 3}`, ['0', '1']],
    ['"","soil","use"', (row) => `"${row + 1}",M${row % 4},U${row % 3}`, ['soil']],
  ]) {
    const examples = await read(csvOf(header, 20, rowAt));
    assert.deepEqual([namesOf(examples), examples.labels.length], [names, 20]);
  }
  const model = await read(csvOf('x,y', 20, (row) => `${row / 8},${row / 4}`));
  const applied = await readCsvFor(fileOf(',x\n17,0.5\n4,1.5\n'), model, {});
  assert.deepEqual(rowsOf(applied), [
    [0.5, null],
    [1.5, null],
  ]);
  assert.equal((await read(',1,a\n7,2,b\n5,3,a\n')).labels.length, 3);
});

test('the label is the named column, else "label" in any case, else the last', async () => {
  const body = '1,5,7\n2,6,8\n';
  assert.deepEqual((await read(`a,LABEL,c\n${body}`)).classes, ['5', '6']);
  assert.deepEqual((await read(`a,LABEL,c\n${body}`, { label: 'A' })).classes, ['1', '2']);
  assert.deepEqual((await read(`a,b,c\n${body}`)).classes, ['7', '8']);
  assert.deepEqual(namesOf(await read(`2019,2020,kind\n${body}`)), ['2019', '2020']);
  assert.deepEqual(rowsOf(await read(body, { label: '1' })), [
    [5, 7, '1'],
    [6, 8, '2'],
  ]);
});

test('a header is told from data, whatever the columns hold', async () => {
  const words = (row) => [['red', 'blue'][row % 2], ['S', 'M', 'L'][row % 3], ['yes', 'no'][(row >> 1) % 2]];
  for (const [header, rowAt, names] of [
    ['0,1,2', (row) => [row % 7, row % 2, row % 2], ['0', '1']],
    ['0,1', (row) => [row / 8 + 0.1, row % 2], ['0']],
    [',0,1,2', (row) => [row, row / 8 + 0.1, row % 2, row % 3], ['0', '1']],
    ['0,1,kind', (row) => [row % 2, row % 3, 'ab'[row % 2]], ['0', '1']],
    ['land,2019,2020,zone', (row) => [words(row)[0], row % 7, row % 5, words(row)[2]], ['land', '2019', '2020']],
    ['colour,size,sold', words, ['colour', 'size']],
    ['x,y,kind', (row) => [`car ${row}`, row % 2, row % 3, row % 2], ['x', 'y']],
    [undefined, words, ['column 1', 'column 2']],
    [undefined, (row) => [row % 2, (row + 1) % 3, 2 - (row % 3)], ['column 1', 'column 2']],
    [undefined, (row) => [row ? row % 5 : '?', ...words(row)], ['column 1', 'column 2', 'column 3']],
  ]) {
    const examples = await read(csvOf(header, 60, rowAt));
    assert.deepEqual([namesOf(examples), examples.labels.length], [names, 60], `${header}: ${rowAt}`);
  }
  const classesFirst = await read(
    csvOf('x,y', 60, (row) => ['ab'[row % 2], row / 8, row % 3]),
    { label: '1' },
  );
  assert.deepEqual(
    [namesOf(classesFirst), classesFirst.classes],
    [
      ['x', 'y'],
      ['a', 'b'],
    ],
  );
});

test('a later cell settles what an earlier 1,234 meant', async () => {
  assert.equal((await read('x;label\n1,234;a\n0,5;b\n')).row(0)[0], 1.234);
  assert.equal((await read('x;label\n1,234;a\n0.5;b\n')).row(0)[0], 1234);
  assert.equal((await read('x;label\n1.234;a\n0,5;b\n')).row(0)[0], 1234);
  assert.equal((await read('x,label\n1.234,a\n5,b\n')).row(0)[0], 1.234);
});

const numbered = (count, line) => `x,label\n${Array.from({ length: count }, (_, row) => line(row)).join('\n')}\n`;

for (const [name, content, message, options] of [
  ['a word', 'a,b,label\n1,2,0\n\n3,oops,1\n', /data\.csv: row 4, column 2 \("b"\): "oops" is not a finite number/],
  ['a word in the first row, with no header', '1,oops,0\n3,4,1\n5,6,0\n', /row 1, column 2: "oops"/],
  ['hexadecimal', 'a,label\n1,0\n0x10,1\n', /row 3, column 1/],
  ['overflow', 'a,label\n1.5,0\n1e999,1\n', /row 3, column 1.*not a finite/],
  ['a short row', 'a,b,label\n1,2,0\n3,4\n', /row 3, column 3 \("label"\).*2 of 3 cells/],
  ['a long row', 'a,b,label\n1,2,0\n3,4,5,1\n5,6,1\n', /row 3, column 4: "1" is outside/],
  ['an open quote', 'a,b,label\n1,2,0\n3,"4,1\n5,6,1\n', /row 3, column 2: a quote opens/],
  ['an ambiguous number', 'x;label\n1,234;a\n5;b\n', /row 2, column 1.*decimal mark or a thousands separator/],
  ['mixed decimal marks', 'x;label\n1,5;a\n2.5;b\n', /row 3, column 1.*decimal comma implied by "1,5" in row 2/],
  ['one class', 'x,label\n1,a\n2,a\n', /"a" in every row/],
  ['identifiers as labels', numbered(50, (row) => `1,id${row}`), /50 different values/],
  ['an unknown column', CLEAN, /no column "kind". The columns are "a", "größe", "label"/, { label: 'kind' }],
  ['two label columns', 'label,x,label\n1,2,3\n', /columns 1 and 3/],
  ['an empty file', '', /is empty/],
  ['a header alone', 'a,b,label\n', /no data/],
  ['one column', 'a\n1\n2\n', /only one column/],
  ['text after a closing quote', 'a,b,label\n1,2,0\n3,4,1\n5,"6"7,"1"\n5,6,1\n', /row 4: a quoted cell goes on/],
  ['a row of 18 MB', `${'1,'.repeat(9e6)}1\n`, /row 1 is over the limit of 16777216 characters/],
  ['a row of 18 MB far down', `${numbered(200_000, () => '1,0')}${'1'.repeat(18e6)}\n`, /row 200002 is over the limit/],
  ['too many columns', `${'1,'.repeat(1e6)}1\n`, /row 1 has 1000001 cells, and the limit is 500000/],
  ['UTF-16 with no mark', Buffer.from(CLEAN, 'utf16le'), /UTF-16 with no byte-order mark/],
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
    const WORDS = ['a, b', 'say "c"', '日本;語', 'two\nlines'];
    const classes = pick([['0', '1'], ['-3', '10', '4'], WORDS]);
    const number = () => pick([below(2000) - 1000, (next() - 0.5) * 10 ** (below(60) - 30), below(99) + 0.25]);
    const kinds = Array.from({ length: width }, (_, column) =>
      column === 0 ? 'number' : pick(['number', 'gaps', 'words']),
    );
    const value = (kind, row) => {
      if (kind !== 'number' && row > 8 && next() < 0.2) return null;
      return kind === 'words' ? WORDS[row % 4] : number();
    };
    // The long ones cross chunks, in the middle of characters and line ends.
    const length = seed % 50 === 0 ? 9000 : 12 + below(20);
    const rows = Array.from({ length }, (_, row) => [
      ...kinds.map((kind) => value(kind, row)),
      classes[row % classes.length],
    ]);
    const delimiter = pick([',', ';', '\t', '|']);
    const [mark, quoteAll, pad, gap] = [pick(['.', ',']), next() < 0.3, pick(['', '', ' ']), pick(['', 'NA', '?'])];
    const separator = delimiter + (quoteAll ? pad : '');
    const cell = (item) => {
      const text = typeof item === 'number' ? String(item).replace('.', mark) : (item ?? gap);
      return quoteAll || /["\n]/.test(text) || text.includes(delimiter)
        ? `"${text.replaceAll('"', '""')}"`
        : pad + text + pad;
    };
    const header = [...Array.from({ length: width }, (_, column) => `f${column}`), 'kind'];
    const above = pick([[], [header], [['Results'], [], header]]);
    const lines = [...above, ...rows].flatMap((row) => [row.map(cell).join(separator), ...(next() < 0.1 ? [''] : [])]);
    const encoding = pick(['utf8', 'utf16le']);
    const text = (encoding === 'utf8' ? pick(['', '\ufeff']) : '\ufeff') + lines.join(pick(['\n', '\r\n', '\r']));
    const bytes = Buffer.from(text, encoding);
    const found = await read(bytes).then(rowsOf, (error) => error.message);
    assert.deepEqual(found, rows, `seed ${seed}: ${String(found).slice(0, 200)}`);
  }
});

test('a damaged file gives values or an InputError, never a crash', async () => {
  for (let seed = 0; seed < 600; seed++) {
    const { below, pick } = seeded(seed);
    const bytes = Buffer.from(CLEAN).subarray(0, seed % 3 ? undefined : below(CLEAN.length));
    for (let edits = 1 + below(6); edits > 0; edits--) {
      bytes[below(bytes.length)] = pick([below(256), ...Buffer.from('",;\n .')]);
    }
    const result = await read(bytes).catch((error) => error);
    const finite = () =>
      rowsOf(result).every((row) =>
        row.slice(0, -1).every((cell) => typeof cell !== 'number' || Number.isFinite(cell)),
      );
    assert.ok(result instanceof Error ? result instanceof InputError : finite(), `seed ${seed}: ${result.stack}`);
  }
});
