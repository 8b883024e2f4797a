// Applies a trained model to examples, and scores its answers.

import { compile, type Device, scope, type Tensor } from '../../index.js';
import { InputError } from '../../io/errors.js';
import { namedTensors, restore } from '../../nn/checkpoints/state.js';
import type { Examples } from './data/examples.js';
import { range } from './data/shuffle.js';
import { standardise } from './data/standardise.js';
import { Inputs } from './inputs.js';
import type { Mlp } from './models/mlp.js';
import { buildModel, rowsAtOnce } from './models/model.js';
import { type Baseline, classBaseline, errorsOf } from './objective.js';
import type { Weights } from './weights.js';

export interface Answers {
  /** Each row's measurement in its own units, or the position of its likeliest class. */
  readonly values: Float64Array;
  /** The probability given to that class. */
  readonly confidences?: Float32Array;
}

export interface Score {
  /** The rows that have a label. */
  readonly labelled: number;
  readonly measures: { readonly accuracy: number } | { readonly rmse: number; readonly mae: number };
  readonly baseline: Baseline;
}

/** A saved model on a device. It computes in f32, since weights are stored in f32 whatever precision trained them. */
export class TrainedModel {
  readonly #device: Device;
  readonly #weights: Weights;
  readonly #model: Mlp;
  readonly #inputs: Inputs;
  readonly #apply: ((features: Tensor) => Tensor[]) & { free(): void };

  private constructor(device: Device, weights: Weights) {
    const { schema, settings } = weights;
    const random = device.random(0);
    const model = buildModel({ ...settings, precision: 'f32' }, schema, random);
    random.free();
    const inputs = new Inputs(device, schema);
    this.#device = device;
    this.#weights = weights;
    this.#model = model;
    this.#inputs = inputs;
    this.#apply = compile((features: Tensor) => {
      const outputs = model.forward(inputs.of(features));
      return schema.task === 'regression' ? [outputs] : [outputs.argmax(1), outputs.softmax().max(1)];
    });
  }

  /** `weights` came from `path`. */
  static async load(device: Device, path: string, weights: Weights): Promise<TrainedModel> {
    const trained = new TrainedModel(device, weights);
    await restore(path, namedTensors(trained.#model), weights.tensors).catch((error: unknown) => {
      trained.free();
      throw error;
    });
    return trained;
  }

  async answer(examples: Examples): Promise<Answers> {
    const { standardisation, target } = this.#weights;
    const rows = range(examples.labels.length);
    const values = new Float64Array(rows.length);
    const confidences = target ? undefined : new Float32Array(rows.length);
    const chunk = rowsAtOnce(this.#model);
    for (let first = 0; first < rows.length; first += chunk) {
      const some = rows.subarray(first, first + chunk);
      const features = await standardise(examples, some, standardisation);
      const shape = [some.length, features.length / some.length];
      const results = scope(() => this.#apply(this.#device.tensor(features, { shape })));
      const reads = results.map((result) => result.read());
      for (const result of results) result.free();
      const [best, chances] = (await Promise.all(reads)) as Float32Array[];
      values.set(best, first);
      confidences?.set(chances, first);
    }
    const bad = (confidences ?? values).findIndex((value) => !Number.isFinite(value));
    if (bad >= 0)
      throw new InputError(`The model overflows on example ${bad + 1}. Check its values, or train with a lower --lr.`);
    return { values: target ? values.map((value) => value / target.scale[0] + target.mean[0]) : values, confidences };
  }

  free(): void {
    for (const owned of [this.#apply, this.#model, this.#inputs]) owned.free();
  }
}

/** Undefined if no row has a label. The baseline is that of these rows: their own commonest class, or their own mean. */
export function scoreAnswers({ labels: all, task, classes }: Examples, { values }: Answers): Score | undefined {
  const labels = all.filter((label) => !Number.isNaN(label));
  const given = values.filter((_, row) => !Number.isNaN(all[row]));
  const labelled = labels.length;
  if (labelled === 0) return undefined;
  if (task === 'classification') {
    const accuracy = labels.filter((label, row) => label === given[row]).length / labelled;
    return { labelled, measures: { accuracy }, baseline: classBaseline(classes, labels, labels) };
  }
  const mean = labels.reduce((sum, label) => sum + label / labelled, 0);
  return {
    labelled,
    measures: errorsOf(labels, (row) => given[row]),
    baseline: { mean, ...errorsOf(labels, () => mean) },
  };
}
