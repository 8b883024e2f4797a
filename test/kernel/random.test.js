// Random kernels against an evaluation in BigInt that shares no code with the compiler.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { generatedKernel } from '../../dist/kernel/kernel.js';
import { buildCpuKernel } from '../../dist/kernel/print/js/run.js';
import { range, seeded } from './data.js';
import { run } from './run.js';

const THREADS = 16;
const PROGRAMS = 12;
const BITS = { i32: 32, u32: 32, i64: 64, u64: 64 };

function floorDivide(a, b) {
  return (a - (((a % b) + b) % b)) / b;
}

/** Each is its text and its exact result, before wrapping. */
const OPERATIONS = [
  ['(A + B)', (a, b) => a + b],
  ['(A - B)', (a, b) => a - b],
  ['(A * B)', (a, b) => a * b],
  ['(A % B)', (a, b) => (b ? a % b : 0n)],
  ['Math.trunc(A / B)', (a, b) => (b ? a / b : 0n)],
  ['Math.floor(A / B)', (a, b) => (b ? floorDivide(a, b) : 0n)],
  ['Math.ceil(A / B)', (a, b) => (b ? -floorDivide(-a, b) : 0n)],
  ['(A & B)', (a, b) => a & b],
  ['(A | B)', (a, b) => a | b],
  ['(A ^ ~B)', (a, b) => a ^ ~b],
  ['(A << B)', (a, b, bits) => a << (b & (bits - 1n))],
  ['(A >> B)', (a, b, bits) => a >> (b & (bits - 1n))],
  ['Math.min(A, B)', (a, b) => (a - b < 0n ? a : b)],
  ['Math.max(A, B)', (a, b) => (a - b > 0n ? a : b)],
  ['(Math.abs(A) - B)', (a, b) => (a < 0n ? -a : a) - b],
  ['(-A + Math.sign(B))', (a, b) => -a + BigInt(b > 0n) - BigInt(b < 0n)],
];

const COMPARISONS = [
  ['<', (a, b) => a < b],
  ['<=', (a, b) => a <= b],
  ['>', (a, b) => a > b],
  ['===', (a, b) => a === b],
  ['!==', (a, b) => a !== b],
];

/** Makes text together with a function that evaluates it on a state `{ a, b, c, ..., table, misses }`. */
function generator(random, dtype, withTable) {
  const bits = BITS[dtype];
  const wrap = (value) => (dtype[0] === 'i' ? BigInt.asIntN(bits, value) : BigInt.asUintN(bits, value));
  const number = () => {
    const edge = 2n ** BigInt(bits - 1);
    const any = (BigInt(random.next()) << 32n) + BigInt(random.next());
    return wrap(random.below(3) ? BigInt(random.below(12) - 2) : random.pick([edge, edge - 1n, -1n, any]));
  };
  const constant = (value = number()) => [`t.${dtype}(${value}n)`, () => value];
  const variable = (name) => [name, (s) => s[name]];
  const names = ['a', 'b', 'c'];

  const expression = (depth) => {
    if (depth === 0) return random.below(3) ? variable(random.pick(names)) : constant();
    const [[left, a], [right, b]] = [expression(depth - 1), expression(random.below(depth))];
    if (withTable && random.below(3) === 0) {
      const read = (s) => {
        const value = s.table[a(s)];
        s.misses += value === undefined ? 1 : 0;
        return value ?? 0n;
      };
      return [`table[${left}]`, read];
    }
    if (random.below(8) === 0) {
      const [text, holds] = condition(depth - 1);
      return [`(${text} ? ${left} : ${right})`, (s) => (holds(s) ? a(s) : b(s))];
    }
    if (random.below(16) === 0) return [`(${left} || ${right})`, (s) => a(s) || b(s)];
    const [form, apply] = random.pick(OPERATIONS);
    return [
      form.replace(/\b[AB]\b/g, (it) => (it === 'A' ? left : right)),
      (s) => wrap(apply(a(s), b(s), BigInt(bits))),
    ];
  };

  const condition = (depth) => {
    if (depth > 0 && random.below(2)) {
      const [[left, a], [right, b]] = [condition(depth - 1), condition(depth - 1)];
      return random.below(2)
        ? [`(${left} && ${right})`, (s) => a(s) && b(s)]
        : [`!(${left} || ${right})`, (s) => !(a(s) || b(s))];
    }
    const [[left, a], [right, b]] = [expression(random.below(2)), random.below(2) ? constant() : expression(0)];
    const [symbol, compare] = random.pick(COMPARISONS);
    return [`${left} ${symbol} ${right}`, (s) => compare(a(s), b(s))];
  };

  /** A statement's function returns 'break' or 'continue' if it jumps. */
  const statement = (depth, inLoop) => {
    const choice = depth === 0 ? 0 : random.below(5);
    if (choice < 2) {
      const name = random.pick(['a', 'b', 'c']);
      const [text, value] = expression(1 + random.below(2));
      return [`${name} = ${text};`, (s) => void Object.assign(s, { [name]: value(s) })];
    }
    if (choice === 2) {
      const counter = `k${depth}`;
      const [first, last] = [BigInt(random.below(3)), BigInt(3 + random.below(7))];
      names.push(counter);
      const [text, body] = block(depth - 1, true);
      names.pop();
      const loop = (s) => {
        for (s[counter] = first; s[counter] < last; s[counter]++) if (body(s) === 'break') break;
      };
      return [`for (let ${counter} = t.${dtype}(${first}); ${counter} < ${last}; ${counter}++) ${text}`, loop];
    }
    const [text, holds] = condition(2);
    if (inLoop && choice === 3) {
      const jump = random.pick(['break', 'continue']);
      return [`if (${text}) ${jump};`, (s) => (holds(s) ? jump : undefined)];
    }
    const [[yesText, yes], [noText, no]] = [block(depth - 1, inLoop), block(depth - 1, inLoop)];
    return [`if (${text}) ${yesText} else ${noText}`, (s) => (holds(s) ? yes(s) : no(s))];
  };

  const block = (depth, inLoop) => {
    const parts = range(1 + random.below(3), () => statement(depth, inLoop));
    return [
      `{ ${parts.map(([text]) => text).join(' ')} }`,
      (s) => parts.reduce((jump, [, step]) => jump ?? step(s), undefined),
    ];
  };
  return { number, block };
}

