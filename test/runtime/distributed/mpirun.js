// Starts a program of this folder as the ranks of a job on this machine.

import { spawn, spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../../io/scratch.js';

const found = /Open MPI|OpenRTE/.test(spawnSync('mpirun', ['--version'], { encoding: 'utf8' }).stdout ?? '');
export const needsMpi = { skip: !found && !process.env.CI && "Open MPI's mpirun is not installed" };

const LIMIT_SECONDS = 90;
const FLAGS = ['--allow-run-as-root', '--oversubscribe', '--bind-to', 'none', '--timeout', `${LIMIT_SECONDS}`];
/** Shared memory alone, which spares the search for network cards. */
const LOCAL = { OMPI_MCA_pml: 'ob1', OMPI_MCA_btl: 'self,vader', OMPI_MCA_btl_vader_single_copy_mechanism: 'none' };

/** Once a rank has ended the job, mpirun would pause for seconds before it kills the others. */
export const KILL_AT_ONCE = { OMPI_MCA_odls_base_sigkill_timeout: '0' };

/** One rank runs without mpirun. */
export function runRanks(ranks, program, args = [], { cwd, env } = {}) {
  const node = [process.execPath, ...process.execArgv, fileURLToPath(new URL(program, import.meta.url)), ...args];
  const [command, ...rest] = ranks === 1 ? node : ['mpirun', ...FLAGS, '-n', `${ranks}`, ...node];
  // Jobs share one temporary folder by default, and one that ends can remove it under one that is starting.
  const ownFolder = { OMPI_MCA_orte_tmpdir_base: folderOf() };
  const child = spawn(command, rest, {
    cwd,
    env: { ...process.env, ...LOCAL, ...ownFolder, NODE_TEST_CONTEXT: undefined, ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: (LIMIT_SECONDS + 10) * 1000,
  });
  const output = { stdout: '', stderr: '' };
  for (const name of Object.keys(output)) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text;
    });
  }
  return new Promise((resolve, reject) => {
    child.on('error', reject).on('close', (status) => resolve({ status, endedAt: Date.now(), ...output }));
  });
}
