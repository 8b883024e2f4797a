// Gradients where the loss reaches a parameter through its memory: by closure, by an earlier view, or through assign.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, customOp, kernel, scope, valueAndGrad } from 'freshet';
import { device, settledBytes } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const gpu = await device();
const WAYS = [(fn) => fn, compile];
const list = async (tensor) => Array.from(await tensor.read(), (value) => value + 0);
const gradientOf =
  (fn) =>
  (x, ...rest) =>
    valueAndGrad((...args) => fn(...args).sum())(x, ...rest)[1];
const triple = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }, t) => {
  y[t.global.x] = 3 * x[t.global.x];
});

test('a parameter counts by closure, and through views made before the call', async () => {
  const w = gpu.tensor([1, 2, 3, 4], { shape: [2, 2] });
  const [transposed, column, frozen] = [w.transpose(), w.select(1, 1).broadcastTo([3, 2]), w.detach().transpose()];
  for (const [fn, expected] of [
    [() => w.square(), [2, 4, 6, 8]],
    [(x) => x.mul(w), [2, 4, 6, 8]],
    [(x) => x.mul(transposed), [2, 6, 4, 8]],
    [() => column, [0, 3, 0, 3]],
    [(x) => x.mul(frozen), [1, 3, 2, 4]],
    [(x) => x.mul(w.detach().transpose()), [1, 3, 2, 4]],
    [compile(() => w.square()), [2, 4, 6, 8]],
  ]) {
    for (const slope of [gradientOf(fn), compile(gradientOf(fn)), compile(() => gradientOf(fn)(w))])
      assert.deepEqual(await list(slope(w)), expected, `${fn}`);
  }
  const slope = compile(gradientOf((x) => x.mul(w)));
  const results = [
    slope(w.copy()),
    slope(w),
    gradientOf((x, { y }) => x.mul(y.flatten().reshape([2, 2])))(w, { y: w }),
  ];
  assert.deepEqual(await Promise.all(results.map(list)), [
    [1, 2, 3, 4],
    [2, 4, 6, 8],
    [1, 2, 3, 4],
  ]);
});

test('parameters that are parts of one tensor', async () => {
  const all = gpu.tensor([1, 2, 3, 4]);
  const [even, odd] = [all.slice(0, 0, 4, 2), all.slice(0, 1, 4, 2)];
  const grads = gradientOf(() => all.square())([odd, even, odd]);
  assert.deepEqual(await Promise.all(grads.map(list)), [
    [4, 8],
    [2, 6],
    [0, 0],
  ]);
  assert.deepEqual(await list(gradientOf((x) => x.mul(odd))(even)), [2, 4]);
  assert.throws(() => gradientOf((x) => x.mul(all.sum()))(even), /shares memory with one.*detach/);
  const backwards = all.slice(0, undefined, undefined, -1);
  assert.throws(() => gradientOf(() => backwards)(all), /copied from one before the call/);
});

test('nested gradients follow closures, and refuse what has two readings', async () => {
  const w = gpu.tensor([2]);
  for (const cube of [() => w.pow(3), (x) => x.square().mul(w)])
    assert.deepEqual(await list(gradientOf(gradientOf(cube))(w)), [12]);
  assert.deepEqual(await list(gradientOf((x) => gradientOf(() => x.pow(3))(x))(w)), [12]);
  const partial = (at) => gradientOf((x) => x.mul(gradientOf((y) => x.add(y))(at(x))))(w);
  assert.deepEqual(await list(partial((x) => x.copy())), [1]);
  assert.throws(() => partial((x) => x), /could mean two things/);
  assert.deepEqual(await list(gradientOf((x) => gradientOf((y, z) => y.mul(z.square()))(x, x))(w)), [4]);
});

test('a custom op that captures a parameter is refused', async () => {
  const params = { x: gpu.tensor([2]), w: gpu.tensor([5]) };
  const through = (forward, ...more) => {
    const op = customOp({ name: 'scale', forward, gradient: (grad) => [grad.mul(5)] });
    return gradientOf(({ x, w }) => op(x, ...more.map((pack) => pack(w))))(params);
  };
  const compiled = compile((x) => x.mul(params.w));
  compiled(params.x);
  const launching = (x) => {
    const y = gpu.zeros([1]);
    gpu.main.launch(triple, { threads: 1 }, { x: params.w, y });
    return x.mul(y);
  };
  for (const forward of [(x) => x.mul(params.w.unsqueeze(0)), compiled, launching])
    assert.throws(() => through(forward), /scale captures.*input of its own/);
  assert.throws(
    () =>
      through(
        (x, { w }) => x.mul(w),
        (w) => ({ w }),
      ),
    /scale captures/,
  );
  assert.deepEqual(await list(through((x) => x.mul(params.w.detach())).x), [5]);
});

