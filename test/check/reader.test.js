// Trace files as people save them, and each way in which one can be malformed.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { MOST_REPLAYED_STEPS, MOST_STREAMS } from '../../dist/check/check-trace.js';
import { readTrace } from '../../dist/check/trace/reader.js';
import { seeded } from '../io/scratch.js';
import { findingsOf, keysOf, RACE, traceOf } from './traces.js';

const TEXT = JSON.stringify(traceOf(RACE), undefined, 2).replaceAll('"x"', '"größe"');
const SAVED = {
  'a byte-order mark': `\ufeff${TEXT}`,
  CRLF: TEXT.replaceAll('\n', '\r\n'),
  'UTF-16': Buffer.from(`\ufeff${TEXT}`, 'utf16le'),
  'big-endian UTF-16': Buffer.from(`\ufeff${TEXT}`, 'utf16le').swap16(),
  'Windows-1252': Buffer.from(TEXT, 'latin1'),
  'fields in another order': JSON.stringify(Object.fromEntries(Object.entries(JSON.parse(TEXT)).reverse())),
  'escapes and exponents': TEXT.replace('"ops"', '"\\u006fps"').replace('64', '6.4e1'),
};
for (const [how, file] of Object.entries(SAVED)) {
  test(`reads ${how}`, () => assert.deepEqual(keysOf(findingsOf(file)), ['2 read-after-write größe']));
}

const begin = { op: 'begin-capture', stream: 'a', graph: 'g' };
const end = { op: 'end-capture', stream: 'a' };
const launch = { op: 'launch-graph', stream: 'a', graph: 'g' };
const alloc = { op: 'alloc', buffer: 'y', bytes: 1 };
const reads = (range) => ({ op: 'kernel', stream: 'a', reads: ['x', range] });

/** The field at fault, and ops of which the last is malformed. Buffer x has 64 bytes. */
const MALFORMED = [
  [undefined, null],
  ['op', {}],
  ['op', { op: 'constructor' }],
  ['stream', { op: 'kernel' }],
  ['stream', { op: 'kernel', stream: 'toString' }],
  ['stream', { op: 'kernel', stream: 'default:0' }],
  ['stream', { op: 'kernel', stream: 'default:01' }],
  ['accumulates', { op: 'host', accumulates: [] }],
  ['at', { op: 'host', at: 12 }],
  ['reads', { op: 'host', reads: 'x' }],
  ['writes', { op: 'host', writes: null }],
  ['event', { op: 'record', stream: 'a', event: '' }],
  ['bytes', { ...alloc, bytes: -1 }],
  ['bytes', { ...alloc, bytes: 1.5 }],
  ['bytes', { ...alloc, bytes: '1' }],
  ['bytes', { ...alloc, bytes: 2 ** 53 }],
  ['memory', { ...alloc, memory: 'managed' }],
  ['device', { ...alloc, device: 0, stream: 'a' }],
  ['stream', { ...alloc, memory: 'pinned', stream: 'a' }],
  ['stream', { ...alloc, memory: 'pageable' }, { op: 'free', buffer: 'y', stream: 'a' }],
  ['buffer', alloc, { op: 'free', buffer: 'y' }, alloc],
  ['buffer', { op: 'free', buffer: 'y' }],
  ['stream', { op: 'sync' }],
  ['device', { op: 'sync', event: 'e', device: 0 }],
  ['reads[1]', reads('y')],
  ['reads[1]', reads(7)],
  ['reads[1]', reads({ buffer: 'x', offset: 1, bytes: 64 })],
  ['reads[1]', reads({ buffer: 'x', offset: 65, bytes: 0 })],
  ['reads[1].offset', reads({ buffer: 'x', bytes: 1 })],
  ['reads[1].size', reads({ buffer: 'x', offset: 0, bytes: 1, size: 1 })],
  ['to', alloc, { op: 'copy', stream: 'a', from: 'x', to: 'y' }],
  ['sync', { op: 'copy', stream: 'a', from: 'x', to: 'x', sync: 1 }],
  ['stream', { ...begin, stream: 'default' }],
  ['stream', begin, { ...begin, stream: 'b', graph: 'h' }],
  ['graph', begin, end, begin],
  ['stream', end],
  ['stream', begin, { ...end, stream: 'b' }],
  ['graph', launch],
  ['graph', begin, { ...launch, stream: 'b' }],
  ['stream', begin, end, { ...begin, graph: 'h' }, launch],
];
for (const [field, ...ops] of MALFORMED) {
  test(`refuses ${JSON.stringify(ops)}`, () => {
    assert.throws(() => findingsOf(traceOf([RACE[0], ...ops])), { name: 'TraceError', op: ops.length, field });
  });
}

