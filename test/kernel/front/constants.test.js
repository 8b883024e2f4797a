// with() never ignores a new value. Bun and minifiers write a captured constant's value into the function's text.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { needs } from '../../support/installed.js';
import { run } from '../run.js';

const SCHEMA = { y: 'i32[]' };
const IGNORED = { name: 'KernelError', message: /never reads the constant MOST.*third parameter/ };
const evaluate = (text) => new Function(`return ${text}`)();

function compile(text, helpers = {}) {
  const functions = Object.fromEntries(Object.entries(helpers).map(([name, it]) => [name, evaluate(it)]));
  return kernel(SCHEMA, evaluate(text), { helpers: functions, constants: { MOST: 6, ON: false } });
}

test('a new value for a constant that the text does not read is refused', () => {
  for (const [text, helpers] of [
    ['({ y }) => { y[0] = 6; }'],
    ['({ y }, t, { MOST }) => { y[0] = 6; }'],
    ['({ y }) => { const MOST = 6; y[0] = MOST; }'],
    ['({ y }, t, { cap }) => { y[0] = cap(9); }', { cap: '(v) => Math.min(v, 6)', uncalled: '(c) => c.MOST' }],
    ['({ y }, t) => { if (ON) y[0] = t.MOST + 6; }'],
  ]) {
    const k = compile(text, helpers);
    assert.throws(() => k.with({ MOST: 8 }), IGNORED, text);
    assert.deepEqual(k.with({ MOST: 6 }).constants, k.constants);
  }
});

test('a constant can be replaced wherever it is read, even in a branch that is ruled out', async () => {
  for (const [text, helpers] of [
    ['({ y }) => { if (ON) y[0] = MOST; }'],
    ['({ y }, t, { ON: a, MOST: b }) => { if (a) y[0] = b; }'],
    ['({ y }, t, c) => { const { MOST } = c; y[0] = c["ON"] ? MOST : 0; }'],
    ['({ y }, t, c) => { if (c.ON) y[0] = c.outer(c); }', { outer: '(t) => t.inner(t)', inner: '(e) => e.MOST' }],
    ['({ y }) => { if (ON) y[0] = cap(9); if (false) absent(); }', { absent: 'Math.abs', cap: '(v) => v && MOST' }],
  ]) {
    const k = compile(text, helpers).with({ MOST: 8 }).with({ ON: true });
    assert.deepEqual((await run(k, { threads: 1 }, { y: 1 })).y, [8], text);
  }
});

test('after esbuild has inlined a constant, only the third parameter can replace it', needs('esbuild'), async () => {
  const { transformSync } = await import('esbuild');
  const source = `function make() {
    const MOST = 6;
    return [({ y }) => { y[0] = MOST; }, ({ y }, t, { MOST }) => { y[0] = MOST; }];
  }`;
  const functions = evaluate(transformSync(source, { minify: true }).code)();
  const [byName, byParameter] = functions.map((fn) => kernel(SCHEMA, fn, { constants: { MOST: 6 } }));
  assert.throws(() => byName.with({ MOST: 8 }), IGNORED);
  assert.deepEqual((await run(byParameter.with({ MOST: 8 }), { threads: 1 }, { y: 1 })).y, [8]);
});
