// Finds what each statement really depends on. Control flow that tests a tile runs as a whole, at the widest shape in it,
// but a narrower statement there must still take effect only once for each of its own elements.

import { PER_THREAD } from '../../analysis/uniformity.js';
import type { Expression, Statement } from '../../ir.js';
import type { TileShape } from '../../tiles.js';
import { bodiesOf, exitsFrom, expressionsOf, holdersIn, holdersOf, someExpression } from '../../walk.js';
import type { Builder } from '../builder.js';
import type { Shapes } from './shapes.js';

/** What a value varies with, as bits. */
export const BY = { row: 1, column: 2, thread: 4 } as const;

export function axesOf({ rows, columns }: TileShape): number {
  return (rows > 1 ? BY.row : 0) | (columns > 1 ? BY.column : 0);
}

export class Dependence {
  readonly #builder: Builder;
  readonly #shapes: Shapes;
  /** By variable, or by the complement of a local array's number. */
  readonly #holders = new Map<number, number>();
  readonly #statements = new Map<Statement, number>();
  /** By a block's label, for the tests under which it is left. */
  readonly #exits = new Map<number, number>();
  #changed = true;

  constructor(builder: Builder, shapes: Shapes) {
    this.#builder = builder;
    this.#shapes = shapes;
    for (const [id, shape] of builder.tiles.coordinates) this.#holders.set(id, axesOf(shape));
    while (this.#changed) {
      this.#changed = false;
      this.#visit(builder.body, 0);
    }
  }

  of(statement: Statement): number {
    return this.#statements.get(statement) ?? 0;
  }

  ofValue(value: Expression): number {
    const isOwn = someExpression(value, (it) => it.kind === 'geometry' && PER_THREAD.has(it.name));
    return this.#union(this.#holders, holdersIn(value, this.#builder.arrays)) | (isOwn ? BY.thread : 0);
  }

  #union(known: ReadonlyMap<number, number>, keys: Iterable<number>): number {
    return [...keys].reduce((bits, key) => bits | (known.get(key) ?? 0), 0);
  }

  #add(known: Map<number, number>, key: number, bits: number): void {
    const before = known.get(key) ?? 0;
    this.#changed ||= (bits & ~before) !== 0;
    known.set(key, before | bits);
  }

  #visit(body: readonly Statement[], around: number): void {
    let guard = around;
    for (const statement of body) {
      const leaving = this.#union(this.#exits, exitsFrom(statement));
      if (statement.kind === 'tileCall')
        this.#add(this.#holders, statement.target, axesOf(this.#shapes.of(statement.target)));
      else if (statement.kind === 'exit') this.#add(this.#exits, statement.label, guard & ~BY.thread);
      else if (statement.kind === 'block') this.#visit(statement.body, guard);
      else if ('test' in statement) {
        const inside = guard | this.ofValue(statement.test) | (statement.kind === 'loop' ? leaving : 0);
        for (const inner of bodiesOf(statement)) this.#visit(inner, inside);
      } else this.#visitOne(statement, guard);
      guard |= leaving;
    }
  }

  #visitOne(statement: Statement, guard: number): void {
    const { reads, writes } = holdersOf(statement, this.#builder.arrays);
    const given = expressionsOf(statement).reduce((bits, it) => bits | this.ofValue(it), guard);
    const bits = given | this.#union(this.#holders, reads) | (this.#union(this.#holders, writes) & ~BY.thread);
    this.#statements.set(statement, bits);
    const isAlike = statement.kind === 'collective' && statement.scope === 'block' && !statement.scan;
    for (const holder of writes) this.#add(this.#holders, holder, isAlike ? 0 : bits);
  }
}
