// Vectors are shared between names as JavaScript's arrays are, or the kernel is refused.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { KernelError } from 'freshet';
import { sweep } from '../../support/random.js';
import { range, seeded } from '../data.js';
import { info, run } from '../run.js';
import { agrees, kernelOf } from './like-javascript.js';

const SCHEMA = { y: 'i32[]' };
const helpers = {
  raise(v) {
    const same = v;
    same[0] += 100;
  },
  itself: (v) => v,
  either(first, a, b) {
    if (first) return a;
    return b;
  },
  turned(v) {
    v = [v[1], v[0]];
    v[0]++;
    return v;
  },
  raiseAndDrop(v) {
    v[0] += 100;
    v = [0, 0];
  },
};

test('a write reaches every name that JavaScript would show it under', () =>
  agrees(
    SCHEMA,
    `{ let a = [1, 2]; raise(a); y[0] = a[0]; a = [0, 0]; raise(itself(a)); y[1] = a[0]; }
     { const a = [1, 2], b = a; b[0] = 7; y[2] = a[0]; itself(a)[1] = 8; y[3] = b[1]; }
     { const a = [1, 2], b = turned(a); y[4] = a[0] * 10 + b[0]; }
     { let a = [1, 2]; const old = a; a = [3, 4]; a[0] = 5; y[5] = old[0] * 10 + a[0]; }
     { let now = [1, 2], next = [0, 0];
       for (let i = 0; i < 5; i++) {
         next[0] = now[1]; next[1] = now[0] + now[1];
         const spare = now; now = next; next = spare;
       }
       y[6] = now[1]; }
     { let best = [0, 0];
       for (let i = 0; i < 5; i++) { const v = [i, 0]; v[1] = i % 3; if (v[1] > best[1]) best = v; }
       y[7] = best[0]; }`,
    { y: 8 },
    { helpers },
  ));

test('a copy that a write would expose is refused, and t.vector asks for one', async () => {
  for (const text of [
    'let a = [1, 2]; const b = a; b[0] = 7; y[0] = a[0]; a = [0, 0];',
    'const a = [1, 2]; let b = a; a.x++; y[0] = b[0]; b = [0, 0];',
    'const a = [1, 2]; let b = [0, 0]; if (y[0]) b = a; raise(b); t.store(y, 0, a);',
    'const a = [1, 2], b = [3, 4]; either(y[0], a, b)[0] = 7; y[0] = b[0];',
    'const a = [1, 2]; raiseAndDrop(a); y[0] = a[0];',
    'const v = [0, 0]; let best = [0, 0]; for (let i = 0; i < 3; i++) { v[0] = i; if (y[i]) best = v; } y[0] = best[0];',
    'const v = [0, 0]; let last = [0, 0]; while (last[0] < 3) { last = v; v[0]++; }',
    'const a = t.tile(), h = t.shared("f16", 256); let b = a; t.mma(b, h, 0, 16, h, 0, 16); y[0] = a[0]; b = t.tile();',
  ]) {
    assert.throws(() => kernelOf(SCHEMA, text, { helpers }), { name: 'KernelError', message: /t\.vector\(/ }, text);
  }
  for (const text of ['let a = [1, 2]; y[0] = t.dot(a, (a = [3, 4]));', 'let a = [1, 2]; a[0] = (a = [3, 4])[1];']) {
    assert.throws(() => kernelOf(SCHEMA, text), { name: 'KernelError', message: /statement of its own/ }, text);
  }
  const { compiled } = kernelOf(SCHEMA, 'let a = [1, 2]; const b = t.vector(a); b[0] = 7; y[0] = a[0]; a = b;');
  assert.deepEqual((await run(compiled, { threads: 1 }, { y: 1 })).y, [1]);
});

function randomProgram(random) {
  let count = 0;
  const block = (depth, outer, inLoop) => {
    const names = [...outer];
    const fresh = () => `[${++count}, ${random.pick(names)}[0]]`;
    const flag = () => `(i >> ${random.below(3)}) & 1`;
    const vector = () => {
      const name = random.pick(names);
      const others = [`itself(${name})`, `either(${flag()}, ${name}, ${fresh()})`, `turned(${name})`];
      return random.pick([name, name, fresh(), fresh(), ...others]);
    };
    const statement = () => {
      const choice = random.below(depth > 0 ? 9 : 7);
      if (choice < 2) return `${random.pick(['p', 'q'])} = ${vector()};`;
      if (choice === 2) return `${random.pick(names)}[${random.below(2)}] += ${++count};`;
      if (choice === 3) return `${random.pick(['raise', 'raise', 'raiseAndDrop'])}(${vector()});`;
      if (choice === 4) return `sum = sum * 3 + ${random.pick(names)}[${random.below(2)}] | 0;`;
      if (choice === 5 && inLoop) return `if (${flag()}) ${random.pick(['break', 'continue'])};`;
      if (choice === 7) return `if (${flag()}) ${block(depth - 1, names, inLoop)}`;
      if (choice === 8) return `for (let k = 0; k < 3; k++) ${block(depth - 1, names, true)}`;
      const text = `const v${count + 1000} = ${vector()};`;
      names.push(text.split(' ')[1]);
      count++;
      return text;
    };
    return `{ ${range(2 + depth, statement).join(' ')} }`;
  };
  return `const i = t.global.x, c = [1, 2]; let p = [3, 4], q = [5, 6], sum = 0; ${block(2, ['c', 'p', 'q'], false)}
    y[i] = sum + c[0] + 5 * p[0] + 7 * q[1];`;
}

test('random programs give the results of JavaScript, or are refused', async () => {
  const programs = info.kind === 'cpu' ? sweep(200) : 40;
  let refused = 0;
  for (let seed = 0; seed < programs; seed++) {
    await agrees(SCHEMA, randomProgram(seeded(seed)), { y: 8 }, { threads: 8, helpers }).catch((error) => {
      if (!(error instanceof KernelError && /shares a vector/.test(error.message))) throw error;
      refused++;
    });
  }
  assert.ok(refused < programs * 0.6, `${refused} of ${programs} were refused`);
});
