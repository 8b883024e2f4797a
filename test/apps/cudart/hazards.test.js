// The shared patterns of ordering bugs, as CUDA programs.

import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { check, lazily, lineAt, NEEDS_NVCC } from './support.js';

/** Each pattern's kinds, and whether its own test fails under the adversarial schedule. */
const PATTERNS = {
  'accumulate-unzeroed': [['uninitialized-read'], true],
  'allocated-on-another-stream': [['use-before-alloc']],
  'capture-ended-with-open-fork': [['unjoined-capture']],
  'count-read-in-capture': [['sync-in-capture']],
  'default-stream-download': [['read-after-write'], true],
  'event-recorded-twice': [['read-after-write'], true],
  'free-as-barrier': [['implicit-sync']],
  'freed-by-hand-and-by-owner': [['double-free']],
  'gradient-tail-unwritten': [['uninitialized-read'], true],
  'graph-free-on-wrong-branch': [['use-after-free']],
  'graph-outlives-workspace': [['use-after-free']],
  'offload-source-freed': [['use-after-free'], true],
  'pageable-source-dropped': [['implicit-sync']],
  'pageable-upload-tail': [['read-after-write'], true],
  'peer-copy-into-recycled-block': [['write-after-write'], true],
  'pinned-input-refilled': [['write-after-read'], true],
  'stream-waits-host-reads': [['read-after-write'], true],
  'workspace-cleared-on-default': [['implicit-sync', 'read-after-write']],
};
const SHARED = fileURLToPath(new URL('../../../../shared/hazards', import.meta.url));
const program = lazily('hazards.cu');

test('these are the shared patterns', { skip: !existsSync(SHARED) && `${SHARED} is absent` }, () => {
  const shared = readdirSync(SHARED).filter((name) => name.endsWith('.bug.json'));
  const kindsIn = (name) => [...new Set(JSON.parse(readFileSync(join(SHARED, name))).expect.map(({ kind }) => kind))];
  assert.deepEqual(
    Object.entries(PATTERNS).map(([name, [kinds]]) => [`${name}.bug.json`, kinds]),
    shared.sort().map((name) => [name, kindsIn(name).sort()]),
  );
});

for (const [name, [kinds, fails]] of Object.entries(PATTERNS)) {
  test(name, NEEDS_NVCC, () => {
    const args = [program(), name.replaceAll('-', '_')];
    const normal = check(['--allow', 'leak', ...args]);
    assert.deepEqual([normal.status, normal.kinds], [1, kinds], normal.stderr);
    const adversarial = check(['--allow', 'leak', '--schedule', 'adversarial:1', ...args]);
    assert.deepEqual([adversarial.kinds, adversarial.program.status], [kinds, fails ? 3 : 0], adversarial.stderr);
  });
}

test('the fixed twins have no findings and pass, under any schedule', NEEDS_NVCC, () => {
  for (const schedule of ['normal', 'adversarial:1', 'adversarial:2']) {
    const { status, findings, stderr } = check(['--schedule', schedule, program(), 'all', 'fixed']);
    assert.deepEqual([status, findings], [0, []], stderr);
  }
});

test('a finding names the lines of both accesses, of the kernel and of the allocation', NEEDS_NVCC, () => {
  const [{ access, earlier, allocation }] = check([program(), 'default_stream_download']).findings;
  assert.match(lineAt(access.at), /cudaMemcpy\(onHost/);
  assert.match(lineAt(earlier.at), /^fill<<</);
  assert.match(lineAt(earlier.kernelAt), /void fill/);
  assert.match(lineAt(allocation.at), /cudaMalloc\(/);
  assert.match(lineAt(allocation.calledFrom[0]), /distances = deviceInts/);
});
