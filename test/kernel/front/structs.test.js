// Objects and lists mean what they mean in JavaScript, or the kernel is refused.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { KernelError } from 'freshet';
import { sweep } from '../../support/random.js';
import { range, seeded } from '../data.js';
import { info, run } from '../run.js';
import { agrees, kernelOf } from './like-javascript.js';

const SCHEMA = { y: 'i32[]' };
const helpers = {
  itself: (it) => it,
  either(first, a, b) {
    if (first) return a;
    return b;
  },
  bump(s) {
    s.n += 100;
    return s.n;
  },
  raise(v) {
    v[0] += 100;
  },
  renew(s, v) {
    const old = s.v;
    s.v = [v[1], old[0]];
    return old[1] + v[0];
  },
  wrap: (v, n) => ({ n, v }),
  pair: (a, b) => [{ n: a }, b],
  total: ({ a, b = 5, c: [d, e] }) => a + b + d + e,
};

test('fields are read, assigned, shared, spread and destructured', () =>
  agrees(
    SCHEMA,
    `{ const p = { n: 1, v: [2, 3] }, q = p; q.n++; bump(p); raise(q.v); y[0] = q.n + p.v[0]; }
     { const p = { n: 1 }; y[1] = p.n + bump(p) + p.n; }
     { const p = { n: 1, m: 2 }, q = { ...p, m: 7 }; q.n = 9; y[2] = p.n * 100 + q.n * 10 + q.m; }
     { let best = { n: -1, at: { i: 0 } };
       for (let i = 0; i < 6; i++) { const it = { at: { i }, n: 0 }; it.n = (i * 5) % 7; if (it.n > best.n) best = it; }
       y[3] = best.at.i; }
     { const v = [1, 2]; let ray = { from: v, n: 0 }; const old = ray.from;
       ray.from = [5, 6]; raise(ray.from); y[4] = v[0] + old[1] + ray.from[0]; ray = { n: 1, from: v }; }
     { let a = 1, b = 2; const p = { n: 3 }; [a, b] = [b, a]; ({ n: y[6], m: p.n } = { n: a, m: b }); y[5] = p.n; }
     { const [{ n }, v] = pair(4, [5, 6]); y[7] = n + total({ c: v, a: 1 }) + Math.max(...v, ...[1]); }
     { const corners = [[1, 2], [3, 4], [5, 6]];
       for (let i = 0; i < corners.length; i++) corners[i] = [corners[i][1], corners[(i + 1) % 3][0]];
       y[8] = corners[2][1] * 10 + corners[1][0]; }
     { const view = { data: y, at: 9 }; let cursor = view; cursor = { data: y, at: cursor.at + 1 }; view.data[view.at] = cursor.at; }
     { const p = { n: 0, v: [1, 2] }; y[10] = renew(p, p.v) * 10 + p.v[0]; }
     { const p = y[0] > 0 ? { n: 1, v: [2, 3] } : wrap([4, 5], 6); y[11] = p.n + p.v[1]; }`,
    { y: 12 },
    { helpers },
  ));

test('each field has its own type and precision, and an option stays a constant', async () => {
  const { compiled } = kernelOf(
    { x: 'f32[]', y: 'f64[]' },
    `let s = { at: 0, sum: 0, time: 0 };
     for (; s.at < x.length; s.at++) { s.sum += x[s.at]; s = { ...s, time: s.time + 0.1 }; }
     const scratch = make(t, { dtype: 'u8', size: 2 });
     scratch[1] = 257;
     let i = 0, f = 0.5; [i, f] = [i + 1, f * 3];
     y[0] = s.sum; y[1] = s.time; y[2] = scratch[i] + f;`,
    { helpers: { make: (t, { dtype, size }) => t.array(dtype, size) } },
  );
  const { y } = await run(compiled, { threads: 1 }, { x: [2 ** 24, 1, 1], y: 3 });
  assert.deepEqual(y, [2 ** 24, 0.1 + 0.1 + 0.1, 2.5]);
});

test('mistakes are refused, and a bad subscript of a list is a fault', async () => {
  for (const [text, message] of [
    ['const p = { n: 1 }; p.m = 2;', /no m in this object. There is: n/],
    ['let p = { n: 1 }; p = { m: 2 };', /\{ n \} in one place and \{ m \} in another/],
    ['const p = { n: 1 }; p.n = [1, 2];', /field n is a number or a boolean in one place and an array/],
    ['let p = { a: y }; p = { a: t.shared("i32", 4) };', /field a .* cannot be chosen at run time/],
    ['const p = { n: 1 }; y[0] = p[y[1]];', /Expected an array, but this is an object/],
    ['const p = { n: 1 }; y[0] = p === p;', /this is an object/],
    ['const p = { f() {} };', /cannot define functions/],
    ['y[0] = t.dot([[1, 2], [3, 4]], [1, 2]);', /t\.matrix/],
    ['const p = { n: 1 }; let q = p; q.n = 2; y[0] = p.n; q = p;', /shares an object.*\{ \.\.\.it \}/],
    ['const p = { v: [1, 2] }; let q = p; q.v = [3, 4]; y[0] = p.v[0]; q = p;', /shares an object/],
    ['let p = { n: 1 }; y[0] = either(y[0], p, (p = { n: 2 })).n;', /statement of its own/],
  ]) {
    assert.throws(() => kernelOf(SCHEMA, text, { helpers }), { name: 'KernelError', message }, text);
  }
  const { compiled } = kernelOf(SCHEMA, 'y[0] = [{ n: 1 }, { n: 2 }][y[0]].n;');
  await assert.rejects(run(compiled, { threads: 1 }, { y: [2] }), { name: 'DeviceFault', index: 2, bound: 2 });
});

