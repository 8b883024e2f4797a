// Elementwise operators on the host. Each gives undefined for what it cannot compute exactly as the device would.

import { DTYPES, type DType, isFloat } from '../../base/dtype.js';
import { Length } from '../../base/length.js';
import type { Node } from '../node.js';
import { dtypeOfCode, type Element, Known } from '../values.js';
import { broadcastOf, elementAt, type Fold, tabulate } from './arrays.js';

type Result = Element | boolean | undefined;

interface Formula {
  numbers(values: number[], dtype: DType, node: Node): number | boolean | undefined;
  /** For whole numbers of which one at least varies. */
  lengths?(values: Length[], dtype: DType): Result;
  readonly gives?: DType;
}

/** The element as the type holds it, or undefined if the type would wrap it or is a narrow float. */
function stored(value: Result, dtype: DType): Element | undefined {
  if (typeof value === 'boolean') return Number(value);
  if (value === undefined || (isFloat(dtype) && DTYPES[dtype].bytes < 4)) return undefined;
  if (value instanceof Length) {
    const limit = dtype === 'f32' ? 2 ** 24 : Number.MAX_SAFE_INTEGER;
    const [least, end] = isFloat(dtype) ? [-limit, limit] : DTYPES[dtype].bounds;
    return value.least >= Math.max(least, -limit) && value.most < Math.min(end, limit) ? value : undefined;
  }
  if (isFloat(dtype)) return dtype === 'f32' ? Math.fround(Number(value)) : Number(value);
  const [least, end] = DTYPES[dtype].bounds;
  return Number.isSafeInteger(value) && value >= least && value < end ? (value as number) + 0 : undefined;
}

const isWhole = (value: Element): value is number | Length => value instanceof Length || Number.isSafeInteger(value);

function elementwise({ numbers, lengths, gives }: Formula): Fold {
  return (inputs, node) => {
    const { dtype } = inputs[0];
    const shape = broadcastOf(inputs);
    const compute = (values: Element[]): Result => {
      if (values.every((value) => typeof value === 'number')) return numbers(values, dtype, node);
      return values.every(isWhole) ? lengths?.(values.map(Length.of), dtype) : undefined;
    };
    const at = (index: readonly number[]): Element | undefined =>
      stored(compute(inputs.map((input) => elementAt(input, index))), gives ?? dtype);
    return shape && tabulate(gives ?? dtype, shape, at);
  };
}

const comparison = (numbers: (a: number, b: number) => boolean, lengths: (a: Length, b: Length) => boolean): Fold =>
  elementwise({ numbers: ([a, b]) => numbers(a, b), lengths: ([a, b]) => lengths(a, b), gives: 'bool' });

const dividesPlainly = (a: Length, b: Length, dtype: DType): boolean => !isFloat(dtype) && a.atLeast(0) && b.atLeast(1);
const rounding = (round: (value: number) => number): Fold =>
  elementwise({ numbers: ([a]) => round(a), lengths: ([a]) => a });

function cast(x: Known, dtype: DType): Known | undefined {
  if (dtype === x.dtype) return x;
  return tabulate(dtype, x.shape, (index) => {
    const value = elementAt(x, index);
    if (dtype === 'bool') return Number(value instanceof Length ? !value.equals(0) : Number(value) !== 0);
    return stored(typeof value === 'number' && !isFloat(dtype) ? Math.trunc(value) : value, dtype);
  });
}

/** Reduces a vector by an operator of two operands. */
function total(name: string): Fold {
  return ([x, axes], node) => {
    const along = axes?.elements ?? node.ints('axes', []);
    const isPlain = x.shape.length === 1 && x.shape[0] > 0 && node.int('noop_with_empty_axes', 0) === 0;
    if (!isPlain || isFloat(x.dtype) || !along.every((axis) => axis === 0 || axis === -1)) return undefined;
    const items = x.elements.map((element) => new Known(x.dtype, node.int('keepdims', 1) ? [1] : [], [element]));
    const combine = (a: Known | undefined, b: Known): Known | undefined =>
      a && (ARITHMETIC[name]([a, b], node) as Known | undefined);
    return items.slice(1).reduce(combine, items[0]);
  };
}

