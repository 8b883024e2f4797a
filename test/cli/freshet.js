// Runs the `freshet` command as a user would, in a scratch folder.

import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../io/scratch.js';

const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

/** The environment of a machine with no GPU and no chosen device. */
export const NO_GPU = { CUDA_VISIBLE_DEVICES: '', HIP_VISIBLE_DEVICES: '', FRESHET_DEVICE: undefined };

export function freshet(args, { cwd = folderOf(), env } = {}) {
  const options = { cwd, env: { ...process.env, ...env }, encoding: 'utf8' };
  return { cwd, ...spawnSync(process.execPath, [...process.execArgv, MAIN, ...args], options) };
}
