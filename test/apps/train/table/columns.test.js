// What each kind of column becomes: categories, gaps, amounts, dates, identifiers and labels.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { loadDataset } from '../../../../dist/apps/train/data/dataset.js';
import { readCsvFor } from '../../../../dist/apps/train/table/csv.js';
import { fileOf, seeded } from '../../../io/scratch.js';
import { csvOf, featuresOf, namesOf, read, rowsOf } from './tables.js';

const withColumn = (cells, name = 'x') =>
  csvOf(`${name},noise,label`, cells.length, (row) => `${cells[row]},${row % 3},${'ab'[row % 2]}`);
const columnOf = async (cells) => rowsOf(await read(withColumn(cells))).map(([value]) => value);
const times = (length, cellAt) => Array.from({ length }, (_, row) => cellAt(row));
const notesOf = ({ notes }) => notes.join('\n');

test('every usual spelling of a gap is one, among numbers and among words', async () => {
  for (const gap of [
    '',
    'NA',
    'N/A',
    'n/a',
    'NaN',
    'nan',
    'NULL',
    'None',
    '?',
    ' ?',
    '-',
    '.',
    '#N/A',
    '<NA>',
    '\\N',
  ]) {
    assert.deepEqual(await columnOf([gap, 1.5, 2, gap]), [null, 1.5, 2, null], gap);
    assert.deepEqual(await columnOf([gap, 'Na', 'Na', 'K', 'K']), [null, 'Na', 'Na', 'K', 'K'], gap);
  }
});

test('categories, gaps and the value that fills them are learnt from the training rows alone', async () => {
  const text =
    'colour,size,age,label\nred,1,5,a\nred,,6,b\nblue,5,7,a\nblue,3,8,b\ngreen,90,,a\ngreen,70,9,b\n,80,4,a\n';
  const examples = await read(text, { trainingRows: () => Int32Array.of(0, 1, 2, 3) });
  const learnt = featuresOf(examples).map(({ categories, flagged }) => [categories, flagged ?? false]);
  assert.deepEqual(learnt, [
    [['red', 'blue'], false],
    [undefined, true],
    [undefined, false],
  ]);
  assert.deepEqual(rowsOf(examples)[4], ['other', 90, null, 'a']);

  // The label counts the rows, which shows those that were held out.
  const sizes = times(40, (row) => (row % 4 === 0 ? '' : (row * 37) % 23));
  const path = fileOf(csvOf('size,y', 40, (row) => `${sizes[row]},${row + 0.5}`));
  const { train, target, standardisation } = await loadDataset(path, { seed: 3 });
  const trained = Array.from(
    train.labels,
    (label) => sizes[Math.round(label / target.scale[0] + target.mean[0] - 0.5)],
  );
  const present = trained.filter((size) => size !== '');
  assert.ok(Math.abs(standardisation.mean[0] - present.reduce((a, b) => a + b) / present.length) < 1e-12);
});

test('a column that has words among its numbers keeps every cell as it was written', async () => {
  for (const levels of [
    ['9th', 'College', '11th'],
    ['0', '1', '2', '3+'],
    ['1.1', '1.10', '01', 'A', 'B'],
    ['1st', '2nd'],
  ]) {
    const cells = [...levels, ...levels, ...levels];
    assert.deepEqual(await columnOf(cells), cells);
  }
  const late = times(30_000, (row) => (row < 29_990 ? `0${row % 3}` : 'many'));
  assert.deepEqual(await columnOf(late), late);
});

test('a word that repeats among measurements is a gap, and the note says so', async () => {
  const examples = await read(withColumn(times(40, (row) => (row % 10 === 3 ? 'refused' : row / 2))));
  assert.deepEqual(
    rowsOf(examples)
      .slice(2, 5)
      .map(([x]) => x),
    [1, null, 2],
  );
  assert.match(notesOf(examples), /"refused" among the numbers of "x" as missing, first in row 5/);
});

test('a rare spelling joins its category, and common ones stay apart', async () => {
  assert.deepEqual(await columnOf(['OSLO', 'Oslo', 'Oslo', 'Ｏslo.', 'm', 'm', 'M', 'M']), [
    ...times(4, () => 'Oslo'),
    'm',
    'm',
    'M',
    'M',
  ]);
});

test('the commonest thousand categories get an input', async () => {
  const examples = await read(withColumn(times(7000, (row) => `town${row < 4000 ? row % 2000 : 1000 + (row % 1000)}`)));
  assert.deepEqual(
    featuresOf(examples)[0].categories,
    times(1000, (town) => `town${1000 + town}`),
  );
});

