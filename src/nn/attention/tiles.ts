// What the tiled kernels of attention share: their views and loads, and the order of their work.

import { memoise } from '../../base/containers/memoise.js';
import { DTYPES } from '../../base/dtype.js';
import { divisor } from '../../base/numbers.js';
import type { Kernel, Thread, View } from '../../index.js';
import { type Arguments, constantsOf, type Form, HELPERS, type Numbers, type Problem } from './problem.js';
import { type Tile, widthOf } from './tiling.js';

/** Keys and values of up to this many bytes stay in the cache, in whatever order they are read. */
const CACHED_BYTES = 24 << 20;

/** How many blocks to launch, and the arguments by which `workOf` deals the tiles of `heads` heads among them. */
export function dealOf(
  { form, sizes, stream }: Problem,
  { WARPS }: Tile,
  heads: number,
  tiles: number,
): [blocks: number, deal: Partial<Deal>[]] {
  const { processors, arch = 0 } = stream.device.info;
  const headBytes = Math.max(sizes.keys, sizes.queries) * (form.SIZE + form.VALUE_SIZE) * DTYPES[form.TYPE].bytes;
  // A wide head's stages of keys fill a processor's shared memory, and decoding gains nothing from a second wave.
  const isAlone = WARPS > 4 || (form.FOLDED && form.SIZE > 64);
  const resident = processors * (arch < 80 ? 4 : isAlone ? 1 : 2);
  const isCached = (heads * headBytes) / sizes.group <= CACHED_BYTES || heads * tiles <= 2 * resident;
  const even = form.MASK_BY_QUERY && sizes.maskHead === 0 ? Order.ByRow : Order.ByHead;
  const order =
    !form.LIMITS_AFTER || form.LIMITS_BEFORE || form.FOLDED ? even : isCached ? Order.LongestFirst : Order.InPairs;
  const divisors = divisorsOf(order === Order.LongestFirst ? heads : tiles, heads / sizes.rows || 1, sizes.group);
  return [Math.min(heads * tiles, resident), [divisors, { pairs: heads, tiles, order }]];
}

const divisorsOf = memoise((line: number, perRow: number, group: number) =>
  Object.assign(divisor('line', line), divisor('perRow', perRow), divisor('group', group)),
);

/**
 * Causal tiles differ in length. Blocks get even shares of them by taking all heads' longest first, in one direction
 * and then in the other; or, to stay within few heads at a time, by each taking a long one and a short one.
 */
enum Order {
  ByHead = 0,
  LongestFirst = 1,
  InPairs = 2,
  /** A row's heads take each tile together, and so share its part of a mask. */
  ByRow = 3,
}

/** Works are dealt in lines of `line`, and each row has `perRow` heads. The rest divide by those, and by the group. */
export type Deal = Readonly<
  Record<'pairs' | 'tiles' | 'order' | `${'line' | 'perRow' | 'group'}${'' | 'Magic' | 'Shift'}`, number>
>;

export const DEAL_SCHEMA: Kernel['schema'] = {
  ...Object.fromEntries(
    ['pairs', 'tiles', 'order', 'line', 'perRow', 'lineShift', 'perRowShift', 'groupShift'].map((it) => [it, 'i32']),
  ),
  ...Object.fromEntries(['lineMagic', 'perRowMagic', 'groupMagic'].map((it) => [it, 'u32'])),
};

/** The number of a block's work in this turn. It is past the last when the block has finished. */
function workOf(a: Deal, t: Thread, turn: number): number {
  const [block, blocks] = [t.i32(t.block.x), t.i32(t.blocks.x)];
  if (a.order === 2) return 2 * ((turn >> 1) * blocks + block) + (turn & 1);
  return turn * blocks + (turn & 1 ? blocks - 1 - block : block);
}

function quotient(t: Thread, value: number, magic: number, shift: number): number {
  return t.i32(t.mulHi(t.u32(value) << 1, magic) >>> shift);
}

/** `pair` is the row and the head as one number, `own` is the key head of a query head, and `tile` counts from the longest. */
function placeOf(a: Deal, t: Thread, c: Fixed, work: number): Record<'pair' | 'row' | 'head' | 'own' | 'tile', number> {
  const spot = a.order === 3 ? c.quotient(t, work, a.perRowMagic, a.perRowShift) : work;
  const line = c.quotient(t, spot, a.lineMagic, a.lineShift);
  const place = spot - line * a.line;
  const pair = a.order === 3 ? (line - spot) * a.perRow + work : a.order === 1 ? place : line;
  const zigzag = place & 1 ? a.tiles - 1 - (place >> 1) : place >> 1;
  const row = c.quotient(t, pair, a.perRowMagic, a.perRowShift);
  const head = pair - row * a.perRow;
  const own = c.quotient(t, head, a.groupMagic, a.groupShift);
  return { pair, row, head, own, tile: a.order === 1 ? line : a.order === 2 ? zigzag : place };
}

function viewOf(t: Thread, array: Numbers, shape: readonly number[], strides: readonly number[]): View {
  return t.view(array, shape, { strides: [strides[0], strides[1], strides[2], 1] });
}

function queriesView(a: Arguments, t: Thread, c: Fixed): View {
  return c.viewOf(t, a.q, [a.rows, a.heads, a.queries, c.SIZE], [a.qRow, a.qHead, a.qStep]);
}

/** For the output, or its gradient. */
function outputView(a: Arguments, t: Thread, c: Fixed, array: Numbers): View {
  return c.viewOf(t, array, [a.rows, a.heads, a.queries, c.VALUE_SIZE], [a.outRow, a.outHead, a.outStep]);
}