/** Several programs share a kernel, since a GPU takes a while to compile each. */
function randomKernel(seed, dtype, withTable) {
  const { number, block } = generator(seeded(seed), dtype, withTable);
  const x = range(THREADS * 3, number);
  const state = { table: range(8, number), misses: 0 };
  const programs = range(PROGRAMS, () => block(2, false));
  const parts = programs.map(
    ([text], at) =>
      `{ let a = x[i * 3], b = x[i * 3 + 1], c = x[i * 3 + 2]; ${text} t.store(y, (${at * THREADS} + i) * 3, [a, b, c]); }`,
  );
  const source = `({ x, y, table }, t) => { const i = t.global.x;\n${parts.join('\n')} }`;
  const expected = programs.flatMap(([, step]) =>
    range(THREADS, (i) => {
      step(Object.assign(state, { a: x[i * 3], b: x[i * 3 + 1], c: x[i * 3 + 2] }));
      return [state.a, state.b, state.c];
    }).flat(),
  );
  const schema = { x: `${dtype}[]`, y: `${dtype}[]`, table: `${dtype}[]` };
  const compiled = generatedKernel(schema, source, { name: `random ${seed}`, lengths: { table: 8 } });
  return { compiled, source, x, expected, ...state };
}

for (const [offset, dtype] of Object.keys(BITS).entries()) {
  test(`random programs on ${dtype} give exact results`, async () => {
    for (let seed = offset * 100; seed < offset * 100 + 4; seed++) {
      const { compiled, source, x, table, expected } = randomKernel(seed, dtype, false);
      const { y } = await run(compiled, { threads: THREADS }, { x, table, y: expected.length });
      assert.deepEqual(y.map(BigInt), expected, source);
    }
  });

  // A check that was wrongly proved away shows as a missing fault. Only the CPU's code reports every one.
  test(`random subscripts of ${dtype} fault exactly when out of range`, () => {
    const Storage = { i32: Int32Array, u32: Uint32Array, i64: BigInt64Array, u64: BigUint64Array }[dtype];
    const store = (values) => Storage.from(values, BITS[dtype] === 32 ? Number : BigInt);
    for (let seed = offset * 1000; seed < offset * 1000 + 20; seed++) {
      const { compiled, source, x, table, expected, misses } = randomKernel(seed, dtype, true);
      const y = new Storage(expected.length);
      const size = [THREADS, 1, 1];
      let faults = 0;
      const launch = {
        args: [store(x), y, store(table)],
        blocks: [1, 1, 1],
        block: size,
        threads: size,
        sharedBytes: 0,
      };
      buildCpuKernel(compiled.program)({ ...launch, fault: () => faults++ }, 0, 1);
      assert.deepEqual([faults, y], [misses, store(expected)], source);
    }
  });
}

test('random f32 expressions round after each operation', async () => {
  const random = seeded(7);
  // A product only ever feeds a division, so a GPU has nothing to contract and the results are exact.
  const forms = [
    ['(A + B)', (a, b) => a + b],
    ['(A - B)', (a, b) => a - b],
    ['(0.3 / (A * B))', (a, b) => Math.fround(0.3) / Math.fround(a * b)],
    ['Math.sqrt(Math.abs(A / B))', (a, b) => Math.sqrt(Math.abs(Math.fround(a / b)))],
    ['Math.max(A, B)', Math.max],
  ];
  const expression = (depth) => {
    const at = random.below(4);
    if (depth === 0) return [`v[${at}]`, (v) => v[at]];
    const [[left, a], [right, b], [form, apply]] = [
      expression(depth - 1),
      expression(random.below(depth)),
      random.pick(forms),
    ];
    return [form.replace(/\b[AB]\b/g, (it) => (it === 'A' ? left : right)), (v) => Math.fround(apply(a(v), b(v)))];
  };
  const parts = range(40, () => expression(3));
  const stores = parts.map(([text], at) => `y[t.global.x * 40 + ${at}] = ${text};`).join('\n');
  const source = `({ x, y }, t) => { const v = t.load(x, t.global.x * 4, 4);\n${stores} }`;
  const x = range(THREADS * 4, () => Math.fround(random.next() / 2 ** 28 - 8));
  const expected = range(THREADS, (i) => parts.map(([, value]) => value(x.slice(i * 4)))).flat();
  const compiled = generatedKernel({ x: 'f32[]', y: 'f32[]' }, source, { name: 'floats' });
  assert.deepEqual((await run(compiled, { threads: THREADS }, { x, y: expected.length })).y, expected);
});
