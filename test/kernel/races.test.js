// Races inside a kernel. Each planted bug is a fault in a plain run on the CPU device, and its mended twin runs clean on every device.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { compile, kernel, open } from 'freshet';
import { device } from '../support/devices.js';
import { PLANTED } from './planted-races.js';

const gpu = await device();
const cpu = await open('cpu');
after(() => cpu.close());

const ramp = (length) => Float32Array.from({ length }, (_, i) => i + 1);

async function launch({ main }, k, { blocks = 1, block = 128, outputs = blocks * block, allocate = 'zeros' } = {}) {
  const y = main[allocate]('f32', outputs);
  main.launch(k, { blocks, block }, { x: main.upload(ramp(blocks * block)), y });
  return [...(await main.download(y))];
}

for (const [name, { make, shape, expected, message, lines }] of Object.entries(PLANTED)) {
  test(`${name}: the bug is a fault on the CPU device`, async () => {
    const fault = await launch(cpu, make(true), shape).catch((error) => error);
    assert.equal(fault.name, 'DeviceFault');
    assert.match(fault.message, message);
    assert.match(fault.file, /planted-races\.js$/);
    for (const line of lines) assert.ok(fault.message.includes(line), `${line} is not in ${fault.message}`);
  });

  test(`${name}: the mended kernel is right`, async () => {
    const y = await launch(gpu, make(false), shape);
    assert.deepEqual(
      y,
      y.map((_, i) => expected(i)),
    );
  });
}

const xy = { x: 'f32[]', y: 'f32[]' };
const allWrite = ({ x, y }, t) => {
  y[0] = x[t.global.x];
};

test('a fault names both threads, the element and the fix', async () => {
  const fault = await launch(cpu, PLANTED['a reversal'].make(true)).catch((error) => error);
  assert.deepEqual([fault.argument, fault.index, fault.thread, fault.block], ['tile', 64, [64, 0, 0], [0, 0, 0]]);
  assert.match(
    fault.message,
    /here: +thread \[64,0,0\] of block \[0,0,0\] writes it.*other: +thread \[63,0,0\] of block \[0,0,0\] reads it.*fix: +Put t\.barrier\(\)/s,
  );
});

test('allowRaces lets a race pass, but not a read of what nothing wrote', async () => {
  const [value] = await launch(cpu, kernel(xy, allWrite, { allowRaces: true }));
  assert.ok(ramp(128).includes(value));
  const adds = kernel(xy, ({ x, y }, t) => (y[0] += x[t.global.x]), { allowRaces: true });
  await assert.rejects(launch(cpu, adds, { allocate: 'empty' }), /y\[0\] is read, but nothing has written it/);
  assert.throws(() => kernel(xy, allWrite, { allowRaces: 'yes' }), /allowRaces is "yes"/);
});

test('stores of one same value pass, until a thread reads without waiting for them', async () => {
  const flags = (READS) =>
    kernel(
      xy,
      ({ x, y }, t, { READS }) => {
        if (x[t.global.x] < 100) y[0] = 1;
        if (READS && t.global.x === 0) y[1] = y[0];
      },
      { constants: { READS } },
    );
  assert.equal((await launch(cpu, flags(false), { blocks: 2 }))[0], 1);
  await assert.rejects(launch(cpu, flags(true)), /two threads race on y\[0\]/);
});

test('arguments that overlap are one memory', async () => {
  const shift = kernel(xy, ({ x, y }, t) => {
    y[t.global.x] = x[t.global.x];
  });
  const { main } = cpu;
  const data = main.upload(ramp(9));
  main.launch(shift, { threads: 9 }, { x: data, y: data });
  main.launch(shift, { threads: 4 }, { x: data.view(4, 4), y: data.view(0, 4) });
  assert.deepEqual([...(await main.download(data))], [5, 6, 7, 8, 5, 6, 7, 8, 9]);
  main.launch(shift, { threads: 8 }, { x: data.view(1), y: data });
  await assert.rejects(main.download(data), /two threads race on y\[1\]/);
});

test('a race shows in a later launch, in a launch past the checked size, in a graph, and every time', async () => {
  const k = kernel(xy, allWrite);
  for (let i = 0; i < 20; i++) await launch(cpu, k, { block: 1 });
  for (let i = 0; i < 120; i++) await assert.rejects(launch(cpu, k, { block: 2 }), /race/);
  await assert.rejects(launch(cpu, kernel(xy, allWrite), { blocks: 1 << 14, block: 256, outputs: 1 }), /race/);
  const step = compile((x) => {
    const y = cpu.zeros([1]);
    cpu.main.launch(k, { threads: x.size }, { x, y });
    return y.add(1);
  });
  await assert.rejects(step(cpu.tensor([1, 2])).read(), /race/);
});

