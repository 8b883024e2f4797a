// Ballots, votes and counts of bits.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { kernel } from 'freshet';
import { range, seeded } from './data.js';
import { info, run } from './run.js';

const ones = (value) => value.toString(2).replaceAll('0', '').length;
const zerosUnder = (value, width) => (value === 0n ? width : /0*$/.exec(value.toString(2))[0].length);

test('votes cover whole warps, a last partial one, and the block', async () => {
  const k = kernel({ x: 'f32[]', ballots: 'u64[]', flags: 'u8[]' }, ({ x, ballots, flags }, t) => {
    const i = t.local.x + t.blockSize.x * t.local.y;
    ballots[i] = t.ballot(x[i]);
    t.store(flags, 4 * i, [t.warpAny(x[i]), t.warpAll(x[i]), t.blockAny(x[i]), t.blockAll(x[i])]);
  });
  const random = seeded(1);
  for (const block of [
    [1, 1],
    [31, 1],
    [64, 1],
    [25, 6],
  ]) {
    for (const share of [0, 1, 50, 99, 100]) {
      const x = range(block[0] * block[1], () => random.pick(random.below(100) < share ? [0.5, -1] : [0, NaN]));
      const warpOf = (i) => x.slice(i - (i % info.warpSize)).slice(0, info.warpSize);
      const { ballots, flags } = await run(k, { blocks: 1, block }, { x, ballots: x.length, flags: 4 * x.length });
      assert.deepEqual(
        ballots,
        x.map((_, i) => warpOf(i).reduce((mask, it, lane) => mask + (it ? 2n ** BigInt(lane) : 0n), 0n)),
      );
      const votes = (all) => [Number(all.some(Boolean)), Number(all.every(Boolean))];
      assert.deepEqual(
        flags,
        x.flatMap((_, i) => [...votes(warpOf(i)), ...votes(x)]),
      );
    }
  }
});

test('a ballot compacts an array, and vectors go through shuffles and reductions', async () => {
  const k = kernel({ x: 'f32[]', kept: 'f32[]', count: 'i32[]', sums: 'f32[]' }, ({ x, kept, count, sums }, t) => {
    const keeps = t.global.x < x.length && x[t.global.x] > 0;
    const votes = t.ballot(keeps);
    const start = t.shuffle(t.lane === 0 ? t.atomicAdd(count, 0, t.popCount(votes)) : 0, 0);
    if (keeps) kept[start + t.popCount(votes & ((t.u64(1) << t.lane) - 1))] = x[t.global.x];
    const totals = [...t.blockSum([1, t.local.x]), ...t.shuffleXor([t.lane, 7], 1)];
    if (t.global.x === 0) t.store(sums, 0, totals);
  });
  const random = seeded(2);
  const x = range(300, (i) => (random.below(2) ? i : -i));
  const wanted = x.filter((it) => it > 0);
  const { kept, sums } = await run(k, { blocks: 3, block: 128 }, { x, kept: wanted.length, count: 1, sums: 4 });
  assert.deepEqual(
    kept.sort((a, b) => a - b),
    wanted,
  );
  assert.deepEqual(sums, [128, 8128, 1, 7]);
  assert.throws(() => kernel({}, (_, t) => void (t.lane < 3 && t.ballot(1))), /Every lane of a warp/);
});

test('bits are counted in every type of integer', async () => {
  const k = kernel({ x: 'u64[]', y: 'i32[]' }, ({ x, y }, t) => {
    const [i, word] = [t.global.x, t.i32(x[t.global.x])];
    t.store(y, 8 * i, [
      ...[t.popCount(x[i]), t.popCount(t.i64(x[i])), t.popCount(t.i32(x[i])), t.popCount(t.u32(x[i]))],
      ...[t.popCount(t.index(t.i32(word))), t.trailingZeros(x[i]), t.trailingZeros(t.i32(x[i])), t.popCount(255)],
    ]);
  });
  const random = seeded(3);
  const next = () => BigInt(random.next());
  const x = [0n, 2n ** 64n - 1n, ...range(64, (i) => BigInt.asUintN(64, ((next() << 32n) | next() | 1n) << BigInt(i)))];
  const wanted = x.flatMap((long) => {
    const word = BigInt.asUintN(32, long);
    return [ones(long), ones(long), ones(word), ones(word), ones(word), zerosUnder(long, 64), zerosUnder(word, 32), 8];
  });
  assert.deepEqual((await run(k, { threads: x.length }, { x, y: wanted.length })).y, wanted);
});
