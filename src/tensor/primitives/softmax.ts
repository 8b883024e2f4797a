// Softmax, and the cross-entropy that is built on it.

import { accumulatorOf, isHalfFloat } from '../../base/dtype.js';
import { showShape } from '../../base/shape.js';
import type { Primitive, Target } from '../primitive.js';
import { floating } from '../promotion.js';
import { sameNumbers } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { cast, constant, indexAlong, length, map, type Node, reshape, type Value } from '../value.js';
import { chain } from './elementwise.js';
import { bySize, withFusedGradient } from './fused-gradient.js';
import { asIndices } from './indexing.js';
import { reducePadded } from './padding.js';
import { asWideFloat, average, refuseEmpty } from './reductions.js';

/** Whether the values were rounded to 16 bits, which costs an exponential far more digits than a rough one does. */
function wasHalf(node: Node): boolean {
  return isHalfFloat(node.dtype) || (node.kind === 'map' && node.operator === 'copy' && wasHalf(node.operands[0].node));
}

/** Subtracts the largest logit first, so that no exponential overflows. */
function exponentials(
  logits: Value,
  axis: number,
  { tuning }: Target,
): { shifted: Value; powers: Value; total: Value } {
  const x = asWideFloat(logits);
  const { dtype } = x.node;
  const shifted = map('sub', dtype, x, reducePadded('max', x, [axis]));
  const powers = map(tuning.parallel && dtype === 'f32' && wasHalf(x.node) ? 'roughExp' : 'exp', dtype, shifted);
  return { shifted, powers, total: reducePadded('sum', powers, [axis]) };
}

export function softmax(axis: number): Primitive {
  return withFusedGradient({
    name: 'softmax',
    detail: `${axis}`,
    build([x], target) {
      const { powers, total } = exponentials(x, axis, target);
      const { dtype } = powers.node;
      return cast(map('mul', dtype, powers, map('div', dtype, constant(1, dtype), total)), floating(x.node.dtype));
    },
    gradient: (grad, _, __, y) => chain(grad.sub(chain(grad, y).sum(axis, { keepDims: true })), y),
  });
}

export function logSoftmax(axis: number): Primitive {
  return withFusedGradient({
    name: 'logSoftmax',
    detail: `${axis}`,
    build([x], target) {
      const { shifted, total } = exponentials(x, axis, target);
      const { dtype } = shifted.node;
      return cast(map('sub', dtype, shifted, map('log', dtype, total)), floating(x.node.dtype));
    },
    gradient: (grad, _, __, y) => grad.sub(chain(grad.sum(axis, { keepDims: true }), y.exp())),
  });
}

/** True at each row's label. A label that is no class is a fault. */
function chosenClasses(logits: Value, labels: Value): Value {
  const { shape } = logits;
  const rows = shape.slice(0, -1);
  if (shape.length === 0 || !sameNumbers(labels.shape, rows)) {
    throw new RangeError(
      `crossEntropy: logits of shape ${showShape(shape)} need labels of shape ${showShape(rows)}, not ${showShape(labels.shape)}.`,
    );
  }
  const axis = shape.length - 1;
  refuseEmpty('crossEntropy', shape, [axis]);
  const indices = asIndices(labels, 'crossEntropy', 'labels');
  const { dtype } = indices.node;
  const checked = reshape(map('checkLabel', dtype, indices, length(shape[axis], dtype)), [...rows, 1]);
  return map('eq', 'bool', indexAlong(shape, axis, dtype), checked);
}

/** One at each row's label and zero elsewhere, in the shape and type of the logits. */
export const ONE_HOT: Primitive = {
  name: 'oneHot',
  build: ([logits, labels]) => cast(chosenClasses(logits, labels), logits.node.dtype),
  gradient: () => undefined,
};

/** The label's logit is picked in the same pass over a row as its exponentials are summed. */
function lossesOf([logits, chosen]: readonly Value[], target: Target): Value {
  const axis = logits.shape.length - 1;
  const { shifted, total } = exponentials(logits, axis, target);
  const { dtype } = shifted.node;
  const picked = reducePadded('sum', map('where', dtype, chosen, shifted, constant(0, dtype)), [axis]);
  return map('sub', dtype, map('log', dtype, total), picked);
}

export const ROW_ENTROPIES: Primitive = { name: 'rowEntropies', build: lossesOf };

export const CROSS_ENTROPY: Primitive = withFusedGradient({
  name: 'crossEntropy',
  build([logits, labels], target) {
    const losses = lossesOf([logits, chosenClasses(logits, labels)], target);
    const mean = average(losses, [...losses.shape.keys()]);
    return reshape(cast(mean, floating(logits.node.dtype)), []);
  },
  gradient(grad, _, operands) {
    const [logits, labels] = operands as Tensor[];
    return logits
      .softmax()
      .sub(logits.apply(ONE_HOT, labels))
      .mul(grad.cast(accumulatorOf(grad.dtype)).apply(bySize('div', labels.size)));
  },
});
