// Expresses a pass of a convolution as an implicit matmul. Its matrices are never built, only described by where their
// elements lie.

import { gcd } from '../../../base/numbers.js';
import type { Convolution, Pair } from '../../../command/library-calls.js';

/**
 * What incrementing one digit of an index adds: to the offset in elements, and to the y and x coordinates in the
 * unpadded image.
 */
export type Step = readonly [offset: number, y: number, x: number];
/** A row or column index is a mixed-radix number with three digits, most significant first. */
export type Digits<T> = readonly [T, T, T];

export interface Axis {
  readonly lengths: Digits<number>;
  readonly steps: Digits<Step>;
}

/** An element whose coordinates fall outside `plane` is padding, and reads as zero. */
export interface Matrix {
  /** Which of the call's arrays it is in. */
  readonly access: number;
  readonly origin: Step;
  readonly groupStep: number;
  readonly plane: Pair;
  readonly rows: Axis;
  readonly columns: Axis;
}

/** For each group, c = a b. */
export type ImplicitMatmul = Readonly<Record<'a' | 'b' | 'c', Matrix>>;

export type Geometry = Omit<Convolution, 'type' | 'dtype' | 'tf32'>;

const STILL: Step = [0, 0, 0];

export const lengthOf = ({ lengths }: Axis): number => lengths[0] * lengths[1] * lengths[2];

const flipped = (matrix: Matrix): Matrix => ({ ...matrix, rows: matrix.columns, columns: matrix.rows });

/** Evenly spaced places along the height or the width. */
interface Walk {
  readonly first: number;
  readonly step: number;
  readonly count: number;
}
type Walks = readonly Walk[];

const all = (counts: Pair): Walks => counts.map((count) => ({ first: 0, step: 1, count }));

/** The ways to view one of the convolution's three arrays as a matrix. */
class Views {
  readonly #access: number;
  readonly #channelsLast: boolean;
  readonly #plane: Pair;
  readonly #item: number;
  readonly #channel: number;
  readonly #pixel: number;

  constructor(access: number, channelsLast: boolean, channels: number, plane: Pair) {
    this.#access = access;
    this.#channelsLast = channelsLast;
    this.#plane = plane;
    this.#item = channels * plane[0] * plane[1];
    this.#channel = channelsLast ? 1 : plane[0] * plane[1];
    this.#pixel = channelsLast ? channels : 1;
  }

  /** A matrix with a row for each pixel and a column for each channel. */
  pixels(batch: number, walks: Walks, channels: number): Matrix {
    const rows = this.#axis(batch, this.#item, walks, false);
    return this.#matrix(channels * this.#channel, [walks], rows, this.#line(channels, this.#channel));
  }

  /** The im2col matrix, with a row for each pixel and a column for each tap of its window. */
  patches(batch: number, walks: Walks, channels: number, taps: Walks): Matrix {
    const columns = this.#axis(channels, this.#channel, taps, this.#channelsLast);
    return this.#matrix(channels * this.#channel, [walks, taps], this.#axis(batch, this.#item, walks, false), columns);
  }

