// Layers, losses and attention share traces between lengths, and give what eager code does.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { mapTensors, valueAndGrad } from 'freshet';
import * as nn from 'freshet/nn';
import { takesSample, tunedDevices } from '../support/devices.js';
import { seeded } from '../support/random.js';
import { assertAsEager, counted, noise } from '../tensor/ranges/support.js';

const devices = await tunedDevices();
const [[, gpu]] = devices;
const random = seeded(2);
const ints = (device, shape, least, most) =>
  device.tensor(
    Array.from({ length: shape.reduce((a, b) => a * b) }, () => least + random.below(most - least + 1)),
    { shape, dtype: 'i32' },
  );

/** The sizes after the first are in one bucket. */
async function assertShares(
  what,
  fn,
  argsAt,
  sizes = [
    [2, 3],
    [3, 8],
    [4, 5],
    [3, 6],
  ],
) {
  const compiled = counted(fn);
  for (const size of sizes) {
    assert.equal(await assertAsEager(compiled, fn, argsAt(...size), `${what} at ${size}`, 2e-5), undefined);
  }
  assert.equal(compiled.traces, 2, what);
  compiled.free();
}

const withGradient =
  (fn) =>
  (floats, ...rest) =>
    valueAndGrad((given) => {
      const y = fn(
        mapTensors(given, (x) => x.mul(x.div(x))),
        ...rest,
      );
      return [y.sin().sum(), y];
    })(floats);

test('an encoder is traced 8 times over 200 lengths from 8 to 512', async () => {
  const source = gpu.random(1);
  const [words, places] = [new nn.Embedding(50, 8, source), new nn.Embedding(512, 8, source)];
  const [attention, norm, linear] = [
    new nn.MultiheadAttention(8, 2, source),
    new nn.LayerNorm(8, gpu),
    new nn.Linear(8, 8, source),
  ];
  const encode = (ids) => {
    const x = words.forward(ids).add(places.forward(gpu.arange(ids.lengths[1])));
    const mixed = norm.forward(x.add(attention.forward(x, { lengths: nn.lengthsOf(ids.ge(0)) })));
    return linear.forward(mixed).gelu().mean(1);
  };
  const compiled = counted(encode);
  for (let call = 0; call < 200; call++) {
    const ids = ints(gpu, [1, 8 + random.below(505)], 0, 49);
    if (call % 70 === 1) assert.equal(await assertAsEager(compiled, encode, [ids], `${ids}`, 2e-5), undefined);
    else compiled.toDot(ids);
  }
  assert.ok(compiled.traces <= 8, `${compiled.traces} traces`);
});

for (const [name, device] of devices) {
  test(`attention and its gradient, on ${name}`, async () => {
    const heads = (rows, length, count = 2) => noise(device, random, [rows, count, length, 8], 'f32');
    const operands = (rows, queries, keys) => [heads(rows, queries), heads(rows, keys, 1), heads(rows, keys, 1)];
    const attend = withGradient(([q, k, v], options) => nn.attention(q, k, v, options));
    if (takesSample(device)) {
      const forward = (q, k, v) => nn.attention(q, k, v, { causal: true });
      return assertShares('causal', forward, (rows, n) => operands(rows, n, n));
    }
    await assertShares('causal', attend, (rows, n) => [operands(rows, n, n), { causal: true }]);
    await assertShares('lengths', attend, (rows, n) => [
      operands(rows, n, n + 8),
      { causal: true, lengths: ints(device, [rows], 0, n + 8) },
    ]);
    await assertShares('a mask', attend, (rows, n) => [
      operands(rows, n, n),
      { mask: ints(device, [rows, 1, n, n], 0, 2).gt(0) },
    ]);
  });
}

test('a table that is shorter than the range, and a number of classes that varies', async () => {
  const table = noise(gpu, random, [7, 4], 'f32');
  const contrast = withGradient((given) => {
    const [length] = given.lengths;
    const places = gpu.arange(length);
    const x = given.add(table.slice(0, 0, length)).unsqueeze(0);
    const y = nn.attention(x, x, x, { heads: 2, mask: places.le(places.unsqueeze(1)) }).squeeze(0);
    const scores = y.matmul(given.transpose(), { bias: places.cast('f32') }).layerNorm({ scale: places.cast('f32') });
    return nn.crossEntropy(scores, places).add(nn.crossEntropy(scores, places, { labelSmoothing: 0.1 }));
  });
  await assertShares('a short table', contrast, (n) => [noise(gpu, random, [n, 4], 'f32')], [[3], [7], [5], [6]]);
});

test('a past that grows, and a length past the keys', async () => {
  const heads = (rows, length) => noise(gpu, random, [rows, 2, length, 4], 'f32');
  const step = (x, past) => nn.attention(x, x, x, { past, causal: true, heads: 2 });
  await assertShares(
    'a past',
    step,
    (rows, n) => [noise(gpu, random, [rows, 2, 8], 'f32'), { key: heads(rows, n), value: heads(rows, n) }],
    [
      [1, 3],
      [1, 5],
      [1, 8],
      [1, 6],
    ],
  );
  const attend = (x, lengths) => nn.attention(x, x, x, { lengths });
  const compiled = counted(attend);
  const errors = [];
  for (const n of [8, 7, 5])
    errors.push(await assertAsEager(compiled, attend, [heads(1, n), gpu.tensor([6], { dtype: 'i32' })], `${n}`, 2e-5));
  assert.deepEqual(errors, [undefined, undefined, 'DeviceFault: index 6, bound 5, row 0']);
});

test('rotary, dropout, convolutions, batch norm and the losses', async () => {
  const floats = (...shape) => noise(gpu, random, shape, 'f32');
  const [cos, sin] = [floats(8, 2), floats(8, 2)];
  const turned = withGradient((x) => {
    const [c, s] = [cos, sin].map((table) => table.slice(0, 0, x.lengths[1]));
    const y = nn.rotary(nn.rotary(x, c, s, { heads: 2 }), c, s, { heads: 2, interleaved: true });
    return new nn.Dropout(0.3, gpu.random(4)).forward(y);
  });
  await assertShares('rotary', turned, (rows, n) => [floats(rows, n, 12)]);

  const [conv, norm] = [new nn.Conv2d(2, 3, 3, gpu.random(5), { padding: 1, stride: 2 }), new nn.BatchNorm(3, gpu)];
  const seen = (x) =>
    valueAndGrad((layers) =>
      layers[1]
        .forward(layers[0].forward(x.div(x).mul(x)))
        .sin()
        .mean(),
    )([conv, norm]);
  await assertShares('images', seen, (rows, n) => [floats(rows, 2, n, 4)]);
  await assertShares(
    'pooling',
    withGradient((x) => x.maxPool2d(2).avgPool2d(2)),
    (rows) => [floats(rows, 2, 4, 4)],
  );

  const losses = withGradient((x, labels) =>
    nn
      .crossEntropy(x, labels)
      .add(nn.crossEntropy(x, labels, { ignore: 0, labelSmoothing: 0.1 }))
      .add(nn.mseLoss(x, x.cos())),
  );
  await assertShares('losses', losses, (rows, n) => [floats(rows, n, 5), ints(gpu, [rows, n], 0, 4)]);
});