export const ARITHMETIC: Readonly<Record<string, Fold>> = {
  Add: elementwise({ numbers: ([a, b]) => a + b, lengths: ([a, b]) => a.add(b) }),
  Sub: elementwise({ numbers: ([a, b]) => a - b, lengths: ([a, b]) => a.sub(b) }),
  Mul: elementwise({ numbers: ([a, b]) => a * b, lengths: ([a, b]) => a.mul(b) }),
  Div: elementwise({
    numbers: ([a, b], dtype) => (isFloat(dtype) ? a / b : (a - (a % b)) / b),
    lengths: ([a, b], dtype) => (dividesPlainly(a, b, dtype) ? a.div(b) : undefined),
  }),
  Mod: elementwise({
    numbers: ([a, b], dtype, node) => (node.int('fmod', 0) ? a % b : isFloat(dtype) ? undefined : ((a % b) + b) % b),
    lengths: ([a, b], dtype) => (dividesPlainly(a, b, dtype) ? a.sub(a.div(b).mul(b)) : undefined),
  }),
  Pow: elementwise({ numbers: ([a, b]) => (Number.isFinite(b) ? a ** b : undefined) }),
  Min: elementwise({
    numbers: (values) => Math.min(...values),
    lengths: (values) => values.reduce((a, b) => (b.atLeast(a) ? a : b)),
  }),
  Max: elementwise({
    numbers: (values) => Math.max(...values),
    lengths: (values) => values.reduce((a, b) => (a.atLeast(b) ? a : b)),
  }),
  Neg: elementwise({ numbers: ([a]) => -a, lengths: ([a]) => a.mul(-1) }),
  Abs: elementwise({ numbers: ([a]) => Math.abs(a), lengths: ([a]) => (a.atLeast(0) ? a : a.mul(-1)) }),
  Sqrt: elementwise({ numbers: ([a]) => Math.sqrt(a) }),
  Reciprocal: elementwise({ numbers: ([a]) => 1 / a }),
  Floor: rounding(Math.floor),
  Ceil: rounding(Math.ceil),
  Not: elementwise({ numbers: ([a]) => !a }),
  And: elementwise({ numbers: ([a, b]) => a !== 0 && b !== 0 }),
  Or: elementwise({ numbers: ([a, b]) => a !== 0 || b !== 0 }),
  Equal: comparison(
    (a, b) => a === b,
    (a, b) => a.equals(b),
  ),
  Less: comparison(
    (a, b) => a < b,
    (a, b) => !a.atLeast(b),
  ),
  LessOrEqual: comparison(
    (a, b) => a <= b,
    (a, b) => b.atLeast(a),
  ),
  Greater: comparison(
    (a, b) => a > b,
    (a, b) => !b.atLeast(a),
  ),
  GreaterOrEqual: comparison(
    (a, b) => a >= b,
    (a, b) => a.atLeast(b),
  ),
  ReduceSum: total('Add'),
  ReduceProd: total('Mul'),
  ReduceMin: total('Min'),
  ReduceMax: total('Max'),
  Cast: ([x], node) => cast(x, dtypeOfCode(node.int('to'))),
  CastLike: ([x, like]) => cast(x, like.dtype),

  Where(inputs) {
    const [condition, a, b] = inputs;
    const shape = broadcastOf(inputs);
    return shape && tabulate(a.dtype, shape, (index) => elementAt(elementAt(condition, index) ? a : b, index));
  },

  Range(inputs) {
    const [start, limit, step] = inputs.map(({ elements }) => elements[0]);
    const { dtype } = inputs[0];
    if (typeof start !== 'number' || typeof limit !== 'number' || typeof step !== 'number' || isFloat(dtype)) return;
    return tabulate(dtype, [Math.max(0, Math.ceil((limit - start) / step))], ([i]) => start + i * step);
  },
};
