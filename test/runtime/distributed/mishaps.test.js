// Ranks that fall out of step. The cases are in mishaps-rank.js.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { KILL_AT_ONCE, needsMpi, runRanks } from './mpirun.js';

const run = (mishap) => runRanks(2, 'mishaps-rank.js', [mishap], { env: KILL_AT_ONCE });
const OMITTED = 'rank 1 is ending the job: it could not issue a collective \\(allReduce\\): ';

describe('ranks out of step', { ...needsMpi, concurrency: 3 }, () => {
  for (const [name, mishap, message] of [
    ['a collective on an array without memory', 'skipped', `${OMITTED}the device ran out of memory`],
    ['a graph of collectives on an array without memory', 'skippedGraph', `${OMITTED}the device ran out of memory`],
    ['a fault in a loop of collectives', 'cutLoop', `${OMITTED}a kernel failed a check`],
    ['closing with an unmatched collective', 'unmatched', 'rank 0 is ending the job: its work did not finish within'],
  ]) {
    test(`${name} ends the job`, async () => {
      const { status, stdout, stderr } = await run(mishap);
      assert.doesNotMatch(stdout, /: read/);
      assert.match(stderr, new RegExp(message));
      assert.equal(status, 1, stderr);
    });
  }

  test('agree rejects when another rank closes instead, and both then close', async () => {
    const { status, stdout, stderr } = await run('closesEarly');
    assert.equal(stdout.match(/^0: Rank 1 closed its group without coming to/gm)?.length, 2, stdout + stderr);
    assert.equal(stdout.match(/^\d: closed/gm)?.length, 2, stdout);
    assert.equal(status, 0, stderr);
  });
});
