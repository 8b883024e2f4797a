// Writes into a cache in place, with the meaning of ONNX's TensorScatter.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES, type DType } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { productOf, sameLengths } from '../../base/length.js';
import { checkOptions } from '../../base/options.js';
import { showShape, sizeOf } from '../../base/shape.js';
import { kernel } from '../../kernel/kernel.js';
import { scope } from '../../runtime/api/array.js';
import { recording } from '../../runtime/graph/recording.js';
import { tapes } from '../autograd/tape.js';
import { streamFor } from '../dispatch.js';
import { checkAxis, type Shape, sameNumbers } from '../strides.js';
import { Tensor } from '../tensor.js';

export interface TensorScatterOptions {
  /** The axis of positions: by default the last but one. The first is the batch. */
  axis?: number;
  /** In 'circular' mode, writes wrap around. In 'linear' mode, one that would pass the end is a fault. */
  mode?: 'linear' | 'circular';
}

const write = memoise((dtype: DType, indexType: DType, RUN: number, CIRCULAR: boolean) =>
  kernel(
    {
      cache: `${dtype}[]`,
      update: `${dtype}[]`,
      indices: `${indexType}[]`,
      outer: 'i32',
      length: 'i32',
      capacity: 'i32',
      inner: 'i32',
    },
    ({ cache, update, indices, outer, length, capacity, inner }, t, { RUN, CIRCULAR }) => {
      const at = t.global.x * RUN;
      const position = Math.trunc(at / inner);
      const prefix = Math.trunc(position / length);
      const row = Math.trunc(prefix / outer);
      const start = indices[row] as number;
      t.assert(start >= 0, 'a write index is negative', start, capacity, row);
      if (!CIRCULAR)
        t.assert(start <= capacity - length, 'a write would pass the end of the cache', start, capacity, row);
      if (start < 0 || (!CIRCULAR && start > capacity - length)) return;
      const target = (t.index(start % capacity) + (position % length)) % capacity;
      t.store(cache, (prefix * capacity + target) * inner + (at % inner), t.load(update, at, RUN));
    },
    { name: 'tensorScatter', writes: ['cache'], constants: { RUN, CIRCULAR } },
  ),
);

const fits = (update: Shape, cache: Shape, axis: number): boolean =>
  update.length === cache.length && update.every((size, at) => (at === axis ? size <= cache[at] : size === cache[at]));

function checkOperand(operand: unknown, name: string): void {
  if (!(operand instanceof Tensor))
    throw new TypeError(`tensorScatter: ${name} must be a tensor, not ${describe(operand)}.`);
}

/**
 * Writes each row of `update` into that row of `cache`, from the position that `indices` gives it, or from 0, and
 * returns the cache. A row with a bad index is a fault, and none of it is written.
 */
export function tensorScatter(
  cache: Tensor,
  update: Tensor,
  indices?: Tensor,
  options: TensorScatterOptions = {},
): Tensor {
  checkOperand(cache, 'cache');
  checkOperand(update, 'update');
  checkOperand(indices ?? cache, 'indices');
  if (typeof options !== 'object' || options === null)
    throw new TypeError(`tensorScatter: the options must be an object, not ${describe(options)}.`);
  checkOptions(options, ['axis', 'mode'], 'tensorScatter');
  const { shape, dtype } = cache;
  const { mode = 'linear' } = options;
  const axis = checkAxis(options.axis ?? -2, shape, 'tensorScatter');
  if (axis === 0) throw new RangeError('tensorScatter: axis 0 is the batch, so it cannot be the axis of positions.');
  if (mode !== 'linear' && mode !== 'circular')
    throw new RangeError(`tensorScatter: the mode is 'linear' or 'circular', not ${describe(mode)}.`);
  const capacity = shape[axis];
  const isCopy = !indices && !recording.current && tapes.length === 0 && update.stream === cache.stream;
  // With no indices this is a copy, which can read an update of any layout.
  if (isCopy && update.size > 0 && cache.contiguous && fits(update.shape, shape, axis)) {
    cache.slice(axis, 0, update.shape[axis]).useOnce((target) => void target.assign(update));
    return cache;
  }
  const length = update.lengths[axis] ?? cache.lengths[axis];
  if (!sameLengths(update.lengths, cache.lengths.with(axis, length)) || length.atLeast(capacity + 1)) {
    throw new RangeError(
      `tensorScatter: an update of shape ${showShape(update.shape)} does not fit a cache of shape ${showShape(shape)}. It may only be shorter along axis ${axis}.`,
    );
  }
  if (indices && (!sameNumbers(indices.shape, [shape[0]]) || !['int', 'uint'].includes(DTYPES[indices.dtype].kind))) {
    throw new TypeError(
      `tensorScatter: the indices must be integers of shape [${shape[0]}], not ${indices.dtype} of shape ${showShape(indices.shape)}.`,
    );
  }
  if (!cache.contiguous)
    throw new TypeError('tensorScatter: the cache is a strided view. Write to the tensor that it views.');
  const stream = streamFor(
    'tensorScatter',
    indices ? [cache, update.padded, indices] : [cache, update.padded],
    cache.stream,
  );
  scope(() => {
    // What shares the cache's memory could be overwritten before it is read.
    const apart = (x: Tensor, type: DType): Tensor =>
      x.contiguous && x.dtype === type && x.storage !== cache.storage ? x : x.cast(type);
    const starts = indices ? apart(indices, indices.dtype) : stream.zeros('i32', shape[0]);
    const [outer, inner] = [sizeOf(shape.slice(1, axis)), sizeOf(shape.slice(axis + 1))];
    const run = Math.max(1, Math.min(inner & -inner, 16 / DTYPES[dtype].bytes, 8));
    const args = { cache, update: apart(update, dtype), indices: starts, outer, length, capacity, inner };
    const threads = productOf(update.lengths).div(run);
    stream.launch(write(dtype, starts.dtype, run, mode === 'circular'), { threads }, args as never);
  });
  return cache;
}
