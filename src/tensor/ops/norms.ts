// Tensor methods: layer and RMS normalisation.

import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { showShape } from '../../base/shape.js';
import { normalise } from '../primitives/normalising.js';
import { checkAxes } from '../primitives/reductions.js';
import { broadcastsTo } from '../strides.js';
import { addMethods, Tensor } from '../tensor.js';
import { withDenseRows } from './along-axis.js';

export interface RmsNormOptions {
  /** Multiplies the result, by broadcasting. */
  scale?: Tensor;
  /** The axis or axes to normalise over: by default the last. */
  axis?: number | readonly number[];
  epsilon?: number;
}

export interface LayerNormOptions extends RmsNormOptions {
  /** Is added last, by broadcasting. */
  shift?: Tensor;
}

function normalised(x: Tensor, name: string, centred: boolean, options: LayerNormOptions): Tensor {
  if (options instanceof Tensor) throw new TypeError(`${name} takes its tensors by name, as in { scale }.`);
  checkOptions(options, ['scale', ...(centred ? ['shift'] : []), 'axis', 'epsilon'], name);
  const { scale, shift, axis = -1, epsilon = 1e-5 } = options;
  if (!(epsilon >= 0 && Number.isFinite(epsilon))) {
    throw new RangeError(`${name}: epsilon must be a number, zero or more, not ${describe(epsilon)}.`);
  }
  for (const [role, factor] of Object.entries({ scale, shift })) {
    if (factor === undefined || (factor instanceof Tensor && broadcastsTo(factor.shape, x.shape))) continue;
    const shown = factor instanceof Tensor ? `of shape ${showShape(factor.shape)}` : describe(factor);
    throw new RangeError(
      `${name}: the ${role} must be a tensor that broadcasts to ${showShape(x.shape)}, but is ${shown}.`,
    );
  }
  const others = shift ? [scale ?? 1, shift] : scale ? [scale] : [];
  const axes = checkAxes(axis, x.shape, name);
  return withDenseRows(x, axes[0], (rows) => rows.apply(normalise(name, { axes, centred, epsilon }), ...others));
}

class NormOps {
  /** Takes off the mean and divides by the standard deviation, working in at least 32 bits. */
  layerNorm(this: Tensor, options: LayerNormOptions = {}): Tensor {
    return normalised(this, 'layerNorm', true, options);
  }

  /** Divides by the root mean square, working in at least 32 bits. */
  rmsNorm(this: Tensor, options: RmsNormOptions = {}): Tensor {
    return normalised(this, 'rmsNorm', false, options);
  }
}

declare module '../tensor.js' {
  interface Tensor extends NormOps {}
}

addMethods(NormOps);
