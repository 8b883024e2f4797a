// A compiled function means what the plain one does, or is refused: with tested numbers, changed arguments and unused faults.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, cond, kernel, scope, valueAndGrad, whileLoop } from 'freshet';
import { SGD } from 'freshet/nn';
import { device } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const gpu = await device();
const x = gpu.tensor(10);
const ints = (values) => gpu.tensor(values, { dtype: 'i32' });
const VALUES = [0.25, 2, 0, 3, 0.5, 1, -1, Number.NaN, 0, 0.75, 3];
const add = kernel({ a: 'f32', y: 'f32[]' }, ({ a, y }) => {
  y[0] += a;
});

async function assertAgrees(fn, values, wrap = compile) {
  const results = (call) => Promise.all(values.map((value) => call(x, value).item()));
  assert.deepEqual(await results(wrap(fn)), await results(fn), `${fn}`);
}

function bySwitch(y, p) {
  switch (p) {
    case 3:
      return y.neg();
    case -1:
      return y.square();
    default:
      return y.mul(p);
  }
}

const byTruth = (y, p) => (p ? y.mul(p) : y);
const HALF = 0.5;

const TESTING = [
  byTruth,
  bySwitch,
  (y, p) => (!p ? y : y.add(p)),
  (y, p) => y.mul(p || 7).add(p && 1),
  (y, p) => y.mul(p ?? 7),
  (y, p) => (p === 0.5 ? y : y.add(p)),
  (y, p) => (HALF !== p ? y.add(p) : y),
  (y, p) => (typeof p === 'number' ? y.add(p) : y),
  (y, p) => (Number.isInteger(p) ? y.add(p) : y),
  (y, p) => ([0.75, 2].includes(p) ? y.add(p) : y),
  (y, p) => y.mul({ 0.5: 4, 3: 5 }[p] ?? 6),
  (y, ...rest) => {
    const {
      list: [q],
    } = { list: [...rest] };
    let r = 1;
    r = q;
    if (r === 0.75) return y;
    return y.sub(r);
  },
  (y, p) => bySwitch(y, p).add(byTruth(y, p)),
  (y, p) => y.add(((q) => gpu.tensor(q === 3 ? 1 : 2))(p)),
  (y, p) => valueAndGrad((w, q) => byTruth(w.square(), q))(y, p)[1],
  byTruth.bind(null),
  (y, p) => {
    const scale = (q) => (q === 0.75 ? y : y.mul(q));
    return scale(p);
  },
  (y, p) => {
    return shift(1, p);
    function shift(_, q) {
      return typeof q === 'number' ? y.add(q) : y.sub(q);
    }
  },
  (y, ...rates) => rates.reduce((z, rate) => (rate === 0.25 ? z : z.mul(rate)), y),
  (y, ...rates) => (rates.some((rate) => rate === 0.5) ? y : y.mul(rates[0])),
  (y, ...rates) => (rates.includes(0.75) ? y : y.mul(rates[0])),
  (y, p) => (Object.values({ p }).every((q) => q !== 0.5) ? y.mul(p) : y),
  (y, p) => {
    for (const [, q] of Object.entries({ p })) if (q === 0.5) return y;
    return y.mul(p);
  },
  {
    method(y, p) {
      return p === 0.25 ? y : y.neg();
    },
  }.method,
];

test('a function that tests a number gives what it does without compile', async () => {
  for (const fn of TESTING) await assertAgrees(fn, VALUES);
  const scaled = (y, { inner }) => y.mul(inner[1].scale || 1);
  const options = VALUES.map((scale) => ({ other: 0, inner: [5, { scale }] }));
  for (const fn of [scaled, (y, all) => scaled(y, all)]) await assertAgrees(fn, options);
  const isOdd = (p) => p === 37.5;
  await assertAgrees((y, p) => (isOdd(p) ? y : y.neg()), [1.5, 37.5, 2]);
});

test('it does inside another compiled function, and under a gradient', async () => {
  const twice = (fn) => {
    const [inner, middle] = [compile(fn), compile((y, p) => inner(y, p))];
    return compile((y, p) => middle(y, p));
  };
  for (const fn of [byTruth, TESTING[5], (y, p) => bySwitch(y, p)]) {
    await assertAgrees(fn, VALUES, twice);
    const inner = compile(fn);
    await assertAgrees(fn, VALUES, () => (y, p) => valueAndGrad((w) => inner(w, p))(y)[0]);
    await assertAgrees(fn, [0, 0.5, 3], () => (y, p) => compile((w) => twice(fn)(w, p))(y));
  }
});

test('numbers that are tested together, or beside one that is used as a tensor', async () => {
  const bothZero = (a, b) => !a && !b;
  const both = compile((y, a, b, rate) => (bothZero(a, b) ? y : y.add(rate.neg())));
  const results = [both(x, 0, 1, 1), both(x, 0, 0, 1), both(x, 1, 0, 0.5)];
  assert.deepEqual(await Promise.all(results.map((one) => one.item())), [9, 10, 9.5]);
  const mixed = compile((y, p) => y.add(p.neg()).add(p ? 1 : 2));
  assert.equal(await mixed(x, 3).item(), 8);
  assert.throws(() => mixed(x, 0), /tests a number argument/);
});

