// Seeded random tensors. The state is on the device and moves by assignment, so a graph draws anew at each replay.

import { describe } from '../base/errors.js';
import { sizeOf } from '../base/shape.js';
import { scope } from '../runtime/api/array.js';
import type { Stream } from '../runtime/api/stream.js';
import type { Primitive } from './primitive.js';
import { checkShape, type Shape } from './strides.js';
import type { Tensor } from './tensor.js';
import { cast, indexAlong, map, reshape } from './value.js';

function keyOf(seed: number): Uint32Array {
  if (!Number.isSafeInteger(seed)) throw new RangeError(`A seed must be a whole number, not ${describe(seed)}.`);
  return Uint32Array.of(seed, Math.floor(seed / 2 ** 32));
}

/** Each element is a hash of the key, the number of the draw, and its own position. */
function draw(name: 'uniform' | 'normal' | 'word', shape: Shape): Primitive {
  const size = sizeOf(shape);
  if (size > 2 ** 32) throw new RangeError(`One draw gives at most 2³² random numbers, not ${size}.`);
  return {
    name,
    detail: `${shape}`,
    build([key, draws]) {
      const words = [0, 1].map((word) => ({ ...key, shape: [], strides: [], offset: key.offset + word }));
      return reshape(map(name, name === 'word' ? 'u32' : 'f32', ...words, indexAlong([size], 0, 'u32'), draws), shape);
    },
  };
}

/** Its third operand is the bound. */
function below(shape: Shape): Primitive {
  const { detail, build } = draw('word', shape);
  return {
    name: 'integers',
    detail,
    build: ([key, draws, bound], target) =>
      cast(map('mod', 'u32', build([key, draws], target), cast(bound, 'u32')), 'i32'),
  };
}

/** A dtype or a deviation that was passed by mistake must not be ignored. */
function refuseOptions(options: unknown, op: string): void {
  if (options !== undefined)
    throw new TypeError(
      `${op} has no options, but got ${describe(options)}. Use cast(dtype), mul and add on its result.`,
    );
}

function next({ key, draws }: Random, primitive: Primitive, ...others: number[]): Tensor {
  return scope(() => {
    const result = key.apply(primitive, draws, ...others);
    draws.assign(draws.add(1));
    return result;
  });
}

export class Random {
  // Plain fields, so that scopes and compiled functions find them as they find a layer's weights.
  /** @internal */
  readonly key: Tensor;
  /** @internal */
  readonly draws: Tensor;

  /** @internal */
  constructor(stream: Stream, seed: number) {
    this.key = stream.tensor(keyOf(seed));
    this.draws = stream.tensor(0, { dtype: 'u32' });
  }

  /** Starts the sequence that this seed gives. Compiled functions that use this source follow it. */
  seed(seed: number): void {
    scope(() => void this.key.assign(this.key.stream.tensor(keyOf(seed))));
    this.draws.assign(0);
  }

  /** f32 from 0 up to, but not including, 1. */
  uniform(shape: Shape, options?: never): Tensor {
    refuseOptions(options, 'uniform');
    return next(this, draw('uniform', checkShape(shape)));
  }

  /** f32 with mean 0 and deviation 1. */
  normal(shape: Shape, options?: never): Tensor {
    refuseOptions(options, 'normal');
    return next(this, draw('normal', checkShape(shape)));
  }

  /** i32 from 0 up to, but not including, `bound`. Each is within `bound` / 2³² of being as likely as the others. */
  integers(shape: Shape, bound: number, options?: never): Tensor {
    refuseOptions(options, 'integers');
    if (!Number.isInteger(bound) || bound < 1 || bound > 2 ** 31)
      throw new RangeError(`integers: the bound must be from 1 to 2³¹, not ${describe(bound)}.`);
    return next(this, below(checkShape(shape)), bound);
  }

  free(): void {
    this.key.free();
    this.draws.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }
}
