// einsum, against a loop over every value of every label.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { einsum } from 'freshet';
import { device } from '../../support/devices.js';
import { seeded, sweep } from '../../support/random.js';

const gpu = await device();
const sizeOf = (shape) => shape.reduce((a, b) => a * b, 1);

function reference(operands, output, lengths) {
  const placeOf = (labels, shape, at) =>
    labels.reduce((place, label, i) => place * shape[i] + (at[label] % shape[i]), 0);
  const shape = output.map((label) => lengths[label]);
  const data = Array(sizeOf(shape)).fill(0);
  const points = Object.entries(lengths).reduce(
    (all, [label, length]) => all.flatMap((at) => Array.from({ length }, (_, i) => ({ ...at, [label]: i }))),
    [{}],
  );
  for (const at of points)
    data[placeOf(output, shape, at)] += sizeOf(operands.map((x) => x.data[placeOf(x.labels, x.shape, at)]));
  return { shape, data };
}

test('random equations, with diagonals, broadcasts, empty axes and transposed operands', async () => {
  for (let seed = 0; seed < sweep(100); seed++) {
    const random = seeded(seed);
    const sizes = Object.fromEntries(
      [...'ijkL'].map((label) => [label, random.chance(0.03) ? 0 : 2 + random.below(2)]),
    );
    const lengths = {};
    const operands = Array.from({ length: random.pick([1, 2, 2, 3, 6]) }, () => {
      const labels = Array.from({ length: random.below(4) }, () => random.pick([...'ijkL']));
      const broadcast = random.chance(0.2) && labels[0];
      const shape = labels.map((label) => (label === broadcast ? 1 : sizes[label]));
      for (const [i, label] of labels.entries()) if ((lengths[label] ?? 1) === 1) lengths[label] = shape[i];
      return { labels, shape, data: Array.from({ length: sizeOf(shape) }, () => random.below(7) - 3) };
    });
    const output = Object.keys(lengths).filter(() => random.chance(0.5));
    const equation = `${operands.map(({ labels }) => labels.join(''))}->${output.reverse().join('')}`;
    const tensors = operands.map(({ data, shape }) => {
      const x = gpu.tensor(data, { shape });
      return shape.length > 1 && random.chance(0.5) ? x.transpose().copy().transpose() : x;
    });
    const found = einsum(equation, ...tensors);
    const data = Array.from(await found.read(), (value) => value + 0);
    assert.deepEqual({ shape: found.shape, data }, reference(operands, output, lengths), `${seed}: ${equation}`);
  }
});

test('with no arrow, the result has the ellipsis and then the single letters in order', async () => {
  assert.deepEqual(einsum('...kj,i...j', gpu.ones([5, 1, 2, 3]), gpu.ones([4, 6, 3])).shape, [5, 6, 4, 2]);
  assert.equal(await einsum('ii', gpu.arange(9).reshape([3, 3])).item(), 12);
});

test('operands are promoted, and the result is never a view', async () => {
  const x = gpu.tensor([100, 100], { dtype: 'i8' });
  assert.equal(einsum('i,i', x, x.cast('bf16')).dtype, 'bf16');
  assert.equal(await einsum('i,i', x, x, { dtype: 'i32' }).item(), 20_000);
  einsum('i->i', x).assign(0);
  assert.deepEqual(await x.toArray(), [100, 100]);
});

test('a partial sum or product may leave the range of a narrow type', async () => {
  const of = (dtype, ...lists) => lists.map((list) => gpu.tensor(list, { dtype }));
  const found = async (...args) => {
    const result = einsum(...args);
    return [result.dtype, await result.toArray()];
  };
  assert.deepEqual(await found('ij->i', ...of('u8', [[200, 200]])), ['i32', [400]]);
  assert.deepEqual(await found('i,j->j', ...of('u8', [200, 200], [200])), ['i32', [80_000]]);
  assert.deepEqual(await found('i,j->j', ...of('f16', [60_000, 60_000], [0.25])), ['f16', [30_000]]);
  // f16 would round the sum 2,049 to 2,048, and 6,147 is nearer to 6,148 than to 6,144.
  assert.deepEqual(await found('i,j->j', ...of('f16', [2048, 1], [3])), ['f16', [6148]]);
  assert.deepEqual(await found('i,i', ...of('i8', [100, 100], [0])), ['i8', 0]);
  await assert.rejects(found('i,i,i', ...of('u8', [16, 1], [16, 1], [16, 1])), /overflows u8/);
});

test('a wrong equation is explained', () => {
  const x = gpu.zeros([2, 3]);
  assert.throws(() => einsum('ij,jk', x, x), /'j' has the length 2 in operand 1, but 3/);
  assert.throws(() => einsum('ii', x), /different lengths/);
  assert.throws(() => einsum('ijk', x), /a letter for each axis/);
  assert.throws(() => einsum('ij,ij', x), /names 2 operands, but got 1/);
  assert.throws(() => einsum('ij->k', x), /'k' is in no operand/);
  assert.throws(() => einsum('ij->ii', x), /'i' twice/);
  assert.throws(() => einsum('i1', x), /must be letters/);
  assert.throws(() => einsum('ij', [x]), /operand 0 must be a tensor/);
});
