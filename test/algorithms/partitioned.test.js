// Work shared among devices: the results of one device, stealing, and a failed chunk done again.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DeviceFault, kernel, open } from 'freshet';
import { Balancer, partitionedMatmul, partitionedReduce } from 'freshet/algorithms';
import { openWithThread, pair } from '../support/devices.js';
import { seeded } from '../support/random.js';

const [direct, staged] = [await pair(), await pair({ FRESHET_PEERS: '0' })];
const poke = kernel(
  { at: 'i32', y: 'f32[]' },
  ({ at, y }) => {
    y[at] = 1;
  },
  { name: 'poke' },
);

/** Small whole numbers, so that every order of summing gives the same result. */
function matrix(random, rows, columns) {
  return Array.from({ length: rows }, () => Array.from({ length: columns }, () => random.below(9) - 4));
}
const values = async (tensor) => [...(await tensor.read())].map((value) => value + 0);

for (const [route, devices] of Object.entries({ direct, staged })) {
  test(`${route}: products and reductions equal one device's, and plain loops'`, async () => {
    const random = seeded(7);
    for (const [rows, inner, columns, chunkRows] of [
      [1, 3, 2],
      [37, 19, 5],
      [64, 33, 17, 5],
    ]) {
      const [left, right] = [matrix(random, rows, inner), matrix(random, inner, columns)];
      const [a, b] = [devices[0].tensor(left), devices[0].tensor(right)];
      const product = await values(await partitionedMatmul(devices, a, b, { chunkRows }));
      assert.deepEqual(product, await values(a.matmul(b)));
      assert.deepEqual(
        product,
        left.flatMap((row) => right[0].map((_, j) => row.reduce((sum, x, k) => sum + x * right[k][j], 0))),
      );
      for (const [name, merge] of Object.entries({ sum: (x, y) => x + y, max: Math.max, min: Math.min })) {
        const expected = left.reduce((so, row) => so.map((x, j) => merge(x, row[j])));
        assert.deepEqual(await values(await partitionedReduce(devices, a, name, { chunkRows })), expected);
      }
    }
  });
}

const [first, second] = direct;

/** Runs 12 chunks whose results are their own numbers. `meddle` may enqueue more on a chunk. */
async function numbers(meddle, onMerge = () => {}, more = {}) {
  const reads = [];
  const report = await new Balancer(direct).run({
    items: 12,
    chunkItems: 1,
    work(chunk, stream) {
      const y = stream.upload([chunk.start]);
      meddle(chunk, stream, y);
      return y.asTensor();
    },
    merge(chunk, result) {
      assert.equal(reads[chunk.index], undefined);
      reads[chunk.index] = result.item();
      onMerge();
    },
    ...more,
  });
  assert.deepEqual(await Promise.all(reads), [...Array(12).keys()]);
  return report;
}

test('an idle device steals from one that is held up', async () => {
  let [merged, release] = [0];
  const gate = new Promise((resolve) => {
    release = resolve;
  });
  const hold = (_, stream, y) => stream.device === second && stream.callback(() => gate, { writes: [y] });
  const { items, stolenChunks } = await numbers(hold, () => ++merged === 10 && release());
  assert.deepEqual([items, stolenChunks], [[10, 2], 4]);
});

test('a chunk that faults is done again on the other device', async () => {
  let spoiler;
  const { failures } = await numbers(({ index }, stream, y) => {
    if (index !== 3 || spoiler) return;
    spoiler = stream.device;
    stream.launch(poke, { threads: 1 }, { at: 1, y });
  });
  assert.deepEqual(
    failures.map(({ chunk, device, error }) => [chunk.index, device, error.kernel]),
    [[3, spoiler, 'poke']],
  );
});

test('a device that always faults is left out', async () => {
  const { items } = await numbers(
    (_, stream, y) => stream.device === first && stream.launch(poke, { threads: 1 }, { at: 1, y }),
  );
  assert.deepEqual(items, [0, 12]);
});

test('a chunk that faults everywhere, an error of the job and a signal each reject', async () => {
  const always = ({ index }, stream, y) => index === 5 && stream.launch(poke, { threads: 1 }, { at: 1, y });
  await assert.rejects(numbers(always), DeviceFault);
  await assert.rejects(
    numbers(() => assert.fail('in work')),
    /in work/,
  );
  const stop = new AbortController();
  await assert.rejects(
    numbers(
      () => {},
      () => stop.abort(),
      { signal: stop.signal },
    ),
    { name: 'AbortError' },
  );
});

test('bad arguments are named', async () => {
  const x = first.tensor([[1, 2]]);
  assert.throws(() => new Balancer([first, first]), /different open devices/);
  await assert.rejects(partitionedMatmul(direct, x, x), /equal inner lengths/);
  await assert.rejects(partitionedReduce(direct, x, 'mean'), /'sum', 'max' or 'min'/);
});

test('an operand on a manual stream, and empty operands, give the right results', async () => {
  const manual = first.stream({ ordering: 'manual' });
  const x = manual.upload(new Float32Array(128).fill(1)).asTensor([64, 2]);
  assert.deepEqual(await values(await partitionedReduce(direct, x, 'sum')), [64, 64]);
  const product = await partitionedMatmul(direct, first.zeros([2, 0]), first.zeros([0, 3]));
  assert.deepEqual(
    [product.shape, await values(product)],
    [
      [2, 3],
      [0, 0, 0, 0, 0, 0],
    ],
  );
});

test('a device that has been lost is left out of later jobs', async () => {
  const [doomed, worker] = await openWithThread('cpu:2');
  doomed.main.callback(() => new Promise(() => {})).catch(() => {});
  await Promise.all([worker.terminate(), assert.rejects(doomed.main.finished(), { name: 'DeviceLost' })]);
  const x = first.tensor([
    [1, 2],
    [3, 4],
  ]);
  assert.deepEqual(await values(await partitionedMatmul([doomed, first], x, x)), [7, 10, 15, 22]);
  await doomed.close().catch(() => {});
});

test('closing a device in mid-job rejects the job with its name, and leaves the others usable', async () => {
  const closing = await open('cpu:3');
  const job = new Balancer([first, closing]).run({
    items: 64,
    work: (_, stream) => stream.tensor([1]),
    merge: () => void closing.close(),
  });
  await assert.rejects(job, /The device cpu:3 has been closed/);
  assert.equal(await first.tensor(2).square().item(), 4);
});