/** A program over vectors, structs `{ n, v }` that hold one, and outer structs `{ s, w }` that hold both. */
function randomProgram(random) {
  let count = 0;
  const flag = () => `((i >> ${random.below(3)}) & 1)`;
  const block = (depth, outer, inLoop) => {
    const names = structuredClone(outer);
    const place = (kind) => {
      const inside = {
        vector: [() => `${place('struct')}.v`, () => `${place('outer')}.w`],
        struct: [() => `${place('outer')}.s`],
      };
      return random.below(2) && inside[kind] ? random.pick(inside[kind])() : random.pick(names[kind]);
    };
    const fresh = {
      vector: () => `[${++count}, ${place('vector')}[0]]`,
      struct: () =>
        random.pick([
          `{ n: ${++count}, v: ${value('vector')} }`,
          `{ ...${place('struct')} }`,
          `wrap(${place('vector')}, i)`,
        ]),
      outer: () => `{ s: ${value('struct')}, w: ${value('vector')} }`,
    };
    const value = (kind) =>
      random.pick([
        ...range(3, () => fresh[kind]),
        ...range(3, () => () => place(kind)),
        () => `itself(${place(kind)})`,
        () => `either(${flag()}, ${place(kind)}, ${fresh[kind]()})`,
        () => `(${flag()} ? ${place(kind)} : ${place(kind)})`,
        () => `[${place(kind)}, ${place(kind)}][${flag()}]`,
      ])();
    const observe = (text) => `sum = sum * 3 + ${text} | 0;`;
    const statement = () => {
      const kind = random.pick(['vector', 'struct', 'struct', 'outer']);
      const choices = [
        () => `${{ vector: 'u', struct: random.pick(['p', 'q']), outer: 'o' }[kind]} = ${value(kind)};`,
        () => `${place('struct')}.v = ${value('vector')};`,
        () => `${place('outer')}.s = ${value('struct')};`,
        () => random.pick([`${place('struct')}.n += ${++count};`, `${place('vector')}[1] = ${++count};`]),
        () => random.pick([`bump(${value('struct')});`, `raise(${value('vector')});`]),
        () => observe(`renew(${place('struct')}, ${place('vector')})`),
        () => observe(`${place('struct')}.n`),
        () => observe(`${place('vector')}[${random.below(2)}]`),
        () => {
          const text = `const c${count + 1000} = ${value(kind)};`;
          names[kind].push(text.split(' ')[1]);
          count++;
          return text;
        },
      ];
      if (inLoop) choices.push(() => `if (${flag()}) ${random.pick(['break', 'continue'])};`);
      if (depth > 0) choices.push(() => `if (${flag()}) ${block(depth - 1, names, inLoop)}`);
      if (depth > 0) choices.push(() => `for (let k = 0; k < 3; k++) ${block(depth - 1, names, true)}`);
      return random.pick(choices)();
    };
    const last = () =>
      observe(random.pick([`${place('struct')}.n`, `${place('vector')}[0] + 5 * ${place('vector')}[1]`]));
    return `{ ${range(2 + depth, statement).join('\n')} ${last()} ${last()} }`;
  };
  return `const i = t.global.x, c = { n: 1, v: [2, 3] };
    let u = [4, 5], p = { n: 6, v: [7, 8] }, q = { n: 9, v: [10, 11] }, o = { s: { n: 12, v: [13, 14] }, w: [15, 16] }, sum = 0;
    ${block(2, { vector: ['u'], struct: ['c', 'p', 'q'], outer: ['o'] }, false)}
    y[i] = sum;`;
}

test('random programs give the results of JavaScript, or are refused', async () => {
  const programs = info.kind === 'cpu' ? sweep(400) : 20;
  let refused = 0;
  for (let seed = 0; seed < programs; seed++) {
    await agrees(SCHEMA, randomProgram(seeded(seed)), { y: 8 }, { threads: 8, helpers }).catch((error) => {
      if (!(error instanceof KernelError && /this shares|statement of its own/.test(error.message))) throw error;
      refused++;
    });
  }
  assert.ok(refused < programs * 0.6, `${refused} of ${programs} were refused`);
});
