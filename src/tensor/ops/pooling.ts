// Tensor methods for pooling, with PyTorch's meaning.

import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { showShape } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { tapes } from '../autograd/tape.js';
import { full } from '../create.js';
import { maxPool, poolLargest, suitsMaxPool } from '../primitives/pooling/eager-max.js';
import { poolOverlapping } from '../primitives/pooling/overlapping.js';
import { poolWindows, type Sliding, windowsOf } from '../primitives/pooling/windows.js';
import { floating } from '../promotion.js';
import { addMethods, type Tensor } from '../tensor.js';
import { neutralOf } from '../value.js';

type Sizes = number | readonly [height: number, width: number];

export interface PoolOptions {
  /** By default the window's size. */
  stride?: Sizes;
  /** On both sides, and at most half the window. */
  padding?: Sizes;
  dilation?: Sizes;
  /** Keep a last window that passes the end. */
  ceil?: boolean;
  /** x is [batch, height, width, channels]. Otherwise the height and width are its last two axes. */
  channelsLast?: boolean;
}

export interface AveragePoolOptions extends PoolOptions {
  /** Whether padding counts among the elements averaged. True by default. */
  countPadding?: boolean;
}

const OPTIONS = ['stride', 'padding', 'dilation', 'ceil', 'channelsLast'];

interface Plan {
  readonly axis: number;
  readonly slidings: readonly Sliding[];
  readonly paddings: readonly number[];
  /** How far the last window passes the padding, or with a negative number stops short of its end. */
  readonly overhangs: readonly number[];
}

function pairOf(op: string, name: string, given: Sizes, least: number): readonly number[] {
  const pair = typeof given === 'number' ? [given, given] : given;
  if (Array.isArray(pair) && pair.length === 2 && pair.every((size) => Number.isSafeInteger(size) && size >= least))
    return pair;
  throw new RangeError(
    `${op}: the ${name} is a whole number from ${least}, or a pair of them, not ${Array.isArray(given) ? showShape(given) : describe(given)}.`,
  );
}

function planOf(op: string, { shape }: Tensor, window: Sizes, options: PoolOptions): Plan {
  const axis = shape.length - (options.channelsLast ? 3 : 2);
  if (axis < 0) throw new RangeError(`${op}: a tensor of shape ${showShape(shape)} has too few axes for an image.`);
  const sizes = pairOf(op, 'window', window, 1);
  const strides = pairOf(op, 'stride', options.stride ?? window, 1);
  const paddings = pairOf(op, 'padding', options.padding ?? 0, 0);
  const dilations = pairOf(op, 'dilation', options.dilation ?? 1, 1);
  const overhangs: number[] = [];
  const slidings = sizes.map((size, i): Sliding => {
    const [stride, dilation, padding, length] = [strides[i], dilations[i], paddings[i], shape[axis + i]];
    const span = dilation * (size - 1) + 1;
    if (2 * padding > span) throw new RangeError(`${op}: a padding of ${padding} is over half the window.`);
    let count = Math[options.ceil ? 'ceil' : 'floor']((length + 2 * padding - span) / stride) + 1;
    if ((count - 1) * stride >= length + padding) count--;
    if (count < 1)
      throw new RangeError(
        `${op}: a window of ${showShape(sizes)} does not fit a tensor of shape ${showShape(shape)}.`,
      );
    overhangs.push((count - 1) * stride + span - length - 2 * padding);
    return { count, size, stride, dilation };
  });
  return { axis, slidings, paddings, overhangs };
}

function padded(
  x: Tensor,
  axis: number,
  widths: readonly (readonly [number, number])[],
  value: number | bigint,
): Tensor {
  if (widths.every(([before, after]) => before + after === 0)) return x;
  return x.pad([...widths, ...x.shape.slice(axis + 2).map((): [number, number] => [0, 0])], { value });
}

/** The most elements that a window may span for each of them to be gathered. */
const LARGEST_GATHERED = 16;

const areTiles = (slidings: readonly Sliding[], paddings: readonly number[]): boolean =>
  slidings.every(({ size, stride, dilation }, i) => stride === size && dilation === 1 && paddings[i] === 0);

