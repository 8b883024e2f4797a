import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, kernel, scope, valueAndGrad } from 'freshet';
import { Linear, SGD } from 'freshet/nn';
import { device } from '../support/devices.js';

const gpu = await device();
const list = async (tensor) => [...(await tensor.read())];
const saxpy = kernel({ a: 'f32', x: 'f32[]', y: 'f32[]' }, ({ a, x, y }, t) => {
  y[t.global.x] += a * x[t.global.x];
});

test('a steady training step is one graph launch, with no allocation and no wait by the host', async () => {
  const random = gpu.random(1);
  const layers = [new Linear(64, 200, random), new Linear(200, 4, random)];
  const [data, labels] = [random.normal([500, 64]), random.uniform([500]).mul(4).cast('i32')];
  const optimiser = new SGD(layers, { lr: 0.1, momentum: 0.9 });
  const correct = gpu.zeros([], 'i32');
  const step = compile((lr) => {
    const rows = random.uniform([128]).mul(500).cast('i32');
    const [x, y] = [data.gather(rows), labels.gather(rows)];
    const [[loss, logits], grads] = valueAndGrad(([first, second]) => {
      const scores = second.forward(first.forward(x).relu());
      return [scores.crossEntropy(y), scores];
    })(layers);
    optimiser.step(grads, lr);
    correct.assign(correct.add(logits.argmax(1).eq(y).sum()));
    return loss;
  });
  const first = await scope(() => step(0.1)).item();
  step(0.1).free();
  await gpu.main.finished();
  const before = await gpu.counts();
  for (let i = 0; i < 50; i++) step(0.1 - i / 1000).free();
  await gpu.main.finished();
  const { commands, awaited } = await gpu.counts();
  const added = Object.entries(commands)
    .map(([kind, count]) => [kind, count - before.commands[kind]])
    .filter(([, count]) => count > 0);
  // The marker, which is also the one wait, is this test's own finished().
  assert.deepEqual([Object.fromEntries(added), awaited - before.awaited], [{ Graph: 50, Marker: 1 }, 1]);
  assert.ok((await step(0).item()) < first / 2);
});

test('JavaScript runs once for each shape, and numbers are run-time scalars', async () => {
  let traces = 0;
  const scale = compile((x, { by }) => {
    traces++;
    return x.mul(by);
  });
  const results = [scale(gpu.tensor([1, 2]), { by: 2 }), scale(gpu.tensor([3, 4]), { by: 0.5 })];
  assert.equal(traces, 1);
  results.push(scale(gpu.tensor([1]), { by: 3 }));
  assert.deepEqual([traces, await Promise.all(results.map(list))], [2, [[2, 4], [1.5, 2], [3]]]);
  const whole = gpu.tensor([3], { dtype: 'i32' });
  const typed = [2, 0.5, 4].map((by) => scale(whole, { by }));
  assert.deepEqual(
    [typed.map((one) => one.dtype), await Promise.all(typed.map(list))],
    [
      ['i32', 'f32', 'i32'],
      [[6], [1.5], [12]],
    ],
  );
  assert.throws(() => compile((x, n) => x.mul(n * 2))(whole, 1), /number argument is a scalar tensor/);
});

test('strings and booleans choose a trace', async () => {
  const pick = compile((x, op, negate) => (negate ? x[op]().neg() : x[op]()));
  const x = gpu.tensor([-3]);
  const results = [pick(x, 'abs', false), pick(x, 'square', false), pick(x, 'abs', true)];
  assert.deepEqual(await Promise.all(results.map((one) => one.item())), [3, 9, -3]);
});

test('outputs are fresh, and are never overwritten while held', async () => {
  const total = gpu.tensor([0]);
  const add = compile((x) => ({ total: total.assign(total.add(x)), given: [x] }));
  const x = gpu.tensor([1]);
  const results = [add(x), add(x), add(x)];
  x.assign(9);
  assert.deepEqual(
    await Promise.all(results.flatMap((one) => [one.total.item(), one.given[0].item()])),
    [1, 1, 2, 1, 3, 1],
  );
});

test('a product follows its operands to new addresses, call after call', async () => {
  const doubler = gpu.arange(128).reshape([128, 1]).eq(gpu.arange(128)).mul(2).cast('f32');
  const step = compile((x) => x.matmul(doubler));
  const all = [gpu.full([128, 128], 1)];
  for (let i = 0; i < 30; i++) all.push(step(all[i]));
  assert.deepEqual(
    await Promise.all(all.map((one) => one.mean().item())),
    all.map((_, i) => 2 ** i),
  );
});

