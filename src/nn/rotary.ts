// Rotary position embeddings.

import { describe } from '../base/errors.js';
import { Length, sameLengths } from '../base/length.js';
import { checkOptions } from '../base/options.js';
import { showShape } from '../base/shape.js';
import { concat, scope, type Tensor } from '../index.js';
import { checkTensor } from './operands.js';

export interface RotaryOptions {
  /**
   * [rows, length]: each token's row of `cos` and `sin`. Without this, `cos` and `sin` are [rows, length, pairs] or
   * [length, pairs].
   */
  positions?: Tensor;
  /** Rotates adjacent elements as a pair. By default, element i is paired with element i + pairs. */
  interleaved?: boolean;
  /** For x of shape [rows, length, heads × size]. */
  heads?: number;
}

export interface FrequencyOptions {
  base?: number;
  /** Llama 3's: slow rotations are slowed by `factor`, fast ones are kept, and those between are blended. */
  scaling?: { factor: number; lowFrequencyFactor: number; highFrequencyFactor: number; originalContext: number };
}

/** The rotation angle per position for each pair of elements in a head of this size. */
export function rotaryFrequencies(size: number, options: FrequencyOptions = {}): Float32Array {
  checkOptions(options, ['base', 'scaling'], 'rotaryFrequencies');
  const { base = 10_000, scaling } = options;
  if (!Number.isInteger(size / 2) || size < 0)
    throw new RangeError(`rotaryFrequencies: the size must be even, not ${describe(size)}.`);
  const frequencies = Float32Array.from({ length: size / 2 }, (_, i) => {
    const frequency = 1 / Math.fround(base ** Math.fround((2 * i) / size));
    if (scaling === undefined) return frequency;
    const { factor, lowFrequencyFactor: low, highFrequencyFactor: high, originalContext } = scaling;
    const turns = (originalContext * frequency) / (2 * Math.PI);
    const kept = Math.min(1, Math.max(0, (turns - low) / (high - low)));
    return frequency * (kept + (1 - kept) / factor);
  });
  if (frequencies.every((frequency) => Number.isFinite(frequency) && frequency >= 0)) return frequencies;
  throw new RangeError('rotaryFrequencies: the base and the four numbers of a scaling must all be positive.');
}

/**
 * Follows ONNX's RotaryEmbedding. The first elements of each head are rotated, two for each column of `cos`, and the
 * rest are unchanged.
 */
export function rotary(x: Tensor, cos: Tensor, sin: Tensor, options: RotaryOptions = {}): Tensor {
  checkOptions(options, ['positions', 'interleaved', 'heads'], 'rotary');
  const { positions, interleaved = false, heads = 0 } = options;
  const { shape, lengths } = checkTensor(x, 'rotary: x');
  const packed = shape.length === 3;
  if (packed ? !Number.isInteger(heads) || !Number.isInteger(shape[2] / heads) : shape.length !== 4) {
    throw new RangeError(
      `rotary: x is [rows, heads, length, size], or [rows, length, heads × size] with the option heads, not ${showShape(shape)}.`,
    );
  }
  return scope(() => {
    const split = packed ? x.reshape([lengths[0], lengths[1], heads, shape[2] / heads]) : x;
    const [rows, length, size] = [lengths[0], lengths[packed ? 1 : 2], split.shape[3]];
    const pairs = checkTensor(cos, 'rotary: cos').shape.at(-1) ?? 0;
    const [c, s] = [cos, checkTensor(sin, 'rotary: sin')].map((table) => {
      const chosen = positions === undefined ? table : table.gather(positions);
      const [own = Length.of(1), ...rest] = chosen.shape.length === 2 ? [undefined, ...chosen.lengths] : chosen.lengths;
      const fits = sameLengths(rest as Length[], [length, Length.of(pairs)]) && (own.equals(1) || own.equals(rows));
      if (!fits || 2 * pairs > size) {
        throw new RangeError(
          `rotary: angles of shape ${showShape(chosen.shape)} do not suit ${rows} rows of ${length} tokens with heads of size ${size}.`,
        );
      }
      return chosen.reshape(packed ? [own, length, 1, pairs] : [own, 1, length, pairs]);
    });
    const [a, b] = [0, 1].map((i) =>
      interleaved ? split.slice(3, i, 2 * pairs, 2) : split.slice(3, i * pairs, (i + 1) * pairs),
    );
    const turned = [a.mul(c).sub(b.mul(s)), a.mul(s).add(b.mul(c))].map((half) =>
      half.dtype === x.dtype ? half : half.cast(x.dtype),
    );
    const parts = interleaved
      ? [
          concat(
            turned.map((half) => half.unsqueeze(-1)),
            4,
          ).reshape([...split.lengths.slice(0, 3), 2 * pairs]),
        ]
      : turned;
    if (2 * pairs < size) parts.push(split.slice(3, 2 * pairs));
    return (parts.length > 1 ? concat(parts, 3) : parts[0]).reshape(lengths);
  });
}
