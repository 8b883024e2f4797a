// Builds the network that the settings and the data call for.

import type { Random } from '../../../index.js';
import type { Schema } from '../data/examples.js';
import { countInputs } from '../inputs.js';
import type { Settings } from '../settings.js';
import { Cnn } from './cnn.js';
import { Mlp } from './mlp.js';

/** Bounds the activations of rows that are only evaluated, in values. */
const VALUES_AT_ONCE = 1 << 24;

export function buildModel({ model, hidden, precision }: Settings, schema: Schema, random: Random): Mlp {
  const sizes = [...hidden, schema.task === 'regression' ? 1 : schema.classes.length];
  return model === 'cnn'
    ? new Cnn(schema.shape, sizes, random, precision)
    : new Mlp([countInputs(schema), ...sizes], random, precision);
}

export function rowsAtOnce(model: Mlp): number {
  return Math.ceil(VALUES_AT_ONCE / model.widest);
}
