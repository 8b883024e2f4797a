// Shape arithmetic on the host gives what the device's operators give, for numbers and for lengths that vary.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { loadOnnx } from 'freshet/onnx';
import { device } from '../../support/devices.js';
import { seeded, sweep } from '../../support/random.js';
import { array, commandsOf, ints, modelOf, valuesOf } from './build.js';

const gpu = await device();

/** A node over `a` and `b`, which are [2, 3] and [3], with its other inputs. */
function randomNode({ below, pick }) {
  const some = (count, least, most) => ints(...Array.from({ length: count }, () => least + below(most - least + 1)));
  const [axis, far] = [below(4) - 2, () => pick([2n ** 63n - 1n, -(2n ** 63n), below(9) - 4, below(9) - 4])];
  return pick([
    () => [`y = ${pick('Add Sub Mul Div Mod Min Max Equal Less LessOrEqual Greater GreaterOrEqual'.split(' '))} a b`],
    () => [['y = Mod a b', { fmod: 1 }]],
    () => [`y = ${pick(['Neg', 'Abs', 'Transpose'])} a`],
    () => [['y = Cast a', { to: pick([1, 2, 3, 6, 9, 11]) }]],
    () => [[`y = ${pick(['ReduceSum', 'ReduceProd', 'ReduceMin', 'ReduceMax'])} b`, { keepdims: below(2) }]],
    () => ['y = Where c a b', { c: array('bool', [2, 1], [below(2), below(2)]) }],
    () => [['y = Gather a k', { axis }], { k: some(below(3), -2, 1) }],
    () => ['y = Slice a s e k p', { s: ints(far()), e: ints(far()), k: ints(axis), p: ints(pick([-2, -1, 1, 2])) }],
    () => ['y = Reshape a s', { s: pick([ints(-1), ints(0, 1, -1), ints(3, 2)]) }],
    () => ['y = Unsqueeze a k', { k: pick([ints(axis), ints(3, 0), ints(-1, 1)]) }],
    () => [['y = Concat a a', { axis }]],
    () => [['_ y = Split a s', { axis: -1 }], { s: pick([ints(1, 2), ints(3, 0)]) }],
    () => ['y = Expand b s', { s: pick([ints(2, 1), ints(1), ints(2, 2, 3)]) }],
    () => ['y = Tile a s', { s: some(2, 0, 2) }],
  ])();
}

test('a node of constants gives what it gives of inputs', async () => {
  let folded = 0;
  for (let seed = 0; seed < sweep(480); seed++) {
    const random = seeded(seed);
    const [node, constants] = randomNode(random);
    const numbers = (count) => Array.from({ length: count }, () => random.pick([-300, -7, -2, -1, 1, 2, 3, 7, 200]));
    const given = { a: array('i64', [2, 3], numbers(6)), b: ints(...numbers(3)) };
    const onDevice = await loadOnnx(gpu, modelOf({ inputs: ['a', 'b'], outputs: ['y'], nodes: [node], constants }));
    let onHost;
    const { kernels, reads } = await commandsOf(gpu, async () => {
      onHost = await loadOnnx(gpu, modelOf({ outputs: ['y'], nodes: [node], constants: { ...constants, ...given } }));
    });
    if (kernels + reads === 0) folded++;
    assert.deepEqual(await valuesOf(onHost.run()), await valuesOf(onDevice.run(given)), `seed ${seed}: ${node}`);
    await Promise.all([onHost.close(), onDevice.close()]);
  }
  assert.ok(folded > 0.9 * sweep(480));
});

const FORMULAS = {
  Add: (a, b) => a + b,
  Sub: (a, b) => a - b,
  Mul: (a, b) => a * b,
  Div: (a, b) => a / b,
  Mod: (a, b) => ((a % b) + b) % b,
  Min: (a, b) => BigInt(Math.min(Number(a), Number(b))),
  Max: (a, b) => BigInt(Math.max(Number(a), Number(b))),
};

test('arithmetic on lengths that vary is that of integers', async () => {
  for (let seed = 0; seed < sweep(32); seed++) {
    const { pick, below } = seeded(seed);
    const names = ['rows', 'columns', 'three'];
    const steps = Array.from({ length: 6 }, (_, i) => {
      const type = pick(Object.keys(FORMULAS));
      const step = [`v${i}`, type, pick(names), pick(type === 'Div' || type === 'Mod' ? names.slice(0, 3) : names)];
      names.push(step[0]);
      return step;
    });
    const nodes = [
      ['rows = Shape x', { end: 1 }],
      ['columns = Shape x', { start: 1 }],
      ...steps.map(([name, ...rest]) => `${name} = ${rest.join(' ')}`),
    ];
    const model = await loadOnnx(
      gpu,
      modelOf({ inputs: ['x'], outputs: names.slice(3), nodes, constants: { three: ints(3) } }),
    );
    for (let run = 0; run < 8; run++) {
      const shape = [5 + below(4), 5 + below(4)];
      const values = { rows: BigInt(shape[0]), columns: BigInt(shape[1]), three: 3n };
      for (const [name, type, a, b] of steps) values[name] = FORMULAS[type](values[a], values[b]);
      const found = await valuesOf(model.run({ x: { shape, data: new Float32Array(shape[0] * shape[1]) } }));
      for (const [name, { elements }] of Object.entries(found))
        assert.deepEqual(elements, [values[name]], `seed ${seed}, ${name}`);
    }
    await model.close();
  }
});
