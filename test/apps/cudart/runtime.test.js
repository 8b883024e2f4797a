// The runtime's functions, the faults that only a CUDA program can have, and programs that end badly.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { test } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { folderOf } from '../../io/scratch.js';
import { check, lazily, lineAt, NEEDS_NVCC } from './support.js';

const MAIN = fileURLToPath(new URL('../../../dist/cli/main.js', import.meta.url));
const api = lazily('api.cu');
const faults = lazily('faults.cu');

for (const schedule of ['normal', 'adversarial:3']) {
  test(`correct uses give the right results and no findings, on the ${schedule} schedule`, NEEDS_NVCC, () => {
    const { status, findings, stderr } = check(['--schedule', schedule, api(), 'all']);
    assert.deepEqual([status, findings], [0, []], stderr);
    assert.equal(stderr, 'before\nkernel says 42\nafter\n');
  });
}

const canTell = process.arch === 'x64';
/** The kinds that each case gives, and the line of the first finding. */
const FAULTS = {
  two_streams_add: [['implicit-sync'], /^add<<<1, N, 0, stream/],
  disjoint_halves: [[]],
  thrust_frees_its_storage: [[]],
  forks_before_cuda: [['data-race'], /void allWrite/],
  threads_race: [['data-race'], /void allWrite/],
  kernel_overruns: [['out-of-bounds'], /N \+ 1>>>/],
  copy_overruns: [['out-of-bounds'], /BYTES \+ 1/],
  host_reads_device: [['out-of-bounds'], /deviceInts\(\)\[0\]/],
  host_reads_freed: [['use-after-free'], /x\[0\]/],
  ...(canTell && { host_reads_within_page: [['read-after-write'], /sum \+= x/] }),
  host_reads_behind_table: [['read-after-write'], /x\[1\]/],
  host_saves_early: [['read-after-write'], /fwrite/],
  no_peer_access: [['out-of-bounds'], /^fill<<</],
  leaks: [['leak'], /cudaMalloc\(/],
  launch_unchecked: [['unchecked-error'], /5000/],
  ...(canTell && { call_unchecked: [['unchecked-error'], /^cudaMalloc/] }),
  call_checked: [[]],
  assert_unchecked: [['unchecked-error'], /refuse<<</],
  assert_sticks: [[]],
};

for (const [name, [expected, line]] of Object.entries(FAULTS)) {
  test(name.replaceAll('_', ' '), NEEDS_NVCC, () => {
    const { status, kinds, findings, stderr } = check([faults(), name]);
    assert.deepEqual([status, kinds], [line ? 1 : 0, expected], stderr);
    if (line) assert.match(lineAt(findings[0].access.at), line);
  });
}

test('--non-blocking turns a lucky order into a race', NEEDS_NVCC, () => {
  assert.deepEqual(check(['--non-blocking', faults(), 'two_streams_add']).kinds, ['read-after-write']);
});

test('an unsupported call is named, and stops the program with status 2', NEEDS_NVCC, () => {
  const { status, error, stderr } = check([faults(), 'unsupported_call']);
  assert.equal(status, 2);
  assert.match(error, /^cudaIpcGetMemHandle is not supported \(at .*faults\.cu:\d+\)/);
  assert.doesNotMatch(stderr, /not reached/);
});

test('a program that crashes gets its report, and the line of the crash', NEEDS_NVCC, () => {
  const { status, kinds, program, notes } = check([faults(), 'crashes']);
  assert.deepEqual([status, kinds, program.signal], [1, ['write-after-write'], 'SIGSEGV']);
  assert.match(lineAt(/at (.*)\)/.exec(notes[0])[1]), /nullptr = 1/);
});

test('a kernel that never ends is named, and the work behind it is still checked', NEEDS_NVCC, () => {
  const { status, kinds, program, notes } = check(['--timeout', '1', faults(), 'hangs_in_kernel']);
  assert.deepEqual([status, kinds, program.timedOut], [1, ['write-after-write'], true]);
  assert.match(notes[0], /still running.*spin/);
});

async function hasEnded(pid) {
  for (let tries = 0; tries < 100; tries++) {
    try {
      if (/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'))) return true;
    } catch {
      return true;
    }
    await setTimeout(20);
  }
  return false;
}

async function startHanging(name, env) {
  const command = spawn(process.execPath, [MAIN, 'check', faults(), name], { env });
  const [line] = await once(command.stdout.setEncoding('utf8'), 'data');
  return { command, pids: line.trim().split(' ').map(Number) };
}

async function interrupt(command) {
  let report = '';
  command.stdout.on('data', (text) => {
    report += text;
  });
  command.kill('SIGINT');
  assert.deepEqual(await once(command, 'close'), [130, null]);
  assert.match(report, /^write-after-write.*findings? in as much of/s);
}

test('an interrupted run gets its report, and leaves no process behind', NEEDS_NVCC, async () => {
  const { command, pids } = await startHanging('hangs_with_child');
  await interrupt(command);
  for (const pid of pids) assert.ok(await hasEnded(pid));
});

test('the work that a program leaves behind can be interrupted too', NEEDS_NVCC, async () => {
  const { command, pids } = await startHanging('leaves_endless_kernel');
  await hasEnded(pids[0]);
  await setTimeout(200);
  await interrupt(command);
});

test('a program ends when Freshet is killed, and its socket goes', NEEDS_NVCC, async () => {
  const TMPDIR = folderOf();
  const { command, pids } = await startHanging('hangs_with_child', { ...process.env, TMPDIR });
  command.kill('SIGKILL');
  const ended = await hasEnded(pids[0]);
  process.kill(pids[1], 'SIGKILL');
  assert.ok(ended);
  for (let tries = 0; tries < 100 && readdirSync(TMPDIR).length > 0; tries++) await setTimeout(20);
  assert.deepEqual(readdirSync(TMPDIR), []);
});
