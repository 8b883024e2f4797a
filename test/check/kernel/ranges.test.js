// Sets of ranges, against an array of booleans.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Ranges } from '../../../dist/check/kernel/ranges.js';
import { seeded } from '../../support/random.js';

function boundsOf(members, start, end) {
  const inside = (i) => i >= start && i < end && members[i];
  return Array.from({ length: end - start + 1 }, (_, i) => start + i).filter((i) => inside(i) !== inside(i - 1));
}

test('replacing parts of a set, and reading parts back', () => {
  for (let seed = 0; seed < 100; seed++) {
    const { below, chance, pick } = seeded(seed);
    const span = () => [below(25), below(25)].sort((a, b) => a - b);
    const [ranges, members] = [new Ranges(), Array(24).fill(false)];
    for (let step = 0; step < 40; step++) {
      const [start, end] = span();
      const share = pick([0, 0.5, 1]);
      for (let i = start; i < end; i++) members[i] = chance(share);
      ranges.replace(start, end, boundsOf(members, start, end));
      for (const part of [[0, 24], span()]) assert.deepEqual(ranges.within(...part), boundsOf(members, ...part));
      assert.equal(ranges.empty, !members.includes(true));
    }
  }
});
