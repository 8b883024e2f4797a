// Small ops for sequence models.

import { memoise } from '../base/containers/memoise.js';
import { showShape } from '../base/shape.js';
import { kernel, scope, type Tensor } from '../index.js';
import { checkTensor, flat } from './operands.js';

/** The gate's SiLU times the value. */
export function swiglu(gate: Tensor, value: Tensor): Tensor {
  return checkTensor(gate, 'swiglu: the gate').applyFused(
    { name: 'swiglu', compute: (a, b) => a.silu().mul(b) },
    value,
  );
}

const measure = memoise(() =>
  kernel(
    { mask: 'bool[]', width: 'i32', lengths: 'i32[]' },
    ({ mask, width, lengths }, t) => {
      const row = t.block.x;
      let firstFalse = width;
      let lastTrue = -1;
      for (let i = t.i32(t.local.x); i < width; i += t.i32(t.blockSize.x)) {
        if (mask[row * width + i]) lastTrue = i;
        else firstFalse = Math.min(firstFalse, i);
      }
      const length = t.blockMin(firstFalse);
      const last = t.blockMax(lastTrue);
      if (t.local.x > 0) return;
      t.assert(length > 0, 'a padding mask does not start true', 0, width, row);
      t.assert(last < length, 'a padding mask is true again after its padding', last, length, row);
      lengths[row] = length;
    },
    { name: 'lengthsOf', writes: ['lengths'] },
  ),
);

/**
 * The i32 length of each row of a padding mask. Each row must be a run of true followed by any padding of false, or it
 * is a fault.
 */
export function lengthsOf(mask: Tensor): Tensor {
  const { dtype, shape, lengths: sizes, stream } = checkTensor(mask, 'lengthsOf: the mask');
  if (dtype !== 'bool' || shape.length !== 2) {
    throw new TypeError(`lengthsOf takes bools of shape [rows, length], not ${dtype} of shape ${showShape(shape)}.`);
  }
  return scope(() => {
    const [rows, width] = sizes;
    const lengths = stream.empty('i32', rows.most).asTensor().cutTo([rows]);
    stream.launch(measure(), { blocks: rows, block: 64 }, { mask: flat(mask), width, lengths });
    return lengths;
  });
}
