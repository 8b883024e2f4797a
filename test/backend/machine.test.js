// Finding libraries through Python, and what `open` says of a card that it cannot use, against a mock driver.

import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { OWN_SIGNATURES, SIGNATURES } from '../../dist/backend/cuda/driver.js';
import { hasCard } from '../../dist/backend/gpu/driver/cards.js';
import { VENDORS } from '../../dist/backend/vendors.js';
import { freshet } from '../cli/freshet.js';
import { folderOf } from '../io/scratch.js';
import { runProgram } from '../support/program.js';

/** Not a virtual environment's, which has no user site. */
const python = spawnSync('python3', ['-c', 'import sys; print(sys._base_executable)'], {
  encoding: 'utf8',
}).stdout?.trim();
const lacking =
  (process.platform !== 'linux' && 'this is not Linux') ||
  (!python && 'there is no Python') ||
  (spawnSync('cc', ['--version']).status !== 0 && 'there is no C compiler');
const needsTools = { skip: !process.env.CI && lacking };

function write(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode: 0o755 });
  return path;
}

function compile(path, source) {
  execFileSync('cc', ['-shared', '-fPIC', '-o', path, write(`${path}.c`, source)]);
  return path;
}

/** A machine whose `python3` is a script, as pyenv's is, so its place says nothing of its packages. */
function withShim(script) {
  const root = folderOf();
  const started = join(root, 'started');
  const shim = write(join(root, 'shims/python3'), `#!/bin/sh\n: > '${started}'\n${script}\n`);
  const unset = ['VIRTUAL_ENV', 'CONDA_PREFIX', 'CUDA_HOME', 'CUDA_PATH', 'LD_LIBRARY_PATH', 'PYTHONPATH'];
  const env = {
    ...Object.fromEntries(unset.map((name) => [name, undefined])),
    ...{ FRESHET_DEVICE: undefined, FRESHET_SCHEDULE: undefined, CUDA_VISIBLE_DEVICES: undefined },
    ...{ HIP_VISIBLE_DEVICES: '', PATH: dirname(shim), HOME: root, FRESHET_LIBRARY_PATH: root },
  };
  return { root, env, wasAsked: () => existsSync(started) };
}

const FIND = `
import { findLibrary } from './dist/backend/libraries.js';
try {
  console.log(findLibrary({ name: 'Mock', files: ['libmock.so.1'], pip: ['nvidia/cu13/lib'] }, () => {}).path);
} catch (error) {
  console.log(error.message);
}`;

test('a library is found wherever Python has its packages', needsTools, async () => {
  const home = join(folderOf(), 'a pythön');
  execFileSync(python, ['-m', 'venv', '--without-pip', home]);
  for (const [program, variables, place] of [
    [join(home, 'bin/python3'), {}, 'site.getsitepackages()[0]'],
    [python, { PYTHONUSERBASE: join(home, 'user') }, 'site.USER_SITE'],
    [python, { PYTHONPATH: join(home, 'target') }, 'os.environ["PYTHONPATH"]'],
  ]) {
    const machine = withShim(`echo Welcome; exec '${program}' "$@"`);
    const env = { ...machine.env, ...variables };
    const site = execFileSync(program, ['-c', `import os, site; print(${place})`], { env, encoding: 'utf8' }).trim();
    const path = compile(join(site, 'nvidia/cu13/lib/libmock.so.1'), 'int mock;');
    assert.equal((await runProgram(FIND, env)).stdout, path);
  }
});

test('Python is started only for a library that is nowhere else, and may be broken', needsTools, async () => {
  const [without, holding] = [withShim('exit 127'), withShim('exit 127')];
  assert.equal((await runProgram(FIND, without.env)).stdout, 'Mock was not found');
  assert.ok(without.wasAsked());
  const path = compile(join(holding.root, 'libmock.so.1'), 'int mock;');
  assert.equal((await runProgram(FIND, holding.env)).stdout, path);
  assert.ok(!holding.wasAsked());
});

/** Attributes 75 and 76 are the compute capability. */
const BODIES = {
  cuInit: '(void) { return atoi(getenv("MOCK_STATUS")); }',
  cuDriverGetVersion: '(int *version) { *version = atoi(getenv("MOCK_VERSION")); return 0; }',
  cuDeviceGetCount: '(int *count) { *count = 1; return 0; }',
  cuDeviceGetName: '(char *name) { strcpy(name, "Mock"); return 0; }',
  cuDeviceGetAttribute: '(int *value, int name) { *value = name == 75 ? atoi(getenv("MOCK_MAJOR")) : 0; return 0; }',
  cuGetErrorName: '(void) { return 1; }',
  cuGetErrorString: '(void) { return 1; }',
};