test('a tensor that is both an argument and captured is one tensor', async () => {
  const state = gpu.tensor([1]);
  const bump = compile((x) => {
    state.assign(state.add(1));
    return x.mul(10);
  });
  const results = [bump(state), bump(gpu.tensor([7])), bump(state)];
  assert.deepEqual(await Promise.all(results.map((one) => one.item())), [20, 70, 40]);
  const twice = compile((a, b) => {
    a.assign(5);
    return b.add(0);
  });
  assert.deepEqual([await twice(gpu.tensor([1]), gpu.tensor([2])).item(), await twice(state, state).item()], [2, 5]);
});

test('data made inside starts afresh at every call', async () => {
  const step = compile((x) => {
    const sum = gpu.tensor([1, 2]);
    return sum.assign(sum.add(x));
  });
  const x = gpu.tensor([10, 10]);
  assert.deepEqual(
    [await list(step(x)), await list(step(x))],
    [
      [11, 12],
      [11, 12],
    ],
  );
});

test("a user's kernel runs in its place among the ops", async () => {
  const y = gpu.tensor([1, 1]);
  const step = compile((x, a) => {
    const before = y.mul(100);
    const scratch = gpu.main.zeros('f32', 2);
    gpu.main.launch(saxpy, { threads: 2 }, { a, x: x.square(), y });
    gpu.main.launch(saxpy, { threads: 2 }, { a: 1, x: y, y: scratch });
    y.assign(y.add(1));
    return before.add(scratch.asTensor([2]));
  });
  const x = gpu.tensor([1, 2]);
  assert.deepEqual(
    [await list(step(x, 2)), await list(step(x, 1)), await list(y)],
    [
      [103, 109],
      [405, 1014],
      [6, 15],
    ],
  );
});

test('a fault in a later replay marks only the outputs that depend on it', async () => {
  const table = gpu.tensor([10, 20]);
  const step = compile((rows, x) => [table.gather(rows).matmul(x), x.matmul(x)]);
  const x = gpu.tensor([2]);
  const results = Array.from({ length: 40 }, (_, i) => step(gpu.tensor([i === 30 ? 5 : 1], { dtype: 'i32' }), x));
  await assert.rejects(results[30][0].item(), { name: 'DeviceFault', index: 5, bound: 2 });
  assert.deepEqual(await Promise.all([results[29][0], results[31][0]].map((one) => one.item())), [40, 40]);
  const large = gpu.full([2048, 2048], 1);
  const [spoiled, sound] = compile((rows) => [table.gather(rows), large.neg()])(gpu.tensor([2], { dtype: 'i32' }));
  await assert.rejects(spoiled.read(), { name: 'DeviceFault', index: 2 });
  assert.equal(await sound.max().item(), -1);
});

test('a call runs on the stream of its arguments', async () => {
  const [stream, double] = [gpu.stream(), compile((x) => x.softmax().mul(2).sum().add(x))];
  const results = [double(stream.tensor([1, 2])), double(gpu.tensor([3, 4]))];
  assert.deepEqual(
    results.map((one) => one.stream),
    [stream, gpu.main],
  );
  assert.deepEqual((await Promise.all(results.map(list))).flat().map(Math.round), [3, 4, 5, 6]);
});

test('a function of numbers alone finds the device that it captures', async () => {
  const x = gpu.tensor([2]);
  await device();
  assert.equal(await compile((n) => n.add(1).mul(x))(3).item(), 8);
});

test('freeing gives all its memory back, and a later call still works', async () => {
  const x = gpu.full([64, 64], 1);
  const before = gpu.context.allocator.liveCount;
  const step = compile((y) => y.matmul(y).add(gpu.tensor(1)).matmul(y).sum());
  step(x).free();
  step.free();
  assert.equal(gpu.context.allocator.liveCount, before);
  assert.equal(await step(x).item(), 65 * 64 ** 3);
});

test('mistakes throw, and leave the device usable', async () => {
  const x = gpu.tensor([1]);
  assert.throws(() => compile((y) => y.item())(x), /cannot be used inside compile/);
  assert.throws(() => compile(async (y) => y)(x), /synchronous function/);
  let escaped;
  compile((y) => {
    escaped = y.neg();
  })(x);
  assert.throws(() => escaped.read(), /made inside compile/);
  const captured = gpu.tensor([2]);
  const uses = compile((y) => y.add(captured));
  const sum = uses(x);
  captured.free();
  assert.throws(() => uses(x), /after free\(\)/);
  assert.equal(await sum.item(), 3);
});
