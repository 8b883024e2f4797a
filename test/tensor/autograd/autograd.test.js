import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { compile, kernel, scope, valueAndGrad } from 'freshet';
import { tunedDevices } from '../../support/devices.js';
import { seeded } from '../../support/random.js';
import { assertMatches, Reference } from '../../support/reference.js';
import { randomProgram } from '../expressions.js';

const SEEDS = Number(process.env.FRESHET_TEST_SEEDS ?? 15);
const list = async (tensor) => [...(await tensor.read())];

/** Central differences of the f64 reference. */
function differences(loss, inputs, rest) {
  return inputs.map((input, which) => {
    const at = (i, by) =>
      loss(inputs.with(which, new Reference(input.shape, input.data.with(i, input.data[i] + by))), ...rest).data[0];
    return new Reference(
      input.shape,
      input.data.map((_, i) => (at(i, 1e-6) - at(i, -1e-6)) / 2e-6),
    );
  });
}

function checkGradients(gpu, what, loss, inputs, rest = [], ways = [(f) => f, compile]) {
  const expected = differences(loss, inputs, rest);
  const args = [inputs.map((input) => input.to(gpu)), ...rest.map((indices) => indices.to(gpu, 'i32'))];
  return Promise.all(
    ways.flatMap((wrap) => {
      const [value, grads] = wrap(valueAndGrad(loss))(...args);
      return [
        assertMatches(value, loss(inputs, ...rest), 1e-4, what),
        ...grads.map((grad, i) => assertMatches(grad, expected[i], 2e-4, `${what}, input ${i}`)),
      ];
    }),
  );
}

for (const [name, gpu] of await tunedDevices()) {
  describe(name, () => {
    test("each op's gradient matches finite differences", async () => {
      const random = seeded(3);
      const inputs = [
        Reference.random([3, 4], random),
        Reference.random([4], random),
        Reference.random([2, 4, 3], random),
      ];
      const rows = new Reference([3], [2, 0, 2]);
      const cases = {
        ...Object.fromEntries(
          ['add', 'sub', 'mul', 'div', 'maximum', 'minimum'].map((op) => [op, ([a, b]) => a[op](b)]),
        ),
        ...Object.fromEntries(
          ['neg', 'square', 'abs', 'relu', 'exp', 'tanh', 'sigmoid', 'softmax', 'logSoftmax'].map((op) => [
            op,
            ([a]) => a[op](),
          ]),
        ),
        ...Object.fromEntries(['sum', 'mean', 'max', 'min'].map((op) => [op, ([, , c]) => c[op](1)])),
        sqrt: ([a]) => a.abs().sqrt(),
        log: ([a]) => a.abs().log(),
        pow: ([a, b]) => a.abs().add(0.5).pow(b).add(b.pow(3)),
        where: ([a, b]) => a.gt(0).where(a.square(), b),
        matmul: ([a, , c]) => a.matmul(c).matmul(a),
        gather: ([a], indices) => a.gather(indices),
        crossEntropy: ([a], labels) => a.crossEntropy(labels),
      };
      await Promise.all(
        Object.entries(cases).map(([op, f]) =>
          checkGradients(
            gpu,
            op,
            (...args) =>
              f(...args)
                .mul(0.3)
                .add(0.1)
                .tanh()
                .sum(),
            inputs,
            [rows],
          ),
        ),
      );
    });

    test('gradients of random expressions match finite differences', async () => {
      await Promise.all(
        Array.from({ length: SEEDS }, (_, seed) => {
          const { inputs, rows, run } = randomProgram(seed, { smooth: true, steps: 6, lengths: [1, 2, 3, 4] });
          const loss = (...args) =>
            run(...args)
              .map((output) => output.tanh().mean())
              .reduce((a, b) => a.add(b));
          return checkGradients(gpu, `seed ${seed}`, loss, inputs, [rows]);
        }),
      );
    });

    test('parameters may be nested, unused, repeated or also captured', async () => {
      const w = gpu.tensor([2, 3]);
      const [[value, extra], grads] = valueAndGrad(({ pair: [a, b] }) => [a.mul(b.square()).mul(w).sum(), 'extra'])({
        pair: [w, w],
        unused: w,
        name: 'x',
      });
      assert.deepEqual([await value.item(), extra, grads.name], [97, 'extra', 'x']);
      assert.deepEqual(await Promise.all([...grads.pair, grads.unused].map(list)), [
        [16, 54], // with the closure's share
        [16, 54],
        [0, 0],
      ]);
    });

    test('gradients never share memory', async () => {
      const [, [a, b]] = valueAndGrad(([x, y]) => x.add(y).square().sum())([gpu.tensor([1]), gpu.tensor([2])]);
      a.assign(0);
      assert.equal(await b.item(), 6);
    });

    test('a gradient of a gradient', async () => {
      const slope = (x) => valueAndGrad((y) => y.pow(3).sum())(x)[1].sum();
      assert.deepEqual(await list(valueAndGrad(slope)(gpu.tensor([1, 2]))[1]), [6, 12]);
    });

    test('the function may use scopes and compiled functions, and leaves nothing behind', async () => {
      const x = gpu.tensor([1, 2]);
      const scaled = compile((y, by) => y.square().mul(by));
      const before = gpu.context.allocator.liveCount;
      const [value, grad] = valueAndGrad((y) => scope(() => scaled(y, 3).exp().log()).sum())(x);
      assert.equal(gpu.context.allocator.liveCount, before + 2);
      await assertMatches(value, new Reference([], [15]));
      await assertMatches(grad, new Reference([2], [6, 12]));
    });

    test("an instance's bound methods and shared weights are followed", async () => {
      class Layer {
        w = gpu.tensor([3]);
        tied = this.w;
        loss = () => this.w.mul(this.tied).sum();
      }
      const [, grads] = valueAndGrad((layer) => layer.loss())(new Layer());
      assert.deepEqual([await grads.w.item(), await grads.tied.item()], [6, 0]);
    });

    test('a kernel between the parameters and the loss is refused, not taken for a constant', async () => {
      const triple = kernel({ x: 'f32[]', y: 'f32[]' }, ({ x, y }) => {
        y[0] = 3 * x[0];
      });
      const through = (x, y = gpu.zeros([1])) => {
        gpu.main.launch(triple, { threads: 1 }, { x, y });
        return y;
      };
      const w = gpu.tensor([1]);
      assert.throws(() => valueAndGrad((x) => through(x).add(x).sum())(w), /through kernel .* no gradient/);
      assert.throws(() => valueAndGrad((x) => through(x))(w), /no gradient/);
      assert.throws(() => valueAndGrad((x) => through(x, x).sum())(w), /would overwrite/);
      const [[, aside], grad] = valueAndGrad((x) => [x.square().sum(), through(x).neg()])(w);
      assert.deepEqual([await aside.item(), await grad.item()], [-3, 2]);
    });

    test('mistakes are refused', () => {
      const [x, state] = [gpu.tensor([1, 2]), gpu.tensor([3, 4])];
      assert.throws(() => valueAndGrad((y) => y)(x), /one float as the loss/);
      assert.throws(() => valueAndGrad(async (y) => y.sum())(x), /synchronous/);
      assert.throws(() => valueAndGrad((y) => y.sum())(gpu.arange(2)), /no float tensor/);
      assert.throws(() => valueAndGrad((y) => y.assign(0).sum())(x), /a gradient is being found/);
      const overwrites = (y) => {
        const loss = y.mul(state).sum();
        gpu.main.fill(state, 0);
        return loss;
      };
      assert.throws(() => valueAndGrad(overwrites)(x), /since been written in place/);
    });
  });
}
