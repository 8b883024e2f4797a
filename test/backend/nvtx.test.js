// NVTX ranges, against a library that prints its calls.

import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { delimiter, join } from 'node:path';
import { test } from 'node:test';
import { freshet } from '../cli/freshet.js';
import { folderOf } from '../io/scratch.js';
import { runProgram } from '../support/program.js';

const skip = !process.env.CI && spawnSync('cc', ['--version']).status !== 0 && 'there is no C compiler';

const MOCK = `
#include <stdio.h>
int nvtxRangePushA(const char* message) { fprintf(stderr, "push %s\\n", message); return -2; }
int nvtxRangePop(void) { fprintf(stderr, "pop\\n"); return -2; }`;

const PROGRAM = `
import { kernel, open } from 'freshet';
const gpu = await open();
const x = gpu.main.upload(new Float32Array([1]));
gpu.main.launch(kernel({ x: 'f32[]' }, ({ x }) => { x[0] += 1; }, { name: 'café %s' }), { threads: 1 }, { x });
console.log((await gpu.main.download(x))[0]);
await gpu.close();`;

test('each submission is a range when Nsight or the user asks, and doctor finds the library', { skip }, async () => {
  const folder = folderOf({ 'mock.c': MOCK });
  const path = join(folder, 'libnvtx3interop.so.1');
  execFileSync('cc', ['-shared', '-fPIC', '-o', path, join(folder, 'mock.c')]);
  const env = { FRESHET_LIBRARY_PATH: `${folder}${delimiter}${process.env.FRESHET_LIBRARY_PATH ?? ''}` };
  const ranges = 'push upload\npop\npush café %s\npop\npush download\npop\n';
  const cases = [
    [{ NVTX_INJECTION64_PATH: path }, ranges],
    [{ FRESHET_NVTX: '1', FRESHET_PROFILE: folder }, ranges],
    [{}, ''],
  ];
  for (const [variables, stderr] of cases)
    assert.deepEqual(await runProgram(PROGRAM, { ...env, ...variables }), { status: 0, stdout: '2', stderr });
  const { libraries } = JSON.parse(freshet(['doctor', '--json'], { env }).stdout);
  assert.equal(libraries.find(({ name }) => name === 'NVTX').path, path);
});