function withDriver() {
  const machine = withShim('exit 1');
  const symbols = new Set([
    ...Object.keys(BODIES),
    ...Object.values({ ...SIGNATURES, ...OWN_SIGNATURES }).map(([symbol]) => symbol),
  ]);
  const functions = [...symbols].map((symbol) => `int ${symbol}${BODIES[symbol] ?? '(void) { return 0; }'}`);
  compile(join(machine.root, 'libcuda.so.1'), ['#include <stdlib.h>', '#include <string.h>', ...functions].join('\n'));
  Object.assign(machine.env, { MOCK_STATUS: '0', MOCK_VERSION: '13000', MOCK_MAJOR: '9' });
  return machine;
}

const OPEN_TWICE = `
import { open } from 'freshet';
for (const gpu of [await open(), await open()]) console.log(gpu.kind), await gpu.close();`;

test('a card without NVRTC gets one warning, with the one command for its driver', needsTools, async (t) => {
  const { env } = withDriver();
  const { libraries, install } = JSON.parse(freshet(['doctor', '--json'], { env }).stdout);
  if (libraries.find(({ name }) => name === 'NVRTC').path) return t.skip('this machine has NVRTC outside Python');
  const command = "pip install 'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cublas==13.*' 'nvidia-cudnn-cu13==9.*'";
  assert.deepEqual(install, [command]);
  const { stdout, stderr } = await runProgram(OPEN_TWICE, env);
  assert.equal(stdout, 'cpu\ncpu');
  assert.equal(stderr.match(/FRESHET_GPU_UNUSABLE.*NVRTC was not found/g).length, 1, stderr);
  assert.ok(stderr.includes(`\n  ${command}\n`), stderr);
  const named = await runProgram(OPEN_TWICE, { ...env, FRESHET_DEVICE: 'cuda', MOCK_VERSION: '12080' });
  assert.match(named.stderr, /Cannot open cuda: .*\n {2}pip install nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12 '/);
});

test('each other cause is named, and cards that are hidden get no warning and no Python', needsTools, async () => {
  const { env, wasAsked } = withDriver();
  const cases = [
    [{ MOCK_STATUS: '803' }, /FRESHET_GPU_UNUSABLE.*cuInit failed with error 803.*reboot/],
    [{ MOCK_MAJOR: '6' }, /FRESHET_GPU_UNUSABLE.*Mock is sm_60, and Freshet needs sm_75/],
    [{ MOCK_STATUS: '100', CUDA_VISIBLE_DEVICES: '' }, /^$/],
    // Where there is a real driver, it would be taken instead.
    ...(hasCard(VENDORS.cuda) || existsSync('/dev/nvidiactl')
      ? []
      : [
          [{ MOCK_VERSION: '11080' }, /FRESHET_GPU_UNUSABLE.*supports CUDA 11.8.*Install the driver/],
          [{ MOCK_STATUS: '100' }, /^$/],
        ]),
  ];
  for (const [variables, said] of cases) {
    const { stdout, stderr } = await runProgram(OPEN_TWICE, { ...env, ...variables });
    assert.equal(stdout, 'cpu\ncpu');
    assert.match(stderr, said);
  }
  // With an AMD card, Python is asked for HIP.
  if (!existsSync('/dev/kfd')) assert.ok(!wasAsked());
});

test('a card is known on the PCI bus with no driver, and built-in graphics are not one', () => {
  const has = (vendor, files) => {
    const bus = folderOf();
    for (const [name, text] of Object.entries(files)) write(join(bus, '0000:01:00.0', name), `${text}\n`);
    return hasCard(vendor, bus);
  };
  assert.equal(has(VENDORS.cuda, { vendor: '0x10de', class: '0x030200' }), true);
  assert.equal(has(VENDORS.cuda, { vendor: '0x10de', class: '0x040300' }), false);
  assert.equal(has(VENDORS.cuda, { vendor: '0x8086', class: '0x030000' }), false);
  assert.equal(has(VENDORS.hip, { vendor: '0x1002', class: '0x120000', mem_info_vram_total: 2 ** 37 }), true);
  assert.equal(has(VENDORS.hip, { vendor: '0x1002', class: '0x030000', mem_info_vram_total: 2 ** 29 }), false);
  assert.equal(hasCard(VENDORS.cuda, join(folderOf(), 'absent')), false);
});
