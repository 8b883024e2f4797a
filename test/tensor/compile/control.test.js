import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { branch, compile, cond, kernel, valueAndGrad, whileLoop } from 'freshet';
import { device, needsConcurrency } from '../../support/devices.js';
import { seeded } from '../../support/random.js';

const devices = { 'as the device can': await device() };
if (devices['as the device can'].kind !== 'cpu') {
  process.env.FRESHET_CONDITIONALS = '0';
  devices['decided by the device thread'] = await device();
}
const list = async (tensor) => [...(await tensor.read())];
const poke = kernel(
  { at: 'i32[]', y: 'f32[]' },
  ({ at, y }) => {
    y[at[0]] = 1;
  },
  { name: 'poke' },
);

for (const [name, gpu] of Object.entries(devices)) {
  const int = (value) => gpu.tensor(value, { dtype: 'i32' });

  describe(name, () => {
    test('cond and branch run one body, with its results and its writes', async () => {
      const counts = [int(0), int(0)];
      const step = compile((x, by) => {
        const before = counts[0].mul(100);
        const { y } = cond(
          x.sum().gt(0),
          () => {
            counts[0].assign(counts[0].add(1));
            return { y: x.mul(by) };
          },
          () => ({ y: x }),
        );
        cond(x.max().gt(5), () => void counts[1].assign(counts[1].add(1)));
        return y.add(before);
      });
      const results = [
        [[1, 2], 2],
        [[-9, 6], 3],
        [[3, 4], 4],
      ].map(([x, by]) => step(gpu.tensor(x), by));
      assert.deepEqual(await Promise.all([...results, ...counts].map(list)), [[2, 4], [91, 106], [112, 116], [2], [1]]);
      const x = gpu.tensor([3]);
      const pick = compile((i) => branch(i, [() => x.neg(), () => x.square(), () => gpu.tensor([7])]));
      assert.deepEqual(await Promise.all([2, 0, 1].map((i) => pick(int(i)).item())), [7, -3, 9]);
      await assert.rejects(pick(int(3)).item(), { name: 'DeviceFault', index: 3, bound: 3 });
    });

    test('a loop runs to its end in one launch, or not at all', async () => {
      const fibonacci = compile(
        (n) =>
          whileLoop(
            ({ i }) => i.lt(n),
            ({ i, a, b }) => ({ i: i.add(1), a: b, b: a.add(b) }),
            { i: int(0), a: int(0), b: int(1) },
          ).a,
      );
      await fibonacci(int(1)).item();
      const before = (await gpu.counts()).commands.Graph;
      assert.deepEqual(await Promise.all([30, 0, 10].map((n) => fibonacci(int(n)).item())), [832040, 0, 55]);
      assert.equal((await gpu.counts()).commands.Graph - before, 3);
    });

    test('they work outside compile, and products and gradients work inside them', async () => {
      const doubler = gpu.arange(128).reshape([128, 1]).eq(gpu.arange(128)).mul(2).cast('f32');
      const grown = whileLoop(
        (x) => x.max().lt(100),
        (x) =>
          cond(
            x.min().gt(0),
            () => x.matmul(doubler),
            () => x,
          ),
        gpu.full([128, 128], 1),
      );
      assert.equal(await grown.mean().item(), 128);
      const loss = (w) => w.sub(3).square().sum();
      const fitted = whileLoop(
        (w) => loss(w).gt(1e-8),
        (w) => w.sub(valueAndGrad(loss)(w)[1].mul(0.25)),
        gpu.zeros([2]),
      );
      assert.ok((await list(fitted)).every((value) => Math.abs(value - 3) < 1e-3));
    });

    test('random nestings of loops and branches do what JavaScript does', async () => {
      const plain = {
        bump: (state, to, from, k) => void state.splice(to, 1, (Math.imul(state[from], 3) + state[to] + k) | 0),
        cond: (state, a, b, yes, no) => (state[a] < state[b] ? yes() : no()),
        repeat: (times, body) => Array.from({ length: times }, body),
      };
      const onDevice = {
        bump: (state, to, from, k) => void state[to].assign(state[from].mul(3).add(state[to]).add(k)),
        cond: (state, a, b, yes, no) => cond(state[a].lt(state[b]), yes, no),
        repeat: (times, body) =>
          whileLoop(
            (i) => i.lt(times),
            (i) => body() ?? i.add(1),
            gpu.zeros([], 'i32'),
          ),
      };
      await Promise.all(
        Array.from({ length: 12 }, async (_, seed) => {
          const random = seeded(seed);
          const block = (depth) => {
            const statements = Array.from({ length: depth === 0 ? 3 : random.below(3) }, () => {
              const [a, b, k] = [random.below(3), random.below(3), random.below(4)];
              const kind = depth < 3 ? random.below(3) : 0;
              if (kind === 0) return (how, state) => how.bump(state, a, b, k);
              const [first, second] = [block(depth + 1), block(depth + 1)];
              if (kind === 1) return (how, state) => how.repeat(k, () => first(how, state));
              return (how, state) =>
                how.cond(
                  state,
                  a,
                  b,
                  () => first(how, state),
                  () => second(how, state),
                );
            });
            return (how, state) => {
              for (const statement of statements) statement(how, state);
            };
          };
          const [program, expected] = [block(0), [1, -2, 3]];
          const state = expected.map(int);
          const graph = gpu.graph(() => program(onDevice, state));
          for (let round = 0; round < 3; round++) {
            graph.launch();
            program(plain, expected);
          }
          assert.deepEqual(await Promise.all(state.map((one) => one.item())), expected, `seed ${seed}`);
        }),
      );
    });

    test('a fault ends a loop, and marks what the loop made', async () => {
      const y = gpu.zeros([5]);
      const run = compile((limit) =>
        whileLoop(
          (i) => i.lt(limit),
          (i) => {
            gpu.main.launch(poke, { threads: 1 }, { at: i, y });
            return i.add(1);
          },
          int(0),
        ),
      );
      const [sound, spoiled] = [run(int(5)), run(int(100_000))];
      assert.equal(await sound.item(), 5);
      await assert.rejects(spoiled.item(), { name: 'DeviceFault', kernel: 'poke', index: 5 });
      spoiled.clearFault();
      y.clearFault();
      assert.deepEqual([await spoiled.item(), await run(int(4)).item()], [6, 4]);
    });

    test('a loop on spoiled data ends, and only the first fault is reported', async () => {
      const run = compile((by, at) => {
        const count = whileLoop(
          (i) => i.lt(3),
          (i) => i.add(by.sum()),
          gpu.zeros([]),
        );
        return [count, gpu.zeros([2]).gather(at.add(by.cast('i32')))];
      });
      const by = gpu.zeros([1]);
      gpu.main.launch(poke, { threads: 1 }, { at: int([7]), y: by });
      const seen = [];
      const stopListening = gpu.onFault((fault) => seen.push(fault.index));
      for (let round = 0; round < 2; round++)
        for (const result of run(by, int([5]))) await assert.rejects(result.read(), { index: 7 });
      stopListening();
      assert.deepEqual([seen, await run(gpu.tensor([1]), int([0]))[0].item()], [[7], 3]);
    });

    test('a fault before a call of the host still ends a later loop', needsConcurrency, async () => {
      const by = gpu.zeros([1]);
      const at = int([2]);
      const count = gpu
        .graph(() => {
          gpu.main.launch(poke, { threads: 1 }, { at, y: by });
          gpu.main.callback(() => {});
          return whileLoop(
            (i) => i.lt(3),
            (i) => i.add(by.sum()),
            gpu.zeros([]),
          );
        })
        .launch();
      await assert.rejects(count.item(), { index: 2 });
    });

    test('a loop may call the host', async () => {
      let calls = 0;
      const count = whileLoop(
        (i) => i.lt(3),
        (i) => {
          gpu.main.callback(() => calls++);
          return i.add(1);
        },
        int(0),
      );
      assert.deepEqual([await count.item(), calls], [3, 3]);
    });

    test('mistakes are refused', () => {
      const [yes, x] = [gpu.tensor(true), gpu.zeros([2])];
      assert.throws(() => cond(x, () => x), /one element, but has the shape \[2\]/);
      assert.throws(
        () =>
          cond(
            yes,
            () => x,
            () => x.sum(),
          ),
        /must agree .* f32\[\] and f32\[2\]/,
      );
      assert.throws(
        () =>
          whileLoop(
            () => yes,
            (v) => v.cast('i32'),
            x,
          ),
        /before and after .* f32\[2\] and i32\[2\]/,
      );
      assert.throws(
        () =>
          valueAndGrad((v) =>
            cond(
              yes,
              () => v,
              () => v,
            ).sum(),
          )(x),
        /no gradient/,
      );
      const [a, b] = [gpu.main.zeros('f32', 1), gpu.main.zeros('f32', 1)];
      assert.throws(
        () =>
          cond(
            yes,
            () => a,
            () => b,
          ),
        /use asTensor\(\)/,
      );
      assert.deepEqual(
        Object.keys(
          cond(
            yes,
            () => ({ p: x, q: yes }),
            () => ({ q: yes, p: x }),
          ),
        ).sort(),
        ['p', 'q'],
      );
      const leaks = () => {
        let inside;
        cond(yes, () => {
          inside = x.neg();
        });
        return inside;
      };
      assert.throws(() => compile(leaks)(), /exists only there/);
    });
  });
}
