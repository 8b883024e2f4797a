// Normalisation layers. All compute in at least 32 bits, and return the dtype of their input.

import { isNarrowFloat } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { productOf } from '../../base/length.js';
import { checkOptions } from '../../base/options.js';
import { showShape } from '../../base/shape.js';
import { type Device, scope, type Tensor } from '../../index.js';
import { checkSetting } from '../optimisers/optimiser.js';
import { checkSizes, Layer } from './layer.js';

export interface NormOptions {
  /** 1e-5 by default. */
  readonly eps?: number;
}

export interface BatchNormOptions extends NormOptions {
  /** The share of each batch in the running statistics. 0.1 by default. */
  readonly momentum?: number;
  /** The channels are the last axis, not the second. */
  readonly channelsLast?: boolean;
}

function filled(layer: string, device: Device, size: number, value: number): Tensor {
  checkSizes(layer, { elements: size });
  if (device?.main === undefined)
    throw new TypeError(`${layer} takes its size and then its device, not ${describe(device)}.`);
  return device.full([size], value);
}

/** Over the last axis. */
export class RMSNorm extends Layer {
  readonly weight: Tensor;
  readonly eps: number;

  constructor(size: number, device: Device, options: NormOptions = {}) {
    super();
    checkOptions(options, ['eps'], 'RMSNorm');
    const { eps = 1e-5 } = options;
    this.eps = checkSetting('eps', eps);
    this.weight = filled('RMSNorm', device, size, 1);
  }

  forward(x: Tensor): Tensor {
    return x.rmsNorm({ scale: this.weight, epsilon: this.eps });
  }
}

/** Over the last axis. */
export class LayerNorm extends Layer {
  readonly weight: Tensor;
  readonly bias: Tensor;
  readonly eps: number;

  constructor(size: number, device: Device, options: NormOptions = {}) {
    super();
    checkOptions(options, ['eps'], 'LayerNorm');
    const { eps = 1e-5 } = options;
    this.eps = checkSetting('eps', eps);
    this.weight = filled('LayerNorm', device, size, 1);
    this.bias = filled('LayerNorm', device, size, 0);
  }

  forward(x: Tensor): Tensor {
    return x.layerNorm({ scale: this.weight, shift: this.bias, epsilon: this.eps });
  }
}

/** Over all axes but the channels. */
export class BatchNorm extends Layer {
  readonly weight: Tensor;
  readonly bias: Tensor;
  /** These two are detached, so optimisers leave them alone. */
  readonly runningMean: Tensor;
  readonly runningVariance: Tensor;
  readonly eps: number;
  readonly momentum: number;
  readonly channelsLast: boolean;

  constructor(channels: number, device: Device, options: BatchNormOptions = {}) {
    super();
    checkOptions(options, ['eps', 'momentum', 'channelsLast'], 'BatchNorm');
    const { eps = 1e-5, momentum = 0.1, channelsLast = false } = options;
    this.eps = checkSetting('eps', eps);
    this.momentum = checkSetting('momentum', momentum, 1 + Number.EPSILON);
    this.channelsLast = channelsLast;
    [this.weight, this.bias] = [1, 0].map((value) => filled('BatchNorm', device, channels, value));
    [this.runningMean, this.runningVariance] = [0, 1].map((value) =>
      scope(() => device.full([channels], value).detach()),
    );
  }

  /**
   * In training, it normalises by the batch's statistics and adds them to the running statistics, unless they
   * overflowed. Otherwise it normalises by the running statistics.
   */
  forward(x: Tensor, options: { training?: boolean } = {}): Tensor {
    checkOptions(options, ['training'], 'BatchNorm.forward');
    const { training = true } = options;
    const { eps, momentum, weight } = this;
    const channel = this.channelsLast ? x.shape.length - 1 : 1;
    if (x.shape.length < 2 || x.shape[channel] !== weight.size) {
      throw new RangeError(
        `BatchNorm has ${weight.size} channels, which are not axis ${channel} of ${showShape(x.shape)}.`,
      );
    }
    if (training && !productOf(x.lengths.toSpliced(channel, 1)).atLeast(2))
      throw new RangeError(
        `BatchNorm needs two or more values in each channel to train on, not ${showShape(x.shape)}.`,
      );
    const axis = [...x.shape.keys()].filter((i) => i !== channel);
    return scope(() => {
      const along = (values: Tensor): Tensor => values.reshape(x.lengths.map((size, i) => (i === channel ? size : 1)));
      const wide = isNarrowFloat(x.dtype) ? x.cast('f32') : x;
      const result = training
        ? wide.layerNorm({ scale: along(weight), shift: along(this.bias), axis, epsilon: eps })
        : wide
            .sub(along(this.runningMean))
            .mul(along(this.runningVariance.add(eps).rsqrt().mul(weight)))
            .add(along(this.bias));
      if (training) {
        const [mean, variance] = [wide.detach().mean(axis), wide.detach().variance(axis)];
        const isUsable = variance.isFinite();
        for (const [running, latest] of [
          [this.runningMean, mean],
          [this.runningVariance, variance],
        ]) {
          running.assign(isUsable.where(running.mul(1 - momentum).add(latest.mul(momentum)), running));
        }
      }
      return wide === x ? result : result.cast(x.dtype);
    });
  }
}
