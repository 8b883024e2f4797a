// Tokens through their experts, by pair and by group, against a gather of each pair's weights.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { PackedMatrix } from 'freshet';
import { chooseExperts, throughExperts } from '../../dist/llm/models/experts.js';
import { takesSample, tunedDevices } from '../support/devices.js';
import { seeded } from '../support/random.js';

const CASES = [
  { tokens: 3, count: 5, hidden: 22, width: 9, dtype: 'f32' },
  { tokens: 45, count: 3, hidden: 40, width: 8, dtype: 'f32' },
  { tokens: 2, count: 40, hidden: 32, width: 16, dtype: 'bf16' },
  { tokens: 2, count: 3, hidden: 32, width: 40, dtype: 'bf16', form: 'int4' },
  { tokens: 11, count: 3, hidden: 48, width: 16, dtype: 'bf16', form: 'int8' },
  { tokens: 9, count: 2, hidden: 16, width: 8, dtype: 'f32', form: 'int4' },
  { tokens: 75, count: 2, hidden: 32, width: 16, dtype: 'f16', form: 'fp8' },
  { tokens: 140, count: 2, hidden: 72, width: 136, dtype: 'bf16' },
];

for (const [name, gpu] of await tunedDevices()) {
  for (const { tokens, count, hidden, width, dtype, form } of takesSample(gpu) ? CASES.slice(0, 5) : CASES) {
    test(`${tokens} tokens of ${dtype} and ${count} experts${form ? ` in ${form}` : ''}, on ${name}`, async () => {
      const { below } = seeded(tokens);
      const random = gpu.random(tokens);
      const [x, ...stacks] = [
        [tokens, hidden],
        [count, 2 * width, hidden],
        [count, hidden, width],
      ].map((shape) => random.normal(shape).mul(0.3).cast(dtype));
      // The first expert gets more than one group, and one may get nothing.
      const chosen = Array.from({ length: tokens }, () => [
        below(4) > 0 ? 0 : 1,
        Math.min(below(count), 1) * (count - 1),
      ]);
      const ids = gpu.tensor(chosen, { dtype: 'i32' });
      const shares = random.uniform([tokens, 2]);
      const given = stacks.map((all) =>
        form ? { packed: PackedMatrix.quantize(all.flatten(0, 1), form), shape: all.shape } : all,
      );
      const [up, down] = given.map((all) => all.packed?.unpack().reshape(all.shape) ?? all);
      const found = throughExperts(x, { ids, shares }, ...given);
      const times = (weights, rows) => weights.cast('f32').gather(ids).mul(rows.unsqueeze(2)).sum(-1);
      const inner = times(up, x.cast('f32').unsqueeze(1));
      const [gates, values] = [0, 1].map((first) => inner.slice(-1, first, undefined, 2));
      const expected = times(down, gates.silu().mul(values)).mul(shares.unsqueeze(-1)).sum(1);
      assert.deepEqual(found.shape, [tokens, hidden]);
      const error = await found.sub(expected).abs().max().item();
      assert.ok(error < (dtype === 'f32' ? 1e-4 : 0.06), `The error is ${error}.`);
    });
  }

  test(`the experts with the highest scores are chosen, the first of equals first, on ${name}`, async () => {
    const { below } = seeded(1);
    const rows = Array.from({ length: 5 }, () => Array.from({ length: 70 }, () => below(24) / 4));
    const scores = gpu.tensor([...rows, rows[0].with(3, NaN)].map((row) => [...row, 99])).slice(1, 0, 70);
    for (const normalised of [false, true]) {
      const chosen = chooseExperts(scores, 6, normalised);
      const [ids, shares] = await Promise.all([chosen.ids.toArray(), chosen.shares.toArray()]);
      for (const [i, row] of rows.entries()) {
        const order = [...row.keys()].sort((a, b) => row[b] - row[a]);
        const total = order.slice(0, normalised ? 6 : 70).reduce((sum, id) => sum + Math.exp(row[id]), 0);
        assert.deepEqual(ids[i], order.slice(0, 6));
        for (const [at, id] of ids[i].entries()) assert.ok(Math.abs(shares[i][at] - Math.exp(row[id]) / total) < 1e-6);
      }
      assert.equal(new Set(ids[5]).size, 6);
      assert.ok(shares[5].every(Number.isNaN));
    }
  });
}
