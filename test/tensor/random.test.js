import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile } from 'freshet';
import { device } from '../support/devices.js';

const gpu = await device();
const list = async (tensor) => [...(await tensor.read())];

test("the generator is Threefry-2x32-20: Random123's known answer for a zero key and counter is 0x6b200159", async () => {
  assert.equal(await gpu.random(0).uniform([1]).item(), (0x6b200159 >>> 8) / 2 ** 24);
});

test('uniform and normal numbers have the right moments', async () => {
  const random = gpu.random(7);
  const moment = (values, power) => values.reduce((sum, value) => sum + value ** power, 0) / values.length;
  const [uniform, normal] = await Promise.all([random.uniform([100000]), random.normal([400, 250])].map(list));
  assert.ok(uniform.every((value) => value >= 0 && value < 1));
  const found = [moment(uniform, 1), moment(uniform, 2), moment(normal, 1), moment(normal, 2), moment(normal, 4)];
  // Five standard errors each.
  const wanted = [
    [1 / 2, 0.005],
    [1 / 3, 0.005],
    [0, 0.016],
    [1, 0.023],
    [3, 0.16],
  ];
  for (const [i, [value, tolerance]] of wanted.entries())
    assert.ok(Math.abs(found[i] - value) < tolerance, `${found[i]} is not ${value}`);
});

test('numbers do not freeze in a graph, and follow the seed', async () => {
  const random = gpu.random(1);
  const ones = gpu.full([1024], 1);
  const dropout = (x) => random.uniform(x.shape).lt(0.5).where(0, x.mul(2));
  const compiled = compile(dropout);
  const masks = (f, seed, count) => {
    random.seed(seed);
    return Promise.all(Array.from({ length: count }, () => list(f(ones))));
  };
  const [three, eager, [other], [again]] = await Promise.all([
    masks(compiled, 1, 3),
    masks(dropout, 1, 3),
    masks(compiled, 2, 1),
    masks(compiled, 1, 1),
  ]);
  assert.equal(new Set([...three, other].map(String)).size, 4);
  assert.deepEqual(three, eager);
  assert.deepEqual(again, three[0]);
});

test('a dtype is refused rather than ignored', () => {
  const random = gpu.random(1);
  assert.throws(() => random.normal([2], { dtype: 'f16' }), /normal has no options.*cast/);
  assert.throws(() => random.uniform([2], 'f64'), /uniform has no options/);
  assert.throws(() => random.integers([2], 9, { dtype: 'u8' }), /integers has no options/);
});
