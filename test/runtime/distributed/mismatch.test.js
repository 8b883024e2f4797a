// Ranks whose calls differ. The mistakes are in mismatch-rank.js.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { KILL_AT_ONCE, needsMpi, runRanks } from './mpirun.js';

describe('calls that differ end the job, and no rank reads a result', { ...needsMpi, concurrency: 3 }, () => {
  for (const [mistake, calls, ranks = 2] of [
    ['length', ['allReduce of f32[2] by sum', 'allReduce of f32[1048576] by sum']],
    ['empty', ['allReduce of f32[2] by sum', 'allReduce of f32[0] by sum']],
    ['kind', ['allReduce of f32[2] by sum', 'broadcast of f32[2] from rank 0']],
    ['root', ['broadcast of f32[2] from rank 0', 'broadcast of f32[2] from rank 1']],
    ['dtype', ['broadcast of f32[2] from rank 0', 'broadcast of i32[2] from rank 0']],
    ['bothSend', ['from rank 0 to rank 1', 'from rank 1 to rank 0']],
    ['ring', ['in a ring', 'from rank 0 to rank 1', 'from rank 1 to rank 2', 'from rank 2 to rank 0'], 3],
    ['compiled', ['allReduce of f32[2] by sum', 'allReduce of f32[2] by max'], 3],
    ['loop', ['allReduce of f32[1] by max', 'agree']],
    ['omission', ['allReduce of f32[2] by sum', 'agree']],
  ]) {
    test(mistake, async () => {
      const env = { ...KILL_AT_ONCE, ...(ranks > 2 && { FRESHET_DEVICE: 'cpu' }) };
      const { status, stdout, stderr } = await runRanks(ranks, 'mismatch-rank.js', [mistake], { env });
      assert.doesNotMatch(stdout, /: read/);
      const [, said = ''] = /is ending the job: the ranks' collectives differ: (.*)\. Every rank/.exec(stderr) ?? [];
      for (const call of calls) assert.ok(said.includes(call), stderr);
      assert.equal(status, 1, stderr);
    });
  }
});
