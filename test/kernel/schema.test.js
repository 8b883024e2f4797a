// Structs, vectors and matrices as a kernel's arguments.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { autotune, compile, kernel } from 'freshet';
import { device } from '../support/devices.js';
import { kernelOf } from './front/like-javascript.js';

const gpu = await device();
const list = async (tensor) => [...(await tensor.read())];

const SCHEMA = { world: { pull: 'f32x2', turn: 'f32x2x2', dt: 'f32' }, bodies: { place: 'f32x2[]', speed: 'f32x2[]' } };
const step = kernel(SCHEMA, ({ world, bodies: { place, speed } }, t) => {
  const i = t.global.x;
  if (i >= place.length) return;
  speed[i] += world.turn * world.pull * world.dt;
  place[i] = speed[i];
  place[i].y *= 10;
});
const world = {
  pull: [1, 2],
  turn: [
    [0, -1],
    [1, 0],
  ],
  dt: 2,
};
const bodiesOf = () => ({
  place: gpu.zeros([2, 2]),
  speed: gpu.tensor([
    [1, 2],
    [3, 4],
  ]),
});
const MOVED = [-3, 40, -1, 60];

test('a launch takes structs, vectors, matrices and arrays of vectors', async () => {
  for (const turn of [world.turn, Float32Array.of(0, -1, 1, 0)]) {
    const bodies = bodiesOf();
    gpu.main.launch(step, { threads: 3 }, { world: { ...world, turn, unused: 1 }, bodies });
    assert.deepEqual(await list(bodies.place), MOVED);
  }
});

test('so do compiled functions and autotune', async () => {
  const moved = compile((speed, pull) => {
    const bodies = { place: gpu.zeros([2, 2]), speed: speed.copy() };
    gpu.main.launch(step, { threads: 2 }, { world: { ...world, pull: [1, pull] }, bodies });
    return bodies.place;
  });
  const bodies = bodiesOf();
  assert.deepEqual(await list(moved(bodies.speed, 2)), MOVED);
  assert.deepEqual(await list(moved(bodies.speed, 3)), [-5, 40, -3, 60]);
  const launch = ({ block }) => ({ threads: 2, block });
  const { shape } = await autotune(step, { args: { world, bodies }, candidates: { block: [32] }, launch });
  gpu.main.launch(step, shape, { world, bodies });
  assert.deepEqual(await list(bodies.place), MOVED);
});

test('and child kernels', { skip: gpu.kind === 'hip' && 'HIP has no child kernels' }, async () => {
  const parent = kernel(
    SCHEMA,
    ({ world, bodies }, t, { step }) =>
      t.launch(step, { threads: 2 }, { world: { ...world, dt: world.dt / 2 }, bodies }),
    { kernels: { step } },
  );
  const bodies = bodiesOf();
  gpu.main.launch(parent, { threads: 1 }, { world: { ...world, dt: 4 }, bodies });
  assert.deepEqual(await list(bodies.place), MOVED);
});

test('items of arrays are swapped, added atomically and checked', async () => {
  const k = kernel({ at: 'i32', m: 'f64x2x2[]', total: 'i32x2[]' }, ({ at, m, total }, t) => {
    t.atomicAdd(total, 1, [1, t.global.x]);
    if (t.global.x > 0) return;
    const first = m[0];
    m[0] = m[at].transpose();
    m[1] = first;
    m[1][1] = [m[0][0][1], m[0][1].x];
  });
  const launch = (at) => {
    const [m, total] = [gpu.arange(8).cast('f64'), gpu.zeros([4], 'i32')];
    gpu.main.launch(k, { threads: 5 }, { at, m, total });
    return Promise.all([list(m), list(total)]);
  };
  assert.deepEqual(await launch(1), [
    [4, 6, 5, 7, 0, 1, 6, 5],
    [0, 0, 5, 10],
  ]);
  await assert.rejects(launch(2 ** 30), { argument: 'm', index: 2 ** 30, bound: 2 });
});

test('bad schemas, writes and arguments are refused', () => {
  for (const [schema, message] of [
    [{ p: [{ x: 'f32' }] }, /an array of structs as a struct of arrays/],
    [{ p: { x: 'float' } }, /type of p\.x is "float"/],
    [{ m: 'f32x5x5' }, /25 elements/],
    [{ m: 'i32x2x2' }, /holds floats/],
    [{ 'p.x': 'f32', p: { x: 'f32' } }, /Two arguments are named p\.x/],
  ]) {
    assert.throws(() => kernel(schema, () => {}), { name: 'TypeError', message });
  }
  for (const [text, message] of [
    ['world.dt = 1;', /belongs to an argument/],
    ['world.pull.x = 1;', /would not reach the original/],
    ['let w = world; w.dt = 1; w = world;', /would not reach the original/],
    ['const p = bodies.place[0]; p.x = 1;', /would not reach the original/],
    ['bodies.place[0] = [1, 2, 3];', /2 and 3 elements/],
    ['bodies.place[0].z = 1;', /3 elements or more/],
    ['t.load(bodies.place, 0, 2);', /array of vectors/],
  ]) {
    assert.throws(() => kernelOf(SCHEMA, text), { name: 'KernelError', message }, text);
  }
  const bodies = bodiesOf();
  for (const [args, message] of [
    [{ world: 1, bodies }, /world of kernel kernel must be an object with pull, turn, dt/],
    [{ world: { ...world, dt: undefined }, bodies }, /world\.dt .* is missing/],
    [{ world: { ...world, pull: [1] }, bodies }, /world\.pull .* array of 2 numbers/],
    [{ world: { ...world, turn: [[1, 2, 3], [4]] }, bodies }, /array of 2 × 2 numbers/],
    [{ world: { ...world, pull: [1, 'a'] }, bodies }, /world\.pull\[1\] .* must be a number/],
    [{ world, bodies: { ...bodies, place: gpu.zeros([3]) } }, /multiple of 2 elements, but holds 3/],
    [{ world, bodies, extra: 1 }, /no argument extra. It takes: world, bodies/],
  ]) {
    assert.throws(() => gpu.main.launch(step, { threads: 1 }, args), message);
  }
});
