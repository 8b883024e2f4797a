// A region is the part of its storage that a tensor covers. Gradients pass between tensors that share storage through a
// flat tensor, which has one element for each element of the storage.

import { DTYPES } from '../../base/dtype.js';
import type { Primitive } from '../primitive.js';
import { type Indexing, pick, sumInto } from '../primitives/indexing.js';
import { spread } from '../primitives/placing.js';
import { coalesce } from '../strides.js';
import type { Tensor } from '../tensor.js';
import { indexAlong } from '../value.js';

/** A region only says where elements lie, so its tensor may have been freed. */
type Region = Pick<Tensor, 'storage' | 'offset' | 'layout'>;

const BY_PLACE: Indexing = { op: 'take', axis: 0, picks: 'slices' };

export function memoryLength({ storage, layout }: Region): number {
  return storage.allocation.bytes / DTYPES[layout.dtype].bytes;
}

export function coversMemory(region: Region): boolean {
  return region.layout.contiguous && region.layout.size === memoryLength(region);
}

export function isBroadcast({ layout: { contiguous, shape, strides } }: Region): boolean {
  return !contiguous && strides.some((stride, axis) => stride === 0 && shape[axis] > 1);
}

/**
 * Whether the two spans, from first element to last, intersect. The elements may still interleave without overlapping.
 */
export function mayOverlap(a: Region, b: Region): boolean {
  return (
    a.storage === b.storage &&
    Math.max(a.offset, b.offset) < Math.min(a.offset + a.layout.extent, b.offset + b.layout.extent)
  );
}

/** Whether the span of `inner`, from its first element to its last, lies within that of `outer`. */
export function isWithin(inner: Region, outer: Region): boolean {
  return (
    inner.storage === outer.storage &&
    inner.offset >= outer.offset &&
    inner.offset + inner.layout.extent <= outer.offset + outer.layout.extent
  );
}

/** Visits each run of adjacent elements. */
function eachRun({ offset, layout }: Region, visit: (start: number, end: number) => void): void {
  const axes = [...layout.shape.keys()]
    .filter((axis) => layout.strides[axis] !== 0)
    .sort((a, b) => layout.strides[b] - layout.strides[a]);
  const along = (values: readonly number[]): number[] => axes.map((axis) => values[axis]);
  const {
    shape,
    lists: [strides],
  } = coalesce(along(layout.shape), [along(layout.strides)]);
  const run = strides.at(-1) === 1 ? (shape.pop() as number) : 1;
  const step = (axis: number, start: number): void => {
    if (axis === shape.length) visit(start, start + run);
    else for (let i = 0; i < shape[axis]; i++) step(axis + 1, start + i * strides[axis]);
  };
  step(0, offset);
}

/**
 * Whether none, some or all of a region's elements also belong to `others`, which are in the same storage. No region
 * may be empty.
 */
export function shareOf(region: Region, others: readonly Region[]): 'none' | 'some' | 'all' {
  const hasNoGaps = (other: Region): boolean => other.layout.size === other.layout.extent && !isBroadcast(other);
  if (others.some((other) => hasNoGaps(other) && isWithin(region, other))) return 'all';
  const covered = new Uint8Array(region.layout.extent);
  const local = (at: number): number => Math.max(0, at - region.offset);
  for (const other of others) eachRun(other, (start, end) => covered.fill(1, local(start), local(end)));
  let [inside, outside] = [false, false];
  eachRun(region, (start, end) => {
    const run = covered.subarray(local(start), local(end));
    inside ||= run.includes(1);
    outside ||= run.includes(0);
  });
  return inside ? (outside ? 'some' : 'all') : 'none';
}

/** Returns a tensor of each element's index in its storage, on the stream of `near`. */
function placesOf(region: Region, near: Tensor): Tensor {
  const { offset, layout } = region;
  const { shape, strides } = layout;
  const length = memoryLength(region);
  const places: Primitive = {
    name: 'places',
    detail: `${length} ${offset} ${layout.key}`,
    build: () => ({ node: indexAlong([length], 0, length < 2 ** 31 ? 'i32' : 'i64').node, shape, strides, offset }),
  };
  return near.apply(places);
}

/** The region's elements of a flat tensor. */
export function pickRegion(flat: Tensor, region: Region): Tensor {
  const { offset, layout } = region;
  if (layout.contiguous) return flat.slice(0, offset, offset + layout.size).reshape(layout.shape);
  return flat.apply(pick(BY_PLACE), placesOf(region, flat));
}

/** A flat tensor with these values in the region, summed where elements share a place, and zeros elsewhere. */
export function placeRegion(values: Tensor, region: Region): Tensor {
  const length = memoryLength(region);
  if (region.layout.contiguous) return values.flatten().apply(spread(0, length, region.offset, 1));
  return values.apply(sumInto(BY_PLACE, [length]), placesOf(region, values));
}

/** A flat tensor, with zeros in the region. */
export function clearRegion(flat: Tensor, region: Region): Tensor {
  return placeRegion(placesOf(region, flat).ge(0).cast('i32'), region).ne(0).where(0, flat);
}