test('amounts are numbers', async () => {
  assert.deepEqual(await columnOf(['"$1,200.50"', '-$3', '($4.25)', '5-', '６']), [1200.5, -3, -4.25, -5, 6]);
  assert.deepEqual(await columnOf(['12%', '7.5 %', '0']), [12, 7.5, 0]);
  assert.deepEqual(await columnOf(['3 kg', '4.5 kg', '6kg']), [3, 4.5, 6]);
  await assert.rejects(columnOf(['3 kg', '4 kg', '500 g']), /row 4, column 1 \("x"\): "500 g"/);
  await assert.rejects(columnOf(['3', '4', '12a']), /"12a" is not a finite number/);
});

test('dates are days, in any form that the column makes clear', async () => {
  const days = ['2024-02-01', '2023-12-31', '2024-03-13'].map((date) => Date.parse(date) / 864e5);
  for (const dates of [
    ['2024-02-01', '2023/12/31', '2024-03-13T02:00:00+02:00'],
    ['01/02/2024', '31/12/2023', '13/03/2024'],
    ['2/1/24', '12/31/23 12:00 AM', '3/13/24'],
    ['01.02.2024', '31-Dec-23', '"March 13, 2024"'],
  ]) {
    assert.deepEqual(await columnOf(dates), days, dates.join());
  }
  await assert.rejects(columnOf(['01/02/2024', '03/04/2024']), /row 2, .* the day or the month first/);
  await assert.rejects(columnOf(['13/02/2024', '02/13/2024']), /row 3, .* month first, but "13\/02\/2024" in row 2/);
});

test('counters and identifiers are left out with a note, and measurements are not', async () => {
  const { below, next } = seeded(1);
  let sum = 0;
  const rising = () => {
    sum += 1 + below(5000);
    return sum;
  };
  for (const [name, cellAt, isLeftOut] of [
    ['x', (row) => row + 1, true],
    ['x', (row) => (row === 7 ? '' : 9000 - 7 * row), true],
    ['x', (row) => (row * 77) % 200, true],
    ['x', rising, true],
    ['x', () => 1e9 - rising(), true],
    ['userid', () => below(1e9), true],
    ['Customer No.', () => below(1e9), true],
    ['Reynolds number', () => below(1e9), false],
    ['PassengerId', () => below(1e9), true],
    ['user_id', (row) => 31 * (row % 150), true],
    ['x', () => `${below(2 ** 30).toString(16)}-${below(9999)}`, true],
    ['x', (row) => `"Nice, said guest ${row}"`, true],
    ['x', (row) => new Date(row * 36e5).toISOString(), true],
    ['x', () => 'same', true],
    ['x', () => 'NA', true],
    ['income', () => below(1e6), false],
    ['paid', () => below(1e9), false],
    ['x', () => below(50), false],
    ['x', (row) => row % 24, false],
    ['x', (row) => row + next(), false],
    ['store_id', () => below(5), false],
  ]) {
    const examples = await read(withColumn(times(200, cellAt), name));
    assert.deepEqual(namesOf(examples), isLeftOut ? ['noise'] : [name, 'noise'], String(cellAt));
    assert.equal(notesOf(examples).includes(`Left out "${name}"`), isLeftOut, String(cellAt));
  }
});

test('--ignore and --keep take names, numbers and lists', async () => {
  const text = csvOf('id,"a,b",c,d,e,f', 20, (row) => [row, row % 2, row % 3, row % 4, row % 5, row % 2]);
  const examples = await read(text, { ignore: ['a,b', 'C,6'], keep: ['1'] });
  assert.deepEqual([namesOf(examples), examples.table.label.name], [['id', 'd'], 'e']);
  await assert.rejects(read(text, { ignore: ['g'] }), /no column "g".*--ignore also takes a number from 1 to 6/);
  await assert.rejects(read(text, { ignore: ['f'], label: 'f' }), /--ignore leaves out the label/);
});

test('a column that gives the label away is named, and one that only helps is not', async () => {
  const { next } = seeded(2);
  const leaks = async (rowAt) => {
    const { notes } = await read(csvOf('leak,hint,noise,label', 400, rowAt));
    return notes.find((note) => /gives the label away/.test(note))?.match(/"\w+"/g);
  };
  const classes = (leak) => (row) => [leak(row >= 200), Number(row >= 200) + 1.5 * next(), next(), Number(row >= 200)];
  assert.deepEqual(await leaks(classes((yes) => (yes ? 'alive' : 'dead'))), ['"leak"']);
  assert.deepEqual(await leaks(classes((yes) => (yes ? next() : ''))), ['"leak"']);
  assert.deepEqual(await leaks(classes((yes) => Number(yes) + next())), ['"leak"']);
  assert.equal(await leaks(classes(() => 7)), undefined);
  const prices = times(400, () => 100 * next());
  assert.deepEqual(await leaks((row) => [1.2 * prices[row], prices[row] + 30 * next(), next(), prices[row]]), [
    '"leak"',
  ]);
});

const labelled = (labels, options) =>
  read(
    csvOf('x,label', labels.length, (row) => `${row % 3},${labels[row]}`),
    options,
  );

