// Spreads the tiles of a lowered kernel over its block's threads. Each tile variable becomes a local array, and each run
// of statements on tiles of one shape becomes a loop over a thread's elements.

import { DTYPES, type DType } from '../../../base/dtype.js';
import type { Expression, Statement } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import type { Factor, TileCall, Tiled, TileShape, Tiling } from '../../tiles.js';
import { bodiesOf, eachAccess, holdersOf, mapOperands, rewriteExpressions } from '../../walk.js';
import type { Builder } from '../builder.js';
import { errorAt, type Place } from '../source/source.js';
import { axesOf, BY, Dependence } from './dependence.js';
import { apply, constant, type Element, every, Layout } from './layout.js';
import { prepareCalls } from './prepare.js';
import { pack, product, reduceRows, share } from './products.js';
import { checkCall, checkElementwise, checkHeld, checkWidened, chooseWarps } from './rules.js';
import { isTile, placeOf, Shapes } from './shapes.js';
import { Transfers } from './transfers.js';
import { resolveViews } from './views.js';

/** Statements that run for each element of one shape, or any single other statement. */
interface Run {
  readonly shape?: TileShape;
  readonly statements: Statement[];
}

class Spreader {
  readonly transfers: Transfers;
  readonly #builder: Builder;
  readonly #layout: Layout;
  readonly #shapes: Shapes;
  readonly #dependence: Dependence;
  readonly #packed: ReadonlyMap<number, DType>;
  /** The tiles that outlive one loop over elements, and their local arrays once they have them. */
  readonly #lasting = new Set<number>();
  readonly #arrays = new Map<number, number>();
  /** The tiles that are read from shared memory, and so take no registers. */
  readonly #shared = new Map<number, Factor>();

  constructor(layout: Layout, shapes: Shapes, packed: ReadonlyMap<number, DType>) {
    this.transfers = new Transfers(layout);
    this.#builder = layout.builder;
    this.#layout = layout;
    this.#shapes = shapes;
    this.#dependence = new Dependence(layout.builder, shapes);
    this.#packed = packed;
    this.#findLasting(this.#builder.body, new Set());
  }

  spread(body: readonly Statement[]): Statement[] {
    const builder = this.#builder;
    const done = builder.collect(() => {
      for (const { shape, statements } of this.#runsOf(body)) {
        const [first] = statements;
        if (shape) this.#elementwise(shape, statements);
        else if (first.kind === 'tileCall') this.#call(first, placeOf(builder, first));
        else {
          for (const inner of bodiesOf(first)) inner.splice(0, inner.length, ...this.spread(inner));
          builder.emit(first);
        }
      }
    });
    for (const load of done.filter((it) => it.kind === 'tiled' && it.operation === 'load')) this.#release(load, done);
    return done;
  }

  #runsOf(body: readonly Statement[]): Run[] {
    const runs: Run[] = [];
    for (const statement of body) {
      const [shape, last] = [this.#shapes.elementwise.get(statement), runs.at(-1)];
      const alike = shape && last?.shape?.rows === shape.rows && last.shape.columns === shape.columns;
      if (alike && !this.#packs(last.statements[last.statements.length - 1])) last.statements.push(statement);
      else runs.push({ shape, statements: [statement] });
    }
    return runs;
  }

  #packs(statement: Statement): statement is Statement & { kind: 'assign'; value: { kind: 'narrow' } } {
    return statement.kind === 'assign' && this.#packed.has(statement.target);
  }

