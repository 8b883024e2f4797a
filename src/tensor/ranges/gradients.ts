// The rule for a custom op on tensors whose lengths vary. Its two functions get tensors with lengths, and the tape gets
// the padded ones.

import { type Length, sameLengths } from '../../base/length.js';
import type { CustomOp } from '../autograd/custom.js';
import { Tensor } from '../tensor.js';
import { filled } from './masks.js';
import { narrowed, withLengths } from './padded.js';
import { unsuited } from './range.js';

/** The gradient for `whole`, which is zero in its padding. */
function paddedGradient(part: Tensor, whole: Tensor, lengths: readonly Length[]): Tensor {
  if (!sameLengths(part.lengths, lengths)) unsuited("a gradient's shape differs from its input's");
  const cut = narrowed(filled(part, 0), whole.shape);
  return cut.size === whole.size ? cut : cut.pad(whole.shape.map((count, axis) => [0, count - cut.shape[axis]]));
}

export const wholeOf = <T>(value: T): T => (value instanceof Tensor ? (value.padded as T) : value);

/** The op for the padded forms of `inputs`. `results` gets the lengths of what its `forward` returns. */
export function overPadding<Inputs extends unknown[]>(
  op: CustomOp<Inputs>,
  inputs: Inputs,
  results: (readonly Length[])[],
): CustomOp<Inputs> {
  const lengths = inputs.map((input) => (input instanceof Tensor && input.varies ? input.lengths : undefined));
  const cut = (wholes: Inputs): Inputs =>
    wholes.map((whole, i) => (lengths[i] ? withLengths(whole as Tensor, lengths[i]) : whole)) as Inputs;
  return {
    name: op.name,
    forward(...wholes) {
      const made = [op.forward(...cut(wholes))].flat();
      results.push(...made.map((result) => result.lengths));
      return made.map(wholeOf) as [Tensor];
    },
    gradient(grad, { inputs: wholes, output, saved, needed }) {
      const parts = op.gradient(withLengths(grad, results[0]), {
        inputs: cut(wholes),
        output: withLengths(output, results[0]),
        saved: saved.map((whole, i) => withLengths(whole, results[i + 1])),
        needed,
      });
      return parts.map((part, i) =>
        part && needed[i] && lengths[i] ? paddedGradient(part, wholes[i] as Tensor, lengths[i]) : part,
      );
    },
  };
}
