// Draws the sweep's cases from a seed. A case is plain data, from which both sides make the same operands.

import { seeded } from '../../test/support/random.js';
import { OPS } from './ops.js';

export const FLOATS = ['f32', 'bf16', 'f16', 'f64'];
export const LAYOUTS = ['contiguous', 'transposed', 'sliced'];
const BYTES = { bool: 1, f16: 2, bf16: 2, f32: 4, i32: 4, f64: 8, i64: 8 };

/** The bytes that the first operand is drawn between. Rounding up to whole rows or images adds up to a half. */
export const SIZES = {
  gpu: { small: [32e3, 600e3], large: [34e6, 64e6] },
  cpu: { small: [2e3, 6e3], large: [34e3, 48e3] },
};

/** Every operand is a run of one array of uniform numbers, which repeats after this prime. */
export const PERIOD = 4_194_301;

/** How an operand is stored, and the view of that which has the wanted shape: first `axes` permuted, then the last one cut at `start`. */
function storedAs(layout, shape, random) {
  const axes = [...shape.keys()];
  if (layout === 'contiguous') return { stored: shape, axes, start: 0 };
  // As a part of a fused projection is, or a sequence that is shifted by one.
  const start = random.pick([1, 64, 64]);
  if (layout === 'sliced')
    return {
      stored: shape.with(-1, shape.at(-1) + Math.min(start, shape.at(-1))),
      axes,
      start: Math.min(start, shape.at(-1)),
    };
  // Images have their channels last, and the others their first two axes swapped.
  const order =
    shape.length === 4 && shape[2] === shape[3]
      ? [0, 2, 3, 1]
      : shape.length === 4
        ? [0, 2, 1, 3]
        : [1, 0, ...axes.slice(2)];
  return { stored: order.map((axis) => shape[axis]), axes: axes.map((axis) => order.indexOf(axis)), start: 0 };
}

function caseOf(name, { size, bytes: [least, most], dtype, layout }, random) {
  const op = OPS[name];
  const shape = op.shape({ random, size: Math.ceil((least * (most / least) ** random.next()) / BYTES[dtype]) });
  const [operands, values] = [{}, {}];
  for (const [key, given] of Object.entries(op.operands(shape))) {
    if (given.shape === undefined) {
      values[key] = given;
      continue;
    }
    const isFirst = Object.keys(operands).length === 0;
    const stored = storedAs(isFirst ? layout : 'contiguous', given.shape, random);
    operands[key] = { ...given, dtype: given.dtype ?? dtype, offset: random.below(PERIOD), ...stored };
  }
  const varied = Object.keys(operands).filter((key) => FLOATS.includes(operands[key].dtype) && !operands[key].fixed);
  const { torch, exact, moments } = op;
  return {
    name,
    size,
    dtype,
    layout,
    shape,
    operands,
    values,
    varied: op.gradient ? varied : [],
    torch,
    exact,
    moments,
  };
}

/** The layouts that make sense for an op's first operand. */
function layoutsOf({ shape, operands }) {
  const [first] = Object.values(operands(shape({ random: seeded(0), size: 1e6 })));
  if (first.shape === undefined || first.sorted) return ['contiguous'];
  return first.shape.length > 1 ? LAYOUTS : ['contiguous', 'sliced'];
}

/**
 * At each size, an op gets every type and every layout, and the seed pairs them. With `full` it gets every pair, which takes
 * three times as long. A case depends only on the seed and its op, so `only` repeats the cases of a whole run.
 */
export function planOf({ seed, sizes, only = /./, full = false }) {
  return Object.keys(OPS).flatMap((name) => {
    if (!only.test(name)) return [];
    const random = seeded([...name].reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0), seed));
    const [dtypes, layouts] = [OPS[name].dtypes ?? FLOATS, layoutsOf(OPS[name])];
    return Object.entries(sizes).flatMap(([size, bytes]) => {
      const turn = random.below(layouts.length);
      const pairs = full
        ? dtypes.flatMap((dtype) => layouts.map((layout) => ({ dtype, layout })))
        : Array.from({ length: Math.max(dtypes.length, layouts.length) }, (_, i) => ({
            dtype: dtypes[i % dtypes.length],
            layout: layouts[(i + turn) % layouts.length],
          }));
      return pairs.map((pair) => caseOf(name, { size, bytes, ...pair }, random));
    });
  });
}
