// Runs: their inputs, faults and independence, and how many commands they take.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { loadOnnx } from 'freshet/onnx';
import { device, settledBytes } from '../../support/devices.js';
import { array, commandsOf, float, ints, modelOf, ramp, valuesOf } from './build.js';

const gpu = await device();

/** The test fails unless closing the model frees all that it and its runs have made. */
function withModel(name, graph, body) {
  test(name, async () => {
    const before = await settledBytes(gpu);
    const model = await loadOnnx(gpu, modelOf(graph));
    await body(model);
    await model.close();
    assert.equal((await gpu.memory()).liveBytes, before);
  });
}

/** The commands of a run, once the runs before it have had their graphs built. */
async function commandsOfRun(model, warming, inputs) {
  for (const one of warming) await valuesOf(model.run(one));
  await new Promise(setImmediate);
  let running;
  const counts = await commandsOf(gpu, () => (running = model.run(inputs)));
  return [counts, await valuesOf(running)];
}

const ONE_GRAPH = { graphs: 1, kernels: 0, reads: 0 };
const assertOneGraph = ({ copies: _, ...counts }) => assert.deepEqual(counts, ONE_GRAPH);
const count = (length, from = 0) => Array.from({ length }, (_, i) => from + i);

const LOOKUP = {
  inputs: ['ids i64 n'],
  outputs: ['y'],
  nodes: ['rows = Gather table ids', 'y = Neg rows'],
  constants: { table: array('f32', [100], count(100, 1)) },
};
const lookedUp = (ids) => ({ y: { shape: [ids.length], elements: ids.map((id) => -1 - id) } });

withModel('an input of the wrong name, type or shape is refused', LOOKUP, async (model) => {
  const [floats, freed] = [gpu.zeros([2]), gpu.zeros([2], 'i64')];
  freed.free();
  for (const [inputs, message] of [
    [{ id: ints(1) }, /has no input "id". Its inputs are "ids"/],
    [{}, /needs the input "ids"/],
    [[ints(1)], /takes the inputs by name/],
    [{ ids: floats }, /"ids" must be i64, not f32/],
    [{ ids: freed }, /"ids" is used after free/],
    [{ ids: ramp(2) }, /"ids" is i64, so its data must be a BigInt64Array/],
    [{ ids: [1, 2] }, /must be a tensor, or { data, shape }/],
    [{ ids: { data: [1], dims: [1] } }, /"ids" needs a `shape` beside its data/],
    [{ ids: array('i64', [1, 2], [1, 2]) }, /must have the shape \[n\], not \[1, 2\]/],
    [{ ids: { ...ints(1, 2), shape: [3] } }, /of 3 elements, but its data has 2/],
    [{ ids: { data: [0.5], shape: [1] } }, /"ids".*0.5, which i64 cannot hold/],
  ])
    await assert.rejects(model.run(inputs), message);
  assert.deepEqual(await valuesOf(model.run({ ids: { data: [3, 4], shape: [2] } })), lookedUp([3, 4]));
  floats.free();
});

withModel(
  'shapes that do not suit a node name it',
  { inputs: ['a', 'b'], outputs: ['y'], nodes: ['y = MatMul a b'] },
  async (model) => {
    await valuesOf(model.run({ a: ramp(2, 3), b: ramp(3, 2) }));
    await assert.rejects(
      model.run({ a: ramp(2, 5), b: ramp(6, 2) }),
      /In MatMul node "makes y": matmul: \[2, 5\] by \[6, 2\]/,
    );
  },
);

withModel('among 32 runs at once, a bad index is a fault of its own run, and names the node', LOOKUP, async (model) => {
  const lists = count(32).map((i) => count(1 + ((7 * i) % 12), i % 5 === 0 ? 100 : i));
  const results = await Promise.allSettled(lists.map((ids) => valuesOf(model.run({ ids: ints(...ids) }))));
  for (const [i, { value, reason }] of results.entries()) {
    if (i % 5 > 0) assert.deepEqual(value, lookedUp(lists[i]));
    else
      assert.match(
        `${reason}`,
        /^DeviceFault: .*in Gather node "makes rows", an index is out of range \(value 1\d\d, bound 100\)/,
      );
  }
});

