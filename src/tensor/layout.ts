// A tensor's type, shape and strides as one shared object, so that an op finds its plan by identity.

import { Lru } from '../base/containers/lru.js';
import { getOrInsert } from '../base/containers/memoise.js';
import type { DType } from '../base/dtype.js';
import { sizeOf } from '../base/shape.js';
import { denseStrides, extentOf, isDense, type Shape } from './strides.js';

/** A JavaScript number is weakly typed: it takes the dtype of the tensor that it is combined with. */
export type Weakness = 'integer' | 'fraction' | undefined;

export interface Layout {
  /** A short key for the layout. It changes if the layout is evicted from the cache and made again. */
  readonly id: number;
  readonly key: string;
  readonly dtype: DType;
  readonly shape: Shape;
  readonly strides: readonly number[];
  readonly size: number;
  readonly extent: number;
  readonly contiguous: boolean;
  readonly weak: Weakness;
}

const layouts = new Lru<string, Layout>(8192);
let count = 0;

export function layoutOf(dtype: DType, shape: Shape, given?: readonly number[], weak?: Weakness): Layout {
  const contiguous = given === undefined || isDense(shape, given);
  const strides = contiguous ? denseStrides(shape) : given.map((stride, axis) => (shape[axis] === 1 ? 0 : stride));
  const key = `${dtype} ${shape} ${strides} ${weak}`;
  return getOrInsert(layouts, key, () => ({
    id: count++,
    key,
    dtype,
    shape: Object.freeze([...shape]),
    strides,
    size: sizeOf(shape),
    extent: extentOf(shape, strides),
    contiguous,
    weak,
  }));
}

const INTEGER = layoutOf('f64', [], undefined, 'integer');
const FRACTION = layoutOf('f64', [], undefined, 'fraction');

export function layoutOfNumber(value: number | bigint): Layout {
  return typeof value === 'bigint' || Number.isInteger(value) ? INTEGER : FRACTION;
}
