// Cuts a pass of attention into jobs for the pool. The cuts depend on the call alone, so any number of threads gives the
// same bits.

import { DTYPES } from '../../../base/dtype.js';
import type { Attention, ExtendedAttention } from '../../../command/library-calls.js';
import { GROUP_BYTES, wideBytesOf } from '../matmul/layout.js';
import type { Job } from '../pool/pool.js';
import { HALF_FORMATS } from '../wasm/floats.js';
import { LAYOUT_FIELDS, layoutOf } from './layout.js';

export enum Stage {
  Forward,
  /** Joins the outputs of the splits of the keys. */
  Merge,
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
  ...['stage', 'items', 'itemsPerChunk', 'workspace', 'firstKey', 'endKey'],
  ...['bytes', 'wideBytes', 'pairs', 'kvHeads', 'group', 'queries', 'keys', 'visibleKeys', 'size', 'valueSize'],
  ...['scale', 'softCap', 'offset', 'window', 'page', 'tableRow', 'maskKind', 'maskBytes', 'keepsScores'],
  ...['thin', 'splits', 'partPitch', 'heapEnd'],
  ...LAYOUT_FIELDS,
] as const;
const ARRAYS = ['q', 'k', 'v', 'out', 'grad', 'dq', 'dk', 'dv', 'mask', 'statistics', 'table', 'dScores'] as const;

type Name = (typeof ARRAYS)[number];
type Fields = Record<(typeof FIELDS)[number], number>;
/** An array of [rows, heads, positions, size]: its address, and its strides in bytes. */
export type Strided = Readonly<Record<'at' | 'row' | 'head' | 'step', number>>;
export type Plan = Readonly<Fields & Record<Name, Strided>>;

/** Up to this many queries in a pair, keys and values are read where they lie. */
const MOST_THIN_QUERIES = 8;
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
/** Further than any query sees. */
const FAR = 2 ** 40;

/** The names of the call's arrays, in the order of its accesses. */
export function arraysOf({ pass, mask, extended }: Attention): Record<'operands' | 'results', Name[]> {
  const operands: Name[] = pass === 'forward' ? ['q', 'k', 'v'] : ['q', 'k', 'v', 'out', 'statistics', 'grad'];
  if (mask) operands.push('mask');
  if (extended?.ragged) operands.push('table');
  if (extended?.keepsScores) operands.push('dScores');
  return { operands, results: pass === 'forward' ? ['out', 'statistics'] : ['dq', 'dk', 'dv'] };
}

function maskKindOf({ dtype, mask }: Attention): MaskKind {
  if (mask === undefined) return MaskKind.None;
  return mask.dtype === 'bool' ? MaskKind.Bools : mask.dtype === dtype ? MaskKind.Stored : MaskKind.Wide;
}

/** Four numbers for each of `ARRAYS`. */
function packArrays(call: Attention, addresses: readonly number[]): number[] {
  const { operands, results } = arraysOf(call);
  const names = [...operands, ...results];
  return ARRAYS.flatMap((name, i) => {
    const [strides = [0, 0, 0], dtype = call.dtype] =
      name === 'mask' ? [call.mask?.strides, call.mask?.dtype] : [call.strides[i]];
    return [addresses[names.indexOf(name)] ?? 0, ...strides.map((stride) => stride * DTYPES[dtype].bytes)];
  });
}

interface Jobs {
  /** The pitch of the left operands, for which the kernels must have been written. */
  readonly pitch: number;
  readonly workspaceBytes: number;
  jobs(workspace: number): Generator<Omit<Job, 'program'>>;
}