const PINNED = {
  ...LOOKUP,
  nodes: ['n = Shape ids', 'twice = Gather table ids', 'y _ = TopK twice n'],
};

withModel('sizes that share no trace run eagerly until they repeat', PINNED, async (model) => {
  const inputsOf = (length, from) => ({ ids: ints(...count(length, from)) });
  const [eager, { y }] = await commandsOfRun(
    model,
    count(8, 2).map((length) => inputsOf(length)),
    inputsOf(20),
  );
  assert.deepEqual([eager.graphs, y.elements], [0, count(20, 1).reverse()]);
  await assert.rejects(valuesOf(model.run(inputsOf(21, 90))), /in Gather node "makes twice", an index is out of range/);
  assertOneGraph((await commandsOfRun(model, [inputsOf(20), inputsOf(20)], inputsOf(20)))[0]);
});

withModel('a tensor is taken as it is at the call, and is left as it is', LOOKUP, async (model) => {
  for (const length of [2, 3, 3]) {
    const ids = gpu.full([length], 5, 'i64');
    const running = model.run({ ids });
    ids.assign(6).free();
    assert.deepEqual(await valuesOf(running), lookedUp(Array(length).fill(5)));
  }
});

const ALIASES = {
  inputs: ['x'],
  outputs: ['same', 'weight', 'a', 'b', 'turned', 'shape'],
  nodes: [
    'same = Identity x',
    'weight = Identity w',
    'a = Neg x',
    'b = Identity a',
    'turned = Transpose a',
    'shape = Shape x',
  ],
  constants: { w: ramp(70) },
};

withModel('outputs are contiguous, and share no memory', ALIASES, async (model) => {
  const x = gpu.ones([2, 3]);
  const first = await valuesOf(model.run({ x }));
  const outputs = await model.run({ x });
  for (const [i, y] of Object.values(outputs).entries()) assert.ok(y.assign(i + 7).contiguous);
  assert.deepEqual(
    Object.values(await valuesOf(outputs)).map(({ elements }) => elements[0]),
    [7, 8, 9, 10, 11, 12n],
  );
  assert.deepEqual(await valuesOf(model.run({ x })), first);
  x.free();
});

withModel('closing lets the runs that have begun finish', LOOKUP, async (model) => {
  const running = model.run({ ids: ints(1, 2) });
  await model.close();
  assert.deepEqual(await valuesOf(running), lookedUp([1, 2]));
  await assert.rejects(model.run({ ids: ints(1) }), /has been closed/);
});

withModel(
  'a large array is taken over several turns',
  { inputs: ['x'], outputs: ['y'], nodes: ['y = ReduceMax x'] },
  async (model) => {
    const data = new Float32Array(5 << 20).fill(3, -1);
    const outputs = await model.run({ x: { data, shape: [data.length] } });
    data.fill(4);
    assert.deepEqual((await valuesOf(outputs)).y.elements, [3]);
  },
);

const branch = (name, nodes) => ({ outputs: [name], nodes });
const BRANCH = {
  inputs: ['x', 'c bool'],
  outputs: ['y'],
  nodes: [['y = If c', { then_branch: branch('a', ['a = Neg x']), else_branch: branch('b', ['b = Add x x']) }]],
};

withModel('the device decides a branch whose results agree, for a range of sizes', BRANCH, async (model) => {
  const flags = [gpu.tensor(false), gpu.tensor(true)];
  const inputsOf = (length, c) => ({ x: array('f32', [length], Array(length).fill(3)), c: flags[c] });
  const [counts, { y }] = await commandsOfRun(model, [inputsOf(2, 0), inputsOf(5, 0)], inputsOf(7, 1));
  assertOneGraph(counts);
  assert.deepEqual(y.elements, Array(7).fill(-3));
  for (const flag of flags) flag.free();
});

const DECODER = {
  inputs: ['x f32 2 1', 'past f32 2 n', 'cached bool 1'],
  outputs: ['y'],
  nodes: [
    [
      'y = If cached',
      { then_branch: branch('a', [['a = Concat past x', { axis: 1 }]]), else_branch: branch('b', ['b = Neg x']) },
    ],
  ],
};

