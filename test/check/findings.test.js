// What a finding says, and traces at the edges of the format.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MOST_DETAILED } from '../../dist/check/report/collection.js';
import { formatFinding } from '../../dist/check/report/report.js';
import { findingsOf, keysOf, RACE, traceOf } from './traces.js';

test('a finding shows both accesses, the allocation and the wait that would fix it', () => {
  assert.deepEqual(formatFinding(findingsOf(traceOf(RACE))[0]).split('\n'), [
    'read-after-write: a read of "x" is not ordered after an earlier write',
    '  here:       op 2, kernel "consume" on stream "b", reads bytes [8, 24), at race.cu:3',
    '  earlier:    op 1, kernel "produce" on stream "a", writes bytes [0, 64), at race.cu:2',
    '  allocation: 64 bytes of device memory, op 0, alloc on the host, at race.cu:1',
    '  fix:        Record an event on stream "a" after op 1, and make stream "b" wait for it before op 2.',
  ]);
});

test('a race with a replay is fixed after the launch, and one inside it in the capture', () => {
  const [inside, outside] = findingsOf(
    traceOf([
      RACE[0],
      { op: 'begin-capture', stream: 'a', graph: 'g' },
      { op: 'record', stream: 'a', event: 'e' },
      { op: 'wait', stream: 'b', event: 'e' },
      RACE[1],
      RACE[2],
      { op: 'record', stream: 'b', event: 'e' },
      { op: 'wait', stream: 'a', event: 'e' },
      { op: 'end-capture', stream: 'a' },
      { op: 'launch-graph', stream: 'b', graph: 'g' },
      { op: 'host', reads: ['x'] },
    ]),
  );
  assert.deepEqual([inside.op, inside.access.op, inside.access.launch.op, inside.earlier.op], [9, 5, 9, 4]);
  assert.match(inside.fix, /^In the capture, record an event on stream "a" after op 4/);
  assert.equal(outside.fix, 'Make the host sync stream "b" between op 9 and op 10.');
});

test('offsets are exact up to 2^53 - 1', () => {
  const size = Number.MAX_SAFE_INTEGER;
  const [finding, ...rest] = findingsOf(
    traceOf([
      { op: 'alloc', buffer: 'x', bytes: size, device: size },
      { op: 'memset', stream: `default:${size}`, to: { buffer: 'x', offset: 0, bytes: size - 1 } },
      { op: 'memset', stream: 'a', to: { buffer: 'x', offset: size, bytes: 0 } },
      { op: 'sync', device: size },
      { op: 'host', reads: ['x'] },
    ]),
  );
  assert.deepEqual(rest, []);
  assert.match(finding.message, new RegExp(`never written, the first at offset ${size - 1}$`));
});

test("the names of JavaScript's own properties are ordinary names", () => {
  const text = JSON.stringify(traceOf([...RACE, { op: 'wait', stream: 'b', event: 'toString' }]));
  const renamed = text.replace(/"[ax]"/g, '"__proto__"').replaceAll('"b"', '"constructor"');
  assert.deepEqual(keysOf(findingsOf(renamed)), ['2 read-after-write __proto__']);
});

test('control characters in names reach the text escaped', () => {
  const hostile = '\x1b[2J\n\x9b\u202e';
  const ops = [
    { op: 'alloc', buffer: hostile, bytes: 1 },
    { op: 'host', reads: [hostile], name: hostile, at: hostile },
  ];
  const [finding] = findingsOf(traceOf(ops));
  assert.equal(finding.buffer, hostile);
  assert.equal(formatFinding(finding).split('\\u001b[2J\\u000a\\u009b\\u202e').length, 4);
});

test('findings past the detailed ones are still listed', () => {
  const findings = findingsOf(traceOf([RACE[0], ...Array(MOST_DETAILED + 1).fill(RACE[2])]));
  assert.equal(findings.at(-2).access.name, 'consume');
  assert.deepEqual(findings.at(-1), { kind: 'uninitialized-read', buffer: 'x', op: MOST_DETAILED + 1 });
});
