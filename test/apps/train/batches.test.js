// Batches dealt inside a compiled call cover every row, in a new order each epoch.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { compile, open } from 'freshet';
import { Batches } from '../../../dist/apps/train/batches.js';

const gpu = await open();
after(() => gpu.close());

for (const [rows, size] of [
  [23, 5],
  [20, 20],
  [12, 1],
]) {
  test(`${rows} rows in batches of ${size}`, async () => {
    const all = Array.from({ length: rows }, (_, row) => row);
    const data = { features: gpu.tensor(all.map((row) => [row, row + 0.5])), labels: gpu.tensor(Int32Array.from(all)) };
    const batches = new Batches(data, size);
    const next = compile(() => batches.next());
    const orders = [];
    for (const epoch of [1, 2]) {
      batches.shuffle(0, epoch);
      const order = [];
      for (const { features, labels } of Array.from({ length: batches.perEpoch }, () => next())) {
        const found = [...(await labels.read())];
        assert.deepEqual(
          [...(await features.read())],
          found.flatMap((row) => [row, row + 0.5]),
        );
        order.push(...found);
      }
      assert.deepEqual(new Set(order), new Set(all));
      orders.push(order);
    }
    assert.notDeepEqual(orders[0], orders[1]);
  });
}
