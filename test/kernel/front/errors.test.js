// What the compiler refuses, and what it says.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { KernelError } from '../../../dist/kernel/error.js';
import { generatedKernel, kernel } from '../../../dist/kernel/kernel.js';
import { range } from '../data.js';

const SCHEMA = { n: 'i32', x: 'f32[]' };
const compile = (body) => generatedKernel(SCHEMA, `({ n, x }, t) => { ${body} }`, { name: 'k' });

function refuses(cases) {
  for (const [body, message] of cases)
    assert.throws(() => compile(body), { name: 'KernelError', message }, body.slice(0, 80));
}

test('an error shows the line with a caret, and what to write instead', () => {
  const scale = 2;
  const fn = ({ x }) => {
    x[0] = scale;
  };
  assert.throws(
    () => kernel(SCHEMA, fn, { name: 'scaled' }),
    (error) => {
      const [problem, place, line, caret] = error.message.split('\n');
      assert.ok(error instanceof KernelError);
      assert.match(problem, /"scaled": scale is not defined.*constants/);
      assert.match(place, /errors\.test\.js:\d+:12$/);
      assert.equal(caret.indexOf('^'), line.indexOf('scale'));
      return true;
    },
  );
});

test('JavaScript outside the language', () =>
  refuses([
    ['for (const v of x) {}', /Write for \(let i/],
    ['switch (n) {}', /if and else/],
    ['throw 1;', /t\.assert/],
    ['const f = () => 1;', /helpers/],
    ['const [a, ...rest] = [1, 2];', /no \.\.\. in a pattern/],
    ['x.fill(0);', /no fill/],
    ['x[0] = Math.random();', /no random in Math/],
    ['x[0] = t.constructor;', /no constructor in t/],
    ['x[n / 2] = 1;', /must be an integer.*Math\.floor/],
    ['x[0] = x;', /this is an array/],
    ['x[0] = t.global;', /this is t\.global/],
    ['const a = 1; a = 2;', /is a const/],
    ['x[0] = a; const a = 1;', /before its declaration/],
    ['t.shared("f32", n);', /known at compile time/],
    ['t.array("float", 1);', /Expected a dtype/],
    ['t.atomicOr(x, 0, 1);', /does not work on f32/],
    ['t.bitcast(n, "f64");', /bits of i32 as f64/],
    ['t.assert(n, n);', /string literal/],
    ['Math.sqrt(1, 2);', /takes 1 argument, but is given 2/],
    ['x[0] = ;', /does not parse/],
  ]));

test('barriers that some threads may miss', () =>
  refuses(
    [
      'if (t.local.x < 3) t.barrier();',
      'if (t.global.x >= n) return; t.barrier();',
      'for (let i = t.local.x; i < n; i += 32) t.barrier();',
      'for (let i = 0; i < n; i++) { t.barrier(); if (x[t.lane] > 0) break; }',
      'let a = 0; if (t.warp === 0) a = 1; if (a) t.barrier();',
      'let a = 0, b = 0; while (a < n) { t.barrier(); a += b; b = t.lane; }',
      'const a = [0, 0]; a[t.lane & 1] = 1; a[0] && t.barrier();',
      'if (t.atomicAdd(x, 0, 1) > 0) t.barrier();',
    ].map((body) => [body, /may not reach this barrier/]),
  ));

test('barriers that every thread reaches', () => {
  for (const body of [
    'if (t.block.x >= n) return; t.barrier();',
    'for (let i = 0; i < x[t.block.x]; i++) { t.barrier(); if (t.lane) continue; x[0] = 1; }',
    'for (let i = t.lane; ; i++) if (i > n) break; t.barrier();',
    't.barrier(); if (t.lane) return; x[0] = 1;',
  ]) {
    assert.equal(compile(body).program.needsBlocks, true, body);
  }
});

test('helpers that cannot be inlined', () => {
  const calling = (f) => () => kernel(SCHEMA, ({ n, x }, _, { f }) => x[f(n)], { helpers: { f } });
  const f = (n) => (n > 0 ? f(n - 1) : 0);
  assert.throws(calling(f), /no recursion/);
  assert.throws(calling(Math.abs), /built-in function/);
  assert.throws(
    calling((a, b) => a + b),
    /takes 2 arguments/,
  );
  assert.throws(
    calling(async (a) => a),
    /cannot be async/,
  );
  assert.throws(calling(new Function('a', 'if (a) return 1;')), /without a result/);
});

test('bad definitions', () => {
  assert.throws(() => kernel({ x: 'float[]' }, () => {}), /type of x is "float\[\]"/);
  assert.throws(() => kernel(() => {}), /a schema and then a function/);
  assert.throws(() => kernel(SCHEMA, ({ y }) => y), /no y in the schema. There is: n, x/);
  assert.throws(() => kernel(SCHEMA, () => {}, { constants: { A: null } }), /Constant A/);
  assert.throws(() => kernel(SCHEMA, () => {}, { constants: { A: 2n ** 64n } }), /Constant A.*64 bits/);
  assert.throws(() => generatedKernel(SCHEMA, '() => {}', { name: 'k', lengths: { n: 1 } }), /n is not an array/);
});

test('limits are stated', () => {
  refuses([
    ['t.shared("f32", 8192); t.shared("f32", 4100);', /49168 bytes, and the limit is 49152/],
    ['t.array("f64", 4096);', /32768 bytes, and the limit is 16384/],
    ['t.load(x, 0, 32);', /at most 16/],
    [`x[0] = n${' + n'.repeat(500)};`, /nested more than 400/],
    [`x[0] = ${'('.repeat(50000)}n${')'.repeat(50000)};`, /does not parse/],
    [' '.repeat(1e6), /the limit is 1000000/],
  ]);
  const helpers = Object.fromEntries(range(30, (i) => [`f${i}`, new Function(i ? `f${i - 1}(); f${i - 1}();` : '')]));
  assert.throws(() => kernel(SCHEMA, new Function('f29();'), { helpers }), /over 500000 parts/);
});
