// Pooling over small windows that overlap or reach into padding. Both directions gather, so that neither needs a padded
// copy or an array with a place for each element of each window.

import { accumulatorOf, type DType, isFloat } from '../../../base/dtype.js';
import type { Operator } from '../../fusion/operators.js';
import type { Primitive } from '../../primitive.js';
import type { Shape } from '../../strides.js';
import type { Tensor } from '../../tensor.js';
import { broadcast, cast, constant, indexAlong, length, map, neutralOf, reshape, type Value } from '../../value.js';
import { along } from '../placing.js';
import type { Sliding } from './windows.js';

export interface Pooling {
  readonly reduction: 'sum' | 'max';
  /** That of the height, which the width follows. */
  readonly axis: number;
  readonly slidings: readonly Sliding[];
  readonly paddings: readonly number[];
}

/** A place along one axis of the other side, and the tap of the window that leads there. */
interface Link {
  readonly place: Value;
  readonly tap: Value;
  readonly exists: Value;
}

const integer = (operator: Operator, a: Value, b: Value | number): Value =>
  map(operator, 'i32', a, typeof b === 'number' ? length(b, 'i32') : b);
const compare = (operator: Operator, a: Value, b: number): Value => map(operator, 'bool', a, length(b, 'i32'));
const both = (a: Value, b: Value): Value => map('and', 'bool', a, b);
const within = (place: Value, count: number): Value => both(compare('ge', place, 0), compare('lt', place, count));

/** Splits a value of shape [height, width, rows, columns] into one for each row and column, which broadcasts over `shape`. */
function slicesOf(table: Value, shape: Shape, axis: number): Value[] {
  const [height, width, rows, columns] = table.shape;
  const count = rows * columns;
  const { node } = reshape(table, [height * width, count]);
  const strides = shape.map((size, other) => (other === axis && size > 1 ? count : 0));
  return Array.from({ length: count }, (_, offset) => ({ node, shape, strides, offset }));
}

/** The height and the width as one axis. */
function flattened(x: Value, axis: number): Value {
  return reshape(x, x.shape.toSpliced(axis, 2, x.shape[axis] * x.shape[axis + 1]));
}

/** For each of the links of each place: the flat place that it leads to, or -1, and its tap. */
function tablesOf([down, across]: readonly Link[], width: number, columns: number, shape: Shape, axis: number) {
  const flat = integer('add', integer('mul', down.place, width), across.place);
  const places = map('where', 'i32', both(down.exists, across.exists), flat, length(-1, 'i32'));
  const taps = integer('add', integer('mul', down.tap, columns), across.tap);
  return { places: slicesOf(places, shape, axis), taps: slicesOf(taps, shape, axis) };
}

/** The element under one tap of each window, or zero, and whether it is in the image. Windows lie along one axis. */
interface Tap {
  readonly value: Value;
  readonly inside: Value;
}

function tapsOf(x: Value, { axis, slidings, paddings }: Pooling): Tap[] {
  const grid = [...slidings.map(({ count }) => count), ...slidings.map(({ size }) => size)];
  const links = slidings.map(({ stride, dilation }, i): Link => {
    const tap = indexAlong(grid, 2 + i, 'i32');
    const start = integer('sub', integer('mul', indexAlong(grid, i, 'i32'), stride), paddings[i]);
    const place = integer('add', start, integer('mul', tap, dilation));
    return { place, tap, exists: within(place, x.shape[axis + i]) };
  });
  const image = flattened(x, axis);
  const { places } = tablesOf(links, x.shape[axis + 1], grid[3], image.shape.with(axis, grid[0] * grid[1]), axis);
  return places.map((place) => ({ value: along(image, axis, place), inside: compare('ge', place, 0) }));
}

function largestOf(taps: readonly Tap[]): Value {
  const { dtype } = taps[0].value.node;
  const least = constant(neutralOf('max', dtype), dtype);
  return taps
    .map(({ value, inside }) => map('where', dtype, inside, value, least))
    .reduce((a, b) => map('maximum', dtype, a, b));
}

