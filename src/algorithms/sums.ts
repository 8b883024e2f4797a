// Sums in one launch: one whose blocks meet at a grid barrier, and one that tolerates blocks that never report.

import { memoise } from '../base/containers/memoise.js';
import { type FloatDType, isFloat } from '../base/dtype.js';
import { type DeviceBuffer, type DType, kernel, type Stream, type Thread } from '../index.js';
import { checkWhole } from './arguments.js';

type Summable = Exclude<DType, 'bool'>;
type Total<D extends Summable> = D extends FloatDType ? 'f64' : D extends 'u64' ? 'u64' : 'i64';
type Wide = Total<Summable>;

export interface FaultTolerantOptions {
  /** How many blocks share the data. */
  readonly blocks?: number;
  /** How long the merge waits for them. */
  readonly deadlineMs?: number;
  /** Blocks that end without reporting, to rehearse a failure. */
  readonly drop?: readonly number[];
}

export interface FaultTolerantResult<D extends Summable> {
  readonly total: DeviceBuffer<Total<D>>;
  /** For each block, 1 if the merge did its work again. */
  readonly recomputed: DeviceBuffer<'u8'>;
}

const BLOCK = 256;
const MOST_BLOCKS = 65_536;
const LONGEST_DEADLINE_MS = 10_000;
/** Ends the wait even if the clock stands still. */
const MOST_POLLS = 2 ** 28;
/** The CPU device can run more blocks at once than its number of processors suggests. */
const FEWEST_PARTS = 64;

function totalTypeOf<D extends Summable>(x: DeviceBuffer<D>): Total<D> {
  if (typeof x?.length !== 'number' || typeof x.dtype !== 'string' || (x.dtype as DType) === 'bool') {
    throw new TypeError('A sum takes a stream and then a buffer of numbers. Upload the data first.');
  }
  return (isFloat(x.dtype) ? 'f64' : x.dtype === 'u64' ? 'u64' : 'i64') as Total<D>;
}

/** The blocks that fill the device. */
function blocksFor({ device: { info } }: Stream): number {
  return Math.max(FEWEST_PARTS, info.processors * Math.ceil(info.threadsPerProcessor / BLOCK));
}

/** The whole block adds up `x` from `first` to `end`, each thread taking every `step`th element. */
function strideSum(t: Thread, x: ArrayLike<number>, first: number, end: number, step: number, wide: Wide): number {
  const mine = t.array(wide, 1);
  for (let i = t.index(first); i < end; i += step) mine[0] += x[i];
  return t.blockSum(mine[0]);
}

const cooperative = memoise((dtype: Summable, WIDE: Wide) =>
  kernel(
    { x: `${dtype}[]`, parts: `${WIDE}[]`, total: `${WIDE}[]` },
    ({ x, parts, total }, t, { strideSum, WIDE }) => {
      const part = strideSum(t, x, t.global.x, x.length, t.threads.x, WIDE);
      if (t.local.x === 0) parts[t.block.x] = part;
      t.gridBarrier();
      if (t.block.x === 0) {
        const sum = strideSum(t, parts, t.local.x, t.blocks.x, t.blockSize.x, WIDE);
        if (t.local.x === 0) total[0] = sum;
      }
    },
    {
      name: 'cooperativeSum',
      writes: ['parts', 'total'],
      helpers: { strideSum },
      constants: { WIDE },
      maxThreads: BLOCK,
    },
  ),
);

/** A buffer of one element: the sum of `x`, in 64 bits. By default it uses as many blocks as the device holds. */
export function cooperativeSum<D extends Summable>(
  stream: Stream,
  x: DeviceBuffer<D>,
  { blocks }: { readonly blocks?: number } = {},
): DeviceBuffer<Total<D>> {
  const wide = totalTypeOf(x);
  const parts = stream.zeros(
    wide,
    blocks === undefined ? blocksFor(stream) : checkWhole('blocks', blocks, 1, MOST_BLOCKS),
  );
  const total = stream.zeros(wide, 1);
  try {
    stream.launch(cooperative(x.dtype, wide), { blocks: blocks ?? 'resident', block: BLOCK }, {
      x,
      parts,
      total,
    } as never);
    return total;
  } finally {
    parts.free();
  }
}

