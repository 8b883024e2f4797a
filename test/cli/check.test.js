// `freshet check`, on traces and on programs.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { truncateSync } from 'node:fs';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { gzipSync } from 'node:zlib';
import { MOST_TRACE_BYTES } from '../../dist/check/check-trace.js';
import { programOf } from '../check/programs.js';
import { keysOf, RACE, traceOf } from '../check/traces.js';
import { fileOf, folderOf } from '../io/scratch.js';
import { freshet } from './freshet.js';

const traceFile = (ops) => fileOf(JSON.stringify(traceOf(ops)), 'trace.json');
const programFile = (ops, rest) => fileOf(programOf(ops, rest), 'program.mjs');

test('a clean trace has status 0', () => {
  const path = traceFile(RACE.slice(0, 2));
  const { status, stdout } = freshet(['check', path]);
  assert.deepEqual([status, stdout], [0, 'No findings in 2 ops.\n']);
  assert.deepEqual(JSON.parse(freshet(['check', '--json', path]).stdout), { findings: [], count: 0, ops: 2 });
});

test('findings have status 1, and repeats are folded in the text only', () => {
  const path = traceFile([...RACE, ...Array(2500).fill(RACE[2])]);
  const text = freshet(['check', path]);
  assert.equal(text.status, 1);
  assert.match(text.stdout, /^read-after-write.*race\.cu:3.*race\.cu:2.*and 2,500 repeats\n\n2,501 findings in/s);
  const json = freshet(['check', traceFile([...RACE, ...Array(1100).fill(RACE[2])]), '--json']);
  const { findings } = JSON.parse(json.stdout);
  assert.deepEqual([json.status, findings.length], [1, 1101]);
  const earlier = { op: 1, type: 'kernel', name: 'produce', stream: 'a', at: 'race.cu:2', mode: 'write' };
  assert.deepEqual(findings[0].earlier, { ...earlier, offset: 0, bytes: 64 });
});

test('a gzipped trace is read', () => {
  const path = fileOf(gzipSync(JSON.stringify(traceOf(RACE))), 'trace.json.gz');
  assert.deepEqual(keysOf(JSON.parse(freshet(['check', path, '--json']).stdout).findings), ['2 read-after-write x']);
});

test('a malformed trace has status 2 and no findings, and names its op and field', () => {
  const { status, stdout, stderr } = freshet(['check', traceFile([...RACE, { op: 'free' }]), '--json']);
  assert.equal(status, 2);
  assert.match(stderr, /trace\.json: op 3, field "buffer": it is missing/);
  assert.deepEqual(Object.keys(JSON.parse(stdout)), ['error']);
});

test('bad usage, absent files and a file past the limit have status 2', () => {
  const huge = traceFile([]);
  truncateSync(huge, MOST_TRACE_BYTES + 1);
  const cases = [
    [[], /is missing/],
    [['a.json', 'b.json'], /Unexpected argument "b.json"/],
    [['absent.json'], /no such file/],
    [['absent.js'], /no such file/],
    [[folderOf()], /is a folder/],
    [[huge], /limit of 1 GiB/],
  ];
  for (const [args, message] of cases) {
    const { status, stderr } = freshet(['check', ...args]);
    assert.equal(status, 2);
    assert.match(stderr, message);
  }
});

test('a program gets its arguments and device, and with --json its output goes to stderr', () => {
  const path = programFile(RACE, 'console.log(process.env.FRESHET_DEVICE, ...process.argv.slice(2))');
  const { status, stdout, stderr } = freshet(['check', path, '-n', '--device', 'cpu:1', '3', '--json', '--', '--json']);
  assert.deepEqual([status, stderr], [1, 'cpu:1 -n 3 --json\n']);
  const { findings, program } = JSON.parse(stdout);
  assert.deepEqual(keysOf(findings), ['2 read-after-write x']);
  assert.deepEqual(program, { status: 0, signal: null, checked: true });
});

test('a clean program has status 0, and one that opens no device is pointed out', () => {
  const clean = freshet(['check', programFile(RACE.slice(0, 2), 'console.log("hello")')]);
  assert.deepEqual([clean.status, clean.stderr], [0, '']);
  assert.match(clean.stdout, /^hello\nNo findings in/);
  assert.match(freshet(['check', fileOf('', 'idle.cjs')]).stderr, /opened no device/);
});

test('a program that fails by itself is not passed', () => {
  const { status, stderr } = freshet(['check', programFile([], 'process.exit(5)')]);
  assert.equal(status, 1);
  assert.match(stderr, /itself failed, with status 5/);
});

test('TypeScript runs where Node can run it, and otherwise the message says how', () => {
  const path = fileOf('const answer: number = 42;\nconsole.log(answer);', 'program.ts');
  const { status, stdout, stderr } = freshet(['check', path], { env: { NODE_OPTIONS: undefined } });
  const supported = process.allowedNodeEnvironmentFlags.has('--experimental-strip-types');
  assert.equal(status, supported ? 0 : 2);
  assert.match(stdout + stderr, supported ? /^42/ : /npm install --save-dev tsx/);
});

test('Ctrl-C ends both processes, and reports what was found', { skip: process.platform === 'win32' }, async () => {
  const main = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
  const path = programFile(RACE, 'console.error(String(process.pid)); setInterval(() => {}, 1000);');
  const command = spawn(process.execPath, [main, 'check', path, '--json']);
  const output = command.stdout.toArray();
  const [pid] = await once(command.stderr, 'data');
  command.kill('SIGINT');
  assert.deepEqual(await once(command, 'close'), [130, null]);
  assert.throws(() => process.kill(Number(pid), 0), { code: 'ESRCH' });
  assert.deepEqual(keysOf(JSON.parse(Buffer.concat(await output)).findings), ['2 read-after-write x']);
});
