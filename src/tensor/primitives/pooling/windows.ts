// Sliding windows as views, and reductions over them.

import { accumulatorOf, isFloat } from '../../../base/dtype.js';
import { sizeOf } from '../../../base/shape.js';
import { layoutOf } from '../../layout.js';
import type { Primitive } from '../../primitive.js';
import type { Tensor } from '../../tensor.js';
import { cast, constant, indexAlong, map, reduce, reshape, type Value } from '../../value.js';
import { spread } from '../placing.js';
import { isHit, keptShape, withoutAxes } from '../reductions.js';

export interface Sliding {
  readonly count: number;
  readonly size: number;
  readonly stride: number;
  readonly dilation: number;
}

/** Up to this size, a window is written out element by element, and so fuses with its neighbours. */
const LARGEST_UNROLLED = 16;

/** A view in which an axis has become two: the windows, and the places in each. */
export function windowsOf(x: Tensor, axis: number, { count, size, stride, dilation }: Sliding): Tensor {
  const { shape, strides } = x.layout;
  const layout = layoutOf(
    x.dtype,
    shape.toSpliced(axis, 1, count, size),
    strides.toSpliced(axis, 1, strides[axis] * stride, strides[axis] * dilation),
  );
  return x.viewAs('pool', layout, (grad) => {
    if (dilation > 1 || (count > 1 && stride !== size)) {
      const parts = Array.from({ length: size }, (_, i) =>
        grad.select(axis + 1, i).apply(spread(axis, shape[axis], i * dilation, stride)),
      );
      return parts.reduce((sum, part) => sum.add(part));
    }
    const joined = grad.reshape(shape.with(axis, count * size));
    return count * size === shape[axis] ? joined : joined.apply(spread(axis, shape[axis], 0, 1));
  });
}

/** Over two axes, which stay with length one. */
function fold(reduction: 'sum' | 'max' | 'min', value: Value, axes: readonly number[]): Value {
  const [rows, columns] = axes.map((axis) => value.shape[axis]);
  if (rows * columns > LARGEST_UNROLLED) return reduce(reduction, value, axes);
  const shape = keptShape(value.shape, axes);
  const parts = Array.from({ length: rows * columns }, (_, i) => ({
    ...value,
    shape,
    offset: value.offset + Math.floor(i / columns) * value.strides[axes[0]] + (i % columns) * value.strides[axes[1]],
  }));
  return parts.reduce((a, b) => map(reduction === 'sum' ? 'add' : `${reduction}imum`, value.node.dtype, a, b));
}

/** True at the last NaN of each window, or else at its first largest element. A second operand is false in the padding. */
function winners(axes: readonly number[]): Primitive {
  return {
    name: 'winners',
    detail: `${axes}`,
    build([x, inside]) {
      const columns = x.shape[axes[1]];
      const count = x.shape[axes[0]] * columns;
      const dtype = count < 256 ? 'u8' : 'i32';
      const [row, column] = axes.map((axis) => indexAlong(x.shape, axis, dtype));
      const place = map('add', dtype, map('mul', dtype, row, constant(columns, dtype)), column);
      const isLargest = isHit(x, cast(fold('max', x, axes), x.node.dtype));
      const fromEnd = map('sub', dtype, constant(count - 1, dtype), place);
      const rank = map('where', dtype, map('ne', 'bool', x, x), fromEnd, place);
      const competes = inside ? map('and', 'bool', isLargest, inside) : isLargest;
      const ranks = map('where', dtype, competes, rank, constant(count, dtype));
      return map('eq', 'bool', ranks, cast(fold('min', ranks, axes), dtype));
    },
  };
}

/** For 'max', a second operand may mark the elements that are not padding, since padding ties with -Infinity. */
export function poolWindows(reduction: 'sum' | 'max', axes: readonly number[]): Primitive {
  return {
    name: `${reduction}Pool`,
    detail: `${axes}`,
    build([x]) {
      const { dtype } = x.node;
      const result = reduction === 'max' ? dtype : isFloat(dtype) ? accumulatorOf(dtype) : 'f32';
      if (sizeOf(x.shape) === 0) return reshape(cast(reduce('sum', x, axes), result), withoutAxes(x.shape, axes));
      return reshape(cast(fold(reduction, cast(x, result), axes), result), withoutAxes(x.shape, axes));
    },
    gradient(grad, _, [operand, ...inside]) {
      const x = operand as Tensor;
      const each = grad.reshape(keptShape(x.shape, axes));
      return reduction === 'sum' ? each.broadcastTo(x.shape) : x.apply(winners(axes), ...inside).where(each, 0);
    },
  };
}
