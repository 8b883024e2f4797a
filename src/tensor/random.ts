// Seeded random tensors. The state is on the device and moves by assignment, so a graph draws anew at each replay.

import { describe } from '../base/errors.js';
import { type Lengths, productOf } from '../base/length.js';
import { sizeOf } from '../base/shape.js';
import { kernel } from '../kernel/kernel.js';
import { scope } from '../runtime/api/array.js';
import type { Stream } from '../runtime/api/stream.js';
import { recording } from '../runtime/graph/recording.js';
import type { Primitive } from './primitive.js';
import { varyingShape, withLengths } from './ranges/padded.js';
import { checkShape, type Shape } from './strides.js';
import type { Tensor } from './tensor.js';
import { cast, indexAlong, map, reshape } from './value.js';

type Distribution = 'uniform' | 'normal' | 'word';

const ONE_THREAD = { threads: 1 };

const countDraw = kernel(
  { draws: 'u32[]' },
  ({ draws }) => {
    draws[0]++;
  },
  { name: 'countDraw', writes: ['draws'] },
);

function keyOf(seed: number): Uint32Array {
  if (!Number.isSafeInteger(seed)) throw new RangeError(`A seed must be a whole number, not ${describe(seed)}.`);
  return Uint32Array.of(seed, Math.floor(seed / 2 ** 32));
}

/** Each element is a hash of the key, the number of the draw, and its own position. Words also take a bound. */
function draw(name: Distribution, shape: Shape): Primitive {
  const size = sizeOf(shape);
  if (size > 2 ** 32) throw new RangeError(`One draw gives at most 2³² random numbers, not ${size}.`);
  return {
    name,
    detail: `${shape}`,
    build([key, draws, bound]) {
      const words = [0, 1].map((word) => ({ ...key, shape: [], strides: [], offset: key.offset + word }));
      const drawn = map(name, bound ? 'u32' : 'f32', ...words, indexAlong([size], 0, 'u32'), draws);
      return reshape(bound ? cast(map('mod', 'u32', drawn, cast(bound, 'u32')), 'i32') : drawn, shape);
    },
  };
}

/** A dtype or a deviation that was passed by mistake must not be ignored. */
function refuseOptions(options: unknown, op: string): void {
  if (options !== undefined)
    throw new TypeError(
      `${op} has no options, but got ${describe(options)}. Use cast(dtype), mul and add on its result.`,
    );
}

function next(random: Random, name: Distribution, shape: Lengths, ...bound: number[]): Tensor {
  const { key, draws } = random;
  const lengths = varyingShape(shape);
  return scope(() => {
    if (lengths) {
      // Padding must not shift the elements' positions, so they are drawn as a vector.
      const total = productOf(lengths);
      return withLengths(next(random, name, [total.most], ...bound), [total]).reshape(lengths);
    }
    const result = key.apply(draw(name, checkShape(shape)), draws, ...bound);
    // A trace fuses the addition into other work. Eagerly, it and the assignment would be a launch each.
    if (recording.current) draws.assign(draws.add(1));
    else draws.stream.launch(countDraw, ONE_THREAD, { draws });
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
  uniform(shape: Lengths, options?: never): Tensor {
    refuseOptions(options, 'uniform');
    return next(this, 'uniform', shape);
  }

  /** f32 with mean 0 and deviation 1. */
  normal(shape: Lengths, options?: never): Tensor {
    refuseOptions(options, 'normal');
    return next(this, 'normal', shape);
  }

  /** i32 from 0 up to, but not including, `bound`. Each is within `bound` / 2³² of being as likely as the others. */
  integers(shape: Lengths, bound: number, options?: never): Tensor {
    refuseOptions(options, 'integers');
    if (!Number.isInteger(bound) || bound < 1 || bound > 2 ** 31)
      throw new RangeError(`integers: the bound must be from 1 to 2³¹, not ${describe(bound)}.`);
    return next(this, 'word', shape, bound);
  }

  free(): void {
    this.key.free();
    this.draws.free();
  }

  [Symbol.dispose](): void {
    this.free();
  }
}
