// Trains a classifier with one compiled call a step, in a loop that never waits for a result.

import { compile, type Device, scope, type Tensor, tensorsOf, valueAndGrad } from '../index.js';
import type { Dataset } from '../io/dataset.js';
import { InputError } from '../io/errors.js';
import type { StoredTensor } from '../io/safetensors.js';
import { AdamW } from './adamw.js';
import { allocate, Batches, type DeviceSplit, upload } from './batches.js';
import { Mlp } from './mlp.js';
import type { Settings } from './settings.js';

export interface Progress {
  /** From 1. */
  readonly epoch: number;
  /** The share of all steps that the device has finished. */
  readonly done: number;
  /** Means over the epoch so far. */
  readonly loss: number;
  readonly accuracy: number;
  readonly samplesPerSecond: number;
}

export interface Trained {
  readonly parameters: ReadonlyMap<string, StoredTensor>;
  readonly steps: number;
  /** Of the last epoch. */
  readonly loss: number;
  readonly trainAccuracy: number;
  readonly testAccuracy: number;
  readonly seconds: number;
  readonly samplesPerSecond: number;
}

const WEIGHT_DECAY = 0.1;
/** The share of each target that is spread over all classes. Small sets are otherwise learnt by heart. */
const LABEL_SMOOTHING = 0.1;
/** Multiply-adds of the forward pass between readings: some tens of milliseconds of each device's time. */
const WORK_PER_READING = { cpu: 2e7, gpu: 1e10 };
const MOST_STEPS_PER_READING = 1000;
/** Bounds the activations of the test set, in values. */
const TEST_VALUES = 1 << 22;

function diverged(what: string, { lr }: Settings): InputError {
  return new InputError(`Training diverged: ${what}. Try an --lr below ${lr}.`);
}

function countCorrect(logits: Tensor, labels: Tensor): Tensor {
  return logits.argmax(1).eq(labels).cast('f32').sum();
}

async function fit(
  model: Mlp,
  data: DeviceSplit,
  settings: Settings,
  onProgress: (progress: Progress) => void,
): Promise<Omit<Trained, 'parameters' | 'testAccuracy'>> {
  const { device } = data.labels;
  const { epochs, batch, seed } = settings;
  const batches = new Batches(data, batch);
  const optimiser = new AdamW(model, { weightDecay: WEIGHT_DECAY });
  const lossSum = device.zeros([], 'f32');
  const accuracySum = device.zeros([], 'f32');
  const step = compile((lr: number | Tensor): void => {
    const { features, labels } = batches.next();
    const [[, loss, logits], gradients] = valueAndGrad((model: Mlp): [Tensor, Tensor, Tensor] => {
      const logits = model.forward(features);
      const loss = logits.crossEntropy(labels);
      const evenness = logits.logSoftmax().mean();
      return [loss.mul(1 - LABEL_SMOOTHING).sub(evenness.mul(LABEL_SMOOTHING)), loss, logits];
    })(model);
    lossSum.assign(lossSum.add(loss));
    accuracySum.assign(accuracySum.add(countCorrect(logits, labels).div(batch)));
    optimiser.step(gradients, lr);
  });

  const steps = epochs * batches.perEpoch;
  const work = batch * tensorsOf(model).reduce((sum, tensor) => sum + tensor.size, 0);
  const budget = device.kind === 'cpu' ? WORK_PER_READING.cpu : WORK_PER_READING.gpu;
  const stepsPerReading = Math.min(Math.ceil(budget / work), MOST_STEPS_PER_READING);
  const startMs = performance.now();
  const latest = { loss: 0, accuracy: 0, seconds: 0, samplesPerSecond: 0 };
  let readings: Promise<void> = Promise.resolve();
  let failure: unknown;

  /** A read is a snapshot at its call, so the loop runs on while the device catches up with it. */
  const startReading = (epoch: number, inEpoch: number, taken: number): void => {
    readings = Promise.all([lossSum.item(), accuracySum.item(), readings])
      .then(([losses, accuracies]) => {
        if (failure) return;
        const loss = Number(losses) / inEpoch;
        if (!Number.isFinite(loss)) throw diverged(`the loss is ${loss} in epoch ${epoch}`, settings);
        const seconds = (performance.now() - startMs) / 1000;
        const measures = { loss, accuracy: Number(accuracies) / inEpoch, samplesPerSecond: (taken * batch) / seconds };
        Object.assign(latest, measures, { seconds });
        onProgress({ ...measures, epoch, done: taken / steps });
      })
      .catch((error: unknown) => {
        failure ??= error;
      });
  };

  try {
    for (let taken = 0; taken < steps && !failure; taken++) {
      const epoch = Math.floor(taken / batches.perEpoch) + 1;
      const inEpoch = (taken % batches.perEpoch) + 1;
      if (inEpoch === 1) {
        batches.shuffle(seed, epoch);
        lossSum.assign(0);
        accuracySum.assign(0);
      }
      step(settings.lr * (1 - taken / steps));
      if (inEpoch === batches.perEpoch || inEpoch % stepsPerReading === 0) startReading(epoch, inEpoch, taken + 1);
      // Back-pressure, and a turn of the event loop for the readings that have arrived.
      await device.main.ready;
    }
    await readings;
  } finally {
    step.free();
    optimiser.free();
    for (const owned of [batches, lossSum, accuracySum]) owned.free();
  }
  if (failure) throw failure;
  const { accuracy: trainAccuracy, ...rest } = latest;
  return { ...rest, trainAccuracy, steps };
}

async function accuracyOn(model: Mlp, { features, labels }: DeviceSplit): Promise<number> {
  const { device, size } = labels;
  const widest = Math.max(...model.layers.flatMap((layer) => layer.weight.shape));
  const chunk = Math.ceil(TEST_VALUES / widest);
  let correct = 0;
  for (let first = 0; first < size; first += chunk) {
    const count = scope(() => {
      const rows = device.arange(Math.min(chunk, size - first)).add(first);
      return countCorrect(model.forward(features.gather(rows)), labels.gather(rows));
    });
    correct += Number(await count.item().finally(() => count.free()));
  }
  return correct / size;
}

async function readParameters(model: Mlp, settings: Settings): Promise<Map<string, StoredTensor>> {
  const parameters = new Map<string, StoredTensor>();
  for (const [name, tensor] of model.namedParameters()) {
    const data = await tensor.read();
    // The loss is measured before each update, so it cannot vouch for the last one.
    if (!data.every(Number.isFinite)) throw diverged(`${name} is not finite`, settings);
    parameters.set(name, { dtype: tensor.dtype, shape: tensor.shape, data });
  }
  return parameters;
}

export async function trainClassifier(
  device: Device,
  dataset: Dataset,
  settings: Settings,
  onProgress: (progress: Progress) => void,
): Promise<Trained> {
  const train = allocate(device, dataset.train);
  const test = allocate(device, dataset.test);
  const random = device.random(settings.seed);
  const model = new Mlp([train.features.shape[1], ...settings.hidden, dataset.classes.length], random);
  try {
    await upload(train, dataset.train);
    await upload(test, dataset.test);
    const fitted = await fit(model, train, settings, onProgress);
    const parameters = await readParameters(model, settings);
    return { ...fitted, parameters, testAccuracy: await accuracyOn(model, test) };
  } finally {
    for (const owned of [random, ...tensorsOf([model, train, test])]) owned.free();
  }
}