test('refuses a bad outer field, and names it', () => {
  const cases = [
    ['version', { version: 2 }],
    ['version', { version: undefined }],
    ['streams', { streams: [] }],
    ['streams', { streams: undefined }],
    ['streams', { streams: { '': { kind: 'blocking' } } }],
    ['streams.a.kind', { streams: { a: {} } }],
    ['streams.a.device', { streams: { a: { kind: 'blocking', device: -1 } } }],
    ['streams.default:2', { streams: { 'default:2': { kind: 'blocking' } } }],
    ['ops', { ops: {} }],
    ['ops', { ops: undefined }],
    ['extra', { extra: 1 }],
  ];
  for (const [field, change] of cases) {
    assert.throws(() => findingsOf({ ...traceOf([]), ...change }), { name: 'TraceError', field });
  }
});

test('a syntax error says where it is', () => {
  assert.throws(
    () => findingsOf('{"ops": [\r\n  {"op": "host"},\r\n]}'),
    /op 1: .* line 3, column 1: expected a value/,
  );
  assert.throws(() => findingsOf(TEXT.slice(0, -30)), /the file ends/);
  assert.throws(() => findingsOf(''), /line 1, column 1/);
  assert.throws(() => findingsOf(`{"about": ${'['.repeat(100_000)}`), /levels of nesting/);
});

test("the reader's idea of syntax is that of JSON.parse", () => {
  const { below, pick } = seeded(1);
  const sample = '[{"a\\n\\u00e9": -10.5e+3, "b": [true, false, null, 0]}, "", {}, []]';
  const accepts = (read) => {
    try {
      return Boolean(read());
    } catch (error) {
      if (error.name !== 'TraceError' && error.name !== 'SyntaxError') throw error;
      return false;
    }
  };
  for (let round = 0; round < 3000; round++) {
    const at = below(sample.length);
    const about = sample.slice(0, at) + pick(['', ...'{}[]",:\\0-+.eEu \n\t']) + sample.slice(at + below(2));
    const text = `{"version": 1, "streams": {}, "ops": [], "about": ${about}}`;
    assert.equal(
      accepts(() => readTrace(Buffer.from(text))),
      accepts(() => JSON.parse(text)),
      text,
    );
  }
});

test('a long trace gives the ops that JSON.parse does, whatever its strings hold and however it is laid out', () => {
  const { below, pick } = seeded(2);
  const names = ['step', '},{"op":"host"},{"op', '}, {', 'größe 🌊', '\\'];
  const range = () => ({ buffer: pick(names), offset: below(9), bytes: 1 });
  const ops = Array.from({ length: 6000 }, () =>
    pick([
      { op: 'host', name: pick(names), reads: [range(), range()] },
      { buffer: pick(names), op: 'free' },
      { at: pick(names), reads: [{ other: 1 }, { other: 2 }, { other: 3 }] },
      pick(names),
    ]),
  );
  const about = ops.slice(0, 2000);
  for (const trace of [
    { version: 1, streams: {}, ops, about },
    { about, ops, streams: {}, version: 1 },
  ]) {
    for (const indent of [0, 2]) {
      const seen = [];
      readTrace(Buffer.from(JSON.stringify(trace, undefined, indent))).forEachOp((op) => seen.push(op));
      assert.deepEqual(seen, ops);
    }
  }
});

test('a mistake far into a trace is found at its op, line and column', () => {
  const lines = Array(9000).fill('{"op": "host", "name": "größe"},');
  const place = (line, end = '{"op": "host"}]}') =>
    findingsOf(['{"version": 1, "streams": {}, "ops": [', ...lines.with(8000, line), end].join('\r\n'));
  for (const [line, column, wanted] of [
    ['{"op": "host" "name": "a"},', 15, "','"],
    ['{"op": "host", "name": nope},', 24, 'a value'],
    ['{"op": "host", "name": "é\\q"},', 26, "the string's closing quote"],
    ['{"op": "host", "name": "a},', 28, "the string's closing quote"],
    ['{"op": "host",},', 15, 'an object key'],
  ]) {
    assert.throws(() => place(line), { op: 8000, message: RegExp(`line 8002, column ${column}: expected ${wanted}`) });
  }
  assert.throws(() => place(lines[0], '{"op": "ho'), /op 9000: .* line 9002, column 11: .* cut short/);
  assert.throws(() => place(lines[0], '{"op": "host"}]} {}'), /column 18: expected the end of the file/);
  assert.throws(() => place(lines[0], '{"op": "host"}], "ops": []}'), /"ops": it is given twice/);
  assert.throws(() => place(lines[0], '{"op": "host"}], "extra": 1}'), { field: 'extra' });
});

test('refuses too many streams, and too many replayed steps', () => {
  const streams = Array.from({ length: MOST_STREAMS + 1 }, (_, index) => [`s${index}`, { kind: 'blocking' }]);
  assert.throws(() => findingsOf(traceOf([], Object.fromEntries(streams))), /limit of 16,384 streams/);
  const side = Math.sqrt(MOST_REPLAYED_STEPS);
  const ops = [RACE[0], begin, ...Array(side).fill(RACE[1]), end, ...Array(side + 1).fill(launch)];
  assert.throws(() => findingsOf(traceOf(ops)), { op: ops.length - 1, message: /replay more than the limit/ });
});
