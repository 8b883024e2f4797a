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

/** The dense layouts that have been asked for with a layout's own shape, as an op's result mostly is. That saves a key. */
const ofSameShape = new WeakMap<Shape, Partial<Record<DType, Layout>>>();

function lookUp(dtype: DType, shape: Shape, given: readonly number[] | undefined, weak: Weakness): Layout {
  const strides = given ? given.map((stride, axis) => (shape[axis] === 1 ? 0 : stride)) : denseStrides(shape);
  const key = `${dtype} ${shape} ${strides} ${weak}`;
  return getOrInsert(layouts, key, () => {
    const own = Object.freeze([...shape]);
    ofSameShape.set(own, {});
    const [size, extent] = [sizeOf(shape), extentOf(shape, strides)];
    return { id: count++, key, dtype, shape: own, strides, size, extent, contiguous: given === undefined, weak };
  });
}

export function layoutOf(dtype: DType, shape: Shape, strides?: readonly number[], weak?: Weakness): Layout {
  if (strides !== undefined && !isDense(shape, strides)) return lookUp(dtype, shape, strides, weak);
  const known = weak ? undefined : ofSameShape.get(shape);
  if (known === undefined) return lookUp(dtype, shape, undefined, weak);
  known[dtype] ??= lookUp(dtype, shape, undefined, weak);
  return known[dtype];
}

const INTEGER = layoutOf('f64', [], undefined, 'integer');
const FRACTION = layoutOf('f64', [], undefined, 'fraction');

export function layoutOfNumber(value: number | bigint): Layout {
  return typeof value === 'bigint' || Number.isInteger(value) ? INTEGER : FRACTION;
}
