// Losses over classes, which lie along the second axis.

import type { Tensor } from '../../index.js';
import type { Node } from '../node.js';
import { asType, choiceOf, type Operators, wide } from './operands.js';
import { logSoftmax } from './reductions.js';

function negativeLogLikelihood(node: Node, logs: Tensor): Tensor {
  const given = node.tensor(1);
  const counted = node.hasAttribute('ignore_index') ? given.ne(node.int('ignore_index')) : given.eq(given);
  const labels = node.device.arange(logs.lengths[1]).gather(counted.where(given, 0));
  const weights = wide(counted.where(node.optional(2)?.gather(labels) ?? 1, 0));
  const losses = counted.where(wide(logs).takeAlong(labels.unsqueeze(1), 1).squeeze(1).neg().mul(weights), 0);
  const reduction = choiceOf(node, 'reduction', ['mean', 'sum', 'none']);
  if (reduction === 'none') return asType(losses, logs.dtype);
  return asType(reduction === 'sum' ? losses.sum() : losses.sum().div(weights.sum()), logs.dtype);
}

export const LOSSES: Operators = {
  NegativeLogLikelihoodLoss: (node) => negativeLogLikelihood(node, node.tensor(0)),
  SoftmaxCrossEntropyLoss(node) {
    const logs = logSoftmax(node.tensor(0), 1);
    return [negativeLogLikelihood(node, logs), logs];
  },
};
