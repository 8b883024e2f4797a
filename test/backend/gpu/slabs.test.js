import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Slabs } from '../../../dist/backend/gpu/memory/slabs.js';
import { seeded } from '../../support/random.js';

test("pieces never overlap, stay on their slab's stream until it is known to exist, and all go back", () => {
  const [random, slabs, live] = [seeded(1), new Map(), []];
  let [next, calls] = [512, 0];
  const source = {
    take(stream, bytes) {
      calls++;
      slabs.set(next, { end: next + bytes, stream });
      next += bytes;
      return next - bytes;
    },
    give: (address) => assert.ok(slabs.delete(address)),
  };
  const pool = new Slabs(source);
  const slabOf = (at) => [...slabs].find(([start, { end }]) => start <= at && at < end)[1];
  for (let step = 0; step < 4000; step++) {
    if (live.length > 0 && random.chance(0.3)) {
      const [[at]] = live.splice(random.below(live.length), 1);
      slabOf(at).stream = undefined;
      assert.ok(pool.give(at));
      continue;
    }
    const [stream, bytes] = [1 + random.below(3), random.pick([512, 4096])];
    const at = pool.take(stream, bytes);
    assert.ok([stream, undefined].includes(slabOf(at).stream) && at + bytes <= slabOf(at).end);
    assert.ok(live.every(([other, size]) => other + size <= at || at + bytes <= other));
    live.push([at, bytes]);
  }
  assert.ok(calls < 100);
  for (const [at] of live) pool.give(at);
  assert.deepEqual([slabs.size, pool.give(512)], [0, false]);
});
