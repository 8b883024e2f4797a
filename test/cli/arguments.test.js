// The options that every command parses alike.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { parseArguments } from '../../dist/cli/arguments.js';

const parse = (...args) => parseArguments(args, { out: 'string', stop: 'strings', json: 'boolean' });

test('a value may start with one dash, and anything may follow two', () => {
  const { flags, operands } = parse('--stop', '- item', '--stop=--', '--out', '-1', 'a', '--', '--out', '-b');
  assert.deepEqual([{ ...flags }, operands], [{ stop: ['- item', '--'], out: '-1' }, ['a', '--out', '-b']]);
});

test('a mistake names its option', () => {
  for (const [args, message] of [
    [['--outt=1'], 'There is no option "--outt". The options are --out, --stop, --json.'],
    [['-x'], 'There is no option "-x". The options are --out, --stop, --json.'],
    [['--json=1'], '--json takes no value.'],
    [['--out'], '--out needs a value.'],
    [['--out', '--json'], '--out needs a value.'],
    [['--stop', 'a', '--stop', ''], '--stop needs a value.'],
  ]) {
    assert.throws(() => parse(...args), { name: 'UsageError', message });
  }
});
