// Compiles the tests' CUDA programs, and checks them with the command. They need nvcc, which CI must have.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, realpathSync, symlinkSync } from 'node:fs';
import { basename, delimiter, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { freshet } from '../../cli/freshet.js';
import { folderOf } from '../../io/scratch.js';

const onPath = (name) =>
  (process.env.PATH ?? '')
    .split(delimiter)
    .map((folder) => join(folder, name))
    .find(existsSync);

export const NVCC = process.env.FRESHET_TEST_NVCC ?? onPath('nvcc');
const reason =
  process.platform !== 'linux' ? 'it needs Linux' : !NVCC && 'nvcc is not on PATH, or in FRESHET_TEST_NVCC';
if (reason && process.env.CI) throw new Error(`The CUDA tests cannot run: ${reason}.`);

export const NEEDS_NVCC = { skip: reason };
export const needsTool = (name) => ({ skip: reason || (!process.env.CI && !onPath(name) && `${name} is not on PATH`) });
export const sourceOf = (name) => fileURLToPath(new URL(`programs/${name}`, import.meta.url));

/** NVIDIA's own libcudart. */
export function realRuntime() {
  const folder = ['lib', 'lib64'].map((name) => join(dirname(realpathSync(NVCC)), '..', name)).find(existsSync);
  return join(
    folder,
    readdirSync(folder).find((name) => /^libcudart\.so\.\d+$/.test(name)),
  );
}

/** A folder to link against. PyPI's package has no file named libcudart.so. */
export function linkFolder() {
  const folder = folderOf();
  symlinkSync(realRuntime(), join(folder, 'libcudart.so'));
  return folder;
}

export function run(command, args, options) {
  const { status, stdout, stderr, error } = spawnSync(command, args, { encoding: 'utf8', ...options });
  assert.equal(status, 0, `${command}: ${error ?? stdout + stderr}`);
  return stdout;
}

const PTX_ONLY = ['-gencode', 'arch=compute_75,code=compute_75'];

export function compile(name, flags = [], { target = PTX_ONLY, runtime = 'shared' } = {}) {
  const program = join(folderOf(), basename(name, '.cu'));
  const search = [`-L${linkFolder()}`, `-L${dirname(realRuntime())}`];
  run(NVCC, ['--cudart', runtime, ...search, '-g', '-lineinfo', ...target, ...flags, sourceOf(name), '-o', program]);
  return program;
}

/** Compiles at the first call. */
export function lazily(...args) {
  let program;
  return () => {
    program ??= compile(...args);
    return program;
  };
}

/** The command's JSON, with its status, its stderr, and the distinct kinds in order. */
export function check(args, options) {
  const { status, stdout, stderr } = freshet(['check', '--json', ...args], options);
  assert.ok(stdout.startsWith('{'), stderr);
  const report = JSON.parse(stdout);
  return { ...report, status, stderr, kinds: [...new Set(report.findings?.map(({ kind }) => kind))].sort() };
}

/** The text of the line that a finding names. */
export function lineAt(at) {
  const [, file, line] = /^(.*):(\d+)$/.exec(at);
  return readFileSync(file, 'utf8').split('\n')[line - 1].trim();
}
