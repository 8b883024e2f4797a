// What `freshet check` does for CI: allowed kinds, baselines and SARIF.

import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { RACE, traceOf } from '../check/traces.js';
import { folderOf } from '../io/scratch.js';
import { freshet } from './freshet.js';

const SOURCE = 'allocate();\nproduce();\nconsume();\n';
const project = () => folderOf({ 'trace.json': JSON.stringify(traceOf(RACE)), 'race.cu': SOURCE });
const check = (cwd, ...options) => freshet(['check', ...options, 'trace.json'], { cwd });

test('an allowed kind is out of the count and the status, and an unknown one is refused', () => {
  const { status, stdout } = check(project(), '--allow', 'leak,read-after-write', '--json');
  assert.deepEqual([status, JSON.parse(stdout)], [0, { findings: [], count: 0, allowed: 1, ops: 3 }]);
  assert.match(check(project(), '--allow', 'races').stderr, /--allow takes one of double-free/);
});

test('a baseline accepts a finding whose lines have moved, but not a second like it', () => {
  const cwd = project();
  assert.equal(check(cwd, '--write-baseline', 'known.json').status, 0);
  assert.deepEqual(JSON.parse(readFileSync(join(cwd, 'known.json'))), {
    format: 'freshet-baseline',
    version: 1,
    findings: [{ kind: 'read-after-write', places: ['race.cu: consume();', 'race.cu: produce();'] }],
  });
  writeFileSync(join(cwd, 'race.cu'), `${SOURCE}  consume();\n`);
  const moved = { ...RACE[2], at: 'race.cu:4' };
  writeFileSync(join(cwd, 'trace.json'), JSON.stringify(traceOf([RACE[0], RACE[1], moved, moved, RACE[2]])));
  const { status, stdout } = check(cwd, '--baseline', 'known.json');
  assert.equal(status, 1);
  assert.match(stdout, /race\.cu:3.*1 finding in 5 ops, besides 2 in the baseline/s);
});

test('a newer baseline, or another file in the place of an output, is refused', () => {
  const cwd = project();
  writeFileSync(join(cwd, 'newer.json'), '{"format": "freshet-baseline", "version": 2}');
  assert.match(check(cwd, '--baseline', 'newer.json').stderr, /its version is not 1/);
  assert.match(check(cwd, '--sarif', 'race.cu').stderr, /is not SARIF/);
});

test('SARIF has the kind and both lines', () => {
  const cwd = project();
  assert.equal(check(cwd, '--sarif', 'out.sarif').status, 1);
  const { version, runs } = JSON.parse(readFileSync(join(cwd, 'out.sarif')));
  const [{ ruleId, locations, relatedLocations }] = runs[0].results;
  const lines = [...locations, ...relatedLocations].map(({ physicalLocation }) => physicalLocation.region.startLine);
  assert.deepEqual([version, ruleId, lines], ['2.1.0', 'read-after-write', [3, 2, 1]]);
});