function maskView(a: Arguments, t: Thread, c: Fixed): View {
  const shape = [a.rows, a.heads, c.MASK_BY_QUERY ? a.queries : 1, a.maskKeys];
  return c.viewOf(t, a.mask, shape, [a.maskRow, a.maskHead, a.maskStep]);
}

/** The latest position among a tile's queries, of which the last is `last`. A folded tile has all of a row's positions. */
function latestOf(c: Fixed, offset: number, last: number): number {
  return offset + (c.FOLDED ? c.POSITIONS - 1 : last);
}

/** The keys of a row up to the last that any query sees. Later ones may be the unused part of a cache, and are never read. */
function seenOf(a: Arguments, c: Fixed, keys: number, offset: number): number {
  return Math.max(0, c.endOf(a, c, keys, c.latestOf(c, offset, a.queries - 1)));
}

function keysView(a: Arguments, t: Thread, c: Fixed, isValue: boolean): View {
  const heads = Math.trunc(a.heads / a.group);
  const length = c.PAGE > 0 ? c.PAGE : c.RAGGED ? a.maskKeys : c.seenOf(a, c, a.keys, a.offset);
  return isValue
    ? c.viewOf(t, a.v, [a.keyRows, heads, length, c.VALUE_SIZE], [a.vRow, a.vHead, a.vStep])
    : c.viewOf(t, a.k, [a.keyRows, heads, length, c.SIZE], [a.kRow, a.kHead, a.kStep]);
}

/** A tile of `count` keys or values of the key head `own`, from key `from`, with zeros from `keys` on. */
function loadKeys(
  a: Arguments,
  t: Thread,
  c: Fixed,
  view: View,
  isValue: boolean,
  row: number,
  own: number,
  from: number,
  keys: number,
  count: number,
  stages: number,
): number {
  const shape = [count, isValue ? c.DV : c.D];
  const size = isValue ? c.VALUE_SIZE : c.SIZE;
  const inPage = c.PAGE > 0 ? from % c.PAGE : from;
  return c.PAGE % count !== 0
    ? t.gatherTile(
        isValue ? a.v : a.k,
        shape,
        (j, column) => (from + j < keys && column < size ? c.keyAt(a, t, c, isValue, row, own, from + j) + column : -1),
        { run: c.RUN, stages },
      )
    : c.RAGGED
      ? t.loadTile(view, [c.keyRowOf(a, t, c, row, from), own, inPage, 0], shape, {
          stages,
          rows: keys - from + inPage,
        })
      : t.loadTile(view, [row, own, from, 0], shape, { stages });
}

/** The mask's entries for these queries and keys. */
function loadMask(
  t: Thread,
  c: Fixed,
  view: View,
  row: number,
  head: number,
  top: number,
  left: number,
  rows: number,
  columns: number,
): number {
  const shape = [c.MASK_BY_QUERY ? rows : 1, columns];
  return t.loadTile(view, [row, head, c.MASK_BY_QUERY ? top : 0, left], shape, { stages: 2 });
}

/** The factor that turns a difference of scores into a power of two. `RAW` scores are not yet scaled. */
function gainOf(a: Arguments, c: { RAW: boolean }): number {
  return c.RAW ? a.scale * Math.LOG2E : Math.LOG2E;
}

/** The tanh of a soft cap, for the product of a query and a key. */
function squashed(a: Arguments, t: Thread, c: Fixed, dot: number): number {
  if (c.TYPE === 'f32') return Math.tanh(dot * (a.scale / a.cap));
  return 1 - 2 * t.rsqrt(1 + t.fastExp2(dot * ((2 * Math.LOG2E * a.scale) / a.cap))) ** 2;
}

export const TILE_HELPERS = {
  ...HELPERS,
  workOf,
  quotient,
  placeOf,
  viewOf,
  latestOf,
  queriesView,
  outputView,
  maskView,
  seenOf,
  keysView,
  loadKeys,
  loadMask,
  gainOf,
  squashed,
};

type Own = Tile & Record<'D' | 'DV' | 'RUN', number> & Record<'RAW' | 'RAGGED', boolean>;

export interface Fixed extends Own, ReturnType<typeof constantsOf>, Omit<typeof HELPERS, never> {
  workOf: typeof workOf;
  quotient: typeof quotient;
  placeOf: typeof placeOf;
  viewOf: typeof viewOf;
  queriesView: typeof queriesView;
  outputView: typeof outputView;
  maskView: typeof maskView;
  latestOf: typeof latestOf;
  seenOf: typeof seenOf;
  keysView: typeof keysView;
  loadKeys: typeof loadKeys;
  loadMask: typeof loadMask;
  gainOf: typeof gainOf;
  squashed: typeof squashed;
}

export function tileConstants(form: Form, tile: Tile): Own & ReturnType<typeof constantsOf> {
  const RAW = form.RISING && !form.CAPPED && (form.mask ?? 'bool') === 'bool';
  const widths = {
    D: widthOf(form.SIZE),
    DV: widthOf(form.VALUE_SIZE),
    RUN: Math.min(64, (form.SIZE | form.VALUE_SIZE) & -(form.SIZE | form.VALUE_SIZE)),
  };
  const RAGGED = form.lengths !== undefined || (form.offsets !== undefined && form.LIMITS_AFTER);
  return { ...constantsOf(form), ...tile, ...widths, RAW, RAGGED };
}
