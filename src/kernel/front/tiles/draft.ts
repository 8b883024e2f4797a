// What the front end records about a kernel's tiles while it treats them as scalars.

import type { DType } from '../../../base/dtype.js';
import type { Expression, Statement } from '../../ir.js';
import type { TileCall, TileShape } from '../../tiles.js';
import { someExpression } from '../../walk.js';
import type { Place } from '../source/source.js';

/** What a `TileCall` does. Its operands are listed with each. */
export type Detail =
  /** The value. */
  | { readonly name: 'fill'; readonly shape: TileShape }
  /** The offset, the shape, and the strides if they are given. */
  | { readonly name: 'view'; readonly rank: number }
  /** The coordinates, and the limit on the rows if there is one. `view` is the target of that view's call. */
  | {
      readonly name: 'load';
      readonly view: number;
      readonly shape: TileShape;
      readonly stages?: number;
      readonly streamed: boolean;
    }
  /** The subscript, which the call's body computes from the variables `row` and `column`. */
  | {
      readonly name: 'gather';
      readonly shape: TileShape;
      readonly stages?: number;
      readonly run: number;
      readonly row: number;
      readonly column: number;
    }
  /** The tile. */
  | { readonly name: 'share'; readonly dtype: DType }
  | { readonly name: 'transpose' }
  | { readonly name: 'reduce'; readonly operator: 'add' | 'min' | 'max' }
  /** The two factors, and the addend if there is one. */
  | { readonly name: 'product'; readonly dtype: DType; readonly tf32: boolean }
  /** The tile, the coordinates, and the limit on the rows if there is one. */
  | { readonly name: 'store'; readonly view: number };

export class TileDraft {
  readonly details = new Map<TileCall, Detail>();
  /** The element type of each variable that names a tile in shared memory. */
  readonly shared = new Map<number, DType>();
  /** The variables that stand for `t.rows` and `t.columns`. Nothing assigns them. */
  readonly coordinates = new Map<number, TileShape>();
  /** Where each statement was written, from the first use of a tile on. */
  readonly places = new Map<Statement, Place>();
  /** The type to which the value of each name that is never reassigned has been rounded. */
  readonly rounded = new Map<number, DType>();
  warps: number | undefined;
  /** The variables that have been given a tile so far. */
  readonly #tiles = new Set<number>();

  get used(): boolean {
    return this.details.size + this.coordinates.size > 0;
  }

  note(statement: Statement, place: Place): void {
    this.places.set(statement, place);
    const isTile = statement.kind === 'tileCall' || (statement.kind === 'assign' && this.isIn(statement.value));
    if (isTile) this.#tiles.add(statement.target);
  }

  isIn(value: Expression): boolean {
    const isTile = (id: number): boolean => this.#tiles.has(id) || this.coordinates.has(id);
    return this.used && someExpression(value, (it) => it.kind === 'variable' && isTile(it.id));
  }

  detailOf(call: TileCall): Detail {
    return this.details.get(call) as Detail;
  }
}
