// Tensor methods for discrete Fourier transforms. A complex tensor has a last axis of two, for the real and imaginary parts.

import { describe } from '../../../base/errors.js';
import { checkOptions } from '../../../base/options.js';
import { showShape } from '../../../base/shape.js';
import { scope } from '../../../runtime/api/array.js';
import type { Axis } from '../../primitives/reductions.js';
import { fourier, type Transform } from '../../primitives/signal/fft.js';
import { checkAxis } from '../../strides.js';
import { addMethods, type Tensor } from '../../tensor.js';

export interface FourierOptions {
  /** The length of the signal along the axis, or along each. The input is cut, or padded with zeros, to suit it. */
  length?: number | readonly number[];
  /** Which direction is divided by the length: by default 'backward'. With 'ortho', both are divided by its square root. */
  norm?: 'backward' | 'forward' | 'ortho';
}

type Name = 'fft' | 'ifft' | 'rfft' | 'irfft';

/** Bluestein's algorithm pads to under four times the length, and the kernels count in i32. */
const LONGEST = 2 ** 28;

/** One transform for each axis, in the order that they run. The real transform is along the last of the axes. */
function transformsOf(op: Name, x: Tensor, axis: Axis, options: FourierOptions): Transform[] {
  checkOptions(options, ['length', 'norm'], op);
  const { norm = 'backward' } = options;
  if (!['backward', 'forward', 'ortho'].includes(norm))
    throw new RangeError(`${op}: the norm is 'backward', 'forward' or 'ortho', not ${describe(norm)}.`);
  if (op !== 'rfft' && (x.shape.length < 2 || x.shape.at(-1) !== 2)) {
    throw new RangeError(
      `${op} takes complex numbers, as a last axis of two, but the shape is ${showShape(x.shape)}. For a real signal use rfft, or x.unsqueeze(-1).pad([[0, 1]]).`,
    );
  }
  const shape = op === 'rfft' ? x.shape : x.shape.slice(0, -1);
  const axes = [axis].flat().map((one) => checkAxis(one, shape, op));
  if (axes.length === 0 || new Set(axes).size < axes.length)
    throw new RangeError(`${op} takes one or more different axes, not [${axis}].`);
  const lengths = options.length === undefined ? [] : [options.length].flat();
  if (options.length !== undefined && lengths.length !== axes.length)
    throw new RangeError(`${op}: there are ${axes.length} axes to transform, but ${lengths.length} lengths.`);

  const inverse = op === 'ifft' || op === 'irfft';
  const transforms = axes.map((along, i): Transform => {
    const count = shape[along];
    const kind = i === axes.length - 1 ? op : 'fft';
    const length = lengths.length > 0 ? lengths[i] : kind === 'irfft' ? 2 * (count - 1) : count;
    if (!Number.isInteger(length) || length < 1 || length > LONGEST || count > LONGEST)
      throw new RangeError(
        `${op}: the length along axis ${along} of ${showShape(shape)} must be from 1 to 2²⁸, not ${describe(length)}.`,
      );
    const scale = norm === 'ortho' ? 1 / Math.sqrt(length) : inverse === (norm === 'backward') ? 1 / length : 1;
    const from = { form: kind === 'rfft' ? 'real' : kind === 'irfft' ? 'half' : 'complex', count } as const;
    const to = {
      form: kind === 'irfft' ? 'real' : 'complex',
      count: kind === 'rfft' ? (length >> 1) + 1 : length,
    } as const;
    return { axis: along, length, inverse, scale, from, to };
  });
  return op === 'irfft' ? transforms : transforms.reverse();
}

function transformed(op: Name, x: Tensor, axis: Axis, options: FourierOptions): Tensor {
  const transforms = transformsOf(op, x, axis, options);
  return scope(() => {
    let signal = x;
    const cut = transforms.map((transform) => {
      const { axis, length, from } = transform;
      const count = Math.min(from.count, from.form === 'half' ? (length >> 1) + 1 : length);
      if (count === from.count) return transform;
      signal = signal.slice(axis, 0, count);
      return { ...transform, from: { ...from, count } };
    });
    return fourier(signal, cut);
  });
}

class FourierOps {
  /** The transform of complex numbers along one axis or several. The axes are counted without the last one, of the two parts. */
  fft(this: Tensor, axis: Axis = -1, options: FourierOptions = {}): Tensor {
    return transformed('fft', this, axis, options);
  }

  /** The inverse of `fft`. */
  ifft(this: Tensor, axis: Axis = -1, options: FourierOptions = {}): Tensor {
    return transformed('ifft', this, axis, options);
  }

  /** The transform of real numbers. Along the last of the axes it keeps the ⌊length / 2⌋ + 1 bins that the others mirror. */
  rfft(this: Tensor, axis: Axis = -1, options: FourierOptions = {}): Tensor {
    return transformed('rfft', this, axis, options);
  }

  /** The inverse of `rfft`. The signal's length is taken to be even, unless `length` gives it. */
  irfft(this: Tensor, axis: Axis = -1, options: FourierOptions = {}): Tensor {
    return transformed('irfft', this, axis, options);
  }
}

declare module '../../tensor.js' {
  interface Tensor extends FourierOps {}
}

addMethods(FourierOps);