function pool(reduction: 'sum' | 'max', x: Tensor, { axis, slidings, paddings, overhangs }: Plan): Tensor {
  const [height, width] = slidings.map(({ size, dilation }) => dilation * (size - 1) + 1);
  const tiles = areTiles(slidings, paddings);
  const fits =
    x.size > 0 && x.shape[axis] * x.shape[axis + 1] < 2 ** 30 && slidings.every(({ stride }) => stride < 2 ** 30);
  if (!tiles && fits && x.dtype !== 'bool' && height * width <= LARGEST_GATHERED)
    return x.apply(poolOverlapping({ reduction, axis, slidings, paddings }));
  const widths = paddings.map((padding, i) => [padding, Math.max(0, padding + overhangs[i])] as const);
  const windows = (image: Tensor, first: number, fill: number | bigint): Tensor =>
    windowsOf(windowsOf(padded(image, first, widths, fill), first + 1, slidings[1]), first, slidings[0]);
  const plane = x.shape.slice(axis).map((size, i) => (i > 1 ? 1 : size));
  const needsMask = reduction === 'max' && tapes.length > 0 && paddings.some((padding) => padding > 0);
  const inside = needsMask ? [windows(full(x.stream, plane, true, 'bool'), 0, 0)] : [];
  return windows(x, axis, neutralOf(reduction, x.dtype)).apply(poolWindows(reduction, [axis + 1, axis + 3]), ...inside);
}

/** The elements that each window averages. */
function divisorOf(x: Tensor, plan: Plan, countPadding: boolean): Tensor | number {
  const { axis, slidings, paddings, overhangs } = plan;
  if (overhangs.every((one) => one <= 0) && (countPadding || paddings.every((one) => one === 0)))
    return slidings[0].size * slidings[1].size;
  const shape = x.shape.slice(axis).map((size, i) => (i > 1 ? 1 : size + (countPadding ? 2 * paddings[i] : 0)));
  return pool('sum', full(x.stream, shape, 1, 'f32'), { ...plan, axis: 0, paddings: countPadding ? [0, 0] : paddings });
}

class PoolingOps {
  /** The largest of each window. As in PyTorch, the first of equal ones gets the gradient, or the last NaN. */
  maxPool2d(this: Tensor, window: Sizes, options: PoolOptions = {}): Tensor {
    checkOptions(options, OPTIONS, 'maxPool2d');
    const plan = planOf('maxPool2d', this, window, options);
    const { axis, slidings, paddings, overhangs } = plan;
    const pooling = { reduction: 'max', axis, slidings, paddings } as const;
    if (!suitsMaxPool(this, pooling)) return scope(() => pool('max', this, plan));
    if (tapes.length > 0) return maxPool(this, pooling);
    // Whole tiles are a view, so the fuser can read them in the order of any layout.
    if (areTiles(slidings, paddings) && overhangs.every((one) => one <= 0)) {
      const detail = `${axis} ${slidings[0].size} ${slidings[1].size}`;
      return this.applyFused({ name: 'maxPool2d', detail, compute: (x) => pool('max', x, plan) });
    }
    return scope(() => poolLargest(this, pooling, false)[0]);
  }

  avgPool2d(this: Tensor, window: Sizes, options: AveragePoolOptions = {}): Tensor {
    checkOptions(options, [...OPTIONS, 'countPadding'], 'avgPool2d');
    const plan = planOf('avgPool2d', this, window, options);
    const countPadding = options.countPadding ?? true;
    const compute = (x: Tensor): Tensor => {
      const mean = pool('sum', x, plan).div(divisorOf(x, plan, countPadding));
      return mean.dtype === floating(x.dtype) ? mean : mean.cast(floating(x.dtype));
    };
    // A window as large as the image would give each size of image a kernel of its own.
    if (plan.slidings.some(({ count }) => count === 1)) return scope(() => compute(this));
    return this.applyFused({ name: 'avgPool2d', detail: JSON.stringify([plan, countPadding]), compute });
  }
}

declare module '../tensor.js' {
  interface Tensor extends PoolingOps {}
}

addMethods(PoolingOps);