test('a rate that changes needs no new trace, and a few trials at most', async () => {
  const w = gpu.tensor(0);
  const optimiser = new SGD(w);
  const descend = (rate) => w.assign(w.sub(rate.mul(1)));
  const push = (a) => gpu.main.launch(add, { threads: 1 }, { a, y: w });
  const rates = Array.from({ length: 80 }, (_, i) => i / 2);
  let runs;
  const count = () => void runs++;
  for (const [most, sign, fn] of [
    [1, 1, (rate) => count(w.assign(w.add(rate ?? 1)))],
    [1, -1, (rate) => count(w.assign(w.add(rate.neg())))],
    [1, 1, (a) => count(gpu.main.launch(add, { threads: 1 }, { a, y: w }))],
    [2, 1, (rate) => count(rate ? w.assign(w.add(rate)) : w)],
    [11, -1, (rate) => count(optimiser.step(gpu.tensor(1), rate))],
    [11, -1, (rate) => count(descend(rate))],
    [11, 1, (rate) => count(push(rate))],
  ]) {
    runs = 0;
    w.assign(0);
    const step = compile(fn);
    for (const rate of rates) step(rate);
    assert.equal(await w.item(), sign * rates.reduce((a, b) => a + b));
    assert.ok(runs <= most, `${fn} ran ${runs} times`);
  }
  const same = (value) => value;
  assert.equal(await compile((rate) => same(rate))(0).item(), 0);
});

test('a graph refuses a value for which its test would differ', async () => {
  const inner = compile(byTruth);
  for (const fn of [({ p }) => (p ? x.mul(p) : x), ({ p }) => inner(x, p)]) {
    const graph = gpu.graph(fn, { p: 2 });
    assert.equal(await graph.launch().item(), 20);
    assert.throws(() => graph.launch({ p: 0 }), /tests the number p/);
    assert.throws(() => compile((p) => graph.launch({ p }))(0), /tests the number p/);
  }
});

test('a kernel or a copy reads the value of a number argument, and cannot write to it', async () => {
  const twice = kernel({ from: 'f64[]', to: 'f64[]' }, ({ from, to }) => {
    to[0] = 2 * from[0];
  });
  const step = compile((n) => {
    const [vector, doubled, copied] = [n.reshape([1]), gpu.zeros([1], 'f64'), gpu.zeros([1], 'f64')];
    gpu.main.launch(twice, { threads: 1 }, { from: vector, to: doubled });
    gpu.main.copy(copied, vector);
    return [doubled, copied, vector.cumsum(), vector.rfft().sum(), vector.searchsorted(x)];
  });
  for (const n of [2.5, 12.5])
    assert.deepEqual(await Promise.all(step(n).map((one) => one.item())), [2 * n, n, n, n, Number(n < 10)]);
  const writing = compile((n) => gpu.main.launch(twice, { threads: 1 }, { from: x.cast('f64'), to: n }));
  assert.throws(() => writing(2.5), /is a number argument/);
});

test("a change to an argument's fields is refused, and undone", () => {
  class Sealed {
    w = x;
    grow = () => {
      this.w = this.w.add(1);
    };
  }
  for (const [make, change, name] of [
    [() => ({ w: x }), (state) => (state.w = state.w.add(1)), '[0].w'],
    [() => ({ inner: {} }), (state) => (state.inner.w = x.add(1)), '[0].inner.w'],
    [() => ({ w: x, n: 1 }), (state) => delete state.n, '[0].n'],
    [() => [x, x.neg()], (list) => list.reverse(), '[0][0]'],
    [() => [], (list) => list.push('entry'), '[0][0]'],
    [() => new Map([['w', x]]), (map) => map.clear(), '[0].w'],
    [() => new Sealed(), (layer) => layer.grow(), '[0].w'],
  ]) {
    const inner = compile((state) => void change(state));
    for (const call of [
      inner,
      (state) => compile(() => inner(state))(),
      (state) => gpu.graph(({ s }) => void change(s), { s: state }),
    ]) {
      const state = make();
      const contents = () => (state instanceof Map ? [...state] : [Object.entries(state), { ...state.inner }]).flat(2);
      const before = contents();
      assert.throws(
        () => call(state),
        ({ message }) => message.includes(name.slice(3)) && /would be lost/.test(message),
        `${change}`,
      );
      assert.ok(contents().length === before.length && (!state.w || state.w === x));
    }
  }
});

test('a fault in elements or results that go unused is still raised', async () => {
  const table = gpu.tensor([
    [1, 2],
    [3, 4],
  ]);
  const yes = gpu.tensor(true);
  const seen = [];
  const stop = gpu.onFault((fault) => seen.push(fault));
  const checked = [
    (at) => table.take(at, 0),
    (at) => table.gather(at),
    (at) => at.oneHot(2),
    (at) => ints([1, 1]).mod(at.sub(5)),
    (at) =>
      at
        .unsqueeze(1)
        .mul(2 ** 28)
        .broadcastTo([2, 2])
        .sum(1),
  ];
  const uses = {
    part: (y) => y.slice(0, 0, 1).add(1),
    none: () => x.add(1),
    overwritten: (y) => y.assign(0).add(1),
    empty: (y) => y.slice(0, 0, 0).sum(),
  };
  const places = [
    (fn) => compile(fn),
    (fn) => (at) =>
      cond(
        yes,
        () => fn(at),
        () => fn(at),
      ),
    (fn) => (at) => gpu.graph(({ i }) => fn(i), { i: at }).launch(),
  ];
  const random = seeded(2);
  for (const op of checked) {
    for (const [name, use] of Object.entries(uses)) {
      const run = random.pick(places)((at) => use(op(at)));
      await run(ints([0, 1])).read();
      assert.equal(seen.length, 0);
      const result = run(ints([0, 5]));
      if (name === 'part') await assert.rejects(result.read(), { name: 'DeviceFault' }, `${op}`);
      await gpu.main.finished();
      assert.equal(seen.splice(0).length, 1, `${op}, ${name}`);
    }
  }
  // It ends a loop too.
  const count = scope(() =>
    whileLoop(
      (i) => i.lt(100),
      (i) => table.gather(i) && i.add(1),
      ints(0),
    ),
  );
  await assert.rejects(count.item(), { index: 2 });
  stop();
});
