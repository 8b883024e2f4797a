// Trades arithmetic for memory: a function whose activations are computed again for its gradient, instead of being kept.

import { memoise } from '../../base/containers/memoise.js';
import { customOp, type DType, kernel, type Tensor, tensorsOf, valueAndGrad } from '../../index.js';
import { empty } from './append.js';
import { withTensors } from './architecture.js';

const copier = memoise((dtype: DType) =>
  kernel(
    { from: `${dtype as 'f32'}[]`, to: `${dtype as 'f32'}[]` },
    ({ from, to }, t) => {
      to[t.global.x] = from[t.global.x];
    },
    { name: 'fence', writes: ['to'] },
  ),
);

/**
 * A copy that the fuser cannot see through. What is computed from it is neither shared with earlier ops nor started before them,
 * either of which would keep more in memory at once.
 */
export function fenced(x: Tensor): Tensor {
  const to = empty(x.stream, x.dtype, ...x.shape);
  x.stream.launch(copier(x.dtype), { threads: x.size }, { from: x.contiguous ? x : x.copy(), to } as never);
  return to;
}

/** The loss, and its gradient for each tensor that is `needed`. */
export function gradientsFor(
  lossOf: (tensors: Tensor[]) => Tensor,
  tensors: readonly Tensor[],
  needed: readonly boolean[],
): [loss: Tensor, gradients: (Tensor | undefined)[]] {
  return valueAndGrad((chosen: (Tensor | undefined)[]) => lossOf(tensors.map((tensor, i) => chosen[i] ?? tensor)))(
    tensors.map((tensor, i) => (needed[i] ? tensor : undefined)),
  );
}

const recomputing = customOp<[compute: (tensors: Tensor[]) => Tensor, ...tensors: Tensor[]]>({
  name: 'a recomputed function',
  forward: (compute, ...tensors) => compute(tensors),
  gradient(grad, { inputs: [compute, first, ...rest], needed }) {
    const lossOf = (tensors: Tensor[]): Tensor => compute(tensors).mul(grad).sum();
    return [undefined, ...gradientsFor(lossOf, [fenced(first), ...rest], needed.slice(1))[1]];
  },
});

/** `operands` is a tree of all the tensors that `compute` uses. Its activations must all derive from the first. */
export function recomputed<Operands extends readonly [Tensor, ...unknown[]]>(
  operands: Operands,
  compute: (operands: Operands) => Tensor,
): Tensor {
  return recomputing((tensors) => compute(withTensors(operands, tensors)), ...tensorsOf(operands));
}
