// What training keeps on the device, and the compiled calls that advance and measure it. None of them waits.

import { compile, type Group, scope, stack, type Tensor, tensorsOf, valueAndGrad } from '../../index.js';
import { type Named, namedTensors } from '../../nn/checkpoints/state.js';
import { AdamW } from '../../nn/optimisers/adamw.js';
import { LossScaler } from '../../nn/optimisers/gradients.js';
import { allocate, Batches, type DeviceSplit, upload } from './batches.js';
import type { Dataset } from './data/dataset.js';
import { Inputs } from './inputs.js';
import type { Mlp } from './models/mlp.js';
import { buildModel, rowsAtOnce } from './models/model.js';
import { type Objective, objectiveFor } from './objective.js';
import { SharedDropout, sumGradients } from './parallel.js';
import type { Settings } from './settings.js';

const CNN_DROPOUT = 0.25;
/** The share of the running loss that each step replaces. */
const NOISE_RATE = 0.05;

function squaredWeights({ layers }: Mlp): Tensor {
  return layers.map(({ weight }) => weight.square().sum()).reduce((sum, one) => sum.add(one));
}

export class Trainer {
  readonly group: Group;
  readonly model: Mlp;
  readonly batches: Batches;
  readonly objective: Objective;
  /** Of each step's mean, since the epoch began. For a regression, `accuracy` has the squared error. */
  readonly sums: { readonly loss: Tensor; readonly accuracy: Tensor };
  /** All that a later step depends on, but for the position in the data. */
  readonly state: Named;
  readonly step: ((lr: number) => void) & { free(): void };
  readonly #dataset: Dataset;
  readonly #train: DeviceSplit;
  readonly #test: DeviceSplit;
  readonly #inputs: Inputs;
  readonly #score: ((rows: Tensor) => Tensor) & { free(): void };

  constructor(group: Group, dataset: Dataset, settings: Settings) {
    const { device, rank, size } = group;
    const [train, test] = [allocate(device, dataset.train), allocate(device, dataset.test)];
    const random = device.random(settings.seed);
    const model = buildModel(settings, dataset, random);
    const dropout = settings.model === 'cnn' ? new SharedDropout(CNN_DROPOUT, random, group) : undefined;
    const scaler = settings.precision === 'f16' ? new LossScaler(device) : undefined;
    const [inputs, objective] = [new Inputs(device, dataset), objectiveFor(dataset)];
    const optimiser = new AdamW(model, { weightDecay: objective.weightDecay });
    const sums = { loss: device.zeros([], 'f32'), accuracy: device.zeros([], 'f32') };
    const { penalty, leastNoise = 0 } = settings;
    // The recent loss. It scales the penalty, so that noisy labels get a smooth model and exact ones a close fit.
    const noise = penalty ? device.zeros([], 'f32') : undefined;
    this.objective = objective;
    this.#inputs = inputs;
    this.group = group;
    this.model = model;
    this.batches = new Batches(train, settings.batch, rank, size);
    this.sums = sums;
    // The file numbers the optimiser's state, in an order that the settings alone decide.
    this.state = namedTensors({ ...model, optimiser: { state: optimiser.state }, scaler, random, sums, noise });
    this.#dataset = dataset;
    this.#train = train;
    this.#test = test;
    const trainingStep = (lr: number | Tensor): void => {
      const { features, labels } = this.batches.next();
      const x = inputs.of(features);
      const [[, loss, outputs], found] = valueAndGrad((model: Mlp): [Tensor, Tensor, Tensor] => {
        const outputs = model.forward(x, dropout).cast('f32');
        const [loss, fit] = objective.losses(outputs, labels);
        const total = noise && penalty ? fit.add(squaredWeights(model).mul(noise.add(leastNoise)).mul(penalty)) : fit;
        const share = size > 1 ? total.div(size) : total;
        return [scaler ? scaler.scale(share) : share, loss, outputs];
      })(model);
      let measures = [loss, objective.scores(outputs, labels).slice(0, 0, 1).reshape([]).div(settings.batch)];
      if (size > 1) {
        const both = stack([loss.div(size), measures[1]]);
        group.allReduce(both);
        sumGradients(group, found);
        measures = [0, 1].map((i) => both.slice(0, i, i + 1).reshape([]));
      }
      sums.loss.assign(sums.loss.add(measures[0]));
      sums.accuracy.assign(sums.accuracy.add(measures[1]));
      noise?.assign(noise.mul(1 - NOISE_RATE).add(measures[0].mul(NOISE_RATE)));
      const unscaled = scaler?.unscale(found);
      optimiser.step(unscaled?.gradients ?? found, lr, { when: unscaled?.finite });
    };
    this.step = compile(trainingStep);
    this.#score = compile((rows: Tensor) =>
      objective.scores(model.forward(inputs.of(test.features.gather(rows))), test.labels.gather(rows)),
    );
  }

  async upload(): Promise<void> {
    await upload(this.#train, this.#dataset.train);
    await upload(this.#test, this.#dataset.test);
  }

  /** The mean scores on the held-out rows, of the weights as they are at this call. */
  async testScores(): Promise<number[]> {
    const { device, size } = this.#test.labels;
    const chunk = rowsAtOnce(this.model);
    const reads: Promise<unknown>[] = [];
    for (let first = 0; first < size; first += chunk) {
      scope(() => {
        const rows = Int32Array.from({ length: Math.min(chunk, size - first) }, (_, row) => first + row);
        reads.push(this.#score(device.tensor(rows)).read());
      });
    }
    const parts = (await Promise.all(reads)) as Float32Array[];
    return Array.from(parts[0], (_, i) => parts.reduce((sum, part) => sum + part[i], 0) / size);
  }

  free(): void {
    for (const owned of [
      this.step,
      this.#score,
      this.#inputs,
      this.batches,
      ...tensorsOf([this.state, this.#train, this.#test]),
    ])
      owned.free();
  }
}
