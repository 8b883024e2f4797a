// Turns a table's features into a network's inputs on the device, so that a category is stored as one number until then.

import { sizeOf } from '../../base/shape.js';
import { type Device, scope, type Tensor } from '../../index.js';
import { isPlain, type Schema } from './data/examples.js';
import { GAP } from './data/standardise.js';

interface Input {
  readonly feature: number;
  /** An indicator is 1 where its feature has this value. Any other input is the feature itself, but 0 for this value. */
  readonly code: number;
  readonly isIndicator: boolean;
}

/** For each feature in turn: its number or an indicator for each category, and then any indicator of a gap. */
function inputsOf({ table }: Schema): Input[] | undefined {
  if (!table || isPlain({ table })) return undefined;
  return table.features.flatMap(({ categories, flagged }, feature) => [
    ...(categories?.map((_, code) => ({ feature, code, isIndicator: true })) ?? [
      { feature, code: GAP, isIndicator: false },
    ]),
    ...(flagged ? [{ feature, code: GAP, isIndicator: true }] : []),
  ]);
}

export function countInputs(schema: Schema): number {
  return inputsOf(schema)?.length ?? sizeOf(schema.shape);
}

export class Inputs {
  /** Undefined where the features are the inputs as they stand. */
  readonly #plan: Record<keyof Input, Tensor> | undefined;

  constructor(device: Device, schema: Schema) {
    const inputs = inputsOf(schema);
    this.#plan = inputs && {
      feature: device.tensor(Int32Array.from(inputs, ({ feature }) => feature)),
      code: device.tensor(Float32Array.from(inputs, ({ code }) => code)),
      isIndicator: device.tensor(inputs.map(({ isIndicator }) => isIndicator)),
    };
  }

  /** `features` is `[rows, features]`, standardised. */
  of(features: Tensor): Tensor {
    if (!this.#plan) return features;
    const { feature, code, isIndicator } = this.#plan;
    return scope(() => {
      const values = features.take(feature, 1);
      const matches = values.eq(code);
      return isIndicator.where(matches.cast('f32'), matches.where(0, values));
    });
  }

  free(): void {
    for (const tensor of Object.values(this.#plan ?? {})) tensor.free();
  }
}
