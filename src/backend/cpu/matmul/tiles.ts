// WebAssembly for a matmul's inner loops, each of which keeps a small tile of sums in registers.

import { DTYPES, type DType } from '../../../base/dtype.js';
import type { Code, Procedure } from '../wasm/encoding.js';
import { type Arithmetic, elementsOf, foldLanes, ZERO } from '../wasm/floats.js';
import { i32, i32x4, v128 } from '../wasm/instructions.js';
import { advance, type Declare, type Local, procedure, repeat, set, times, walk } from '../wasm/procedure.js';
import { BLOCK_PITCH, DOT_COLUMNS, GROUP_BYTES, TILE_ROWS, wideBytesOf } from './layout.js';

// In all of them, `a` is the widened left operand, and the tile is added to the sums in scratch memory. `keep` masks
// the existing sums: it is zero for the first step along k, and all ones after that.

type Tile = readonly (readonly Local[])[];

function tileOf(local: Declare, rows: number, columns: number): Tile {
  return times(rows, () => times(columns, () => local('v128')));
}

const clear = (tile: Tile): Code => tile.flat().map((sum) => set(sum, ZERO));

/** Adds the outer product of a column of `a` and a group. */
function addOuter(wide: Arithmetic, tile: Tile, a: Local, pitch: number, group: readonly Local[], splat: Local): Code {
  return tile.map((sums, row) => [
    set(splat, wide.loadSplat(a, row * pitch)),
    sums.map((sum, half) => set(sum, wide.multiplyAdd(splat, group[half], sum))),
  ]);
}

function flush(wide: Arithmetic, tile: Tile, { sums, pitch, keep }: Record<'sums' | 'pitch' | 'keep', Local>): Code {
  return tile.map((vectors, row) => {
    const at = i32.add(sums, i32.mul(pitch, row));
    const kept = (half: number): Code => v128.and(v128.load(at, 16 * half), i32x4.splat(keep));
    return vectors.map((sum, half) => v128.store(at, wide.add(sum, kept(half)), 16 * half));
  });
}

/** The right operand of one tile: where it starts, how a group is loaded from it, and the bytes between its rows. */
interface Right {
  readonly start: Local;
  load(group: Local[], at: Local): Code;
  readonly rowStep: Local | number;
}

/**
 * Sums one tile from outer products, and writes it out. `pitch` is between the left operand's rows, and `step` between
 * its columns.
 */
function outerTile(
  wide: Arithmetic,
  local: Declare,
  p: Record<'a' | 'depth' | 'sums' | 'pitch' | 'keep', Local>,
  { rows, pitch, step = wide.bytes }: { rows: number; pitch: number; step?: number },
  right: Right,
): Code {
  const [a, b] = times(2, () => local('i32'));
  const [splat, ...group] = times(3, () => local('v128'));
  const tile = tileOf(local, rows, 2);
  return [
    clear(tile),
    set(a, p.a),
    set(b, right.start),
    walk(local, a, step, p.depth, [
      right.load(group, b),
      addOuter(wide, tile, a, pitch, group, splat),
      advance(b, right.rowStep),
    ]),
    flush(wide, tile, p),
  ];
}

const loadWide: Right['load'] = (group, at) => group.map((vector, half) => set(vector, v128.load(at, 16 * half)));

/** Computes `count` tiles, one below another, against one packed panel. */
function packed(dtype: DType, rows: number): Procedure {
  return procedure(`packed${rows}`, ['a', 'panel', 'depth', 'count', 'sums', 'pitch', 'keep'], (p, local) => {
    const { wide } = elementsOf(dtype, local);
    return repeat(local, p.count, [
      outerTile(wide, local, p, { rows, pitch: BLOCK_PITCH }, { start: p.panel, load: loadWide, rowStep: GROUP_BYTES }),
      advance(p.a, rows * BLOCK_PITCH),
      advance(p.sums, i32.mul(p.pitch, rows)),
    ]);
  });
}

/** Computes `down` × `groups` tiles from a widened right operand that is stored by rows. */
function grid(name: string, dtype: DType, left: { rows: number; pitch: number; step?: number }): Procedure {
  return procedure(name, ['a', 'b', 'rowStep', 'depth', 'down', 'groups', 'sums', 'pitch', 'keep'], (p, local) => {
    const { wide } = elementsOf(dtype, local);
    const [a, sums] = times(2, () => local('i32'));
    return repeat(local, p.groups, [
      set(a, p.a),
      set(sums, p.sums),
      repeat(local, p.down, [
        outerTile(wide, local, { ...p, a, sums }, left, { start: p.b, load: loadWide, rowStep: p.rowStep }),
        advance(a, left.rows * left.pitch),
        advance(sums, i32.mul(p.pitch, left.rows)),
      ]),
      advance(p.b, GROUP_BYTES),
      advance(p.sums, GROUP_BYTES),
    ]);
  });
}

