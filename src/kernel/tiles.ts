// Block tiles in the IR. Each operation has a body of ordinary statements that gives its meaning, and that the analyses
// and the CPU device use. A GPU's printer replaces the bodies that it has instructions for.

import type { DType } from '../base/dtype.js';
import type { Expression, Statement } from './ir.js';

/** A side of 1 broadcasts. */
export interface TileShape {
  readonly rows: number;
  readonly columns: number;
}

/**
 * A tile in shared memory is a row of panels, each of `panel` columns and all the rows. If it is swizzled, the 16-byte
 * runs of a panel's row are permuted by the row's number, as bulk tensor copies and wgmma expect.
 */
export interface SharedTile extends TileShape {
  readonly panel: number;
  readonly swizzled: boolean;
}

/** The threads that load tiles, and the bytes that one of them copies at once. */
export const LOADERS = 128;
export const RUN_BYTES = 16;

/**
 * How many rows and columns of a tile in registers each thread holds. Thread 32w + 4g + q holds the rows 16w + g and
 * 16w + g + 8 of every 16 × `warps`, and the columns 2q and 2q + 1 of every 8. That is the layout of the tensor cores'
 * sums, so a row is within four lanes. Its local array has those elements row by row.
 */
export function heldBy(warps: number, { rows, columns }: TileShape): TileShape {
  return { rows: rows === 1 ? 1 : rows / (8 * warps), columns: columns === 1 ? 1 : columns / 4 };
}

/** An argument seen as an array of several axes, of which the last is contiguous and so has no stride here. */
export interface View {
  readonly array: number;
  readonly shape: readonly Expression[];
  readonly strides: readonly Expression[];
  readonly offset: Expression;
}

/** Where a tile is in a view. All the expressions are indices, and are variables or constants. */
export interface Box {
  /** Its number in the program's `views`. */
  readonly view: number;
  readonly array: number;
  /** The coordinates of the tile's first element. */
  readonly at: readonly Expression[];
  /** The start of the matrix that the leading coordinates choose, and the stride between its rows. */
  readonly base: Expression;
  readonly stride: Expression;
  /** The part of that matrix that may be touched. It has no rows after a failed check. */
  readonly rows: Expression;
  readonly columns: Expression;
  /** If the program limited `rows`, how many the view has. */
  readonly allRows?: Expression;
  /** A power of two that is proved to divide the last coordinate. */
  multiple: number;
}

/** An operand of a product: a tile in shared memory, or for the left one, in registers. */
export interface Factor {
  readonly array: number;
  readonly transposed: boolean;
}

interface Operation<Name> {
  readonly kind: 'tiled';
  readonly operation: Name;
  readonly body: Statement[];
}

/** Fills a shared tile. Its body is any checks, a barrier, the loaders' work under a test, and a barrier. A gather has no box. */
export interface TileLoad extends Operation<'load'> {
  readonly array: number;
  readonly from: number;
  readonly stages?: number;
  /** Its array is read only once, as a matmul of few rows reads its weights. */
  readonly streamed?: boolean;
  readonly box?: Box;
}

/** Copies the elements from `first` up to `end`, of the 16 bytes at `index`, to a shared tile. The rest become zeros. */
export interface TileRun extends Operation<'run'> {
  readonly array: number;
  readonly index: Expression;
  readonly first: Expression;
  readonly end: Expression;
  readonly shared: number;
  readonly to: Expression;
}

/** `sum`, a local array, gets the product of `a` and `b`, added to what it held if it `accumulates`. */
export interface TileProduct extends Operation<'product'>, TileShape {
  readonly sum: number;
  readonly accumulates: boolean;
  readonly a: Factor;
  readonly b: Factor;
  readonly terms: number;
  readonly dtype: DType;
  readonly tf32: boolean;
}

export interface TileStore extends Operation<'store'>, TileShape {
  readonly values: number;
  readonly box: Box;
}

export type Tiled =
  | TileLoad
  | TileRun
  | TileProduct
  | TileStore
  /** Follows the last use of a loaded tile. */
  | (Operation<'release'> & { readonly array: number })
  /** Writes a tile from registers to the shared `array`. Its body ends with a barrier. */
  | (Operation<'share'> & { readonly array: number })
  /** Rounds one local array into another, of a 16-bit float. */
  | (Operation<'pack'> & { readonly from: number; readonly to: number })
  /** Lines of C, which that printer puts in place of the others. */
  | (Operation<'printed'> & { readonly lines: readonly string[] });

/** A call of one of the tile functions. It lasts only until the front end knows every variable's shape. */
export interface TileCall {
  readonly kind: 'tileCall';
  target: number;
  operands: readonly Expression[];
  /** The argument that its operands are subscripts of, if they are. */
  readonly array?: number;
  readonly body: Statement[];
}

export interface Tiling {
  /** The block has 32 times as many threads, whatever the size of the device's warps. */
  readonly warps: number;
  /** Each view, in terms of the arguments alone, or undefined for one that depends on more. */
  readonly views: readonly (View | undefined)[];
}

export function expressionsOfTiled(statement: Tiled): readonly Expression[] {
  if (statement.operation === 'run') return [statement.index, statement.first, statement.end, statement.to];
  if (!('box' in statement) || statement.box === undefined) return [];
  const { at, base, stride, rows, columns, allRows } = statement.box;
  return [...at, base, stride, rows, columns, ...(allRows ? [allRows] : [])];
}