const faultTolerant = memoise((dtype: Summable, WIDE: Wide) =>
  kernel(
    {
      x: `${dtype}[]`,
      share: 'i64',
      merger: 'i32',
      waitNs: 'i64',
      dropped: 'u8[]',
      done: 'u32[]',
      parts: `${WIDE}[]`,
      accepted: `${WIDE}[]`,
      recomputed: 'u8[]',
      total: `${WIDE}[]`,
    },
    ({ x, share, merger, waitNs, dropped, done, parts, accepted, recomputed, total }, t, env) => {
      const { strideSum, WIDE, MOST_POLLS } = env;
      const me = t.local.x;
      const step = t.blockSize.x;
      if (t.block.x !== merger) {
        const mine = t.block.x < merger ? t.block.x : t.block.x - 1;
        if (dropped[mine] !== 0) return;
        const part = strideSum(t, x, mine * share + me, Math.min((mine + 1) * share, x.length), step, WIDE);
        if (me === 0) {
          t.atomicStore(parts, mine, part);
          t.fence();
          t.atomicStore(done, mine, 1);
        }
        return;
      }

      // Each block's result is accepted or rejected once, in arrays that only the merge writes, so a late block changes
      // nothing.
      const deadline = t.blockMax(t.clock()) + waitNs;
      for (let block = me; block < done.length; block += step) {
        let arrived = t.atomicLoad(done, block);
        for (let polls = 0; arrived === 0 && polls < MOST_POLLS && t.clock() < deadline; polls++) {
          arrived = t.atomicLoad(done, block);
        }
        t.fence();
        if (arrived === 0) recomputed[block] = 1;
        else accepted[block] = t.atomicLoad(parts, block);
      }
      t.barrier();
      for (let block = 0; block < done.length; block++) {
        if (recomputed[block] !== 0) {
          // The same order of additions as the block's own, so floats come out the same.
          const part = strideSum(t, x, block * share + me, Math.min((block + 1) * share, x.length), step, WIDE);
          if (me === 0) accepted[block] = part;
        }
      }
      t.barrier();
      const sum = strideSum(t, accepted, me, accepted.length, step, WIDE);
      if (me === 0) total[0] = sum;
    },
    {
      name: 'faultTolerantSum',
      writes: ['done', 'parts', 'accepted', 'recomputed', 'total'],
      helpers: { strideSum },
      constants: { WIDE, MOST_POLLS },
      maxThreads: BLOCK,
    },
  ),
);

/** @internal `merger` is the merging block's place in the launch. Blocks after it may start only once it has ended. */
export function sumWithMerger<D extends Summable>(
  stream: Stream,
  x: DeviceBuffer<D>,
  { blocks = blocksFor(stream), deadlineMs = 10, drop = [] }: FaultTolerantOptions,
  merger: number = blocks,
): FaultTolerantResult<D> {
  const wide = totalTypeOf(x);
  checkWhole('blocks', blocks, 1, MOST_BLOCKS);
  if (typeof deadlineMs !== 'number' || !(deadlineMs >= 0 && deadlineMs <= LONGEST_DEADLINE_MS)) {
    throw new RangeError(`deadlineMs must be from 0 to ${LONGEST_DEADLINE_MS}, but is ${String(deadlineMs)}.`);
  }
  const mask = new Uint8Array(blocks);
  for (const block of drop) mask[checkWhole('A block in drop', block, 0, blocks - 1)] = 1;
  const scratch = {
    dropped: stream.upload(mask),
    done: stream.zeros('u32', blocks),
    parts: stream.zeros(wide, blocks),
    accepted: stream.zeros(wide, blocks),
  };
  const result = { total: stream.zeros(wide, 1), recomputed: stream.zeros('u8', blocks) };
  const scalars = { share: Math.ceil(x.length / blocks), merger, waitNs: Math.round(deadlineMs * 1e6) };
  try {
    const args = { x, ...scalars, ...scratch, ...result };
    stream.launch(faultTolerant(x.dtype, wide), { blocks: blocks + 1, block: BLOCK }, args as never);
    return result;
  } finally {
    for (const buffer of Object.values(scratch)) buffer.free();
  }
}

/** The sum of `x`, in 64 bits. A last block merges the others' parts, and redoes those that miss the deadline. */
export function faultTolerantSum<D extends Summable>(
  stream: Stream,
  x: DeviceBuffer<D>,
  options: FaultTolerantOptions = {},
): FaultTolerantResult<D> {
  return sumWithMerger(stream, x, options);
}
