// Tensor methods whose number of results depends on the values. Each pads its result to a known size and leaves the count on
// the device, so it waits for nothing and works in a graph.

import { describe } from '../../../base/errors.js';
import { checkOptions } from '../../../base/options.js';
import { showShape, sizeOf } from '../../../base/shape.js';
import { scope } from '../../../runtime/api/array.js';
import { checkCount } from '../../../runtime/api/buffer.js';
import { tapes, withoutTapes } from '../../autograd/tape.js';
import { full } from '../../create.js';
import { streamFor } from '../../dispatch.js';
import type { Operand, Primitive } from '../../primitive.js';
import { along } from '../../primitives/placing.js';
import { type Compacted, compact, takeListed } from '../../primitives/search/compaction.js';
import { sortValues } from '../../primitives/sorting/sort.js';
import { broadcastShapes, checkAxis, type Shape, sameNumbers } from '../../strides.js';
import { addMethods, Tensor } from '../../tensor.js';
import { broadcast, cast, constant, indexAlong, length, map, type Value } from '../../value.js';

export interface PaddingOptions {
  /** The length of the result. By default it has room for every element. Those that do not fit are dropped, but counted. */
  size?: number;
  /** What follows the last result: by default -1 for indices, and 0 for values. */
  fill?: Operand;
}

export interface MaskedSelectOptions extends PaddingOptions {
  /** Select whole slices along this axis, by a mask with one element for each. */
  axis?: number;
}

export interface UniqueOptions extends PaddingOptions {
  /** Also give, for each element, the index of its value. */
  inverse?: boolean;
  /** Also give how often each value occurs. */
  counts?: boolean;
}

export interface Selected {
  readonly values: Tensor;
  /** An i32 scalar: how many there are before the padding. */
  readonly count: Tensor;
}

/** Optional members are there if the options asked for them. */
export type Unique<Options extends UniqueOptions> = Selected & {
  readonly [Key in 'inverse' | 'counts']: Options[Key] extends true ? Tensor : Tensor | undefined;
};

function placesOf(op: string, mask: Tensor, { size, fill }: PaddingOptions): Compacted {
  if (mask.size >= 2 ** 31)
    throw new RangeError(`${op} counts in i32, so it takes under 2³¹ elements, not ${mask.size}.`);
  if (fill instanceof Tensor && fill.shape.length > 0)
    throw new RangeError(
      `${op}: the fill must be a number or a scalar, not a tensor of shape ${showShape(fill.shape)}.`,
    );
  const room = size === undefined ? mask.size : checkCount(size, `${op}'s size`);
  return withoutTapes(() => compact(mask.dtype === 'bool' && mask.contiguous ? mask : mask.ne(0), room));
}

const integer = (value: number): Value => length(value, 'i32');

/** Turns row-major places into a row of indices each. Where a place is -1, the row has the second operand. */
function unravel(shape: Shape): Primitive {
  return {
    name: 'nonzero',
    detail: `${shape}`,
    build([list, fill]) {
      const result = [list.shape[0], shape.length];
      const places = { ...list, shape: result, strides: [list.strides[0], 0] };
      const column = indexAlong(result, 1, 'i32');
      /** The place among the axes up to this one. */
      const countAt = (axis: number): Value =>
        axis === shape.length - 1
          ? places
          : map('quotient', 'i32', places, integer(Math.max(1, sizeOf(shape.slice(axis + 1)))));
      const indices = shape.reduce((others: Value, size, axis) => {
        const above = axis > 0 && map('mul', 'i32', countAt(axis - 1), integer(size));
        const index = above ? map('sub', 'i32', countAt(axis), above) : countAt(axis);
        return axis === 0
          ? index
          : map('where', 'i32', map('eq', 'bool', column, constant(axis, 'i32')), index, others);
      }, places);
      return map('where', 'i32', map('ge', 'bool', places, constant(0, 'i32')), indices, cast(fill, 'i32'));
    },
  };
}

/** True at the first of each run of equal elements in a vector. */
const RUN_STARTS: Primitive = {
  name: 'unique',
  build([x]) {
    const here = indexAlong(x.shape, 0, 'i32');
    const previous = along(x, 0, map('sub', 'i32', here, constant(1, 'i32')));
    return map('or', 'bool', map('eq', 'bool', here, constant(0, 'i32')), map('ne', 'bool', x, previous));
  },
};

