// The ways in which a program can be compiled and linked, the shim's own build, and the example library.

import assert from 'node:assert/strict';
import { copyFileSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../../io/scratch.js';
import {
  check,
  compile,
  lazily,
  linkFolder,
  NEEDS_NVCC,
  NVCC,
  needsTool,
  realRuntime,
  run,
  sourceOf,
} from './support.js';

const EXAMPLE = fileURLToPath(new URL('../../../examples/cuda-library', import.meta.url));
const PER_THREAD = ['--default-stream', 'per-thread'];
const saxpy = lazily('saxpy.cu', PER_THREAD);

function assertRuns(program, options) {
  const { status, stderr } = check([program], options);
  assert.deepEqual([status, stderr], [0, '12\n']);
}

test('PTX is read from Zstandard, LZ4 and plain fat binaries', NEEDS_NVCC, () => {
  assertRuns(saxpy());
  assertRuns(compile('saxpy.cu', [...PER_THREAD, '--compress-mode', 'speed', '-O2']));
  const rpath = ['-Xlinker', `--disable-new-dtags,-rpath,${dirname(realRuntime())}`];
  assertRuns(compile('saxpy.cu', [...PER_THREAD, '--no-compress', ...rpath], { target: [] }));
});

test('separately compiled files call each other, and keep their own names and lines', NEEDS_NVCC, () => {
  const part = join(folderOf(), 'pièce à part.cu');
  copyFileSync(sourceOf('linked-part.cu'), part);
  const { findings, stderr } = check([compile('linked.cu', ['-rdc=true', part], { target: [] })]);
  assert.match(stderr, /^caller\ncallee\n6\n/);
  assert.deepEqual([findings[0].kind, findings[0].access.kernelAt], ['out-of-bounds', `${part}:8`]);
});

test('a source file is told how to become a program', NEEDS_NVCC, () => {
  assert.match(check([sourceOf('saxpy.cu')]).error, /is not a program.*--cudart shared/);
});

test('a static runtime, or no PTX, gets the flag to add', NEEDS_NVCC, () => {
  const linked = check(['env', 'LD_LIBRARY_PATH=/', compile('saxpy.cu', [], { runtime: 'static' })]);
  assert.equal(linked.status, 2);
  assert.match(linked.error, /--cudart shared/);
  const bare = check([compile('saxpy.cu', [], { target: ['-gencode', 'arch=compute_80,code=sm_80'] })]);
  assert.equal(bare.status, 2);
  assert.match(bare.error, /no PTX for "saxpy".*-gencode arch=compute_80,code=compute_80/);
});

test('the shim is built once, exports all that libcudart does, and says if there is no compiler', NEEDS_NVCC, () => {
  const cache = folderOf();
  const missing = { env: { FRESHET_CACHE: cache, CC: 'no-such-compiler' } };
  assert.match(check([saxpy()], missing).error, /needs a C compiler/);
  assertRuns(saxpy(), { env: { FRESHET_CACHE: cache } });
  assertRuns(saxpy(), missing);
  const exportsOf = (library) => run('nm', ['-D', '--defined-only', library]).match(/\b_*cuda\w+/g);
  const own = new Set(exportsOf(join(cache, ...readdirSync(cache), 'libcudart.so.13')));
  assert.deepEqual(
    exportsOf(realRuntime()).filter((name) => !own.has(name)),
    [],
  );
});

test("the example's launcher has its faults under ctest, and then loses them", needsTool('ctest'), () => {
  const build = folderOf();
  const env = { ...process.env, NVCC, NVCC_APPEND_FLAGS: `-L${linkFolder()} -L${dirname(realRuntime())}` };
  run('sh', [join(EXAMPLE, 'build.sh'), build], { env });
  const ctest = (name, ...options) => check([...options, 'ctest', '--test-dir', build, '-R', name], { cwd: EXAMPLE });
  const lucky = ctest('before');
  assert.deepEqual([lucky.program.status, lucky.kinds], [0, ['implicit-sync', 'uninitialized-read']]);
  const hostile = ['--non-blocking', '--schedule', 'adversarial'];
  const exposed = ctest('before', ...hostile);
  assert.ok(exposed.program.status > 0 && exposed.kinds.includes('read-after-write'));
  assert.equal(ctest('after', ...hostile).status, 0);

  const [baseline, sarif] = [join(build, 'baseline.json'), join(build, 'findings.sarif')];
  assert.equal(ctest('.', '--write-baseline', baseline).program.processes, 2);
  assert.deepEqual([ctest('.', '--baseline', baseline).status, lucky.status], [0, 1]);
  ctest('before', '--sarif', sarif, '--allow', 'implicit-sync');
  const [{ ruleId, locations }] = JSON.parse(readFileSync(sarif)).runs[0].results;
  assert.deepEqual([ruleId, locations[0].physicalLocation.artifactLocation.uri], ['uninitialized-read', 'before.cu']);
});