test('a launch whose check ends midway still runs each thread once, and counts as writing all', async () => {
  const slow = kernel(xy, ({ x, y }, t) => {
    let sum = 0;
    for (let i = 0; i < 2 * x.length - t.local.x; i++) sum += 1;
    y[t.global.x] = sum;
  });
  const y = cpu.main.empty('f32', 2048);
  cpu.main.launch(slow, { threads: 2048, block: 64 }, { x: cpu.zeros([2048]), y });
  assert.deepEqual(
    await y.asTensor().add(0).read(),
    Float32Array.from({ length: 2048 }, (_, i) => 4096 - (i % 64)),
  );
});

test('a checked launch gives the bits of an unchecked one, and is not applied twice', async () => {
  const grow = kernel(xy, ({ x, y }, t) => {
    y[t.global.x] += Math.tanh(Math.exp(x[t.global.x] / 9000) - 1.5);
  });
  const { main } = cpu;
  const x = main.upload(ramp(1 << 14));
  const results = [];
  for (let i = 0; i <= 101; i++) {
    const y = main.upload(ramp(1 << 14).fill(0.25));
    main.launch(grow, { threads: i % 101 === 0 ? 1 << 14 : 1 }, { x, y });
    if (i % 101 === 0) results.push(await main.download(y));
  }
  assert.deepEqual(results[0], results[1]);
  assert.ok(Math.abs(results[0][8999] - (0.25 + Math.tanh(Math.E - 1.5))) < 1e-5);
});

test('what is unwritten follows fills, copies, kernels, tensor ops and graphs', async () => {
  const { main } = cpu;
  const evens = kernel({ y: 'f32[]' }, ({ y }, t) => {
    y[2 * t.global.x] = 1;
  });
  const sumOf = (buffer) => buffer.asTensor().sum().item();
  const [y, copy] = [main.empty('f32', 600), main.zeros('f32', 601)];
  main.launch(evens, { threads: 300 }, { y });
  main.fill(y.view(0, 500), 2);
  main.copy(copy.view(1), y);
  assert.equal(await sumOf(copy.view(0, 502)), 1001);
  await assert.rejects(sumOf(copy.view(0, 503)), /\[502\] is read, but nothing has written it/);
  assert.equal((await main.download(copy)).length, 601);

  const half = compile((x) => {
    const y = x.stream.empty('f32', 4);
    x.stream.launch(evens, { threads: 2 }, { y });
    return y.asTensor().add(x);
  });
  await assert.rejects(half(cpu.tensor(1)).read(), /nothing has written it/);
  // The memory of those is used again here.
  for (let i = 0; i < 4; i++) assert.equal(await cpu.ones([600]).add(1).sum().item(), 1200);
});

test('the adversarial schedule shuffles threads and blocks, and runs each once', async () => {
  const arrival = kernel({ next: 'i32[]', y: 'i32[]' }, ({ next, y }, t) => {
    y[t.atomicAdd(next, 0, 1)] = t.global.y * t.threads.x + t.global.x;
  });
  const orders = [];
  for (const seed of [1, 2, 1]) {
    const hostile = await open('cpu', { schedule: 'adversarial', seed });
    const [next, y] = [1, 300].map((length) => hostile.main.zeros('i32', length));
    hostile.main.launch(arrival, { threads: [100, 3], block: [16, 2] }, { next, y });
    orders.push([...(await hostile.main.download(y))]);
    await hostile.close();
  }
  const ascending = (list) => list.toSorted((a, b) => a - b);
  for (const order of orders) {
    assert.deepEqual(ascending(order), [...Array(300).keys()]);
    const blocks = order.map((id) => 7 * Math.floor(id / 200) + ((id % 100) >> 4));
    assert.notDeepEqual(blocks, ascending(blocks));
    const inFirstBlock = order.filter((_, i) => blocks[i] === 0);
    assert.notDeepEqual(inFirstBlock, ascending(inFirstBlock));
  }
  assert.notDeepEqual(orders[0], orders[1]);
  assert.deepEqual(orders[0], orders[2]);
});

test('a race that needs a new size is found after many sound launches', async () => {
  const count = kernel({ y: 'i32[]' }, ({ y }) => {
    y[0] += 1;
  });
  const y = cpu.main.zeros('i32', 1);
  for (let i = 0; i < 150; i++) cpu.main.launch(count, { threads: 1 }, { y });
  assert.deepEqual([...(await cpu.main.download(y))], [150]);
  cpu.main.launch(count, { threads: 2 }, { y });
  await assert.rejects(cpu.main.download(y), /race/);
});
