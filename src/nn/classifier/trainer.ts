// What training keeps on the device, and the compiled calls that advance and measure it. None of them waits.

import { compile, type Group, scope, stack, type Tensor, tensorsOf, valueAndGrad } from '../../index.js';
import type { Dataset } from '../../io/dataset.js';
import { AdamW } from '../adamw.js';
import { LossScaler } from '../gradients.js';
import { type Named, namedTensors } from '../state.js';
import { allocate, Batches, type DeviceSplit, upload } from './batches.js';
import type { Mlp } from './mlp.js';
import { buildModel, rowsAtOnce } from './model.js';
import { SharedDropout, sumGradients } from './parallel.js';
import type { Settings } from './settings.js';

const WEIGHT_DECAY = 0.1;
/** The share of each target that is spread over all classes. Small sets are otherwise learnt by heart. */
const LABEL_SMOOTHING = 0.1;
const CNN_DROPOUT = 0.25;

function countCorrect(logits: Tensor, labels: Tensor): Tensor {
  return logits.argmax(1).eq(labels).cast('f32').sum();
}

export class Trainer {
  readonly group: Group;
  readonly model: Mlp;
  readonly batches: Batches;
  /** Of each step's mean, since the epoch began. */
  readonly sums: { readonly loss: Tensor; readonly accuracy: Tensor };
  /** All that a later step depends on, but for the position in the data. */
  readonly state: Named;
  readonly step: ((lr: number) => void) & { free(): void };
  readonly #dataset: Dataset;
  readonly #train: DeviceSplit;
  readonly #test: DeviceSplit;
  readonly #countCorrect: ((rows: Tensor) => Tensor) & { free(): void };

  constructor(group: Group, dataset: Dataset, settings: Settings) {
    const { device, rank, size } = group;
    const [train, test] = [allocate(device, dataset.train), allocate(device, dataset.test)];
    const random = device.random(settings.seed);
    const model = buildModel(settings, dataset, random);
    const dropout = settings.model === 'cnn' ? new SharedDropout(CNN_DROPOUT, random, group) : undefined;
    const scaler = settings.precision === 'f16' ? new LossScaler(device) : undefined;
    const optimiser = new AdamW(model, { weightDecay: WEIGHT_DECAY });
    const sums = { loss: device.zeros([], 'f32'), accuracy: device.zeros([], 'f32') };
    this.group = group;
    this.model = model;
    this.batches = new Batches(train, settings.batch, rank, size);
    this.sums = sums;
    // The file numbers the optimiser's state, in an order that the settings alone decide.
    this.state = namedTensors({ ...model, optimiser: { state: optimiser.state }, scaler, random, sums });
    this.#dataset = dataset;
    this.#train = train;
    this.#test = test;
    const trainingStep = (lr: number | Tensor): void => {
      const { features, labels } = this.batches.next();
      const [[, loss, logits], found] = valueAndGrad((model: Mlp): [Tensor, Tensor, Tensor] => {
        const logits = model.forward(features, dropout).cast('f32');
        // Smoothed here, since the plain loss is reported too.
        const loss = logits.crossEntropy(labels);
        const objective = loss.mul(1 - LABEL_SMOOTHING).sub(logits.logSoftmax().mean().mul(LABEL_SMOOTHING));
        const share = size > 1 ? objective.div(size) : objective;
        return [scaler ? scaler.scale(share) : share, loss, logits];
      })(model);
      let measures = [loss, countCorrect(logits, labels).div(settings.batch)];
      if (size > 1) {
        const both = stack([loss.div(size), measures[1]]);
        group.allReduce(both);
        sumGradients(group, found);
        measures = [0, 1].map((i) => both.slice(0, i, i + 1).reshape([]));
      }
      sums.loss.assign(sums.loss.add(measures[0]));
      sums.accuracy.assign(sums.accuracy.add(measures[1]));
      const unscaled = scaler?.unscale(found);
      optimiser.step(unscaled?.gradients ?? found, lr, { when: unscaled?.finite });
    };
    this.step = compile(trainingStep);
    this.#countCorrect = compile((rows: Tensor) =>
      countCorrect(model.forward(test.features.gather(rows)), test.labels.gather(rows)),
    );
  }

  async upload(): Promise<void> {
    await upload(this.#train, this.#dataset.train);
    await upload(this.#test, this.#dataset.test);
  }

  /** Of the weights as they are at this call. */
  async testAccuracy(): Promise<number> {
    const { device, size } = this.#test.labels;
    const chunk = rowsAtOnce(this.model);
    const counts: Promise<number>[] = [];
    for (let first = 0; first < size; first += chunk) {
      scope(() => {
        const rows = Int32Array.from({ length: Math.min(chunk, size - first) }, (_, row) => first + row);
        counts.push(this.#countCorrect(device.tensor(rows)).item());
      });
    }
    return (await Promise.all(counts)).reduce((sum, count) => sum + count) / size;
  }

  free(): void {
    for (const owned of [
      this.step,
      this.#countCorrect,
      this.batches,
      ...tensorsOf([this.state, this.#train, this.#test]),
    ])
      owned.free();
  }
}
