// Applies a trained classifier to examples.

import { compile, type Device, scope, type Tensor } from '../../index.js';
import { InputError } from '../../io/errors.js';
import { type Examples, UNLABELLED } from '../../io/examples.js';
import { range } from '../../io/shuffle.js';
import { standardise } from '../../io/standardise.js';
import { namedTensors, restore } from '../state.js';
import { buildModel, rowsAtOnce } from './model.js';
import type { Weights } from './weights.js';

export interface Predictions {
  /** Each row's likeliest class, and the probability given to it. */
  readonly classes: Int32Array;
  readonly confidences: Float32Array;
  readonly labelled: number;
  readonly correct: number;
}

/** `weights` came from `path`. It computes in f32, which is what they are in whatever precision trained them. */
export async function predict(
  device: Device,
  path: string,
  weights: Weights,
  examples: Examples,
): Promise<Predictions> {
  const { labels } = examples;
  const rows = range(labels.length);
  const classes = new Int32Array(rows.length);
  const confidences = new Float32Array(rows.length);
  const random = device.random(0);
  const model = buildModel({ ...weights.settings, precision: 'f32' }, weights.schema, random);
  const apply = compile((x: Tensor) => {
    const logits = model.forward(x);
    return [logits.argmax(1), logits.softmax().max(1)];
  });
  try {
    await restore(path, namedTensors(model), weights.tensors);
    const chunk = rowsAtOnce(model);
    for (let first = 0; first < rows.length; first += chunk) {
      const some = rows.subarray(first, first + chunk);
      const features = await standardise(examples, some, weights.standardisation);
      const results = scope(() =>
        apply(device.tensor(features, { shape: [some.length, features.length / some.length] })),
      );
      const reads = results.map((result) => result.read());
      for (const result of results) result.free();
      const [best, chances] = await Promise.all(reads);
      classes.set(best as Int32Array, first);
      confidences.set(chances as Float32Array, first);
    }
  } finally {
    for (const owned of [apply, model, random]) owned.free();
  }
  const bad = confidences.findIndex(Number.isNaN);
  if (bad >= 0)
    throw new InputError(`The model overflows on example ${bad + 1}. Check its values, or train with a lower --lr.`);
  const labelled = labels.reduce((count, label) => count + Number(label !== UNLABELLED), 0);
  const correct = labels.reduce((count, label, row) => count + Number(label === classes[row]), 0);
  return { classes, confidences, labelled, correct };
}