withModel(
  "a merged decoder's step is one launch, which takes the last step's cache as it is",
  DECODER,
  async (model) => {
    let past = gpu.zeros([2, 0]);
    for (let step = 1; step <= 14; step++) {
      const inputs = { x: array('f32', [2, 1], [step, -step]), past, cached: array('bool', [1], [step > 1]) };
      let y;
      const counts = await commandsOf(gpu, async () => ({ y } = await model.run(inputs)));
      if (step > 10) assert.deepEqual(counts, { ...ONE_GRAPH, copies: 0 });
      past.free();
      past = y;
      const row = [-1, ...count(step - 1, 2)];
      assert.deepEqual([...(await y.read())], [...row, ...row.map((one) => -one)]);
      await new Promise(setImmediate);
    }
    past.free();
  },
);

const LOOP = {
  inputs: ['x', 'trips i64'],
  outputs: ['y'],
  nodes: [
    [
      'y = Loop trips _ x',
      { body: { inputs: ['i', 'on', 'old'], outputs: ['on', 'new'], nodes: ['new = Add old one'] } },
    ],
  ],
  constants: { one: float(1) },
};

withModel('the device counts the turns of a loop', LOOP, async (model) => {
  const inputsOf = (trips) => ({ x: float(0.5), trips: array('i64', [], [trips]) });
  for (const trips of [0, 300]) {
    const [counts, { y }] = await commandsOfRun(model, [inputsOf(1)], inputsOf(trips));
    assertOneGraph(counts);
    assert.deepEqual(y.elements, [trips + 0.5]);
  }
});

const SHAPED = { inputs: ['x', 'size i64 2'], outputs: ['y'], nodes: ['s = Abs size', 'n = Neg x', 'y = Reshape n s'] };

withModel('a shape that is given on the host costs no read, and one on the device costs one', SHAPED, async (model) => {
  const inputs = { x: ramp(6), size: ints(-2, 3) };
  const [counts, { y }] = await commandsOfRun(model, [inputs, inputs], inputs);
  assertOneGraph(counts);
  assert.deepEqual(y.shape, [2, 3]);
  const size = gpu.tensor([3n, 2n]);
  const [{ reads }, other] = await commandsOfRun(model, [], { ...inputs, size });
  assert.deepEqual([reads, other.y.shape], [1, [3, 2]]);
  size.free();
});

const HALVED = {
  inputs: ['x'],
  outputs: ['y'],
  nodes: [
    'n = Shape x',
    ['f = Cast n', { to: 1 }],
    'h = Mul f half',
    'c = Ceil h',
    ['end = Cast c', { to: 7 }],
    'y = Slice x zero end',
  ],
  constants: { half: float(0.5), zero: ints(0) },
};

withModel('a shape that follows from other shapes through floats costs no read', HALVED, async (model) => {
  const [{ reads }, { y }] = await commandsOfRun(model, [{ x: ramp(4) }], { x: ramp(7) });
  assert.deepEqual([reads, y.shape], [0, [4]]);
});

const DEAD = {
  inputs: ['x', 'c bool'],
  outputs: ['y'],
  nodes: [['y = If c', { then_branch: branch('a', ['a = Neg x']), else_branch: branch('b', ['b = Gather k far']) }]],
  constants: { k: ramp(3), far: ints(9) },
};

withModel('a bad constant index is a fault only in a run that takes its branch', DEAD, async (model) => {
  const run = (c) => valuesOf(model.run({ x: float(2), c: array('bool', [], [c]) }));
  assert.deepEqual((await run(1)).y.elements, [-2]);
  await assert.rejects(run(0), /in Gather node "makes b"/);
});

withModel('a lone run in a busy turn copies no tensor, and lets the event loop turn', LOOKUP, async (model) => {
  const ids = gpu.tensor([3, 5], { dtype: 'i64' });
  for (let i = 0; i < 2; i++) await valuesOf(model.run({ ids }));
  await new Promise(setImmediate);
  let hasTurned = false;
  setImmediate(() => (hasTurned = true));
  (await model.run({ ids })).y.free();
  // This uses up the turn's share of time.
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
  let running;
  const counts = await commandsOf(gpu, () => (running = model.run({ ids })));
  assert.deepEqual([counts, hasTurned], [{ ...ONE_GRAPH, copies: 0 }, true]);
  assert.deepEqual(await valuesOf(running), lookedUp([3, 5]));
  ids.free();
});
