// Help, the version, `doctor`, and the progress bar.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { ProgressBar } from '../../dist/cli/progress.js';
import { freshet, NO_GPU } from './freshet.js';

const read = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');

test("--version is the package's", () => {
  assert.equal(freshet(['--version']).stdout.trim(), JSON.parse(read('package.json')).version);
});

test('every command in --help has help of its own, and a section in the docs', () => {
  const names = [...freshet(['--help']).stdout.matchAll(/^ {2}(\w+)/gm)].map((match) => match[1]);
  assert.ok(names.includes('train'));
  for (const name of names) {
    const { status, stdout } = freshet([name, '--help']);
    assert.equal(status, 0);
    assert.match(stdout, new RegExp(`^Usage: freshet ${name}`));
    assert.match(read('docs/cli.md'), new RegExp(`^## freshet ${name}`, 'm'));
  }
});

test('a missing or unknown command is a usage error', () => {
  assert.equal(freshet([]).status, 2);
  const { status, stderr } = freshet(['constructor']);
  assert.equal(status, 2);
  assert.match(stderr, /no command "constructor".*train/);
});

test('doctor says that the CPU device serves, and how to install what is missing', () => {
  const { devices, libraries } = JSON.parse(freshet(['doctor', '--json'], { env: NO_GPU }).stdout);
  const { status, stdout } = freshet(['doctor'], { env: NO_GPU });
  assert.equal(status, 0);
  assert.deepEqual(new Set(devices.map((device) => device.kind)), new Set(['cpu']));
  assert.match(stdout, /No GPU found, so the CPU device serves/);
  assert.match(stdout, /HIP back end has not been run on an AMD card/);
  assert.ok(libraries.length > 0);
  for (const { path, install } of libraries) assert.ok(stdout.includes(path ?? install), stdout);
});

function drawn(output) {
  let text = '';
  const write = (part) => {
    text += part;
  };
  const bar = new ProgressBar({ ...output, write });
  bar.update(0.5, 'half');
  bar.update(1, 'a text that is too long for this terminal');
  bar.end();
  return text;
}

test('progress is a bar that fits the terminal, and plain lines elsewhere', () => {
  process.env.TERM = 'xterm';
  assert.equal(drawn({ isTTY: true, columns: 22 }), '\r█████░░░░░  50%  half\x1b[K\r 100%  a text that is\x1b[K\n');
  assert.equal(drawn({}), ' 50%  half\n100%  a text that is too long for this terminal\n');
});