/** The tap of the last NaN of each window, or else of its first largest element. */
function winnersOf(x: Value, pooling: Pooling): Value {
  const taps = tapsOf(x, pooling);
  const largest = largestOf(taps);
  const first = taps.reduceRight(
    (later: Value, { value, inside }, tap) =>
      map('where', 'u8', both(inside, map('eq', 'bool', value, largest)), constant(tap, 'u8'), later),
    constant(taps.length, 'u8'),
  );
  return taps.reduce(
    (earlier, { value }, tap) => map('where', 'u8', map('ne', 'bool', value, value), constant(tap, 'u8'), earlier),
    first,
  );
}

const total = (terms: readonly Value[], dtype: DType): Value =>
  terms.map((term) => cast(term, dtype)).reduce((a, b) => map('add', dtype, a, b));

const onlyWhere = (condition: Value, x: Value): Value =>
  map('where', x.node.dtype, condition, x, constant(0, x.node.dtype));

/**
 * Pools its first operand. For 'max', a second operand may choose the element of each window in its place, which makes the
 * op linear in the first, as a gradient's own gradient needs.
 */
export function poolOverlapping(pooling: Pooling): Primitive {
  const { reduction, axis, slidings } = pooling;
  return {
    name: `${reduction}Pool`,
    detail: JSON.stringify(pooling),
    build([x, chooser]) {
      const { dtype } = x.node;
      const taps = tapsOf(x, pooling);
      const shape = x.shape.toSpliced(axis, 2, slidings[0].count, slidings[1].count);
      const values = taps.map(({ value }) => value);
      if (reduction === 'sum') return reshape(total(values, isFloat(dtype) ? accumulatorOf(dtype) : 'f32'), shape);
      if (chooser === undefined) return reshape(largestOf(taps), shape);
      const winners = winnersOf(chooser, pooling);
      const chosen = values.map((value, tap) => onlyWhere(map('eq', 'bool', winners, constant(tap, 'u8')), value));
      return reshape(total(chosen, dtype), shape);
    },
    gradient: (grad, index, [x, chooser = x]) => (index === 0 ? grad.apply(unpool(pooling), chooser) : undefined),
  };
}

/** Gives each element of the image, the second operand, the sum of the gradients of the windows that use it. */
function unpool(pooling: Pooling): Primitive {
  const { reduction, axis, slidings, paddings } = pooling;
  return {
    name: `${reduction}PoolGradient`,
    detail: JSON.stringify(pooling),
    build([grad, x]) {
      // Link j of an element leads to the window that is j before the last one to start at or before it.
      const reaches = slidings.map(({ size, stride, dilation }) => Math.ceil((dilation * (size - 1) + 1) / stride));
      const grid = [...x.shape.slice(axis, axis + 2), ...reaches];
      const links = slidings.map(({ count, size, stride, dilation }, i): Link => {
        const padded = integer('add', indexAlong(grid, i, 'i32'), paddings[i]);
        const place = integer('sub', integer('quotient', padded, stride), indexAlong(grid, 2 + i, 'i32'));
        const distance = integer('sub', padded, integer('mul', place, stride));
        const tap = integer('quotient', distance, dilation);
        const isTap = both(map('eq', 'bool', integer('mul', tap, dilation), distance), compare('lt', tap, size));
        return { place, tap, exists: both(within(place, count), isTap) };
      });
      const windows = flattened(grad, axis);
      const shape = windows.shape.with(axis, grid[0] * grid[1]);
      const { places, taps } = tablesOf(links, slidings[1].count, slidings[1].size, shape, axis);
      const winners = reduction === 'max' ? broadcast(winnersOf(x, pooling), windows.shape) : undefined;
      const terms = places.map((place, i) => {
        const share = along(windows, axis, place);
        return winners ? onlyWhere(map('eq', 'bool', cast(along(winners, axis, place), 'i32'), taps[i]), share) : share;
      });
      const { dtype } = grad.node;
      return reshape(cast(total(terms, accumulatorOf(dtype)), dtype), x.shape);
    },
    gradient: (grad, index, [, x]) =>
      index === 0 ? grad.apply(poolOverlapping(pooling), ...(reduction === 'max' ? [x as Tensor] : [])) : undefined,
  };
}
