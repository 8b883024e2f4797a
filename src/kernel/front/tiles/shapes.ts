// Infers which variables are tiles, with their shapes, and which statements therefore run once for each element.

import type { Expression, Statement } from '../../ir.js';
import type { TileCall, TileShape } from '../../tiles.js';
import { bodiesOf, exitsFrom, holdersIn, holdersOf } from '../../walk.js';
import type { Builder } from '../builder.js';
import { errorAt, type Place } from '../source/source.js';

const SCALAR: TileShape = { rows: 1, columns: 1 };

export function isTile({ rows, columns }: TileShape): boolean {
  return rows * columns > 1;
}

export function showShape({ rows, columns }: TileShape): string {
  return `[${rows}, ${columns}]`;
}

/** The place of a statement, or of one inside it, or failing those, of the kernel's first tile. */
export function placeOf({ tiles }: Builder, statement: Statement): Place {
  const inside = (it: Statement): Place | undefined =>
    tiles.places.get(it) ?? bodiesOf(it).flat().map(inside).find(Boolean);
  return inside(statement) ?? (tiles.places.values().next().value as Place);
}

export class Shapes {
  /** The outermost statements that run for each element. */
  readonly elementwise = new Map<Statement, TileShape>();
  readonly #builder: Builder;
  /** By variable, or by the complement of a local array's number. */
  readonly #shapes: Map<number, TileShape>;
  /** The blocks that some elements leave early. */
  readonly #left = new Set<number>();
  #changed = true;

  constructor(builder: Builder) {
    this.#builder = builder;
    this.#shapes = new Map(builder.tiles.coordinates);
    while (this.#changed) {
      this.#changed = false;
      this.elementwise.clear();
      this.#visit(builder.body);
    }
  }

  of(holder: number): TileShape {
    return this.#shapes.get(holder) ?? SCALAR;
  }

  ofValue(value: Expression, statement: Statement): TileShape {
    return this.#joinAll(holdersIn(value, this.#builder.arrays), statement);
  }

  #join(a: TileShape, b: TileShape, statement: Statement): TileShape {
    const clash = (x: number, y: number): boolean => x !== y && x !== 1 && y !== 1;
    if (!clash(a.rows, b.rows) && !clash(a.columns, b.columns)) {
      return { rows: Math.max(a.rows, b.rows), columns: Math.max(a.columns, b.columns) };
    }
    throw errorAt(
      placeOf(this.#builder, statement),
      `Tiles of ${showShape(a)} and ${showShape(b)} meet here. Their sides must be equal or 1, and a variable keeps one shape.`,
    );
  }

  #joinAll(holders: Iterable<number>, statement: Statement): TileShape {
    return [...holders].reduce((shape, holder) => this.#join(shape, this.of(holder), statement), SCALAR);
  }

  #grow(holder: number, shape: TileShape, statement: Statement): void {
    const before = this.of(holder);
    const after = this.#join(before, shape, statement);
    this.#changed ||= after.rows !== before.rows || after.columns !== before.columns;
    this.#shapes.set(holder, after);
  }

  #visit(body: readonly Statement[]): void {
    for (const statement of body) {
      if (statement.kind === 'tileCall') this.#grow(statement.target, this.#resultOf(statement), statement);
      else if (this.#isAlikeForAll(statement)) for (const inner of bodiesOf(statement)) this.#visit(inner);
      else this.#visitWhole(statement);
    }
  }

  /** Whether this is control flow that every element follows alike. */
  #isAlikeForAll(statement: Statement): boolean {
    if (statement.kind === 'block') return !this.#left.has(statement.label);
    return 'test' in statement && !isTile(this.ofValue(statement.test, statement));
  }

  #visitWhole(statement: Statement): void {
    const { reads, writes } = holdersOf(statement, this.#builder.arrays);
    const shape = this.#joinAll([...reads, ...writes], statement);
    if (!isTile(shape)) return;
    this.elementwise.set(statement, shape);
    for (const holder of writes) this.#grow(holder, shape, statement);
    for (const label of exitsFrom(statement)) {
      this.#changed ||= !this.#left.has(label);
      this.#left.add(label);
    }
  }

  #resultOf(call: TileCall): TileShape {
    const detail = this.#builder.tiles.detailOf(call);
    if ('shape' in detail) return detail.shape;
    const [a, b] = call.operands.map((it) => this.ofValue(it, call));
    if (detail.name === 'share') return a;
    if (detail.name === 'transpose') return { rows: a.columns, columns: a.rows };
    if (detail.name === 'reduce') return { rows: a.rows, columns: 1 };
    return detail.name === 'product' ? { rows: a.rows, columns: b.columns } : SCALAR;
  }
}