  #findLasting(body: readonly Statement[], seen: Set<number>): void {
    const builder = this.#builder;
    for (const { shape, statements } of this.#runsOf(body)) {
      const [first] = statements;
      if (!shape && first.kind !== 'tileCall') {
        for (const inner of bodiesOf(first)) this.#findLasting(inner, seen);
        continue;
      }
      const used = statements.map((it) => holdersOf(it, builder.arrays)).flatMap((it) => [...it.reads, ...it.writes]);
      for (const holder of new Set(used.filter((it) => isTile(this.#shapes.of(it))))) {
        if (seen.has(holder) || !shape) this.#lasting.add(holder);
        seen.add(holder);
        if (holder >= 0 || !this.#lasting.has(holder)) continue;
        throw errorAt(placeOf(builder, first), 'An array cannot hold tiles. Give each tile a variable of its own.');
      }
    }
  }

  #arrayOf(variable: number): number {
    const { type, name } = this.#builder.variables[variable];
    const array =
      this.#arrays.get(variable) ??
      this.#layout.inRegisters(this.#packed.get(variable) ?? type, this.#shapes.of(variable), name);
    this.#arrays.set(variable, array);
    return array;
  }

  #elementOf(value: Expression, element: Element): Expression {
    if (value.kind !== 'variable') return mapOperands(value, (operand) => this.#elementOf(operand, element));
    const layout = this.#layout;
    const [shape, shared] = [this.#shapes.of(value.id), this.#shared.get(value.id)];
    const [row, column] = [
      shape.rows > 1 ? element.row : constant(0),
      shape.columns > 1 ? element.column : constant(0),
    ];
    if (this.#builder.tiles.coordinates.has(value.id)) return shape.rows > 1 ? row : column;
    if (shared) {
      return layout.load(
        shared.transposed ? layout.shared(shared.array, column, row) : layout.shared(shared.array, row, column),
      );
    }
    return this.#lasting.has(value.id) ? layout.load(layout.held(this.#arrayOf(value.id), shape, element)) : value;
  }

  #elementwise(shape: TileShape, statements: Statement[]): void {
    const [builder, layout] = [this.#builder, this.#layout];
    const last = statements[statements.length - 1];
    checkHeld(shape, layout.warps, placeOf(builder, last));
    for (const statement of statements) checkElementwise(builder, this.#dependence, statement);
    const unrounded = this.#packs(last) ? layout.inRegisters('f32', shape) : undefined;
    layout.eachElement(shape, (element) => {
      rewriteExpressions(statements, (value) => this.#elementOf(value, element));
      this.#forElement(unrounded === undefined ? statements : statements.slice(0, -1), shape, element);
      if (unrounded !== undefined && this.#packs(last)) {
        layout.store(layout.held(unrounded, shape, element), last.value.operand);
      }
    });
    if (unrounded !== undefined && this.#packs(last)) {
      builder.emit(pack(layout, unrounded, this.#arrayOf(last.target), shape));
    }
  }

  /** Emits statements whose reads have been rewritten, with their writes going to one element. */
  #forElement(body: readonly Statement[], shape: TileShape, element: Element): void {
    const [builder, layout] = [this.#builder, this.#layout];
    for (const statement of body) {
      if (statement.kind !== 'vector') {
        for (const inner of bodiesOf(statement)) {
          inner.splice(0, inner.length, ...builder.collect(() => this.#forElement(inner, shape, element)));
        }
      }
      const written = statement.kind === 'vector' && statement.direction !== 'load' ? statement.array : undefined;
      const array = 'access' in statement ? statement.access.array : written;
      const isSeen = statement.kind === 'print' || (array !== undefined && builder.arrays[array].space !== 'local');
      const tests = isSeen ? this.#onlyOnce(statement, shape, element) : [];
      if (tests.length > 0) layout.when(every(...tests), () => builder.emit(statement));
      else builder.emit(statement);
      if (!('target' in statement) || !this.#lasting.has(statement.target)) continue;
      const { target: id } = statement;
      layout.store(layout.held(this.#arrayOf(id), shape, element), {
        kind: 'variable',
        type: builder.variables[id].type,
        id,
      });
    }
  }

  /** The tests that pass once for each of the statement's own elements, among all threads and all elements of `shape`. */
  #onlyOnce(statement: Statement, shape: TileShape, element: Element): Expression[] {
    const repeats = axesOf(shape) & ~this.#dependence.of(statement);
    const firsts = (['row', 'column'] as const).flatMap((axis) =>
      repeats & BY[axis] ? apply('eq', element[axis], 0) : [],
    );
    const owner = this.#layout.ownerOf(shape);
    return owner ? [owner, ...firsts] : firsts;
  }

  #call(call: TileCall, place: Place): void {
    const [builder, layout, { target }] = [this.#builder, this.#layout, call];
    const detail = builder.tiles.detailOf(call);
    checkCall(builder, this.#shapes, call, layout.warps);
    checkWidened(builder, this.#shapes, this.#dependence, call);
    const [first, second] = call.operands.map((it) => (it as { id: number }).id);
    const emit = (statement: Tiled): void => {
      builder.barriers.set(statement, place);
      builder.emit(statement);
    };
    const newShared = (): number => {
      const array = layout.inShared(builder.tiles.shared.get(target) as DType, this.#shapes.of(target));
      this.#shared.set(target, { array, transposed: false });
      const bytes = builder.arrays.reduce(
        (sum, it) => sum + ('tile' in it ? it.length * DTYPES[it.dtype].bytes : 0),
        0,
      );
      if (bytes <= LIMITS.tileBytes) return array;
      throw errorAt(
        place,
        `With this one, tiles take ${bytes} bytes of shared memory, and the limit is ${LIMITS.tileBytes}.`,
      );
    };
    switch (detail.name) {
      case 'view':
        this.transfers.view(call, detail.rank, place);
        break;
      case 'load':
        emit(this.transfers.load(newShared(), call, detail, place));
        break;
      case 'gather':
        emit(this.transfers.gather(newShared(), call, detail, place));
        break;
      case 'share':
        emit(share(layout, this.#arrayOf(first), this.#shapes.of(first), newShared()));
        break;
      case 'store':
        emit(this.transfers.store(this.#arrayOf(first), this.#shapes.of(first), call, detail.view, place));
        break;
      case 'transpose': {
        const { array, transposed } = this.#shared.get(first) as Factor;
        this.#shared.set(target, { array, transposed: !transposed });
        break;
      }
      case 'reduce': {
        const shape = this.#shapes.of(target);
        reduceRows(layout, detail.operator, this.#arrayOf(first), this.#shapes.of(first), place, (heldRow, value) => {
          if (!isTile(shape)) builder.emit({ kind: 'assign', target, value });
          else layout.store(layout.held(this.#arrayOf(target), shape, { heldRow, heldColumn: heldRow }), value);
        });
        break;
      }
      case 'product': {
        const [a, b] = [first, second].map(
          (id) => this.#shared.get(id) ?? { array: this.#arrayOf(id), transposed: false },
        );
        const [{ dtype, tf32 }, sum, terms] = [detail, this.#arrayOf(target), this.#shapes.of(first).columns];
        const accumulates = call.operands.length > 2;
        emit(product(layout, { ...this.#shapes.of(target), sum, accumulates, a, b, terms, dtype, tf32 }));
      }
    }
  }

  /** Marks the end of a loaded tile's life, after the last statement that reads it. */
  #release(load: Statement, body: Statement[]): void {
    const { array } = load as { array: number };
    const last = body.findLastIndex((statement) => {
      let found = false;
      eachAccess([statement], (access) => {
        found ||= access.array === array;
      });
      return found;
    });
    const release: Tiled = { kind: 'tiled', operation: 'release', array, body: [] };
    this.#builder.barriers.set(release, this.#builder.barriers.get(load) as Place);
    body.splice(last + 1, 0, release);
  }
}

export function spreadTiles(builder: Builder): Tiling | undefined {
  if (!builder.tiles.used) return undefined;
  const packed = prepareCalls(builder);
  const shapes = new Shapes(builder);
  const warps = builder.tiles.warps ?? chooseWarps(builder, shapes);
  const spreader = new Spreader(new Layout(builder, warps), shapes, packed);
  builder.body = spreader.spread(builder.body);
  return { warps, views: resolveViews(builder, spreader.transfers.views.values()) };
}
