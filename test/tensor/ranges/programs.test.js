// Seeded random programs at changing sizes equal eager execution, in values, gradients and errors.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { concat, scope, stack, valueAndGrad } from 'freshet';
import { device } from '../../support/devices.js';
import { seeded } from '../../support/random.js';
import { assertAsEager, counted, noise } from './support.js';

const SEEDS = Number(process.env.FRESHET_TEST_SEEDS ?? 20);

const gpu = await device();

/** Its choices depend on ranks alone, so a seed gives the same ops at every size. */
function program(seed, first, weight, log = []) {
  const random = seeded(seed);
  // The padding becomes NaN, so that any op which lets it through shows.
  let x = first.mul(first.div(first)).mul(weight);
  let size = 1;
  for (let step = 0; step < 4; step++) {
    const { lengths } = x;
    const rank = lengths.length;
    const [axis, other] = [random.below(rank), random.below(rank)];
    const [n, keepDims] = [lengths[axis], { keepDims: true }];
    const places = () => gpu.arange(n).reshape(lengths.map((length, i) => (i === axis ? length : 1)));
    const grows = (op) => size++ < 12 && op;
    const ops = {
      slice: () =>
        x.slice(
          axis,
          random.pick([0, 1, -2, n.div(2)]),
          random.pick([undefined, -1, n.sub(1), 99]),
          1 + random.below(2),
        ),
      select: () => x.mul(x.select(axis, random.pick([0, 1, -1, n.div(2)])).unsqueeze(axis)),
      transpose: () => x.transpose(axis, other),
      permute: () => x.permute([...lengths.keys()].reverse()),
      flip: () => x.flip(axis).add(x.sin()),
      reshape: () => x.reshape(lengths.toReversed()).tanh(),
      merge: () => x.flatten().cumsum(0).sin().reshape(lengths),
      flatten: rank > 2 && (() => x.flatten(random.below(2), 1 + random.below(2))),
      cumsum: () => x.cumsum(axis).sin(),
      reduce: () => x.sub(x[random.pick(['sum', 'mean', 'max', 'min', 'norm', 'logSumExp'])](axis, keepDims).atan()),
      whole: () => x.add(x[random.pick(['sum', 'mean', 'max', 'variance'])]().atan()),
      spread: () => x.mul(x[random.pick(['variance', 'std'])]([...new Set([axis, other])], keepDims).cos()),
      prod: () => x.mul(x.cos().prod(axis, keepDims)),
      tests: () => x.gt(1.5)[random.pick(['any', 'all'])](axis, keepDims).where(x, x.neg()),
      arg: () => x.add(x[random.pick(['argmax', 'argmin'])](axis, keepDims)),
      softmax: () => x[random.pick(['softmax', 'logSoftmax'])](axis),
      norm: () => x[random.pick(['layerNorm', 'rmsNorm'])]({ axis, epsilon: 0.1, scale: places().cast('f64').cos() }),
      sort: () => x.sort(axis, { descending: random.chance(0.5) }).values,
      topK: () => x.topK(2, axis, { largest: random.chance(0.5) }).values,
      scalar: () => x.div(n).add(n.mul(2).sub(lengths[other])).sin(),
      integers: () => x.add(places().add(3).mod(places().add(1)).mul(7).div(n, { rounding: 'floor' }).sum()),
      triangle: () => x[random.pick(['tril', 'triu'])](random.below(3) - 1).add(x),
      matmul: () => x.matmul(x.transpose()).mul(0.1).atan(),
      take: () =>
        x.take(
          gpu
            .arange(n.add(2))
            .mul(5)
            .mod(n)
            .sub(random.pick([0, n])),
          axis,
        ),
      takeAlong: () => x.takeAlong(x.argsort(axis), axis).mul(x),
      scatter: () => {
        const reduce = random.pick([undefined, 'add', 'mul', 'max', 'mean']);
        const rest = x.slice(other, 1);
        return x.scatter(rest.argsort(axis).div(2, { rounding: 'floor' }).sub(1), rest.cos(), axis, { reduce });
      },
      draw: () => x.mul(gpu.random(seed).uniform(lengths)),
      assign: () => {
        const y = x.copy();
        y.slice(axis, 1, -1).assign(x.slice(axis, 2).cos());
        return y;
      },
      pad: grows(() =>
        x.pad(
          lengths.map(() => [random.below(3), random.below(2)]),
          { value: 0.5 },
        ),
      ),
      concat: grows(() => concat([x.silu(), x.slice(axis, 1), x], axis)),
      tile: grows(() => x.tile(lengths.map((_, i) => (i === axis ? 2 : 1)))),
      stack: rank < 4 && (() => stack([x, x.square()], axis)),
    };
    const [name, op] = random.pick(Object.entries(ops).filter(([, one]) => one));
    log.push(name);
    x = op();
  }
  return x;
}

test('random programs give what eager code does, and most share their traces', async () => {
  let [shared, refused] = [0, 0];
  for (let seed = 0; seed < SEEDS; seed++) {
    const [random, log] = [seeded(5000 + seed), []];
    const loss = ([x, weight]) => {
      log.length = 0;
      const y = program(seed, x, weight, log);
      return [y.sin().sum(), y];
    };
    const fn = (x, weight) => (seed % 3 === 0 ? loss([x, weight]) : valueAndGrad(loss)([x, weight]));
    const compiled = counted(fn);
    const [rank, varying] = [2 + random.below(2), 1 + random.below(3)];
    // After the first two, every size is in the same bucket.
    const sizes = [
      [3, 4],
      [5, 8],
      [8, 6],
      [7, 5],
    ];
    for (const size of sizes) {
      const shape = [0, 1].map((axis) => (varying & (1 << axis) ? size[axis] : 4)).concat(rank > 2 ? [3] : []);
      const args = scope(() => [noise(gpu, random, shape), noise(gpu, random, [1])]);
      if (await assertAsEager(compiled, fn, args, `seed ${seed} at [${shape}]: ${log}`)) refused++;
      for (const x of args) x.free();
    }
    if (compiled.traces === 2) shared++;
    compiled.free();
  }
  assert.ok(refused < SEEDS / 2, `${refused} calls were mistakes`);
  assert.ok(shared >= SEEDS * 0.6, `only ${shared} of ${SEEDS} programs shared a trace`);
});
