// Losses, as PyTorch defines them. All are worked out in at least 32 bits.

import { describe } from '../base/errors.js';
import { sameLengths } from '../base/length.js';
import { checkOptions } from '../base/options.js';
import { showShape } from '../base/shape.js';
import type { Tensor } from '../index.js';
import { checkTensor } from './operands.js';
import { checkSetting } from './optimisers/optimiser.js';

export interface LossOptions {
  /** 'mean' by default. 'none' keeps a loss for each element, or for each row of logits. */
  readonly reduction?: 'mean' | 'sum' | 'none';
}

export interface CrossEntropyOptions extends LossOptions {
  /** The share of each target that is spread over all classes. */
  readonly labelSmoothing?: number;
  /** Rows with this label count for nothing. */
  readonly ignore?: number;
}

const wide = (x: Tensor): Tensor => (x.dtype === 'f32' || x.dtype === 'f64' ? x : x.cast('f32'));

function reduced(losses: Tensor, { reduction = 'mean' }: LossOptions): Tensor {
  if (!['mean', 'sum', 'none'].includes(reduction))
    throw new RangeError(`A reduction is 'mean', 'sum' or 'none', not ${describe(reduction)}.`);
  return reduction === 'none' ? losses : losses[reduction]();
}

/** Shapes must be equal, since [n] against [n, 1] would broadcast to a wrong loss that still trains. */
function pairwise(
  op: string,
  x: Tensor,
  target: Tensor,
  options: LossOptions,
  each: (x: Tensor, target: Tensor, ...settings: Tensor[]) => Tensor,
  ...settings: number[]
): Tensor {
  const [own, wanted] = [x, target].map((one) => checkTensor(one, `Each operand of ${op}`).lengths);
  if (!sameLengths(own, wanted)) {
    throw new RangeError(`${op}: the shapes ${showShape(x.shape)} and ${showShape(target.shape)} differ. Reshape one.`);
  }
  const compute = (a: Tensor, b: Tensor, ...rest: Tensor[]): Tensor =>
    reduced(each(wide(a), wide(b), ...rest), options);
  return x.applyFused({ name: op, detail: options.reduction, compute }, target, ...settings);
}

export function mseLoss(x: Tensor, target: Tensor, options: LossOptions = {}): Tensor {
  checkOptions(options, ['reduction'], 'mseLoss');
  return pairwise('mseLoss', x, target, options, (a, b) => a.sub(b).square());
}

export function l1Loss(x: Tensor, target: Tensor, options: LossOptions = {}): Tensor {
  checkOptions(options, ['reduction'], 'l1Loss');
  return pairwise('l1Loss', x, target, options, (a, b) => a.sub(b).abs());
}

/** Squared up to `delta`, which is 1 by default, and linear past it. */
export function huberLoss(x: Tensor, target: Tensor, options: LossOptions & { readonly delta?: number } = {}): Tensor {
  checkOptions(options, ['reduction', 'delta'], 'huberLoss');
  const given = checkSetting('delta', options.delta ?? 1);
  const each = (a: Tensor, b: Tensor, delta: Tensor, half: Tensor): Tensor => {
    const difference = a.sub(b);
    const gap = difference.abs();
    // Squaring `difference`, and not its absolute value, keeps the second derivative right at zero.
    return gap.lt(delta).where(difference.square().mul(0.5), gap.sub(half).mul(delta));
  };
  return pairwise('huberLoss', x, target, options, each, given, given / 2);
}

/** Takes logits, and targets from 0 to 1. */
export function binaryCrossEntropy(logits: Tensor, target: Tensor, options: LossOptions = {}): Tensor {
  checkOptions(options, ['reduction'], 'binaryCrossEntropy');
  return pairwise('binaryCrossEntropy', logits, target, options, (x, y) =>
    x
      .neg()
      .softplus()
      .mul(y)
      .add(x.softplus().mul(y.neg().add(1))),
  );
}

/** Takes logits whose last axis is the classes, and integer labels. A label out of range is a fault. */
export function crossEntropy(logits: Tensor, labels: Tensor, options: CrossEntropyOptions = {}): Tensor {
  checkOptions(options, ['reduction', 'labelSmoothing', 'ignore'], 'crossEntropy');
  const { ignore, reduction = 'mean' } = options;
  const smoothing = checkSetting('labelSmoothing', options.labelSmoothing ?? 0, 1 + Number.EPSILON);
  const rows = checkTensor(logits, 'crossEntropy: the logits').lengths.slice(0, -1);
  if (!sameLengths(checkTensor(labels, 'crossEntropy: the labels').lengths, rows)) {
    throw new RangeError(
      `crossEntropy: logits of shape ${showShape(logits.shape)} need labels of shape ${showShape(rows.map(Number))}, not ${showShape(labels.shape)}.`,
    );
  }
  const compute = (x: Tensor, ids: Tensor, ignored: Tensor, spread: Tensor, focused: Tensor): Tensor => {
    if (ignore === undefined && smoothing === 0 && reduction === 'mean') return wide(x).crossEntropy(ids);
    const counted = ignore === undefined ? undefined : ids.ne(ignored);
    const logs = wide(x).logSoftmax();
    const chosen = (counted?.where(ids, 0) ?? ids).oneHot(logs.lengths[logs.shape.length - 1], 'bool');
    const plain = chosen.where(logs, 0).sum(-1).neg();
    const losses = smoothing > 0 ? plain.mul(focused).sub(logs.mean(-1).mul(spread)) : plain;
    if (counted === undefined) return reduced(losses, options);
    const kept = counted.where(losses, 0);
    return reduction === 'mean' ? kept.sum().div(counted.sum()) : reduced(kept, options);
  };
  const detail = `${reduction} ${ignore === undefined} ${smoothing > 0}`;
  return logits.applyFused(
    { name: 'crossEntropyLoss', detail, compute },
    labels,
    ignore ?? 0,
    smoothing,
    1 - smoothing,
  );
}
