// One rank of the collectives' test. It prints the name of each case that it passes, and forgets to close its group.

import assert from 'node:assert/strict';
import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { compile, DeviceFault, kernel, openGroup, whileLoop } from 'freshet';

const group = await openGroup();
const { device: gpu, rank, size } = group;
const { main } = gpu;
const ranks = Array.from({ length: size }, (_, r) => r);
const list = (length, fn) => Array.from({ length }, (_, i) => fn(i));
const read = async (array) => Array.from(await main.download(array), Number);
const sumOver = (fn) => ranks.reduce((sum, r) => sum + fn(r), 0);
const FOLDS = { sum: (a, b) => a + b, product: (a, b) => a * b, max: Math.max, min: Math.min };

const cases = {
  async allReduce() {
    for (const dtype of ['i8', 'u8', 'i32', 'u32', 'i64', 'u64', 'f16', 'bf16', 'f32', 'f64']) {
      const value = (r, i) => ((i + 2 * r) % 5) - (dtype[0] === 'u' ? 0 : 2);
      for (const [reduction, fold] of Object.entries(FOLDS)) {
        const x = main.upload(
          list(7, (i) => value(rank, i)),
          { dtype },
        );
        group.allReduce(x, { reduction });
        const expected = list(7, (i) => ranks.map((r) => value(r, i)).reduce((a, b) => fold(a, b)) + 0);
        assert.deepEqual(
          (await read(x)).map((one) => one + 0),
          expected,
          `${reduction} of ${dtype}`,
        );
      }
    }
    const large = main.upload(Float32Array.from({ length: 1 << 20 }, (_, i) => i + rank));
    group.allReduce(large);
    assert.ok((await main.download(large)).every((value, i) => value === size * i + sumOver((r) => r)));
  },

  async broadcast() {
    const x = main.upload(Int16Array.of(rank, 10 + rank, 20 + rank, 30 + rank));
    group.broadcast(x.view(1, 2), size - 1);
    assert.deepEqual(await read(x), [rank, 9 + size, 19 + size, 30 + rank]);
  },

  async allGather() {
    const all = main.empty('f64', 2 * size);
    group.allGather(all, main.upload(Float64Array.of(rank + 0.5, 7 * rank)));
    assert.deepEqual(
      await read(all),
      ranks.flatMap((r) => [r + 0.5, 7 * r]),
    );
  },

  async reduceScatter() {
    for (const dtype of ['i32', 'bf16']) {
      const part = main.empty(dtype, 3);
      group.reduceScatter(
        part,
        main.upload(
          list(3 * size, (i) => i * (rank + 1)),
          { dtype },
        ),
      );
      assert.deepEqual(
        await read(part),
        list(3, (i) => sumOver((r) => (3 * rank + i) * (r + 1))),
      );
    }
  },

  async sendAndReceive() {
    const x = main.upload(Float32Array.of(rank + 1, 2, 3 * rank));
    if (rank > 0) group.receive(x, rank - 1);
    if (rank < size - 1) group.send(x, rank + 1);
    assert.deepEqual(await read(x), [1, 2, 0]);
  },

  async orderAcrossStreams() {
    // Each rank holds back another stream, so only the token keeps the pairs together.
    const streams = list(4, () => gpu.stream());
    const held = streams[rank].callback(() => sleep(30));
    const arrays = streams.map((stream, i) => stream.upload(Int32Array.of(10 ** i * (rank + 1))));
    for (const array of arrays) group.allReduce(array);
    assert.deepEqual(
      await Promise.all(arrays.map(read)),
      list(4, (i) => [10 ** i * sumOver((r) => r + 1)]),
    );
    await held;
  },

  async orderAcrossManualStreams() {
    const streams = list(3, () => gpu.stream({ ordering: 'manual' }));
    const held = streams[rank].callback(() => sleep(30));
    const arrays = streams.map((stream, i) => stream.upload(Int32Array.of(10 ** i * (rank + 1))));
    for (const array of arrays) group.allReduce(array);
    const sums = await group.agree(Promise.all(arrays.map((array) => array.stream.download(array))));
    assert.deepEqual(
      sums.map(([sum]) => sum),
      list(3, (i) => 10 ** i * sumOver((r) => r + 1)),
    );
    await held;
  },

  async sameCallsInOtherForms() {
    // One rank reads between the collectives that the others have in a graph, which NCCL forbids. Empty ones count too.
    const eager = rank === 0 && gpu.kind === 'cpu';
    const x = gpu.tensor([1]);
    const reduce = async () => {
      group.allReduce(x);
      group.allReduce(gpu.zeros([0]));
      if (eager) await x.read();
      for (let i = 0; i < 30; i++) group.allReduce(x, { reduction: 'max' });
    };
    if (eager) await reduce();
    else gpu.graph(() => void reduce()).launch();
    assert.deepEqual(await read(x), [size]);
  },

  async graphs() {
    const step = compile((x) => {
      const [a, b] = [x.mul(2), x.add(1)];
      group.allReduce(a);
      group.allReduce(b, { reduction: 'max' });
      return a.sub(b);
    });
    for (let turn = 0; turn < 12; turn++) {
      const result = step(gpu.tensor([turn + rank, 1]));
      assert.deepEqual(await read(result), [sumOver((r) => 2 * (turn + r)) - (turn + size), 2 * size - 2]);
    }
    // Each replay has the array at another address.
    const inPlace = compile((x) => group.allReduce(x));
    const arrays = list(12, (i) => gpu.tensor([i + rank]));
    for (const array of arrays) inPlace(array);
    assert.deepEqual(
      await Promise.all(arrays.map(read)),
      list(12, (i) => [sumOver((r) => i + r)]),
    );
  },

  async loops() {
    const grow = compile((start) =>
      whileLoop(
        (x) => x.lt(20),
        (x) => {
          const next = x.add(rank + 1);
          group.allReduce(next);
          return next;
        },
        start,
      ),
    );
    let expected = 0;
    while (expected < 20) expected = sumOver((r) => expected + r + 1);
    assert.equal(await grow(gpu.tensor(0)).item(), expected);
  },

  async eventLoopTurns() {
    const x = main.upload(Float32Array.of(1));
    await group.agree(main.finished());
    // The others join the collective only once rank 0 has seen its timer fire. All are children of one mpirun.
    const fired = join(tmpdir(), `freshet-timer-${process.ppid}`);
    while (rank > 0 && !existsSync(fired)) await sleep(5);
    group.allReduce(x);
    const result = read(x);
    if (rank === 0 && size > 1) assert.equal(await Promise.race([result, sleep(20, 'timer')]), 'timer');
    if (rank === 0) writeFileSync(fired, '');
    assert.deepEqual(await result, [size]);
    if (rank === 0) rmSync(fired);
  },

  async faults() {
    const poke = kernel({ x: 'f32[]', at: 'i32' }, ({ x, at }) => {
      x[at] = 1;
    });
    const x = main.zeros('f32', 2);
    main.launch(poke, { threads: 1 }, { x, at: rank === size - 1 ? 5 : 0 });
    group.allReduce(x);
    const message = rank === size - 1 ? /^In kernel .*index 5/ : new RegExp(`^Rank ${size - 1} failed: .*index 5`);
    await assert.rejects(group.agree(read(x)), (error) => error instanceof DeviceFault && message.test(error.message));
    const y = main.upload(Float32Array.of(2));
    group.allReduce(y);
    assert.deepEqual(await group.agree(read(y)), [2 * size]);
  },

  async mistakes() {
    const x = main.zeros('f32', 2 * size);
    assert.throws(() => group.allReduce(x, { reduction: 'mean' }), /one of sum, product, max, min/);
    assert.throws(() => group.allReduce(main.zeros('u16', 1)), /cannot reduce u16/);
    assert.throws(() => group.allReduce([1]), /must be a buffer or a tensor/);
    assert.throws(() => group.broadcast(x, size), /takes a rank from 0 to/);
    assert.throws(() => group.send(x, rank), /another rank/);
    assert.throws(() => group.allGather(x, main.zeros('f32', 3)), /the target of allGather must be f32/);
    assert.throws(() => group.reduceScatter(x.view(0, 2), x), /overlap/);
  },
};

for (const [name, run] of Object.entries(cases)) {
  await run();
  console.log(`${name} ${rank}`);
}
