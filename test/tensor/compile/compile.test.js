import assert from 'node:assert/strict';
import { test } from 'node:test';
import { compile, kernel, scope, valueAndGrad } from 'freshet';
import { Linear, SGD } from 'freshet/nn';
import { device } from '../../support/devices.js';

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
    .filter(([kind, count]) => count > 0 && kind !== 'Poison');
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
  assert.throws(() => escaped.read(), /made inside compile, a graph/);
  const captured = gpu.tensor([2]);
  const uses = compile((y) => y.add(captured));
  const sum = uses(x);
  captured.free();
  assert.throws(() => uses(x), /after free\(\)/);
  assert.equal(await sum.item(), 3);
});

test('fusing spreads a fault no further than eager ops would, and hides none', async () => {
  const [table, counter] = [gpu.tensor([10, 20]), gpu.tensor(0)];
  const rows = (row) => gpu.tensor([row], { dtype: 'i32' });
  const step = compile((a, b, x) => {
    counter.assign(counter.add(1));
    return [table.gather(a), table.gather(b), x.add(1)];
  });
  const [spoiled, sound, sum] = step(rows(7), rows(1), gpu.tensor([1]));
  await assert.rejects(spoiled.read(), { index: 7 });
  assert.deepEqual([await sound.item(), await sum.item(), await counter.item()], [20, 2, 1]);
  const [first, second, carried] = step(rows(8), rows(9), spoiled);
  for (const [result, index] of [
    [first, 8],
    [second, 9],
    [carried, 7],
  ])
    await assert.rejects(result.read(), { index });
});

test('a fault in one of many checked kernels of a replay is found', async () => {
  const table = gpu.tensor([10, 20]);
  const step = compile((all) => all.map((rows) => table.gather(rows)));
  const call = (bad) => step([0, 1, 2, 3].map((i) => gpu.tensor([i === bad ? 2 + i : 0], { dtype: 'i32' })));
  const outcomes = [call(-1), call(2), call(-1), call(0)].map((results) =>
    Promise.all(results.map((one) => one.item().catch((fault) => -fault.index))),
  );
  assert.deepEqual(await Promise.all(outcomes), [
    [10, 10, 10, 10],
    [10, 10, -4, 10],
    [10, 10, 10, 10],
    [-2, 10, 10, 10],
  ]);
});

test('views of one buffer share a trace, and touch only their own part', async () => {
  let traces = 0;
  const double = compile((x) => {
    traces++;
    x.assign(x.mul(2));
  });
  const buffer = gpu.main.upload(Float32Array.from({ length: 16 }, (_, i) => i));
  gpu.main.launch(saxpy, { threads: 5 }, { a: 0, x: buffer.view(0, 4), y: buffer.view(0, 4) });
  for (const at of [4, 12]) double(buffer.view(at, 4).asTensor());
  assert.equal(traces, 1);
  double(buffer.view(9, 2).asTensor());
  assert.deepEqual([...(await gpu.main.download(buffer.view(4)))], [8, 10, 12, 14, 8, 18, 20, 11, 24, 26, 28, 30]);
  await assert.rejects(gpu.main.download(buffer), { index: 4 });
});

test('instances with hidden state are never mistaken for each other', async () => {
  class Hidden {
    #w;
    constructor(w) {
      this.#w = gpu.tensor(w);
    }
    apply(x) {
      return x.mul(this.#w);
    }
  }
  class Bound {
    apply = (x) => x.mul(this.w);
    constructor(w) {
      this.w = gpu.tensor(w);
    }
  }
  const [run, one, bound] = [compile((layer, x) => layer.apply(x)), gpu.tensor(1), new Bound(4)];
  const results = [new Hidden(2), new Hidden(3), bound].map((layer) => run(layer, one));
  bound.w = gpu.tensor(5);
  results.push(run(bound, one));
  assert.deepEqual(await Promise.all(results.map((result) => result.item())), [2, 3, 4, 5]);
  const w = gpu.tensor([1]);
  compile((optimiser, grad) => optimiser.step(grad))(
    scope(() => new SGD(w, { lr: 0.5, momentum: 0.5 })),
    gpu.tensor([1]),
  );
  assert.equal(await w.item(), 0.5);
  const loop = { one };
  loop.self = loop;
  assert.throws(() => compile((x) => x.one)(loop), /refers back to itself/);
});

test('compiled functions nest, numbers and kernels included', async () => {
  const inner = compile((x, a) => {
    const y = x.copy();
    gpu.main.launch(saxpy, { threads: 1 }, { a, x, y });
    return y;
  });
  assert.equal(await compile((x, a) => inner(inner(x, 2), a))(gpu.tensor([1]), 4).item(), 15);
});

test('arithmetic on number arguments is as exact as in JavaScript', async () => {
  const sum = compile((x, n) => x.add(n.add(1)))(gpu.tensor([0], { dtype: 'i32' }), 2 ** 24);
  assert.deepEqual([sum.dtype, await sum.item()], ['i32', 2 ** 24 + 1]);
  assert.equal(await compile((x, n) => x.mul(n.sub(1)))(gpu.tensor([1], { dtype: 'f64' }), 2.1).item(), 2.1 - 1);
});
