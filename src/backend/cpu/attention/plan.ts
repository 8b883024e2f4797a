// Cuts a pass of attention into jobs for the pool. The cuts depend on the call alone, so any number of threads gives the
// same bits.

import { memoiseWeakly } from '../../../base/containers/memoise.js';
import { DTYPES } from '../../../base/dtype.js';
import type { Attention, ExtendedAttention } from '../../../command/library-calls.js';
import { GROUP_BYTES, wideBytesOf } from '../matmul/layout.js';
import type { Job } from '../pool/pool.js';
import { HALF_FORMATS } from '../wasm/floats.js';
import { LAYOUT_FIELDS, layoutOf, THIN_QUERIES } from './layout.js';

export enum Stage {
  Forward,
  /** Joins the outputs of the splits of the keys. */
  Merge,
  /** Zeroes the scores' gradient, of which the next stage writes only the entries that a query sees. */
  Clear,
  Gradient,
  /** Adds up the splits' gradients of the queries. */
  Gather,
}

export enum MaskKind {
  None,
  Bools,
  Stored,
  Wide,
}

/**
 * A pair is a row and one of its key heads. Its queries are those of all the heads that share that key head, a head after
 * another. `splits` items share its keys, and each has `partPitch` bytes of the workspace for each query.
 */
const FIELDS = [
  ...['stage', 'items', 'itemsPerChunk', 'firstKey', 'endKey'],
  ...['bytes', 'wideBytes', 'pairs', 'kvHeads', 'group', 'queries', 'keys', 'visibleKeys', 'size', 'valueSize'],
  ...['scale', 'softCap', 'offset', 'window', 'page', 'tableRow', 'maskKind', 'maskBytes', 'keepsScores'],
  ...['thin', 'splits', 'partPitch'],
  ...LAYOUT_FIELDS,
] as const;
/** The first eight are in the order of the call's strides. */
const STRIDED = ['q', 'k', 'v', 'out', 'grad', 'dq', 'dk', 'dv', 'mask'] as const;
const DENSE = ['statistics', 'table', 'dScores', 'workspace'] as const;
const ARRAYS = [...STRIDED, ...DENSE];

type Name = (typeof ARRAYS)[number];
type Fields = Record<(typeof FIELDS)[number], number>;
/** An array of [rows, heads, positions, size]: its address, and its strides in bytes. */
export type Strided = Readonly<Record<'at' | 'row' | 'head' | 'step', number>>;
/** A dense array is its address alone. */
export type Plan = Readonly<
  Fields & Record<(typeof STRIDED)[number], Strided> & Record<(typeof DENSE)[number], number>
>;

interface Schedule {
  /** The names of the call's arrays, in the order of its accesses, and how many of them are operands. */
  readonly names: readonly Name[];
  readonly operands: number;
  /** The pitch of the left operands, for which the kernels must have been written. */
  readonly pitch: number;
  readonly workspaceBytes: number;
  /** They run in turn, each with `addressesOf` after its arguments. */
  readonly jobs: readonly Omit<Job, 'program'>[];
}

/** Keys are split among items until there are about this many, which is enough for the threads of most machines. */
const WANTED_ITEMS = 16;
/** Rough rates of one thread. */
const MULTIPLY_ADDS_PER_US = 16_000;
const BYTES_PER_US = 8000;
/** Less than this is not worth handing to another thread. */
const LEAST_CHUNK_US = 25;
const LEAST_SPLIT_KEYS = 256;
/** Other streams wait while the device thread is in a chunk. */
const LONGEST_CHUNK_US = 10_000;

function arraysOf({ pass, mask, extended }: Attention): Pick<Schedule, 'names' | 'operands'> {
  const operands: Name[] = pass === 'forward' ? ['q', 'k', 'v'] : ['q', 'k', 'v', 'out', 'statistics', 'grad'];
  const results: Name[] = pass === 'forward' ? ['out', 'statistics'] : ['dq', 'dk', 'dv'];
  if (mask) operands.push('mask');
  if (extended?.ragged) operands.push('table');
  if (extended?.keepsScores) results.push('dScores');
  return { names: [...operands, ...results], operands: operands.length };
}

function maskKindOf({ dtype, mask }: Attention): MaskKind {
  if (mask === undefined) return MaskKind.None;
  return mask.dtype === 'bool' ? MaskKind.Bools : mask.dtype === dtype ? MaskKind.Stored : MaskKind.Wide;
}

/** Three for each of `STRIDED`, in bytes. */
function stridesOf(call: Attention): number[] {
  return STRIDED.flatMap((name, i) => {
    const [strides = [0, 0, 0], dtype = call.dtype] =
      name === 'mask' ? [call.mask?.strides, call.mask?.dtype] : [call.strides[i]];
    return strides.map((stride) => stride * DTYPES[dtype].bytes);
  });
}

