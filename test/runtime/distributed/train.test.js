// `freshet train` under mpirun: its weights, and its checkpoint when a rank is lost.

import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { loadWeights } from '../../../dist/apps/train/weights.js';
import { readSafetensors } from '../../../dist/io/safetensors.js';
import { fileOf, folderOf, seeded } from '../../io/scratch.js';
import { needsMpi, runRanks } from './mpirun.js';

const { next } = seeded(1);
const rows = Array.from({ length: 100 }, (_, row) => [
  ...Array.from({ length: 16 }, (_, i) => next() + 0.3 * Number(i % 3 === row % 3)),
  row % 3,
]);
const DATA = fileOf(rows.join('\n'));
const TIMEOUT_MS = 2000;
/** What the manual allows mpirun for ending the other ranks. */
const GRACE_MS = 5000;

async function train(ranks, options, { cwd = folderOf(), env } = {}) {
  const args = ['train', DATA, '--out', 'w.safetensors', '--json', '--hidden', '12', ...options.split(' ')];
  return { cwd, out: join(cwd, 'w.safetensors'), ...(await runRanks(ranks, 'train-rank.js', args, { cwd, env })) };
}

async function assertClose(out, reference) {
  const [found, expected] = await Promise.all([out, reference].map(readSafetensors));
  assert.deepEqual([...found.tensors.keys()], [...expected.tensors.keys()]);
  for (const [name, { data }] of expected.tensors) {
    const worst = found.tensors.get(name).data.reduce((most, value, i) => Math.max(most, Math.abs(value - data[i])), 0);
    assert.ok(worst < 1e-4, `${name} differs by ${worst}`);
  }
}

for (const model of ['mlp --epochs 3', 'cnn --epochs 1 --lr 0.001']) {
  test(`two ranks give the weights of one with the doubled batch: ${model}`, needsMpi, async () => {
    const runs = await Promise.all([train(2, `--model ${model} --batch 12`), train(1, `--model ${model} --batch 24`)]);
    for (const { status, stderr } of runs) assert.equal(status, 0, stderr);
    await assertClose(runs[0].out, runs[1].out);
    const [two, one] = runs.map(({ stdout }) => JSON.parse(stdout.slice(stdout.indexOf('{'))));
    assert.deepEqual([two.ranks, two.batch, two.steps], [2, 24, one.steps]);
    assert.ok(Math.abs(two.loss - one.loss) < 1e-4 && Math.abs(two.trainAccuracy - one.trainAccuracy) < 1e-4);
    assert.equal(runs[0].stderr.match(/Training on/g).length, 1);
    assert.deepEqual(readdirSync(runs[0].cwd), ['w.safetensors']);
  });
}

for (const [signal, message] of [
  ['SIGKILL', /rank 1 .*exited on\s+signal 9|lost another rank/s],
  ['SIGSTOP', /rank 0 is ending the job: rank 1 has not answered for 2 s/],
]) {
  test(`${signal} of a rank ends the job in time, and leaves a whole checkpoint`, needsMpi, async () => {
    const env = { MISHAP: signal, FRESHET_RANK_TIMEOUT_MS: `${TIMEOUT_MS}` };
    const { status, stderr, endedAt, out } = await train(2, '--batch 10 --epochs 1000000 --save-every 0', { env });
    assert.notEqual(status, 0);
    assert.match(stderr, message);
    const tookMs = endedAt - Number(/struck at (\d+)/.exec(stderr)[1]);
    assert.ok(tookMs < TIMEOUT_MS + GRACE_MS, `it took ${tookMs} ms`);
    const { step, history } = await loadWeights(out);
    assert.ok(step > 0);
    assert.equal(step, 4 * history.length);
  });
}

test(
  'a fault on rank 1 stops the checkpoint of rank 0, and the run resumes from the one before',
  needsMpi,
  async () => {
    const options = '--epochs 6 --save-every 0';
    const [struck, whole] = await Promise.all([
      train(2, `${options} --batch 10`, { env: { MISHAP: 'fault' } }),
      train(1, `${options} --batch 20`),
    ]);
    assert.equal(struck.status, 1, struck.stderr);
    assert.match(struck.stderr, /rank 1(:| failed:) In kernel/i);
    const { history } = await loadWeights(struck.out);
    assert.ok(history.length <= 3, `epoch ${history.length} was saved`);
    const resumed = await train(2, '--resume --batch 10', { cwd: struck.cwd });
    assert.equal(resumed.status, 0, resumed.stderr);
    await assertClose(resumed.out, whole.out);
  },
);
