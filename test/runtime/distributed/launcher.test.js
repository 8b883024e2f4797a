// A process's place in a job, from the variables that Slurm 22.05 and Open MPI 4.1 set for each way of starting it.

import assert from 'node:assert/strict';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { placeInJob } from '../../../dist/backend/group/launcher.js';
import { folderOf } from '../../io/scratch.js';
import { runProgram } from '../../support/program.js';
import { needsMpi, runRanks } from './mpirun.js';

/** The processes that Slurm starts, and their parents: a task, a task with a terminal, and a batch script. */
const PROC = folderOf();
for (const [pid, file, text] of [
  [-1, 'stat', '-1 (sh) S -10 1 1 0 -1'],
  [-2, 'stat', '-2 (a) b) S -10 2 2 34816 2'],
  [process.pid, 'stat', `${process.pid} (node) S -10 2 2 34816 2`],
  [-3, 'stat', '-3 (slurm_script) S -11 3 3 0 -1'],
  [-10, 'cmdline', 'slurmstepd: [7.0]'],
  [-11, 'cmdline', 'slurmstepd: [8.batch]'],
]) {
  mkdirSync(join(PROC, `${pid}`));
  writeFileSync(join(PROC, `${pid}`, file), text);
}

const ALLOCATION = { SLURM_JOB_ID: '7', SLURM_NTASKS: '4' };
const BATCH = { ...ALLOCATION, SLURM_PROCID: '0', SLURM_LOCALID: '0' };
const FIRST_TASK = { ...BATCH, SLURM_STEP_ID: '0', SLURM_STEP_NUM_TASKS: '4', SLURM_TASK_PID: '-1' };
const TASK = { ...FIRST_TASK, SLURM_PROCID: '3', SLURM_LOCALID: '1' };
const PMI2 = { PMI_FD: '10', PMI_JOBID: '7.0', PMI_RANK: '3', PMI_SIZE: '4' };
const MPIRUN = { OMPI_COMM_WORLD_RANK: '5', OMPI_COMM_WORLD_SIZE: '8', OMPI_COMM_WORLD_LOCAL_RANK: '2' };
const ALONE = { rank: 0, size: 1, localRank: 0 };

for (const [name, env, expected] of [
  ['no launcher', {}, ALONE],
  ['a command of salloc', ALLOCATION, ALONE],
  ["salloc's shell", { ...BATCH, SLURM_STEP_ID: '4294967290' }, ALONE],
  ['a batch script', BATCH, ALONE],
  ['one task of a larger allocation', { ...FIRST_TASK, SLURM_STEP_NUM_TASKS: '1' }, ALONE],
  ['a command typed after srun --pty bash', { ...FIRST_TASK, SLURM_PTY_PORT: '4000', SLURM_TASK_PID: '-2' }, ALONE],
  ['srun typed there', { ...FIRST_TASK, SLURM_PTY_PORT: '4000', PMIX_RANK: '0' }, { ...ALONE, size: 4 }],
  ['a batch script that a task submitted', { ...FIRST_TASK, SLURM_TASK_PID: '-3' }, ALONE],
  ['tasks that are told to work alone', { ...TASK, ...PMI2, SLURM_STEP_NUM_TASKS: '1' }, ALONE],
  ['srun --mpi=pmix', { ...TASK, PMIX_RANK: '3' }, { rank: 3, size: 4, localRank: 1 }],
  ['srun --mpi=pmi2', { ...TASK, ...PMI2 }, { rank: 3, size: 4, localRank: 1 }],
  ['mpirun in an allocation', { ...TASK, ...MPIRUN }, { rank: 5, size: 8, localRank: 2 }],
  ['srun --mpi=none', TASK, /srun started 4 tasks.*--mpi=pmix/],
  ['srun --pty', { ...FIRST_TASK, SLURM_PTY_PORT: '4000', SLURM_TASK_PID: `${process.pid}` }, /srun started 4/],
  ["MPICH's launcher", { PMI_RANK: '0', PMI_SIZE: '2', PMI_FD: '6' }, /Another MPI's launcher/],
  ["MPICH's launcher in an allocation", { ...TASK, PMI_RANK: '0', PMI_SIZE: '4', PMI_FD: '6' }, /Another MPI's/],
]) {
  test(name, () => {
    if (expected instanceof RegExp) assert.match(placeInJob(env, PROC).obstacle, expected);
    else assert.deepEqual(placeInJob(env, PROC), expected);
  });
}

const OPEN = "import { openGroup } from 'freshet'; await openGroup('cpu');";

test('tasks that cannot find each other are refused', async () => {
  const { status, stderr } = await runProgram(OPEN, TASK);
  assert.equal(status, 1);
  assert.match(stderr, /DeviceUnavailable: srun started 4 tasks/);
});

test("tasks with PMIx form a group from Slurm's variables, if Open MPI counts as many", needsMpi, async () => {
  const right = await runRanks(2, 'slurm-rank.js', ['2']);
  assert.deepEqual(right.stdout.trim().split('\n').sort(), ['0 of 2: 3', '1 of 2: 3'], right.stderr);
  const wrong = await runRanks(2, 'slurm-rank.js', ['3']);
  assert.notEqual(wrong.status, 0);
  assert.match(wrong.stderr, /the launcher started 3 ranks, but Open MPI takes this one for rank \d of 2/);
});
