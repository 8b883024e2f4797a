// What looks like a view either writes through, or refuses to be written.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, kernel, scope, tensorScatter } from 'freshet';
import { device } from '../support/devices.js';
import { seeded } from '../support/random.js';

const gpu = await device();
const REFUSED = /copy and not a view|broadcast view/;
const list = async (tensor) => [...(await tensor.read())];
const counting = (...shape) =>
  scope(() =>
    gpu
      .arange(shape.reduce((a, b) => a * b))
      .reshape(shape)
      .cast('f32'),
  );
const clear = kernel({ y: 'f32[]' }, ({ y }, t) => {
  y[t.global.x] = 0;
});

test('every kind of write to a hidden copy is refused, and changes nothing', async () => {
  const x = counting(2, 3);
  const writes = [
    (y) => y.assign(0),
    (y) => y.slice(0, 1).detach().assign(0),
    (y) => gpu.main.fill(y, 0),
    (y) => gpu.main.copy(y, gpu.zeros([6])),
    (y) => gpu.main.write(y, new Float32Array(6)),
    (y) => gpu.main.launch(clear, { threads: 6 }, { y }),
    (y) => gpu.main.callback(() => {}, { writes: [y] }),
    (y) => tensorScatter(y.reshape([1, 6, 1]), gpu.zeros([1, 1, 1])),
    compile((y) => void y.assign(0)),
    (y) => compile(() => void y.assign(0))(),
    (y) => gpu.graph(({ y }) => gpu.main.fill(y, 0), { y: y.copy() }).launch({ y }),
  ];
  for (const [hidden, values] of [
    [x.transpose().flatten(), [0, 3, 1, 4, 2, 5]],
    [x.slice(1, undefined, undefined, -1), [2, 1, 0, 5, 4, 3]],
    [x.select(0, 0).broadcastTo([2, 3]).reshape([6]), [0, 1, 2, 0, 1, 2]],
    [scope(() => x.slice(0, 1, undefined, -1).transpose().flatten()), [3, 0, 4, 1, 5, 2]],
  ]) {
    for (const write of writes) await assert.rejects(async () => write(hidden), REFUSED, `${write}`);
    hidden.clearFault();
    assert.deepEqual(await list(hidden), values);
  }
  assert.throws(() => compile((y) => void y.transpose().flatten().assign(0))(x), REFUSED);
  assert.deepEqual(await list(x), [0, 1, 2, 3, 4, 5]);
});

test('a copy can be written once it is asked for, or its original is gone', async () => {
  for (const own of [counting(2, 2).transpose().flatten().copy(), scope(() => counting(2, 2).transpose().flatten())])
    assert.deepEqual(await list(own.assign(own.add(1))), [1, 3, 2, 4]);
});

test('an assign through any chain of rearrangements reaches just the elements that it shows, or throws', async () => {
  let written = 0;
  for (let seed = 0; seed < 60; seed++) {
    const random = seeded(seed);
    const x = counting(2, 3, 4);
    let view = x;
    for (let step = 0; step < 3; step++) {
      const axis = random.below(view.shape.length);
      view = random.pick([
        () => view.transpose(axis, 0),
        () => view.slice(axis, undefined, undefined, random.pick([-2, -1, 2])),
        () => view.flatten(axis),
        () => view.unsqueeze(axis),
        () => view.reshape(view.shape.toReversed()),
        () => view.broadcastTo([random.pick([1, 2]), ...view.shape]),
      ])();
    }
    let shown = await list(view);
    try {
      view.assign(-1);
      written++;
    } catch (error) {
      assert.match(error.message, REFUSED);
      shown = [];
    }
    const expected = Array.from({ length: 24 }, (_, i) => (shown.includes(i) ? -1 : i));
    assert.deepEqual(await list(x), expected, `seed ${seed}`);
  }
  assert.ok(written > 10 && written < 50, `${written} of 60 were views`);
});