/** The length of each run, from a list of their starts that has one more place than the result. */
function runLengths(total: number): Primitive {
  return {
    name: 'runLengths',
    detail: `${total}`,
    build([list]) {
      const shape = [list.shape[0] - 1];
      const [start, end] = [0, 1].map((skipped) => {
        const place = { ...list, shape, offset: list.offset + skipped * list.strides[0] };
        return map('where', 'i32', map('lt', 'bool', place, constant(0, 'i32')), integer(total), place);
      });
      return broadcast(map('sub', 'i32', end, start), shape);
    },
  };
}

class SelectingOps {
  /** The i32 indices of the elements that are not zero, in row-major order, as [size, axes]. */
  nonzero(this: Tensor, options: PaddingOptions = {}): { readonly indices: Tensor; readonly count: Tensor } {
    checkOptions(options, ['size', 'fill'], 'nonzero');
    return scope(() => {
      const { places, count } = placesOf('nonzero', this, options);
      const isPlain = this.shape.length === 1 && options.fill === undefined;
      return { indices: isPlain ? places.unsqueeze(1) : places.apply(unravel(this.shape), options.fill ?? -1), count };
    });
  }

  /** The elements where a bool mask is true, in row-major order. The two broadcast against each other. */
  maskedSelect(this: Tensor, mask: Tensor, options: MaskedSelectOptions = {}): Selected {
    checkOptions(options, ['size', 'fill', 'axis'], 'maskedSelect');
    if (!(mask instanceof Tensor) || mask.dtype !== 'bool') {
      const shown = mask instanceof Tensor ? mask.dtype : describe(mask);
      throw new TypeError(`maskedSelect takes a bool tensor first, not ${shown}. Compare first, as in x.ne(0).`);
    }
    const stream = streamFor('maskedSelect', [this, mask], this.stream);
    const axis = options.axis === undefined ? undefined : checkAxis(options.axis, this.shape, 'maskedSelect');
    if (axis !== undefined && !sameNumbers(mask.shape, [this.shape[axis]])) {
      throw new RangeError(
        `maskedSelect: along axis ${axis} of ${showShape(this.shape)}, the mask must have the shape [${this.shape[axis]}], not ${showShape(mask.shape)}.`,
      );
    }
    const shape = axis === undefined ? broadcastShapes([this.shape, mask.shape], 'maskedSelect') : mask.shape;
    return scope(() => {
      const { places, count } = placesOf('maskedSelect', mask.on(stream).broadcastTo(shape), options);
      const source = axis === undefined ? this.broadcastTo(shape).flatten() : this;
      return { values: source.apply(takeListed(axis ?? 0), places, options.fill ?? 0), count };
    });
  }

  /** The distinct elements of the whole tensor, in ascending order. Each NaN is distinct, as in PyTorch. */
  unique<const Options extends UniqueOptions = UniqueOptions>(this: Tensor, given?: Options): Unique<Options> {
    checkOptions(given, ['size', 'fill', 'inverse', 'counts'], 'unique');
    const options: UniqueOptions = given ?? {};
    const size = options.size === undefined ? this.size : checkCount(options.size, "unique's size");
    return scope(() => {
      const flat = this.flatten();
      // Only the inverse and a gradient need to know where each value was.
      const sorted = options.inverse || tapes.length > 0 || flat.layout.weak ? flat.sort() : undefined;
      const values = sorted?.values ?? sortValues(flat.contiguous ? flat : flat.copy());
      const isStart = values.apply(RUN_STARTS);
      // The last run that fits ends where the next one starts, so the list has one more place.
      const { places, count } = placesOf('unique', isStart, { ...options, size: size + 1 });
      const unsorted = (ranks: Tensor, indices: Tensor): Tensor =>
        full(this.stream, [this.size], -1, 'i32').scatter(indices, ranks, 0, { reduce: 'max' });
      return {
        values: values.apply(takeListed(0), places.slice(0, 0, size), options.fill ?? 0),
        count,
        ...(options.inverse &&
          sorted && { inverse: unsorted(isStart.cumsum().sub(1), sorted.indices).reshape(this.shape) }),
        ...(options.counts && { counts: places.apply(runLengths(this.size)) }),
      } as Unique<Options>;
    });
  }
}

declare module '../../tensor.js' {
  interface Tensor extends SelectingOps {}
}

addMethods(SelectingOps);
