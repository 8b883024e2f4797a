// FRESHET_CHECK and FRESHET_TRACE in a running program, and the sink in memory.

import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { MemorySink } from '../../dist/check/session.js';
import { fileOf, folderOf } from '../io/scratch.js';
import { programOf } from './programs.js';
import { findingsOf, keysOf, RACE } from './traces.js';

function run(program, variables, nodeFlags = []) {
  const env = { ...process.env, FRESHET_CHECK: undefined, FRESHET_TRACE: undefined, ...variables };
  return spawnSync(process.execPath, [...nodeFlags, fileOf(program, 'program.mjs')], { env, encoding: 'utf8' });
}

test('there is no sink unless a variable asks for one', () => {
  for (const FRESHET_CHECK of [undefined, '', '0']) {
    assert.equal(run(programOf(RACE, 'console.log(sink)'), { FRESHET_CHECK, FRESHET_TRACE: '' }).stdout, 'undefined\n');
  }
  assert.match(run(programOf([]), { FRESHET_CHECK: 'sure' }).stderr, /FRESHET_CHECK is "sure". Set it to 1/);
});

test('a finding is printed once, counted each time, and fails the process', () => {
  const { status, stderr } = run(programOf([...RACE, RACE[2], RACE[2]], 'process.exit(0)'), { FRESHET_CHECK: 'true' });
  assert.equal(status, 1);
  assert.equal(stderr.match(/read-after-write/g).length, 1);
  assert.match(stderr, /3 findings; 1 shown/);
});

test("a clean program is left alone, and so is a program's own failing status", () => {
  const { status, stderr } = run(programOf(RACE.slice(0, 2)), { FRESHET_CHECK: '1' });
  assert.deepEqual([status, stderr], [0, '']);
  assert.equal(run(programOf(RACE, 'process.exit(7)'), { FRESHET_CHECK: '1' }).status, 7);
});

const MANY = [...RACE, ...Array(3000).fill({ op: 'host', name: 'größe' })];
const ENDINGS = {
  'an ordinary end': ['', MANY.length],
  'process.exit': ['process.exit(3)', MANY.length],
  'an uncaught exception': ['throw new Error("oops")', MANY.length],
  'an op from an exit handler': ['process.on("exit", () => sink.emit({ op: "host" }))', MANY.length + 1],
  'a kill, which loses the last batch': ['process.kill(process.pid, "SIGKILL")', RACE.length],
};
for (const [how, [rest, leastOps]] of Object.entries(ENDINGS)) {
  test(`the trace is valid after ${how}`, () => {
    const path = fileOf('an older and longer file'.repeat(10_000), 'trace.json');
    run(programOf(MANY, rest), { FRESHET_TRACE: path });
    assert.deepEqual(keysOf(findingsOf(readFileSync(path))), ['2 read-after-write x']);
    assert.ok(JSON.parse(readFileSync(path)).ops.length >= leastOps);
  });
}

test('an unwritable trace is an error that names the variable', () => {
  const { status, stderr } = run(programOf([]), { FRESHET_TRACE: join(folderOf(), 'absent', 'trace.json') });
  assert.equal(status, 1);
  assert.match(stderr, /Cannot write the trace to .*absent.*Set FRESHET_TRACE/);
});

test('a long run that forgets its names fits a small heap', () => {
  const loop = `
    for (let index = 0; index < 200_000; index++) {
      const [name, stream] = ['n' + index, index % 2 ? 'a' : 'b'];
      sink.emit({ op: 'alloc', buffer: name, bytes: 8, stream });
      sink.emit({ op: 'kernel', stream, reads: ['x'], writes: [name] });
      sink.emit({ op: 'free', buffer: name, stream });
      sink.emit({ op: 'record', stream, event: name });
      sink.emit({ op: 'sync', event: name });
      sink.forgetBuffer(name);
      sink.forgetEvent(name);
    }`;
  const program = programOf([RACE[0], { op: 'host', writes: ['x'] }], loop);
  const { status, stderr } = run(program, { FRESHET_CHECK: '1' }, ['--max-old-space-size=16']);
  assert.deepEqual([status, stderr], [0, '']);
});

test('a sink in memory keeps its ops and findings, and takes a stream again', () => {
  const sink = new MemorySink();
  for (const name of ['a', 'b', 'a']) sink.declareStream(name, 0);
  for (const op of RACE) sink.emit(op);
  assert.deepEqual(sink.ops, RACE);
  assert.deepEqual(keysOf(sink.findings), ['2 read-after-write x']);
  assert.throws(() => sink.declareStream('a', 1), /already nonblocking, on device 0/);
});
