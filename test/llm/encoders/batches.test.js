// How the rows of concurrent calls are put into batches.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Batches } from '../../../dist/llm/encoders/batches.js';
import { seeded } from '../../support/random.js';

const LIMITS = { tokens: 1000, freePadding: 16, inFlight: 2 };
const rowOf = (length) => ({ tokens: new Int32Array(length) });

/** A row's result is the row itself. A batch with an empty row fails. */
function recorded() {
  const seen = [];
  const batches = new Batches(LIMITS, async (rows) => {
    seen.push(rows.map(({ tokens }) => tokens.length));
    if (seen.at(-1).includes(0)) throw new Error('Empty');
    return rows;
  });
  return { batches, seen };
}

test('each row is run once, for its own call, with little padding', async () => {
  for (let seed = 0; seed < 50; seed++) {
    const { below, pick } = seeded(seed);
    const { batches, seen } = recorded();
    const calls = Array.from({ length: 1 + below(8) }, () =>
      Array.from({ length: 1 + below(30) }, () => rowOf(1 + below(pick([10, 100, 1200])))),
    );
    const results = await Promise.all(calls.map((rows) => batches.run(rows)));
    assert.ok(calls.every((rows, call) => rows.every((row, at) => results[call][at] === row)));
    assert.equal(seen.flat().length, calls.flat().length);
    for (const lengths of seen.filter(({ length }) => length > 1)) {
      const [padded, real] = [Math.max(...lengths) * lengths.length, lengths.reduce((a, b) => a + b)];
      assert.ok(padded <= LIMITS.tokens && padded <= 1.25 * real + LIMITS.freePadding, `seed ${seed}: ${lengths}`);
    }
  }
});

test('calls share batches, and a short call does not wait for all of a long one', async () => {
  const { batches, seen } = recorded();
  const long = Array.from({ length: 6 }, () => rowOf(500));
  await Promise.all([long, [rowOf(10)], [rowOf(12)], [rowOf(9)]].map((rows) => batches.run(rows)));
  assert.deepEqual(seen, [
    [500, 500],
    [10, 9, 12],
    [500, 500],
    [500, 500],
  ]);
});

test('a batch that fails ends only its own calls, and an aborted call is not run', async () => {
  const { batches, seen } = recorded();
  const abort = new AbortController();
  const calls = [
    batches.run([rowOf(0), rowOf(900)]),
    batches.run([rowOf(300)], abort.signal),
    batches.run([rowOf(500)]),
  ];
  abort.abort();
  assert.deepEqual(
    (await Promise.allSettled(calls)).map(({ status }) => status),
    ['rejected', 'rejected', 'fulfilled'],
  );
  assert.deepEqual(seen, [[0], [500]]);
});
