// The checker against brute force, on random traces.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { sweep } from '../support/random.js';
import { ALL_KINDS, oracle } from './oracle.js';
import { randomTrace } from './random-trace.js';
import { findingsOf, keysOf } from './traces.js';

/** Returns how often each kind was found. */
function compare(traces, options) {
  const counts = new Map();
  for (let seed = 1; seed <= traces; seed++) {
    const trace = randomTrace(seed, options);
    const found = findingsOf(trace);
    assert.deepEqual([seed, ...keysOf(found)], [seed, ...keysOf(oracle(trace))]);
    for (const { kind } of found) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  }
  return counts;
}

test('random traces agree with the oracle, and show every kind of finding', () => {
  const counts = compare(sweep(10_000));
  for (const kind of ALL_KINDS) assert.ok(counts.get(kind) > sweep(100), `${kind} occurred ${counts.get(kind)} times`);
});

test('so do buffers cut into many ranges', () => {
  const weights = { kernel: 60, copy: 5, memset: 30, handOver: 20, sync: 5, capture: 1, launch: 1 };
  assert.ok(compare(8, { length: 2500, bufferBytes: 3000, weights }).has('write-after-read'));
});

test('so do hundreds of streams', () => {
  const weights = { kernel: 4, copy: 1, handOver: 30, sync: 1 };
  assert.ok(compare(8, { length: 3000, streamCount: 1000, weights }).has('implicit-sync'));
});
