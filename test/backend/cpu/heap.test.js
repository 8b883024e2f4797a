import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Heap } from '../../../dist/backend/cpu/heap.js';
import { seeded } from '../../support/random.js';

test('spans never overlap, and all merge again when freed', () => {
  const [heap, random, live] = [new Heap(), seeded(1), []];
  for (let step = 0; step < 3000; step++) {
    if (live.length > 0 && random.chance(0.48)) {
      heap.free(...live.splice(random.below(live.length), 1)[0]);
      continue;
    }
    const bytes = 16 * (1 + random.below(2000));
    const at = heap.allocate(bytes);
    assert.ok(at + bytes <= heap.buffer.byteLength);
    assert.ok(live.every(([other, size]) => other + size <= at || at + bytes <= other));
    live.push([at, bytes]);
  }
  for (const span of live) heap.free(...span);
  assert.equal(heap.allocate(1 << 26), 0);
  assert.equal(heap.allocate(2 ** 32), undefined);
});
