// Turns an encoder's vector for each token into one result for each row: an embedding, or a reranker's score.

import { concat, type Tensor } from '../../index.js';
import type { Projection } from '../weights/weights.js';
import { linear } from './bert.js';
import type { Activation, Pipeline, Pooling } from './pipeline.js';
import type { EncoderWeights } from './weights.js';

const activate = (x: Tensor, activation: Activation): Tensor => (activation === 'identity' ? x : x[activation]());

/** Pools the tokens of each row from `starts` up to `lengths`. */
function pool(mode: Pooling, x: Tensor, starts: Tensor, lengths: Tensor): Tensor {
  const places = x.device.arange(x.lengths[1]).unsqueeze(-1);
  const [start, end] = [starts, lengths].map((each) => each.reshape([-1, 1, 1]));
  // Other tokens are selected away, and never multiplied by zero, so that nothing in them can reach the result.
  const sumOf = (mask: Tensor, values: Tensor): Tensor => mask.where(values, 0).sum(1);
  if (mode === 'cls' || mode === 'lasttoken') return sumOf(places.eq(mode === 'cls' ? start : end.sub(1)), x);
  const pooled = places.ge(start).and(places.lt(end));
  if (mode === 'max') return pooled.where(x, -Infinity).max(1);
  if (mode === 'weightedmean') {
    const weights = places.add(1).cast('f32');
    return sumOf(pooled, x.mul(weights)).div(sumOf(pooled, weights));
  }
  const count = lengths.sub(starts).cast('f32').unsqueeze(-1);
  return sumOf(pooled, x).div(mode === 'mean' ? count : count.sqrt());
}

/** From [rows, length, hidden] to [rows, dimensions]. */
export function head(
  pipeline: Pipeline,
  { classifier, dense }: EncoderWeights,
  x: Tensor,
  starts: Tensor,
  lengths: Tensor,
): Tensor {
  let result = concat(
    pipeline.pooling.map((mode) => pool(mode, x, starts, lengths)),
    1,
  );
  if (classifier) result = linear(linear(result, classifier.pooler, 'f32').tanh(), classifier.score, 'f32');
  for (const [index, step] of pipeline.steps.entries()) {
    if (step.kind === 'normalize') result = result.div(result.norm(-1, { keepDims: true }).maximum(1e-12));
    else
      result = activate(step.kind === 'dense' ? linear(result, dense[index] as Projection) : result, step.activation);
  }
  return result.slice(1, 0, pipeline.dimensions);
}
