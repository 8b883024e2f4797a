// The sweep's table against the public ops, and the cases that it draws.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { OPS } from '../../bench/sweep/ops.js';
import { FLOATS, LAYOUTS, planOf, SIZES } from '../../bench/sweep/plan.js';
import { sizeOf } from '../../bench/sweep/shapes.js';

const textOf = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');
const matches = (text, pattern) => [...text.matchAll(pattern)].map(([, found]) => found);

/** These run no kernel of their own: they describe, move or read a tensor, or do not take one. */
const NOT_OPS = [
  'shape lengths size contiguous detached on to detach read item toArray format print tensor random seed free',
  'cosineSchedule linearSchedule stepSchedule saveCheckpoint loadCheckpoint rotaryFrequencies',
].flatMap((names) => names.split(' '));

/** The members come from the API page, which test/docs compares with the package's types. */
async function publicOps() {
  const page = textOf('docs/api.md');
  const rows = [/^\| `Tensor` (.*\n(?:\| \|.*\n)*)/gm, /^\| `Random` (.*)/gm, /^\| \| (`tensor\(.*)/gm];
  const members = rows.map((row) => matches(matches(page, row)[0], /`(?:await )?([a-z]\w*)/g));
  const functions = matches(textOf('dist/index.js'), /^export \{(.*)\} from '.\/tensor\/ops\//gm);
  const ofNetworks = Object.keys(await import('freshet/nn')).filter((name) => /^[a-z]/.test(name));
  return [...members.flat(), ...functions.join().match(/\w+/g), ...ofNetworks].filter(
    (name) => !NOT_OPS.includes(name),
  );
}

test('the sweep has every public op', async () => {
  const swept = Object.keys(OPS).map((name) => name.split(' ')[0]);
  assert.deepEqual([...new Set(swept)].sort(), [...new Set(await publicOps())].sort());
});

test('at each size, an op gets every float type and every layout', () => {
  const cases = planOf({ seed: 5, sizes: SIZES.gpu, only: /^(softmax|conv2d)$/ });
  for (const name of ['softmax', 'conv2d']) {
    for (const size of ['small', 'large']) {
      const found = (key) =>
        new Set(cases.filter((one) => one.name === name && one.size === size).map((one) => one[key]));
      assert.deepEqual([found('dtype'), found('layout')], [new Set(FLOATS), new Set(LAYOUTS)]);
    }
  }
});

test('operands are under 1 MB or over 32 MB, at sizes that follow the seed', () => {
  const plans = [1, 2, 3].map((seed) => planOf({ seed, sizes: SIZES.gpu }));
  for (const { name, size, operands } of plans.flat()) {
    const [first] = Object.values(operands).filter(({ dtype }) => FLOATS.includes(dtype));
    if (first === undefined) continue;
    const bytes = (sizeOf(first.shape) * Number(first.dtype.slice(-2))) / 8;
    assert.ok(size === 'small' ? bytes < 1e6 : bytes > 2 ** 25, `${name} has ${bytes} bytes`);
  }
  const shapesOf = (cases) => cases.filter(({ name }) => name === 'sort').map(({ shape }) => shape);
  assert.notDeepEqual(shapesOf(plans[0]), shapesOf(plans[1]));
  assert.deepEqual(shapesOf(planOf({ seed: 1, sizes: SIZES.gpu, only: /sort/ })), shapesOf(plans[0]));
});