/** Assigns among views of two buffers and of a result that depends on w. */
function randomAssigns(seed) {
  const random = seeded(seed);
  const row = () => {
    const at = random.below(3);
    return random.pick([
      (x) => x.select(0, at),
      (x) => x.select(1, at),
      (x) => x.flatten().slice(0, 0, 9, 4),
      (x) => x.flatten().slice(0, at + 1, at + 4),
    ]);
  };
  const steps = Array.from({ length: 5 }, () => {
    const [to, from, other] = [random.below(3), random.below(4), random.below(4)];
    const [target, first, second] = [row(), row(), row()];
    return random.pick([
      (all) => target(all[to]).assign(first(all[from]).mul(second(all[other])).sin()),
      (all) => target(all[to]).assign(first(all[from])),
      (all) => target(all[to]).assign(0.5),
      (all) => all[to].assign(all[to].add(all[from].square()).tanh()),
      (all) => all[to].transpose().assign(first(all[from])),
    ]);
  });
  return (w) => {
    const all = [gpu.full([3, 3], 0.25, 'f64'), gpu.zeros([3, 3], 'f64'), w.exp(), w];
    const early = all[2].transpose();
    const before = early.square().sum();
    for (const step of steps) step(all);
    return all[0].mul(early).add(all[1].cos()).sum().add(before);
  };
}

test('first and second derivatives through random assigns match finite differences', async () => {
  const [w, direction] = [1, 2].map((k) => gpu.arange(9).cast('f64').add(k).sin().reshape([3, 3]));
  for (let seed = 0; seed < 16; seed++) {
    const loss = randomAssigns(seed);
    const along = (fn) => (x) => gradientOf(fn)(x).mul(direction).sum();
    for (const fn of [loss, along(loss)]) {
      const [after, before] = [1e-6, -1e-6].map((by) => fn(w.add(direction.mul(by))));
      const expected = await after.sub(before).div(2e-6).item();
      for (const wrap of WAYS.slice(0, seed % 4 === 0 ? 2 : 1)) {
        const found = await wrap(along(fn))(w).item();
        assert.ok(
          Math.abs(found - expected) < 1e-5 * (1 + Math.abs(expected)),
          `seed ${seed}: ${found}, not ${expected}`,
        );
      }
    }
  }
});

test('assign keeps the old values that a gradient needs, and leaves nothing behind', async () => {
  const [w, state, at] = [gpu.tensor([1, 2]), gpu.tensor([3, 4]), gpu.tensor([1], { dtype: 'i32' })];
  const frozen = gpu.zeros([2]).detach();
  const before = await settledBytes(gpu);
  const grad = scope(() =>
    gradientOf((x) => {
      const first = x.mul(state).take(at);
      at.assign(0);
      state.assign(x.square());
      frozen.assign(x);
      return first.add(state.take(at)).add(frozen.sum());
    })(w),
  );
  assert.deepEqual(
    [await list(grad), await list(state)],
    [
      [2, 4],
      [1, 4],
    ],
  );
  grad.free();
  assert.equal((await gpu.memory()).liveBytes, before);
  assert.deepEqual(await list(gradientOf((x) => gpu.full([3], x.sum()))(w)), [3, 3]);
});

test('what a gradient cannot follow through assign is refused', () => {
  const w = gpu.tensor([1]);
  const launched = (x, y = gpu.zeros([1])) => {
    gpu.main.launch(triple, { threads: 1 }, { x, y });
    return y;
  };
  const same = customOp({ forward: (x) => x, gradient: (grad) => [grad.neg()] });
  for (const [fn, message] of [
    [(x) => x.add(w.assign(0)), /being found for this tensor/],
    [(x) => gpu.zeros([1]).assign(launched(x)), /through kernel/],
    [(x) => launched(gpu.zeros([1]).assign(x)), /through kernel/],
    [(x) => launched(gpu.ones([1]), gpu.zeros([1]).assign(x)), /would overwrite/],
    [(x) => same(x.exp()).assign(x), /Assign to a copy/],
  ])
    assert.throws(() => gradientOf(fn)(w), message, `${fn}`);
});

test('a change to the fields of the parameters is neither lost nor mistaken for one', async () => {
  const replaces = (params) => {
    params.w = params.w.mul(2);
    return params.w;
  };
  assert.throws(() => gradientOf(replaces)({ w: gpu.tensor([1]) }), /arguments\[0\]\.w/);
  class Caching {
    last = undefined;
    w = gpu.tensor([3]);
    loss() {
      this.last = this.w.square();
      return this.last;
    }
  }
  assert.deepEqual(await list(gradientOf((layer) => layer.loss())(new Caching()).w), [6]);
});
