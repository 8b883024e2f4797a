// The file that a trained classifier is saved as; docs/training.md describes it.

import type { Dataset } from '../io/dataset.js';
import { type StoredTensor, writeSafetensors } from '../io/safetensors.js';
import type { Trained } from './classifier.js';
import type { Settings } from './settings.js';

/** Goes up when a name changes its meaning. Adding tensors or metadata does not change it. */
const FORMAT_VERSION = 1;

export function saveWeights(path: string, dataset: Dataset, settings: Settings, trained: Trained): Promise<void> {
  const { standardisation, shape, classes, featureNames, labelName } = dataset;
  const column = (data: Float64Array): StoredTensor => ({ dtype: 'f64', shape: [data.length], data });
  return writeSafetensors(path, {
    tensors: new Map([
      ['input.mean', column(standardisation.mean)],
      ['input.scale', column(standardisation.scale)],
      ...trained.parameters,
    ]),
    metadata: {
      format: 'freshet-classifier',
      formatVersion: String(FORMAT_VERSION),
      model: 'mlp',
      inputShape: JSON.stringify(shape),
      classes: JSON.stringify(classes),
      ...(featureNames && { features: JSON.stringify(featureNames) }),
      ...(labelName && { label: labelName }),
      settings: JSON.stringify(settings),
    },
  });
}
