// The tensor method `interpolate`, with PyTorch's meaning.

import { describe } from '../../../base/errors.js';
import { checkOptions } from '../../../base/options.js';
import { showShape } from '../../../base/shape.js';
import { type Filter, type Resampling, resample } from '../../primitives/signal/resampling.js';
import { floating } from '../../promotion.js';
import { addMethods, type Tensor } from '../../tensor.js';

type Mode = 'nearest' | 'nearest-exact' | 'linear' | 'bilinear' | 'trilinear' | 'bicubic';

/** Each mode's filter, and the number of axes that it is for. */
const MODES: Readonly<Record<Mode, { filter: Filter; axes?: number }>> = {
  nearest: { filter: 'nearest' },
  'nearest-exact': { filter: 'nearest' },
  linear: { filter: 'linear', axes: 1 },
  bilinear: { filter: 'linear', axes: 2 },
  trilinear: { filter: 'linear', axes: 3 },
  bicubic: { filter: 'cubic', axes: 2 },
};

export interface InterpolateOptions {
  /** The new length of every spatial axis, or of each. Give either this or `scale`. */
  size?: number | readonly number[];
  /** What their lengths are multiplied by, before they are rounded down. */
  scale?: number | readonly number[];
  /** 'nearest' by default. */
  mode?: Mode;
  /** Line up the centres of the first and last elements, and not their outer edges. */
  alignCorners?: boolean;
  /** x is [batch, ...spatial axes, channels]. Otherwise it is [batch, channels, ...spatial axes]. */
  channelsLast?: boolean;
}

const OPTIONS = ['size', 'scale', 'mode', 'alignCorners', 'channelsLast'];

function fail(problem: string): never {
  throw new RangeError(`interpolate: ${problem}.`);
}

function forEachAxis(name: 'size' | 'scale', given: unknown, axes: number): readonly number[] {
  const all: unknown[] = Array.isArray(given) ? given : Array(axes).fill(given);
  const suits = name === 'size' ? Number.isInteger : Number.isFinite;
  if (all.length === axes && all.every((one) => suits(one) && (one as number) > 0)) return all as number[];
  const shown = Array.isArray(given) ? `[${given.map(describe).join(', ')}]` : describe(given);
  fail(`the ${name} is a positive ${name === 'size' ? 'whole ' : ''}number, or an array of ${axes}, not ${shown}`);
}

function resamplingsOf({ shape }: Tensor, mode: Mode, options: InterpolateOptions): Resampling[] {
  const { size, scale, alignCorners, channelsLast } = options;
  const axes = shape.length - 2;
  if ((size === undefined) === (scale === undefined)) fail('give either a size or a scale');
  const given = size === undefined ? forEachAxis('scale', scale, axes) : forEachAxis('size', size, axes);
  return given.map((amount, i) => {
    const axis = i + (channelsLast ? 1 : 2);
    const inputs = shape[axis];
    const outputs = size === undefined ? Math.floor(inputs * amount) : amount;
    if (Math.min(inputs, outputs) < 1 || Math.max(inputs, outputs) > 2 ** 28)
      fail(
        `axis ${axis} of ${showShape(shape)} would go from ${inputs} to ${outputs} elements, but both must be from 1 to 2²⁸`,
      );
    if (alignCorners)
      return { axis, inputs, outputs, step: outputs > 1 ? (inputs - 1) / (outputs - 1) : 0, before: 0, after: 0 };
    // A scale is used as it was given, even if the length had to be rounded.
    const step = size === undefined ? 1 / amount : inputs / outputs;
    const [before, after] = [mode === 'nearest' ? 0 : 0.5, MODES[mode].filter === 'nearest' ? 0 : 0.5];
    return { axis, inputs, outputs, step, before, after };
  });
}

class InterpolateOps {
  /** Resizes the spatial axes of a batch of signals, images or volumes. */
  interpolate(this: Tensor, options: InterpolateOptions): Tensor {
    checkOptions(options, OPTIONS, 'interpolate');
    const { mode = 'nearest', alignCorners } = options ?? {};
    if (!Object.hasOwn(MODES, mode)) fail(`the mode is one of ${Object.keys(MODES).join(', ')}, not ${describe(mode)}`);
    const { shape, dtype } = this;
    const { filter, axes } = MODES[mode];
    if (axes === undefined ? shape.length < 3 : shape.length !== axes + 2)
      fail(
        `'${mode}' needs a batch, channels and ${axes ?? 'one or more'} spatial axes, but the shape is ${showShape(shape)}`,
      );
    if (alignCorners && filter === 'nearest') fail(`alignCorners is for the modes that blend, not for '${mode}'`);
    // A scale may round to the axis's own length. PyTorch then leaves the axis alone, except in these two modes.
    const followsScale = mode === 'bicubic' || mode === 'nearest-exact';
    const changed = resamplingsOf(this, mode, options ?? {}).filter(
      ({ inputs, outputs, step }) => inputs !== outputs || (followsScale && inputs > 1 && step !== 1),
    );
    if (changed.length === 0) return filter === 'nearest' ? this.copy() : this.cast(floating(dtype));
    // The axes that grow least go first, which keeps the intermediate results small. Of equal ones, the innermost goes while the
    // tensor is smallest, since only it cannot be read in wide loads.
    changed.sort(
      (a, b) =>
        a.outputs / a.inputs - b.outputs / b.inputs || (a.outputs > a.inputs ? b.axis - a.axis : a.axis - b.axis),
    );
    return this.apply(resample(filter, changed));
  }
}

declare module '../../tensor.js' {
  interface Tensor extends InterpolateOps {}
}

addMethods(InterpolateOps);
