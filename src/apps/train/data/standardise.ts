// Standardises features in f64, so that columns of any scale survive narrowing to f32.

import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Examples } from './examples.js';

/** A feature becomes `(value - mean) * scale`. */
export interface Standardisation {
  readonly mean: Float64Array;
  /** One over the deviation; 0 for a column that never varies, since nothing can be learnt about it. */
  readonly scale: Float64Array;
}

const VALUES_A_TURN = 1 << 18;
/** No training value is this many deviations out; a held-out one that is must not overflow f32. */
const FURTHEST = 1e6;
/** Stands for a missing cell of a flagged feature. No other value is this far out, and f32 holds it exactly. */
export const GAP = 2 * FURTHEST;

type Visit = (values: ArrayLike<number>, position: number) => void;

async function eachRow(examples: Pick<Examples, 'row'>, rows: Int32Array, visit: Visit): Promise<void> {
  const rowsATurn = Math.ceil(VALUES_A_TURN / (examples.row(0).length + 16));
  for (let position = 0; position < rows.length; position++) {
    visit(examples.row(rows[position]), position);
    if ((position + 1) % rowsATurn === 0) await nextTurn();
  }
}

/** Missing cells are ignored. A category keeps its code, with a mean of 0 and a scale of 1. */
export async function measure(examples: Pick<Examples, 'row' | 'table'>, rows: Int32Array): Promise<Standardisation> {
  // The sums are of offsets from one row, divided by the largest offset, so that nothing cancels, overflows or
  // underflows.
  const origin = Float64Array.from(examples.row(rows[0]));
  const width = origin.length;
  const unit = new Float64Array(width);
  const count = new Float64Array(width).fill(rows.length);
  await eachRow(examples, rows, (values) => {
    for (let i = 0; i < width; i++) {
      if (Number.isNaN(values[i])) count[i]--;
      else if (Number.isNaN(origin[i])) origin[i] = values[i];
      else unit[i] = Math.max(unit[i], Math.abs(values[i] / 2 - origin[i] / 2));
    }
  });
  const sum = new Float64Array(width);
  const squares = new Float64Array(width);
  await eachRow(examples, rows, (values) => {
    for (let i = 0; i < width; i++) {
      const offset = unit[i] === 0 || Number.isNaN(values[i]) ? 0 : (values[i] / 2 - origin[i] / 2) / unit[i];
      sum[i] += offset;
      squares[i] += offset * offset;
    }
  });
  const centre = sum.map((total, i) => total / count[i]);
  const isCategory = (i: number): boolean => examples.table?.features[i].kind === 'category';
  return {
    mean: centre.map((offset, i) =>
      isCategory(i) || count[i] === 0 ? 0 : origin[i] + offset * unit[i] + offset * unit[i],
    ),
    scale: centre.map((offset, i) => {
      const scale = isCategory(i) ? 1 : 0.5 / unit[i] / Math.sqrt(squares[i] / count[i] - offset * offset);
      return Number.isFinite(scale) ? scale : 0;
    }),
  };
}

/** One mean and scale for each channel, the last axis, so that a filter sees the same units all over an image. */
export function byChannel({ mean, scale }: Standardisation, channels: number): Standardisation {
  const pixels = mean.length / channels;
  const pooled = Array.from({ length: channels }, (_, channel) => {
    const own = (_: number, i: number): boolean => i % channels === channel;
    const means = mean.filter(own);
    const deviations = scale.filter(own).map((one) => (one === 0 ? 0 : 1 / one));
    const centre = means.reduce((sum, one) => sum + (one - means[0]) / pixels, 0) + means[0];
    // The variance is that within pixels plus that between them; hypot keeps the squares in range.
    const spread = means.reduce((sum, one, i) => Math.hypot(sum, one - centre, deviations[i]), 0);
    const inverse = Math.sqrt(pixels) / spread;
    return { centre, inverse: Number.isFinite(inverse) ? inverse : 0 };
  });
  return {
    mean: mean.map((_, i) => pooled[i % channels].centre),
    scale: scale.map((_, i) => pooled[i % channels].inverse),
  };
}

/** A missing number becomes the mean, and a missing category none of them, unless the model is to see it as `GAP`. */
export async function standardise(
  examples: Pick<Examples, 'row' | 'table'>,
  rows: Int32Array,
  by: Standardisation,
): Promise<Float32Array> {
  const { mean, scale } = by;
  const width = mean.length;
  const features = new Float32Array(rows.length * width);
  const missing = mean.map((_, i) => {
    const feature = examples.table?.features[i];
    return feature?.flagged ? GAP : (feature?.categories?.length ?? 0);
  });
  await eachRow(examples, rows, (values, position) => {
    for (let i = 0; i < width; i++) {
      // Halved, the difference of two finite values is finite.
      const value = (values[i] / 2 - mean[i] / 2) * scale[i] * 2;
      features[position * width + i] = Number.isNaN(values[i])
        ? missing[i]
        : Math.min(Math.max(value, -FURTHEST), FURTHEST);
    }
  });
  return features;
}