test('a measurement is a regression, and whole numbers are classes while they repeat enough', async () => {
  for (const [labels, task, note, options] of [
    [times(500, (row) => (row % 50) / 8), 'regression'],
    [times(9, (row) => row / 8), 'regression'],
    [times(300, (row) => row % 30), 'classification'],
    [times(310, (row) => row % 31), 'classification', /31 different numbers.*measurement, add --task regression/],
    [times(300, (row) => (row % 10) / 2), 'classification', /add --task regression/],
    [times(300, (row) => 1000 * (row % 150)), 'regression', /add --task classification/],
    [times(60_006, (row) => row % 10_001), 'regression', /add --task classification/],
    [times(300, (row) => row % 3), 'regression', undefined, { task: 'regression' }],
    [times(300, (row) => row % 150), 'classification', undefined, { task: 'classification' }],
  ]) {
    const examples = await labelled(labels, options);
    assert.equal(examples.task, task);
    assert.match(notesOf(examples), note ?? /^(?![\s\S]*--task)/);
    assert.deepEqual(
      rowsOf(examples).map(([, label]) => Number(label)),
      labels,
    );
  }
  await assert.rejects(
    labelled(['a', 'b', 'a'], { task: 'regression' }),
    /row 2, column 2 \("label"\): "a" is not a finite/,
  );
  await assert.rejects(labelled(times(90, (row) => (row === 50 ? 'x' : row / 7))), /row 52, column 2.*"x"/);
});

test('labels that differ as text stay apart, but for the spellings of a whole number', async () => {
  const classesOf = async (labels) => (await labelled([...labels, ...labels])).classes;
  assert.deepEqual(await classesOf(['1.10', '1.1', '1.2', '1.0', '1']), ['1', '1.0', '1.1', '1.10', '1.2']);
  assert.deepEqual(await classesOf(['007', '7', '1e3', '1000']), ['007', '7', '1000', '1e3']);
  assert.deepEqual(await classesOf(['9007199254740993', '9007199254740992']), ['9007199254740992', '9007199254740993']);
  assert.deepEqual(await classesOf(['None', '-', '+', 'cat', 'Cat']), ['+', '-', 'Cat', 'None', 'cat']);
  const whole = await labelled([100, -1, 7, '7.0', '2.000e+01', 7]);
  assert.deepEqual(
    [whole.classes, [...whole.labels]],
    [
      ['-1', '7', '20', '100'],
      [3, 0, 1, 1, 2, 1],
    ],
  );
  assert.match(notesOf(whole), /one class: "7", "7.0"/);
});

test('rows with no label are neither trained on nor held out', async () => {
  for (const labelAt of [(row) => 'ab'[row % 2], (row) => row % 2, (row) => row / 7]) {
    const path = fileOf(csvOf('x,label', 53, (row) => `${row % 7},${['', 'NA', '?'][row] ?? labelAt(row)}`));
    const { train, test, notes } = await loadDataset(path, { seed: 0 });
    assert.deepEqual([train.labels.length, test.labels.length], [40, 10]);
    assert.ok([...train.labels, ...test.labels].every(Number.isFinite));
    assert.match(notes.join(), /Left out 3 rows that have no label/);
  }
});

test("a trained model's columns are found again by name or by position, and read as they were in training", async () => {
  const row = (i) => [
    i + 1,
    ['Oslo', 'Rome'][i % 2],
    `${i % 9}%`,
    `${(i % 12) + 1}/${(i % 3) + 20}/2024`,
    'ab'[(i >> 1) % 2],
  ];
  const schema = await read(csvOf('id,home town,share,day,label', 40, row));
  const apply = (text) => readCsvFor(fileOf(text), schema, {});
  const day = Date.parse('2024-01-02') / 864e5;
  for (const [text, expected] of [
    ['Day;Home_Town;share\n01/02/2024;ROME;5\n', ['Rome', 5, day, null]],
    ['home town,day,share,label\nParis,NA,,B.\n', ['other', null, null, 'b']],
    ['7,Rome,5%,2024-01-02,a\n', ['Rome', 5, day, 'a']],
    ['7,Rome,5%,2024-01-02\n', ['Rome', 5, day, null]],
    ['Rome,5%,2024-01-02,a\n', ['Rome', 5, day, 'a']],
    [',5%,2024-01-02\n', [null, 5, day, null]],
  ]) {
    assert.deepEqual(rowsOf(await apply(text)), [expected], text);
  }
  assert.match(notesOf(await apply('home town,day,share\nParis,2024-01-02,1\n')), /"home town" has .* "Paris"/);
  await assert.rejects(apply('home town,day,share\nOslo,2024-01-02,lots\n'), /row 2, column 3 \("share"\): "lots"/);
  await assert.rejects(apply('home town,day,share\nOslo,45000,1\n'), /"45000" is not a date/);
});
