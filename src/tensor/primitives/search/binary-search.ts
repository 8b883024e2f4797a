// Finds where values belong in sorted rows, with one thread for each value.

import { memoise } from '../../../base/containers/memoise.js';
import { type DType, isFloat } from '../../../base/dtype.js';
import { kernel } from '../../../kernel/kernel.js';
import type { Stream } from '../../../runtime/api/stream.js';
import type { Tensor } from '../../tensor.js';

/** NaN counts as the largest, as it does in a sort. */
function isBelow(c: { readonly FLOAT: boolean }, a: number, b: number): boolean {
  return c.FLOAT ? a < b || (Number.isNaN(b) && !Number.isNaN(a)) : a < b;
}

const search = memoise((dtype: 'f32', valueType: 'f32', RIGHT: boolean) =>
  kernel(
    { sorted: `${dtype}[]`, values: `${valueType}[]`, places: 'i32[]', length: 'i32', perRow: 'i64' },
    ({ sorted, values, places, length, perRow }, t, c) => {
      const first = Math.trunc(t.global.x / t.index(perRow)) * length;
      const value = values[t.global.x];
      let low = 0;
      let high = length;
      while (low < high) {
        const middle = low + ((high - low) >> 1);
        const element = sorted[first + middle];
        if (c.RIGHT ? !c.isBelow(c, value, element) : c.isBelow(c, element, value)) low = middle + 1;
        else high = middle;
      }
      places[t.global.x] = low;
    },
    {
      name: 'searchsorted',
      writes: ['places'],
      helpers: { isBelow },
      constants: { RIGHT, FLOAT: isFloat(dtype) || isFloat(valueType) },
    },
  ),
);

/** Both tensors are contiguous. Each row of `sorted` serves an equal share of the values. */
export function searchRows(stream: Stream, sorted: Tensor, values: Tensor, rows: number, right: boolean): Tensor {
  const places = stream.empty('i32', values.size).asTensor(values.shape);
  if (values.size === 0) return places;
  const [dtype, valueType] = [sorted.dtype, values.dtype] satisfies DType[] as 'f32'[];
  const sizes = { length: sorted.size / rows, perRow: values.size / rows };
  stream.launch(search(dtype, valueType, right), { threads: values.size }, { sorted, values, places, ...sizes });
  return places;
}
