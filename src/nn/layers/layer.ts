// What layers share: checking sizes, drawing weights, choosing a precision, and freeing.

import { describe } from '../../base/errors.js';
import { type Random, scope, type Tensor, tensorsOf } from '../../index.js';

/** The precision of a layer's matmuls and convolutions. The weights stay f32, and f16 and bf16 accumulate in f32. */
export type Precision = 'f32' | 'tf32' | 'f16' | 'bf16';

export function checkPrecision(precision: Precision | undefined): Precision | undefined {
  if (precision === undefined || ['f32', 'tf32', 'f16', 'bf16'].includes(precision)) return precision;
  throw new RangeError(`A precision is 'f32', 'tf32', 'f16' or 'bf16', not ${describe(precision)}.`);
}

/** The cast for a matmul's operands, and the `precision` option to pass to it. */
export function computing(precision: Precision | undefined): { cast(x: Tensor): Tensor; precision: 'f32' | 'tf32' } {
  const half = precision === 'f16' || precision === 'bf16' ? precision : undefined;
  return {
    cast: (x) => (half && x.dtype !== half ? x.cast(half) : x),
    precision: precision === 'tf32' ? precision : 'f32',
  };
}

export function checkSizes(layer: string, sizes: Readonly<Record<string, number>>): void {
  if (Object.values(sizes).every((size) => Number.isSafeInteger(size) && size > 0)) return;
  const shown = Object.entries(sizes).map(([name, size]) => `${describe(size)} ${name}`);
  throw new RangeError(`${layer} needs whole, positive sizes, not ${shown.join(' and ')}.`);
}

export function checkRandom(layer: string, random: Random): Random {
  if (typeof random?.uniform === 'function') return random;
  throw new TypeError(`${layer} takes a source of random numbers after its sizes. Pass device.random(seed).`);
}

/** Uniform within ±1/√inputs, as in PyTorch. */
export function drawUniform(layer: string, random: Random, shape: readonly number[], inputs: number): Tensor {
  const bound = 1 / Math.sqrt(inputs);
  return scope(() =>
    checkRandom(layer, random)
      .uniform(shape)
      .mul(2 * bound)
      .sub(bound),
  );
}

/** A layer keeps its tensors in plain fields, which is where `valueAndGrad` looks for parameters. */
export abstract class Layer {
  free(): void {
    for (const tensor of tensorsOf(this)) tensor.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }
}