export function planAttention(call: Attention, addresses: readonly number[]): Jobs {
  const { dtype, kvHeads, queries, keys, size, valueSize, scale, causal, mask } = call;
  const { visibleKeys, softCap, ragged, page, keepsScores } = call.extended as ExtendedAttention;
  const isGradient = call.pass === 'gradient';
  const [{ bytes }, wideBytes] = [DTYPES[dtype], wideBytesOf(dtype)];
  const layout = layoutOf(size, valueSize, wideBytes, isGradient);
  const [pairs, group] = [call.rows * kvHeads, call.heads / kvHeads];
  const each = group * queries;
  // Both passes must choose alike, since a last-bit difference in a large score changes its weight a lot.
  const thin =
    each <= Math.min(MOST_THIN_QUERIES, HALF_FORMATS[dtype]?.mostThinRows ?? MOST_THIN_QUERIES) &&
    ((size | valueSize) * wideBytes) % GROUP_BYTES === 0;

  const depth = isGradient ? 3 * size + 2 * valueSize : size + valueSize;
  const keyUs = depth * (each / MULTIPLY_ADDS_PER_US + bytes / BYTES_PER_US);
  const seen = Math.min(visibleKeys, (causal?.window ?? FAR) + queries);
  const costUs = pairs * seen * keyUs;
  const blocks = isGradient ? pairs : pairs * Math.ceil(each / layout.blockQueries);
  const mostSplits = Math.min(
    seen / (isGradient ? layout.blockKeys : LEAST_SPLIT_KEYS),
    costUs / blocks / LEAST_CHUNK_US,
  );
  const splits = Math.max(1, Math.floor(Math.min(WANTED_ITEMS / blocks, mostSplits)));
  // A part is a query's sums, and then one more group for its statistics.
  const partPitch = (Math.ceil(((isGradient ? size : valueSize) * wideBytes) / GROUP_BYTES) + 1) * GROUP_BYTES;
  const workspaceBytes = isGradient || splits > 1 ? splits * pairs * each * partPitch : 0;

  const arrays = packArrays(call, addresses);
  const tableRow = ragged ? 2 + (page && keys / page) : 0;
  function* jobs(workspace: number): Generator<Omit<Job, 'program'>> {
    const at = (name: Name): number => arrays[4 * ARRAYS.indexOf(name)];
    const heapEnd = Math.max(
      workspace + workspaceBytes,
      at('statistics') + 2 * pairs * each * wideBytes,
      at('table') + 4 * call.rows * tableRow,
    );
    const jobOf = (stage: Stage, items: number, us: number, firstKey = 0, endKey = keys): Omit<Job, 'program'> => {
      const itemsPerChunk = Math.ceil((LEAST_CHUNK_US * items) / us);
      // biome-ignore format: the fields read best in groups
      const fields: Fields = {
        stage, items, itemsPerChunk, workspace, firstKey, endKey,
        bytes, wideBytes, pairs, kvHeads, group, queries, keys, visibleKeys, size, valueSize,
        scale, softCap, offset: causal?.offset ?? FAR, window: causal?.window ?? 2 * FAR, page, tableRow,
        maskKind: maskKindOf(call), maskBytes: mask ? DTYPES[mask.dtype].bytes : 0, keepsScores: Number(keepsScores),
        thin: Number(thin), splits, partPitch, heapEnd,
        ...layout,
      };
      const args = FIELDS.map((name) => fields[name]).concat(arrays);
      return { args, chunks: Math.ceil(items / itemsPerChunk), costUs: us };
    };
    if (isGradient) {
      const step = splits * layout.blockKeys * Math.ceil(LONGEST_CHUNK_US / (layout.blockKeys * keyUs));
      for (let first = 0; first < keys; first += step) {
        const end = Math.min(keys, first + step);
        yield jobOf(Stage.Gradient, pairs * splits, pairs * (end - first) * keyUs, first, end);
      }
    } else yield jobOf(Stage.Forward, blocks * splits, costUs);
    if (workspaceBytes === 0) return;
    const items = pairs * Math.ceil(each / layout.blockQueries);
    yield jobOf(isGradient ? Stage.Gather : Stage.Merge, items, workspaceBytes / BYTES_PER_US);
  }
  return { pitch: layout.pitch, workspaceBytes, jobs };
}

/** Reads back a job's arguments. */
export function planFrom(args: ArrayLike<number>): Plan {
  const fields = FIELDS.map((name, i) => [name, args[i]]);
  const arrays = ARRAYS.map((name, i) => {
    const first = FIELDS.length + 4 * i;
    return [name, { at: args[first], row: args[first + 1], head: args[first + 2], step: args[first + 3] }];
  });
  return Object.fromEntries([...fields, ...arrays]) as Plan;
}