  /**
   * The weight as a matrix, with a row for each tap and a column for each channel that the pass produces: its outputs
   * or its inputs.
   */
  filters(outputs: number, inputs: number, taps: Walks, makes: 'outputs' | 'inputs'): Matrix {
    const sides = [
      [inputs, this.#channel],
      [outputs, this.#item],
    ] as const;
    const [[summed, summedStep], [made, madeStep]] = makes === 'outputs' ? sides : sides.toReversed();
    const rows = this.#axis(summed, summedStep, taps, this.#channelsLast);
    return this.#matrix(outputs * this.#item, [taps], rows, this.#line(made, madeStep));
  }

  #move(y: number, x: number): Step {
    return [(y * this.#plane[1] + x) * this.#pixel, y, x];
  }

  #line(count: number, step: number): Axis {
    return { lengths: [1, 1, count], steps: [STILL, STILL, [step, 0, 0]] };
  }

  #axis(count: number, step: number, [y, x]: Walks, countLast: boolean): Axis {
    const [down, across] = [this.#move(y.step, 0), this.#move(0, x.step)];
    return countLast
      ? { lengths: [y.count, x.count, count], steps: [down, across, [step, 0, 0]] }
      : { lengths: [count, y.count, x.count], steps: [[step, 0, 0], down, across] };
  }

  #matrix(groupStep: number, walks: readonly Walks[], rows: Axis, columns: Axis): Matrix {
    const [y, x] = [0, 1].map((axis) => walks.reduce((sum, walk) => sum + walk[axis].first, 0));
    return { access: this.#access, origin: this.#move(y, x), groupStep, plane: this.#plane, rows, columns };
  }
}

/**
 * In the input's gradient, pixels of x that are a whole number of strides apart meet the same taps. Each such set is a
 * phase, and is one matmul with no wasted terms.
 */
export function phasesOf({ pass, stride, image }: Geometry): Pair {
  return pass === 'input' ? [Math.min(stride[0], image[0]), Math.min(stride[1], image[1])] : [1, 1];
}

/** Along one axis: a phase's pixels, the taps that reach them, and where in y those taps read. */
function phaseAlong(call: Geometry, axis: number, phase: number): Record<'pixels' | 'taps' | 'sources', Walk> {
  const [stride, dilation, window] = [call.stride[axis], call.dilation[axis], call.window[axis]];
  const source = (tap: number): number => (phase + call.padding[axis] - tap * dilation) / stride;
  const step = stride / gcd(stride, dilation);
  let first = 0;
  while (first < window && !Number.isInteger(source(first))) first++;
  const count = Math.ceil((window - first) / step);
  return {
    pixels: { first: phase, step: stride, count: Math.ceil((call.image[axis] - phase) / stride) },
    taps: { first, step, count },
    sources: { first: Math.trunc(source(first)), step: (-step * dilation) / stride, count },
  };
}

/**
 * The matmul is transposed where needed, so that the patches, which are the largest matrix, are contiguous along their
 * rows.
 */
export function matmulOf(call: Geometry, phase: Pair): ImplicitMatmul {
  const { pass, channelsLast, batch, groups, window, result } = call;
  const [inputs, outputs] = [call.inputs / groups, call.outputs / groups];
  const accesses = { forward: [0, 1, 2], input: [2, 1, 0], weight: [0, 2, 1] }[pass];
  const x = new Views(accesses[0], channelsLast, call.inputs, call.image);
  const w = new Views(accesses[1], channelsLast, inputs, window);
  const y = new Views(accesses[2], channelsLast, call.outputs, result);
  const turned = (turn: boolean, a: Matrix, b: Matrix, c: Matrix): ImplicitMatmul =>
    turn ? { a: flipped(b), b: flipped(a), c: flipped(c) } : { a, b, c };
  if (pass === 'input') {
    const along = phase.map((first, axis) => phaseAlong(call, axis, first));
    const [pixels, taps, sources] = (['pixels', 'taps', 'sources'] as const).map((key) => along.map((one) => one[key]));
    const patches = y.patches(batch, all([pixels[0].count, pixels[1].count]), outputs, sources);
    return turned(!channelsLast, patches, w.filters(outputs, inputs, taps, 'inputs'), x.pixels(batch, pixels, inputs));
  }
  const corners = result.map((count, axis) => ({ first: -call.padding[axis], step: call.stride[axis], count }));
  const taps = window.map((count, axis) => ({ first: 0, step: call.dilation[axis], count }));
  const patches = x.patches(batch, corners, inputs, taps);
  const filters = w.filters(outputs, inputs, all(window), 'outputs');
  const made = y.pixels(batch, all(result), outputs);
  return pass === 'forward'
    ? turned(!channelsLast, patches, filters, made)
    : turned(channelsLast, flipped(patches), made, filters);
}
