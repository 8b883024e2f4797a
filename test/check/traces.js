// Builds and checks small traces for tests.

import { checkTrace } from '../../dist/check/check-trace.js';

export function traceOf(ops, streams = { a: { kind: 'nonblocking' }, b: { kind: 'nonblocking' } }) {
  return { version: 1, streams, ops };
}

/** Takes a trace, its text or its bytes. */
export function findingsOf(trace) {
  const isFile = typeof trace === 'string' || Buffer.isBuffer(trace);
  return checkTrace(Buffer.from(isFile ? trace : JSON.stringify(trace))).collection.findings;
}

/** In a form that compares as a set. */
export function keysOf(findings) {
  return findings.map(({ kind, buffer, op }) => `${op} ${kind} ${buffer}`).sort();
}

/** Op 2 reads what op 1 writes, with no wait between. */
export const RACE = [
  { op: 'alloc', buffer: 'x', bytes: 64, at: 'race.cu:1' },
  { op: 'kernel', stream: 'a', name: 'produce', writes: ['x'], at: 'race.cu:2' },
  { op: 'kernel', stream: 'b', name: 'consume', reads: [{ buffer: 'x', offset: 8, bytes: 16 }], at: 'race.cu:3' },
];
