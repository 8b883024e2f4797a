// A library call that no library takes runs as a list of launches, with scratch memory.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { compile, customOp, DeviceFault, kernel, valueAndGrad } from 'freshet';
import { submitBacklog } from '../../dist/backend/thread/backlog.js';
import { Kind, Launch, Mode, Trait } from '../../dist/command/command.js';
import { bindFallback } from '../../dist/command/fallback.js';
import { flatLaunch } from '../../dist/command/launch.js';
import { definitionOf } from '../../dist/runtime/api/launch.js';
import { openDouble } from '../double/open.js';
import { device } from '../support/devices.js';

const COUNT = 64;
const UNKNOWN = { type: 'unknown' };

const twice = kernel(
  { x: 'f32[]', y: 'f32[]' },
  ({ x, y }, t) => {
    const four = t.load(x, 4 * t.global.x, 4);
    for (let i = 0; i < 4; i++) y[4 * t.global.x + i] = 2 * four[i];
  },
  { name: 'twice' },
);
const reversed = kernel(
  { x: 'f32[]', y: 'f32[]' },
  ({ x, y }, t) => {
    const value = x[x.length - 1 - t.global.x];
    t.assert(value >= 0, 'a value is negative');
    y[t.global.x] = value + 1;
  },
  { name: 'reversed' },
);

const scratch = { offset: 256, bytes: 4 * COUNT };
const WITH_SCRATCH = {
  ...UNKNOWN,
  fallback: {
    scratchBytes: scratch.offset + scratch.bytes,
    launches: [
      { kernel: definitionOf(twice.program), values: flatLaunch(1, COUNT / 4, Trait.Distinct), arrays: [0, scratch] },
      { kernel: definitionOf(reversed.program), values: flatLaunch(1, COUNT, Trait.Distinct), arrays: [scratch, 1] },
    ],
  },
};

/** Both give y[i] = 2 x[last - i] + 1. */
const WAYS = {
  'in the workspace'(x) {
    const { context, state } = x.stream;
    const y = x.stream.empty('f32', COUNT).asTensor();
    const accesses = [x.use(context, Mode.Read, 'x'), y.use(context, Mode.Overwrite, 'y')];
    context.submit(state, Kind.Library, WITH_SCRATCH, accesses, []);
    return y;
  },
  "in the caller's arrays"(x) {
    const [middle, y] = [0, 1].map(() => x.stream.empty('f32', COUNT).asTensor());
    x.stream.callOrLaunch(UNKNOWN, { reads: [x], writes: [y] }, [
      [twice, { threads: COUNT / 4 }, { x, y: middle }],
      [reversed, { threads: COUNT }, { x: middle, y }],
    ]);
    middle.free();
    return y;
  },
};

const numbers = (start) => Array.from({ length: COUNT }, (_, i) => start + i);
const expected = (list) => list.toReversed().map((value) => 2 * value + 1);
const read = async (tensor) => [...(await tensor.read())];

const double = await openDouble('h100');
after(() => double.close());

for (const [where, gpu] of [
  ['this device', await device()],
  ['the double', double],
]) {
  for (const [how, run] of Object.entries(WAYS)) {
    test(`on ${where}, launches with scratch ${how} run eagerly and in graphs, at any alignment`, async () => {
      const branching = (x, y) => [run(run(x)), run(y)];
      const compiled = compile(branching);
      for (const [round, skip] of [0, 1, 0, 4, 1].entries()) {
        const base = gpu.tensor([...Array(skip).fill(0), ...numbers(round)]);
        const [x, y] = [base.slice(0, skip), gpu.tensor(numbers(100 * round))];
        for (const [first, second] of [branching(x, y), compiled(x, y)]) {
          assert.deepEqual(await read(first), expected(expected(numbers(round))));
          assert.deepEqual(await read(second), expected(numbers(100 * round)));
        }
      }
    });

    test(`on ${where}, a later launch's fault names its kernel, with scratch ${how}`, async () => {
      for (const call of [run, compile(run)]) {
        const [good, bad, later] = [0, -1, 5].map((start) => call(gpu.tensor(numbers(start))));
        await assert.rejects(
          bad.read(),
          (error) => error instanceof DeviceFault && /In kernel reversed: a value is negative/.test(error.message),
        );
        assert.deepEqual([await read(good), await read(later)], [expected(numbers(0)), expected(numbers(5))]);
      }
    });
  }
}

test('fallbacks join automatic graphs, and a fault there marks only its own call', async () => {
  const run = WAYS['in the workspace'];
  const inputs = Array.from({ length: 64 }, (_, i) => double.tensor(numbers(i === 40 ? -1 : i)));
  const before = (await double.counts()).batched;
  for (let round = 0; round < 5; round++) {
    let resume;
    const gate = new Promise((resolve) => {
      resume = resolve;
    });
    double.main.callback(() => gate);
    const results = inputs.map(run);
    await double.counts();
    resume();
    await assert.rejects(results[40].read(), /In kernel reversed: a value is negative/);
    for (const i of [0, 39, 41, 63]) assert.deepEqual(await read(results[i]), expected(numbers(i)));
  }
  assert.ok((await double.counts()).batched >= before + 64);
});

test("a custom op's gradient can be a call with launches", async () => {
  const run = WAYS["in the caller's arrays"];
  const op = customOp({ name: 'op', forward: (x) => run(x), gradient: (given) => [run(given.copy())] });
  const slope = valueAndGrad((x) =>
    op(x)
      .mul(x.stream.tensor(numbers(0)))
      .sum(),
  );
  for (const call of [slope, compile(slope)])
    assert.deepEqual(await read(call(double.tensor(numbers(3)))[1]), expected(numbers(0)));
});

test("a wait ends a run, even if its stream's number is that of a call", () => {
  const submitted = (kind) => {
    const queue = Array.from({ length: 64 }, (_, i) => ({ kind: i === 9 ? kind : Kind.Library, target: 1 }));
    const backend = { launchesOf: () => [], submitTogether: () => true };
    return submitBacklog({ queue, submitted: 0, unbatchedUntil: 0 }, backend, { failureOf() {} }, { has: () => true });
  };
  assert.deepEqual([submitted(Kind.Library), submitted(Kind.Wait)], [64, 0]);
});

test('a launch is aligned only if all its arrays are', () => {
  const traitsAt = (offset, scratchOffset) => {
    const launch = { kernel: 1, values: flatLaunch(1, 1, Trait.Aligned), arrays: [1, { offset: scratchOffset }] };
    return bindFallback(launch, { accesses: [{ offset: 2 }, { offset }] }, 512).values[Launch.Variant];
  };
  assert.deepEqual([traitsAt(32, 16), traitsAt(8, 16), traitsAt(32, 4)], [Trait.Aligned, 0, 0]);
});