export const scheduleOf: (call: Attention) => Schedule = memoiseWeakly((call: Attention): Schedule => {
  const { dtype, kvHeads, queries, keys, size, valueSize, scale, causal, mask } = call;
  const { visibleKeys, softCap, ragged, page, keepsScores } = call.extended as ExtendedAttention;
  const isGradient = call.pass === 'gradient';
  const [{ bytes }, wideBytes] = [DTYPES[dtype], wideBytesOf(dtype)];
  const [pairs, group] = [call.rows * kvHeads, call.heads / kvHeads];
  const each = group * queries;
  // Both passes must choose alike, since a last-bit difference in a large score changes its weight a lot.
  const thin = each <= Math.min(THIN_QUERIES, HALF_FORMATS[dtype]?.mostThinRows ?? THIN_QUERIES);
  const layout = layoutOf(size, valueSize, wideBytes, isGradient, thin);
  // Without limits, these reach past both ends of the keys.
  const { offset = 2 * (keys + queries), window = offset + 2 * (keys + queries) } = causal ?? {};

  const depth = isGradient ? 3 * size + 2 * valueSize : size + valueSize;
  const keyUs = depth * (each / MULTIPLY_ADDS_PER_US + bytes / BYTES_PER_US);
  const seen = Math.min(visibleKeys, window + queries);
  const costUs = pairs * seen * keyUs;
  const blocks = Math.ceil(each / layout.blockQueries);
  const unsplit = isGradient ? pairs : pairs * blocks;
  const leastKeys = isGradient ? layout.blockKeys : LEAST_SPLIT_KEYS;
  const mostSplits = Math.min(WANTED_ITEMS / unsplit, seen / leastKeys, costUs / unsplit / LEAST_CHUNK_US);
  const splits = Math.max(1, Math.floor(mostSplits));
  // A part is a query's sums, and then one more group for its statistics.
  const partPitch = (Math.ceil(((isGradient ? size : valueSize) * wideBytes) / GROUP_BYTES) + 1) * GROUP_BYTES;
  const workspaceBytes = isGradient || splits > 1 ? splits * pairs * each * partPitch : 0;

  const strides = stridesOf(call);
  const jobs: Omit<Job, 'program'>[] = [];
  const add = (stage: Stage, items: number, us: number, firstKey: number = 0, endKey: number = keys): void => {
    const itemsPerChunk = Math.ceil((LEAST_CHUNK_US * items) / us);
    // biome-ignore format: the fields read best in groups
    const fields: Fields = {
      stage, items, itemsPerChunk, firstKey, endKey,
      bytes, wideBytes, pairs, kvHeads, group, queries, keys, visibleKeys, size, valueSize,
      scale, softCap, offset, window,
      page, tableRow: ragged ? 2 + (page && keys / page) : 0,
      maskKind: maskKindOf(call), maskBytes: mask ? DTYPES[mask.dtype].bytes : 0, keepsScores: Number(keepsScores),
      thin: Number(thin), splits, partPitch,
      ...layout,
    };
    const args = FIELDS.map((name) => fields[name]).concat(strides);
    jobs.push({ args, chunks: Math.ceil(items / itemsPerChunk), costUs: us });
  };
  if (keepsScores) add(Stage.Clear, pairs * blocks, (pairs * each * visibleKeys * wideBytes) / BYTES_PER_US);
  if (isGradient) {
    const step = splits * layout.blockKeys * Math.ceil(LONGEST_CHUNK_US / (layout.blockKeys * keyUs));
    for (let first = 0; first < keys; first += step) {
      const end = Math.min(keys, first + step);
      add(Stage.Gradient, pairs * splits, pairs * (end - first) * keyUs, first, end);
    }
  } else add(Stage.Forward, unsplit * splits, costUs);
  if (workspaceBytes > 0) add(isGradient ? Stage.Gather : Stage.Merge, pairs * blocks, workspaceBytes / BYTES_PER_US);
  return { ...arraysOf(call), pitch: layout.pitch, workspaceBytes, jobs };
});

/** One for each of `ARRAYS`. `given` are those of the command's accesses. */
export function addressesOf({ names }: Schedule, given: readonly number[], workspace: number): number[] {
  return ARRAYS.map((name) =>
    name === 'workspace' ? workspace : names.includes(name) ? given[names.indexOf(name)] : 0,
  );
}

/** V8 is slow to add fifty fields to an object, and quick to copy one that has them. */
const BLANK: object = JSON.parse(
  JSON.stringify(Object.fromEntries([...FIELDS, ...ARRAYS].map((name) => [name, null]))),
);

/** Arguments arrive as doubles, and V8 keeps them so unless they are converted. */
const small = (value: number): number => (value === (value | 0) ? value | 0 : value);

/** Reads back a job's arguments. */
export function planFrom(args: ArrayLike<number>): Plan {
  const plan: Record<string, number | Strided> = { ...BLANK };
  for (let i = 0; i < FIELDS.length; i++) plan[FIELDS[i]] = small(args[i]);
  for (let i = 0, first = FIELDS.length; i < ARRAYS.length; i++, first += 3) {
    const at = small(args[FIELDS.length + 3 * STRIDED.length + i]);
    if (i >= STRIDED.length) plan[ARRAYS[i]] = at;
    else plan[ARRAYS[i]] = { at, row: small(args[first]), head: small(args[first + 1]), step: small(args[first + 2]) };
  }
  return plan as Plan;
}
