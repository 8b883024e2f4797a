// WebAssembly that moves blocks of a matrix to and from scratch memory, by tables of where its rows and columns lie.

import { DTYPES, type DType } from '../../../base/dtype.js';
import { GROUP_BYTES } from '../matmul/layout.js';
import type { Code, Procedure } from '../wasm/encoding.js';
import { elementsOf, ZERO } from '../wasm/floats.js';
import { i32, i32x4, v128 } from '../wasm/instructions.js';
import { advance, type Declare, either, type Local, procedure, repeat, set, times, when } from '../wasm/procedure.js';

// A table is three lists of i32: byte offsets, y coordinates and x coordinates. An element's values are the sums of its
// row's and its column's entries. Columns are handled in groups, and a group that is contiguous in memory is moved as
// vectors.

const LIST_BYTES = 2048;
const [Y, X] = [LIST_BYTES, 2 * LIST_BYTES];
export const TABLE_BYTES = 3 * LIST_BYTES;

/** Writes evenly spaced entries. */
function tabulate(): Procedure {
  return procedure('tabulate', ['to', 'count', 'offset', 'y', 'x', 'offsetStep', 'yStep', 'xStep'], (p, local) =>
    repeat(local, p.count, [
      [p.offset, p.y, p.x].map((value, list) => i32.store(p.to, value, list * LIST_BYTES)),
      advance(p.offset, p.offsetStep),
      advance(p.y, p.yStep),
      advance(p.x, p.xStep),
      advance(p.to, 4),
    ]),
  );
}

const BLOCK_PARAMS = ['array', 'rowTable', 'rows', 'columnTable', 'columns', 'block', 'pitch', 'groupStep'] as const;

interface Cursor {
  /** The row's entry, and the group's place in the block. */
  readonly row: Local;
  readonly at: Local;
  /** Not zero if the group is whole and its elements are neighbours. */
  readonly adjacent: Code;
  /** Runs a statement for each element, with its column's entry and its place in the block. */
  each(body: (column: Local, place: Local) => Code): Code;
}

function forGroups(
  dtype: DType,
  p: Record<(typeof BLOCK_PARAMS)[number], Local>,
  local: Declare,
  body: (cursor: Cursor) => Code,
): Code {
  const { bytes } = DTYPES[dtype];
  const wideBytes = Math.max(4, bytes);
  const size = GROUP_BYTES / wideBytes;
  const [row, at, width, adjacent, column, place] = times(6, () => local('i32'));
  const follows = (i: number): Code =>
    i32.eq(i32.load(p.columnTable, 4 * i), i32.add(i32.load(p.columnTable), i * bytes));
  const each: Cursor['each'] = (statement) => [
    set(column, p.columnTable),
    set(place, at),
    repeat(local, width, [statement(column, place), advance(column, 4), advance(place, wideBytes)]),
  ];
  return repeat(local, i32.shrU(i32.add(p.columns, size - 1), Math.log2(size)), [
    either(i32.ltU(p.columns, size), set(width, p.columns), set(width, size)),
    set(
      adjacent,
      times(size, follows).reduce((all, one) => i32.and(all, one), i32.eq(width, size)),
    ),
    set(row, p.rowTable),
    set(at, p.block),
    repeat(local, p.rows, [body({ row, at, adjacent, each }), advance(row, 4), advance(at, p.pitch)]),
    advance(p.columnTable, 4 * size),
    advance(p.columns, -size),
    advance(p.block, p.groupStep),
  ]);
}

/**
 * A contiguous group is loaded whole, and its padding is then masked to zero. A group that starts at or past `limit`
 * would leave the array, so it is loaded element by element.
 */
function gather(dtype: DType): Procedure {
  return procedure('gather', [...BLOCK_PARAMS, 'height', 'width', 'limit'], (p, local) => {
    const { wide, loadGroup, loadOne } = elementsOf(dtype, local);
    const offset = local('i32');
    const [value, ...group] = times(3, () => local('v128'));
    return forGroups(dtype, p, local, ({ row, at, adjacent, each }) => {
      const sum = (column: Local, list: number): Code => i32.add(i32.load(row, list), i32.load(column, list));
      const within = (list: number, bound: Local, skip: number): Code =>
        i32x4.ltU(i32x4.add(v128.load(p.columnTable, list + skip), v128.load32Splat(row, list)), i32x4.splat(bound));
      const four = (skip: number): Code => v128.and(within(Y, p.height, skip), within(X, p.width, skip));
      const mask = (half: number): Code =>
        wide.lanes === 4 ? four(16 * half) : v128.shuffle(four(8 * half), ZERO, [0, 0, 1, 1]);
      return [
        set(offset, sum(p.columnTable, 0)),
        either(
          i32.and(adjacent, i32.ltU(offset, p.limit)),
          [
            loadGroup(group, i32.add(p.array, offset)),
            group.map((vector, half) => v128.store(at, v128.and(vector, mask(half)), 16 * half)),
          ],
          each((column, place) => [
            set(value, ZERO),
            when(
              i32.and(i32.ltU(sum(column, Y), p.height), i32.ltU(sum(column, X), p.width)),
              loadOne(value, i32.add(p.array, sum(column, 0))),
            ),
            wide.storeOne(place, value),
          ]),
        ),
      ];
    });
  });
}

/** Rounds the sums to the result's type and stores them in a matrix that has no padding. */
function scatter(dtype: DType): Procedure {
  return procedure('scatter', BLOCK_PARAMS, (p, local) => {
    const { wide, storeGroup, storeOne } = elementsOf(dtype, local);
    return forGroups(dtype, p, local, ({ row, at, adjacent, each }) => {
      const address = (column: Local): Code => i32.add(p.array, i32.add(i32.load(row), i32.load(column)));
      return either(
        adjacent,
        storeGroup(address(p.columnTable), v128.load(at), v128.load(at, 16)),
        each((column, place) => storeOne(address(column), wide.loadOne(place))),
      );
    });
  });
}

export function gathers(dtype: DType): Procedure[] {
  return [tabulate(), gather(dtype), scatter(dtype)];
}
