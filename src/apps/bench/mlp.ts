// A training step of a multi-layer perceptron, as a workload.

import { compile, type Random, type Tensor, valueAndGrad } from '../../index.js';
import { Linear, SGD } from '../../nn/index.js';
import { expectClose, numbers, type Workload, WrongResult } from './measure.js';

/** The loss of the layers on a batch, in f64 on the host. */
async function hostLoss(layers: readonly Linear[], x: Tensor, labels: Tensor): Promise<number> {
  const [inputs, classes, ...parameters] = await Promise.all(
    [x, labels, ...layers.flatMap(({ weight, bias }) => [weight, bias as Tensor])].map(numbers),
  );
  let total = 0;
  for (const [i, label] of classes.entries()) {
    let row = Float64Array.from(inputs.subarray(i * x.shape[1], (i + 1) * x.shape[1]));
    for (let layer = 0; layer < layers.length; layer++) {
      const [weight, given] = [parameters[2 * layer], layer === 0 ? row : row.map((value) => Math.max(value, 0))];
      row = Float64Array.from(parameters[2 * layer + 1]);
      for (let j = 0; j < row.length; j++)
        for (let k = 0; k < given.length; k++) row[j] += given[k] * weight[j * given.length + k];
    }
    total += Math.log(row.reduce((sum, value) => sum + Math.exp(value), 0)) - row[label];
  }
  return total / classes.length;
}

/** `step` does one step of SGD in tf32, on the same batch each time, and gives the loss. */
export function mlp(random: Random, widths: readonly number[], batch: number) {
  const layers = widths.slice(1).map((width, i) => new Linear(widths[i], width, random, { precision: 'tf32' }));
  const x = random.normal([batch, widths[0]]);
  const labels = random.integers([batch], widths[widths.length - 1]);
  const optimiser = new SGD(layers, { lr: 0.01 });
  const lossOf = (model: Linear[]): Tensor =>
    model.reduce((y, layer, i) => layer.forward(i === 0 ? y : y.relu()), x).crossEntropy(labels);
  const step = compile(() => {
    const [loss, grads] = valueAndGrad(lossOf)(layers);
    optimiser.step(grads);
    return loss;
  });
  return { step, hostLoss: (): Promise<number> => hostLoss(layers, x, labels) };
}

export function mlpWorkload(random: Random, widths: readonly number[], batch: number, count: number): Workload {
  const { step, hostLoss } = mlp(random, widths, batch);
  const initial = hostLoss();
  return {
    count,
    step: () => step().free(),
    async check() {
      const expected = await hostLoss();
      expectClose('The loss', await step().item(), expected, 2e-3 * expected + 1e-5);
      if (!(expected < (await initial))) throw new WrongResult(`The loss went from ${await initial} to ${expected}.`);
      step.free();
    },
  };
}
