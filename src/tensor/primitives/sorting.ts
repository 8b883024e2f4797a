// A stable merge sort of each row, in which every element finds its new place by a binary search of the run beside it.

import { memoise } from '../../base/containers/memoise.js';
import { type DType, isFloat } from '../../base/dtype.js';
import { kernel } from '../../kernel/kernel.js';
import type { Tensor } from '../tensor.js';

type Numbers = { readonly [index: number]: number };
type Order = { readonly DESCENDING: boolean; readonly FLOAT: boolean };

const LARGEST_BLOCK = 1024;

/** NaN counts as the largest. */
function precedes(c: Order, a: number, b: number): boolean {
  const low = c.DESCENDING ? b : a;
  const high = c.DESCENDING ? a : b;
  return c.FLOAT ? low < high || (Number.isNaN(high) && !Number.isNaN(low)) : low < high;
}

/** Where element i of a row of `length`, which starts at `first`, goes when sorted runs of `run` are merged in pairs. */
function mergedPlace(
  c: Order & { precedes: typeof precedes },
  keys: Numbers,
  first: number,
  length: number,
  run: number,
  i: number,
): number {
  const key = keys[first + i];
  const other = (i & -run) ^ run;
  const isLeft = (i & run) === 0;
  let low = 0;
  let high = Math.max(0, Math.min(run, length - other));
  while (low < high) {
    const middle = (low + high) >> 1;
    const theirs = keys[first + other + middle];
    if (isLeft ? c.precedes(c, theirs, key) : !c.precedes(c, key, theirs)) low = middle + 1;
    else high = middle;
  }
  return (i & ~run) + low;
}

const optionsFor = (name: string, TYPE: DType, DESCENDING: boolean) =>
  ({
    name,
    helpers: { precedes, mergedPlace },
    constants: { TYPE, DESCENDING, FLOAT: isFloat(TYPE), LARGEST_BLOCK },
  }) as const;

/** A block sorts as much of a row as it has threads. */
const sortTiles = memoise((dtype: 'f32', descending: boolean) =>
  kernel(
    { x: `${dtype}[]`, keys: `${dtype}[]`, order: 'i32[]', length: 'i32' },
    ({ x, keys, order, length }, t, c) => {
      const tiles = Math.ceil(length / t.blockSize.x);
      const start = t.i32((t.block.x % tiles) * t.blockSize.x);
      const first = Math.trunc(t.block.x / tiles) * length + start;
      const count = Math.min(t.i32(t.blockSize.x), length - start);
      const ours = t.shared(c.TYPE as 'f32', c.LARGEST_BLOCK);
      const mine = t.i32(t.local.x);
      const key = x[first + Math.min(mine, count - 1)];
      let place = mine;
      for (let run = 1; run < count; run *= 2) {
        if (mine < count) ours[place] = key;
        t.barrier();
        if (mine < count) place = c.mergedPlace(c, ours, 0, count, run, place);
        t.barrier();
      }
      if (mine < count) {
        keys[first + place] = key;
        order[first + place] = start + mine;
      }
    },
    { ...optionsFor('sortTiles', dtype, descending), maxThreads: LARGEST_BLOCK },
  ),
);

const mergeRuns = memoise((dtype: 'f32', descending: boolean) =>
  kernel(
    { keys: `${dtype}[]`, order: 'i32[]', nextKeys: `${dtype}[]`, nextOrder: 'i32[]', length: 'i32', run: 'i32' },
    ({ keys, order, nextKeys, nextOrder, length, run }, t, c) => {
      const i = t.i32(t.global.x % length);
      const place = t.global.x - i + c.mergedPlace(c, keys, t.global.x - i, length, run, i);
      nextKeys[place] = keys[t.global.x];
      nextOrder[place] = order[t.global.x];
    },
    optionsFor('mergeRuns', dtype, descending),
  ),
);

/** The i32 order of each row of a contiguous tensor of numbers. It leaves its temporaries to a scope. */
export function sortRows(x: Tensor, descending: boolean): Tensor {
  const { stream, size, shape } = x;
  const dtype = x.dtype as 'f32';
  const length = shape[shape.length - 1];
  if (length > 2 ** 30) throw new RangeError(`An axis to sort along has at most 2³⁰ elements, not ${length}.`);
  const make = () => ({ keys: stream.empty(dtype, size), order: stream.empty('i32', size) });
  let [now, spare] = [make(), length > LARGEST_BLOCK ? make() : undefined];
  if (size === 0) return now.order.asTensor(shape);
  const block = Math.min(LARGEST_BLOCK, 2 ** Math.ceil(Math.log2(length)));
  stream.launch(
    sortTiles(dtype, descending),
    { blocks: (size / length) * Math.ceil(length / block), block },
    { x, length, ...now },
  );
  for (let run = block; spare && run < length; run *= 2) {
    stream.launch(
      mergeRuns(dtype, descending),
      { threads: size },
      { ...now, nextKeys: spare.keys, nextOrder: spare.order, length, run },
    );
    [now, spare] = [spare, now];
  }
  return now.order.asTensor(shape);
}
