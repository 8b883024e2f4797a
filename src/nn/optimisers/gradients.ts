// Gradient clipping, and the loss scaling that f16 needs. Neither makes the host wait for the device.

import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { type Device, mapTensors, scope, type Tensor, tensorsOf } from '../../index.js';
import { Layer } from '../layers/layer.js';
import { checkSetting, isTrainable, wide } from './optimiser.js';

export interface LossScalerOptions {
  /** The first scale: 65,536 by default. */
  readonly scale?: number;
  /** The scale doubles after this many steps with no overflow: 2,000 by default. */
  readonly growthInterval?: number;
}

function floatsOf(gradients: unknown, op: string): Tensor[] {
  const floats = tensorsOf(gradients).filter(isTrainable);
  if (floats.length > 0) return floats;
  throw new TypeError(
    `${op} takes the gradients that valueAndGrad gives, but there are none in ${describe(gradients)}.`,
  );
}

/** Scales gradients down so that their global L2 norm is at most `most`. `norm` is the norm before clipping. */
export function clipGradients<Gradients>(gradients: Gradients, most: number): { gradients: Gradients; norm: Tensor } {
  checkSetting('The largest norm', most);
  return scope(() => {
    const floats = floatsOf(gradients, 'clipGradients');
    const dtype = floats.some((gradient) => gradient.dtype === 'f64') ? 'f64' : 'f32';
    // Squares leave f32's range from about 1e19, and an infinite length would scale every gradient to zero.
    const norm = floats
      .map((gradient) =>
        gradient.applyFused({ name: 'squaredNorm', compute: (x) => wide(x).norm().cast('f64').square() }),
      )
      .reduce((sum, one) => sum.add(one))
      .applyFused({ name: 'totalNorm', detail: dtype, compute: (squares) => squares.sqrt().cast(dtype) });
    const factor = norm.applyFused(
      { name: 'clipFactor', compute: (found, limit) => found.add(1e-6).reciprocal().mul(limit).minimum(1) },
      most,
    );
    const clip = (gradient: Tensor): Tensor =>
      gradient.applyFused({ name: 'clip', compute: (x, by) => x.mul(by).cast(x.dtype) }, factor);
    return {
      gradients: mapTensors(gradients, (gradient) => (isTrainable(gradient) ? clip(gradient) : gradient)),
      norm,
    };
  });
}

/** Keeps f16 gradients in range. The scale is halved at each overflow, and doubled after a run of steps with none. */
export class LossScaler extends Layer {
  /** f32 of shape []. */
  readonly factor: Tensor;
  /** @internal Steps since the factor last changed. */
  readonly steady: Tensor;
  readonly growthInterval: number;

  constructor(device: Device, options: LossScalerOptions = {}) {
    super();
    checkOptions(options, ['scale', 'growthInterval'], 'LossScaler');
    const { scale = 65_536, growthInterval = 2000 } = options;
    if (device?.main === undefined) throw new TypeError(`LossScaler takes its device first, not ${describe(device)}.`);
    if (checkSetting('scale', scale, 2 ** 127) === 0) throw new RangeError('A loss scale must be above 0.');
    this.growthInterval = checkSetting('growthInterval', growthInterval, 2 ** 31);
    this.factor = scope(() => device.full([], scale).detach());
    this.steady = device.zeros([], 'i32');
  }

  /** The scaled loss, to differentiate in place of the loss. */
  scale(loss: Tensor): Tensor {
    return loss.mul(this.factor);
  }

  /** Call this once a step. It adjusts the scale, and gives the true gradients and `finite`, for an optimiser's `when`. */
  unscale<Gradients>(scaled: Gradients): { gradients: Gradients; finite: Tensor } {
    const { factor, steady } = this;
    return scope(() => {
      const checks = floatsOf(scaled, 'unscale').map((gradient) => gradient.isFinite().all());
      const finite = checks.reduce((all, one) => all.and(one));
      const inverse = factor.reciprocal();
      // The gradients stay in 32 bits, since their unscaled values are too small for f16.
      const gradients = mapTensors(scaled, (gradient) => (isTrainable(gradient) ? gradient.mul(inverse) : gradient));
      const run = finite.where(steady.add(1), 0);
      const grows = run.ge(this.growthInterval);
      factor.assign(finite.where(grows.where(factor.mul(2), factor), factor.mul(0.5)).clamp(2 ** -100, 2 ** 126));
      steady.assign(grows.where(0, run));
      return { gradients, finite };
    });
  }
}