/** Computes `count` tiles side by side, reading a few contiguous rows of the right operand in place. */
function sweep(dtype: DType, rows: number, pitch: number): Procedure {
  return procedure(`sweep${rows}`, ['a', 'b', 'rowStep', 'depth', 'count', 'sums', 'pitch', 'keep'], (p, local) => {
    const { wide, loadGroup } = elementsOf(dtype, local);
    return repeat(local, p.count, [
      outerTile(wide, local, p, { rows, pitch }, { start: p.b, load: loadGroup, rowStep: p.rowStep }),
      advance(p.b, 2 * wide.lanes * DTYPES[dtype].bytes),
      advance(p.sums, GROUP_BYTES),
    ]);
  });
}

/**
 * Computes `count` tiles of dot products, reading contiguous columns of the right operand in place. A tile's columns are
 * `count` apart, so that each of its reads goes on where the last tile's ended, in a long run that is prefetched well.
 */
function dots(dtype: DType, rows: number, columns: number, leftPitch: number): Procedure {
  const params = ['a', 'b', 'columnStep', 'depth', 'count', 'sums', 'pitch', 'keep'] as const;
  return procedure(`dots${rows}x${columns}`, params, (p, local) => {
    const { wide, loadGroup, loadOne } = elementsOf(dtype, local);
    const [a, b] = times(2, () => local('i32'));
    const left = local('v128');
    const right = tileOf(local, columns, 2);
    const tile = tileOf(local, rows, columns);
    // The engine issues all of an iteration's loads before its arithmetic, so loading whole groups spills registers
    // unless there is only one row. 16-bit floats are still loaded a group at a time, since that widens them in fewer
    // steps.
    const vectors = rows === 1 || DTYPES[dtype].bytes === 2 ? 2 : 1;
    const size = vectors * wide.lanes;
    const columnAt = (column: number): Code => i32.add(b, i32.mul(i32.mul(p.columnStep, p.count), column));
    const multiply = (load: Arithmetic['loadOne'], half: number): Code =>
      tile.map((sums, row) => [
        set(left, load(a, row * leftPitch + 16 * half)),
        sums.map((sum, column) => set(sum, wide.multiplyAdd(left, right[column][half], sum))),
      ]);
    const addTotal = (sum: Local, at: Code): Code => [
      foldLanes(wide, wide.add, sum),
      wide.storeOne(at, wide.add(sum, v128.and(wide.loadOne(at), i32x4.splat(p.keep)))),
    ];
    return repeat(local, p.count, [
      clear(tile),
      set(a, p.a),
      set(b, p.b),
      walk(local, a, 16 * vectors, i32.shrU(p.depth, Math.log2(size)), [
        right.map((group, column) =>
          vectors === 2 ? loadGroup(group, columnAt(column)) : set(group[0], v128.load(columnAt(column))),
        ),
        times(vectors, (half) => multiply(v128.load, half)),
        advance(b, size * DTYPES[dtype].bytes),
      ]),
      walk(local, a, wide.bytes, i32.and(p.depth, size - 1), [
        right.map(([first], column) => loadOne(first, columnAt(column))),
        multiply(wide.loadOne, 0),
        advance(b, DTYPES[dtype].bytes),
      ]),
      tile.map((sums, row) =>
        sums.map((sum, column) =>
          addTotal(sum, i32.add(i32.add(p.sums, i32.mul(p.pitch, row)), i32.mul(p.count, column * wide.bytes))),
        ),
      ),
      advance(p.b, p.columnStep),
      advance(p.sums, wide.bytes),
    ]);
  });
}

export function packedTiles(dtype: DType): Procedure[] {
  return times(TILE_ROWS, (less) => packed(dtype, less + 1));
}

/** These read the right operand in place. `pitch` is between the left operand's rows. */
export function thinTiles(dtype: DType, pitch: number): Procedure[] {
  return [
    times(TILE_ROWS, (less) => sweep(dtype, less + 1, pitch)),
    ...DOT_COLUMNS.map((columns, less) => [columns, 1].map((count) => dots(dtype, less + 1, count, pitch))),
  ].flat();
}

/** These multiply two widened matrices. `gridTransposed` takes the columns of the left one for its rows. */
export function gridTiles(dtype: DType, pitch: number): Procedure[] {
  return [
    ...times(TILE_ROWS, (less) => grid(`grid${less + 1}`, dtype, { rows: less + 1, pitch })),
    grid('gridTransposed', dtype, { rows: TILE_ROWS, pitch: wideBytesOf(dtype), step: pitch }),
  ];
}
