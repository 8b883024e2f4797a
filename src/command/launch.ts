// Reading a launch's values.

import type { DType } from '../base/dtype.js';
import type { Triple, Variant } from '../kernel/abi.js';
import { Trait } from './command.js';

/** The type in which a scalar argument travels. */
export function scalarType(dtype: DType): DType {
  return dtype === 'f16' || dtype === 'bf16' ? 'f32' : dtype;
}

export function tripleAt(values: readonly number[], at: number): Triple {
  return [values[at], values[at + 1], values[at + 2]];
}

export function variantOf(traits: number): Variant {
  return {
    wide: (traits & Trait.Wide) !== 0,
    distinct: (traits & Trait.Distinct) !== 0,
    aligned: (traits & Trait.Aligned) !== 0,
  };
}
