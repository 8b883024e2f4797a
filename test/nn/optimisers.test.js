// Twenty steps from PyTorch's weights end where PyTorch's do, eagerly and compiled.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { after, test } from 'node:test';
import { compile, open, tensorsOf, valueAndGrad } from 'freshet';
import { AdamW, Linear, SGD } from 'freshet/nn';

const torch = JSON.parse(readFileSync(new URL('../fixtures/torch_steps.json', import.meta.url), 'utf8'));
const { rows, inputs, hidden, classes } = torch.sizes;
const gpu = await open();
after(() => gpu.close());

const batches = torch.batches.map(({ x, y }) => [
  gpu.tensor(Float32Array.from(x), { shape: [rows, inputs] }),
  gpu.tensor(Int32Array.from(y)),
]);

function makeModel() {
  const random = gpu.random(0);
  const model = [new Linear(inputs, hidden, random), new Linear(hidden, classes, random)];
  for (const [index, tensor] of tensorsOf(model).entries()) {
    tensor.assign(gpu.tensor(Float32Array.from(torch.initial[index]), { shape: tensor.shape }));
  }
  return model;
}

function assertClose(found, expected, what) {
  assert.equal(found.length, expected.length, what);
  for (const [index, value] of expected.entries()) {
    assert.ok(Math.abs(found[index] - value) < 1e-4, `${what}[${index}] is ${found[index]}; PyTorch has ${value}`);
  }
}

for (const { optimiser: name, options, rates, losses, final } of torch.cases) {
  for (const [mode, wrap] of Object.entries({ eager: (fn) => fn, compiled: compile })) {
    test(`${name} ${JSON.stringify(options)}${rates ? ' on a schedule' : ''}, ${mode}`, async () => {
      const model = makeModel();
      const optimiser = new { AdamW, SGD }[name](model, options);
      const step = wrap((x, y, ...lr) => {
        const lossOf = ([first, second]) => second.forward(first.forward(x).relu()).crossEntropy(y);
        const [loss, gradients] = valueAndGrad(lossOf)(model);
        optimiser.step(gradients, ...lr);
        return loss;
      });
      const found = losses.map((_, index) =>
        step(...batches[index % batches.length], ...(rates ? [rates[index]] : [])),
      );
      assertClose(await Promise.all(found.map((loss) => loss.item())), losses, 'loss');
      for (const [index, tensor] of tensorsOf(model).entries()) {
        assertClose(await tensor.read(), final[index], `parameter ${index}`);
      }
    });
  }
}

test('gradients of the wrong shape throw before anything is updated', async () => {
  const parameters = [gpu.tensor([1, 2]), gpu.tensor([3, 4])];
  const optimiser = new SGD(parameters, { lr: 1 });
  assert.throws(() => optimiser.step([gpu.tensor([1, 1]), gpu.tensor([1])]), /"1" has the shape \[1\].*has \[2\]/);
  assert.deepEqual([...(await parameters[0].read())], [1, 2]);
});

test('gradients pair with parameters by name, and a wrong name updates nothing', async () => {
  const [one, key] = [(value) => gpu.tensor([value]), {}];
  const parameters = {
    a: one(0),
    inner: new Map([
      [key, one(0)],
      [{}, one(0).detach()],
      ['c', one(0)],
    ]),
  };
  const optimiser = new SGD(parameters, { lr: 1 });
  const inner = new Map([
    ['c', one(3)],
    [key, one(2)],
  ]);
  optimiser.step({ inner, a: one(1) });
  assert.throws(() => optimiser.step({ b: one(1), inner }), /gradient for "b", but no parameter of that name/);
  assert.throws(() => optimiser.step({ inner }), /no gradient with the name of "a"/);
  assert.throws(() => optimiser.step([one(1), one(1), one(1), one(1)]), /no parameter of that name/);
  assert.deepEqual(await Promise.all(tensorsOf(parameters).map((tensor) => tensor.item())), [-1, -2, 0, -3]);
});

test('with betas of 0, AdamW steps by the sign of the gradient', async () => {
  const parameter = gpu.tensor([1, 1]);
  new AdamW(parameter, { lr: 0.5, betas: [0, 0], weightDecay: 0 }).step(gpu.tensor([3, -7]));
  assertClose(await parameter.read(), [0.5, 1.5], 'parameter');
});

test('bad settings and parameters are named', () => {
  const parameter = gpu.tensor([1]);
  assert.throws(() => new SGD(parameter, { lr: -1 }), /lr is -1/);
  assert.throws(() => new AdamW(parameter, { betas: [0.9, 1] }), /betas\[1\] is 1/);
  assert.throws(() => new AdamW({}), /no tensor/);
});
