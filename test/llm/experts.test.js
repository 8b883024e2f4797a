// Tokens through their experts, by pair and by group, against a gather of each pair's weights.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { throughExperts } from '../../dist/llm/models/experts.js';
import { takesSample, tunedDevices } from '../support/devices.js';
import { seeded } from '../support/random.js';

const CASES = [
  { tokens: 3, count: 5, hidden: 22, width: 9, dtype: 'f32' },
  { tokens: 45, count: 3, hidden: 40, width: 8, dtype: 'f32' },
  { tokens: 2, count: 40, hidden: 32, width: 16, dtype: 'bf16' },
  { tokens: 140, count: 2, hidden: 72, width: 136, dtype: 'bf16' },
];

for (const [name, gpu] of await tunedDevices()) {
  for (const { tokens, count, hidden, width, dtype } of takesSample(gpu) ? CASES.slice(0, 3) : CASES) {
    test(`${tokens} tokens of ${dtype} and ${count} experts, on ${name}`, async () => {
      const { below } = seeded(tokens);
      const random = gpu.random(tokens);
      const [x, up, down] = [
        [tokens, hidden],
        [count, width, hidden],
        [count, hidden, width],
      ].map((shape) => random.normal(shape).mul(0.3).cast(dtype));
      // The first expert gets more than one group, and one may get nothing.
      const chosen = Array.from({ length: tokens }, () => [
        below(4) > 0 ? 0 : 1,
        Math.min(below(count), 1) * (count - 1),
      ]);
      const ids = gpu.tensor(chosen, { dtype: 'i32' });
      const found = throughExperts(x, ids, up, (inner) => inner.tanh(), down);
      const times = (weights, rows) => weights.cast('f32').gather(ids).mul(rows.unsqueeze(2)).sum(-1);
      const expected = times(down, times(up, x.cast('f32').unsqueeze(1)).tanh());
      assert.deepEqual(found.shape, [tokens, 2, hidden]);
      const error = await found.sub(expected).abs().max().item();
      assert.ok(error < (dtype === 'f32' ? 1e-4 : 0.06), `The error is ${error}.`);
    });
  }
}
