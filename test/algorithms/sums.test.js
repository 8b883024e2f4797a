// The cooperative and fault-tolerant sums against sums on the host.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { cooperativeSum, faultTolerantSum } from 'freshet/algorithms';
import { sumWithMerger } from '../../dist/algorithms/sums.js';
import { range, seeded } from '../kernel/data.js';
import { device } from '../support/devices.js';

const gpu = await device();
const stream = gpu.stream();
const random = seeded(1);
const only = async (buffer) => (await gpu.main.download(buffer))[0];
const marked = async (buffer) => [...(await stream.download(buffer))].flatMap((flag, block) => (flag ? block : []));
const exactSum = (values) => values.reduce((sum, value) => sum + BigInt(value), 0n);
const integers = Int32Array.from(range(100_003, () => random.next() >>> 1));

test('both sums are exact for every type, and for lengths that leave blocks idle', async () => {
  for (const dtype of ['i8', 'u8', 'i16', 'u16', 'i32', 'u32', 'i64', 'u64', 'f16', 'bf16', 'f32', 'f64']) {
    for (const length of dtype === 'f32' ? [0, 1, 255, 70_001] : [3001]) {
      const values = range(length, () => random.below(120) - (dtype[0] === 'u' ? 0 : 80));
      const x = stream.upload(/[iu]64/.test(dtype) ? values.map(BigInt) : values, { dtype });
      const totals = [cooperativeSum(stream, x), faultTolerantSum(stream, x, { blocks: 7, drop: [2] }).total];
      for (const total of totals) assert.equal(BigInt(await only(total)), exactSum(values), `${dtype}[${length}]`);
    }
  }
});

test('a cooperative launch that is too large is refused with the limit, at which it runs', async () => {
  const x = stream.upload(integers);
  const fault = await only(cooperativeSum(stream, x, { blocks: 60_000 })).catch((error) => error);
  assert.equal(fault.kernel, 'cooperativeSum');
  const limit = Number(/limit \D*(\d+)/.exec(fault.message)?.[1]);
  assert.ok(limit > 0, fault.message);
  assert.equal(await only(cooperativeSum(stream, x, { blocks: limit })), exactSum(integers));
  await assert.rejects(only(cooperativeSum(stream, x, { blocks: limit + 1 })), { name: 'DeviceFault' });
});

/** Blocks then start in any order, so some come after the merging one, and are late. */
const shuffled = process.env.FRESHET_SCHEDULE?.startsWith('adversarial');

test('with a tenth of the blocks dropped the sum is exact, and names them', async () => {
  const drop = range(30, (i) => i * 10 + random.below(10));
  let late;
  // On a loaded machine other blocks can miss a short deadline too.
  for (const deadlineMs of [250, 2500, 10_000]) {
    const { total, recomputed } = faultTolerantSum(stream, stream.upload(integers), { blocks: 300, drop, deadlineMs });
    assert.equal(await only(total), exactSum(integers));
    late = await marked(recomputed);
    if (late.length <= drop.length || shuffled) break;
  }
  assert.deepEqual(shuffled ? late.filter((block) => drop.includes(block)) : late, drop);
});

test('floats come out bit for bit the same whichever blocks drop out', async () => {
  const values = Float64Array.from(range(50_000, () => 1e9 / (1 + random.next())));
  const x = stream.upload(values);
  const sums = [[], [0, 19], range(20)].map((drop) => only(faultTolerantSum(stream, x, { blocks: 20, drop }).total));
  const [first, ...others] = await Promise.all(sums);
  assert.deepEqual(others, [first, first]);
  assert.ok(Math.abs(first / values.reduce((a, b) => a + b) - 1) < 1e-11);
});

test('blocks that report after the deadline change nothing', async () => {
  // More blocks than a GPU holds, nearly all of them behind the merge.
  const blocks = gpu.kind === 'cpu' ? 40 : 20_000;
  const { total, recomputed } = sumWithMerger(stream, stream.upload(integers), { blocks, deadlineMs: 0 }, 10);
  assert.equal(await only(total), exactSum(integers));
  if (gpu.kind === 'cpu' && !shuffled) assert.deepEqual(await marked(recomputed), range(40).slice(10));
});

test('bad arguments throw at the call, and sums keep no scratch memory', async () => {
  const x = stream.upload(integers);
  assert.throws(() => cooperativeSum(stream, integers), /Upload the data first/);
  assert.throws(() => cooperativeSum(stream, x, { blocks: 0 }), /blocks must be a whole number from 1/);
  assert.throws(() => faultTolerantSum(stream, x, { blocks: 4, drop: [4] }), /from 0 to 3, but is 4/);
  assert.throws(() => faultTolerantSum(stream, x, { deadlineMs: Infinity }), /deadlineMs must be from 0/);
  const before = (await gpu.memory()).liveBytes;
  for (const buffer of [cooperativeSum(stream, x), ...Object.values(faultTolerantSum(stream, x))]) buffer.free();
  assert.ok((await gpu.memory()).liveBytes <= before);
});
