// Lowers views, and the loads and stores of tiles. A view is checked once, and then only a tile's leading coordinates.

import { DTYPES } from '../../../base/dtype.js';
import { type Expression, PROVED, type Statement } from '../../ir.js';
import { type Box, LOADERS, RUN_BYTES, type TileCall, type Tiled, type TileShape, type View } from '../../tiles.js';
import type { Builder } from '../builder.js';
import { not } from '../operators.js';
import type { Place } from '../source/source.js';
import { convert, geometry } from '../types/types.js';
import type { Detail } from './draft.js';
import { apply, choose, constant, every, type Layout, THREAD, within } from './layout.js';

/** The barriers in a tile's operations order only its own shared memory, and a GPU may not have them. */
export const OWN_BARRIER: Statement = { kind: 'barrier', internal: true };

interface Checked extends View {
  readonly number: number;
  readonly fits: Expression;
}

/** Which elements of a run are copied, and the subscript of its first. */
type Source = readonly [index: Expression, first: Expression, end: Expression];

const LOADER = apply('bitAnd', THREAD, LOADERS - 1);

function lengthOf(array: number): Expression {
  return { kind: 'length', type: 'index', array };
}

export class Transfers {
  /** By the target of the view's call. */
  readonly views = new Map<number, Checked>();
  readonly #layout: Layout;
  readonly #builder: Builder;

  constructor(layout: Layout) {
    this.#layout = layout;
    this.#builder = layout.builder;
  }

  view(call: TileCall, rank: number, place: Place): void {
    const builder = this.#builder;
    const array = call.array as number;
    const [offset, ...rest] = call.operands.map((it) => builder.hold(it));
    const [shape, strides] = [rest.slice(0, rank), rest.slice(rank)];
    // The reach is found in f64, where it cannot wrap.
    const real = (it: Expression): Expression => convert(it, 'f64');
    const steps = [...strides.map(real), constant(1, 'f64')];
    for (let axis = rank - 1; strides.length < rank - 1; axis--) {
      strides.unshift(builder.hold(strides.length > 0 ? apply('mul', strides[0], shape[axis]) : shape[axis]));
      steps.unshift(builder.hold(apply('mul', steps[0], real(shape[axis]))));
    }
    const reach = (sum: Expression, size: Expression, axis: number): Expression =>
      apply('add', sum, apply('mul', apply('sub', real(size), 1), steps[axis]));
    const last = builder.hold(shape.reduce(reach, real(offset)));
    const least = builder.hold([offset, ...rest].reduce((a, b) => apply('min', a, b)));
    const empty = apply(
      'eq',
      shape.reduce((a, b) => apply('min', a, b)),
      0,
    );
    const negative = builder.hold(apply('lt', least, 0));
    builder.failIf(negative, { place, message: "A view's size, stride or offset is negative" }, least);
    const outside = builder.hold(every(not(empty), apply('le', real(lengthOf(array)), last)));
    builder.failIf(outside, { place, array }, convert(last, 'i64'), lengthOf(array));
    const fits = builder.hold(every(not(negative), not(outside)));
    this.views.set(call.target, { number: this.views.size, array, shape, strides, offset, fits });
  }

  load(shared: number, call: TileCall, { view, stages, streamed }: Detail & { name: 'load' }, place: Place): Tiled {
    const checks: Statement[] = [];
    const box = this.#box(view, call.operands, place, checks);
    const [top, left] = box.at.slice(-2);
    const elements = RUN_BYTES / DTYPES[this.#builder.arrays[shared].dtype].bytes;
    const copy = (row: Expression, column: Expression): void =>
      this.#run(shared, box.array, row, column, place, () => {
        const [y, x] = [apply('add', top, row), apply('add', left, column)].map((it) => this.#builder.hold(it));
        const room = apply('max', apply('min', apply('sub', box.columns, x), elements), 0);
        const before = apply('max', apply('min', apply('sub', constant(0, 'index'), x), elements), 0);
        const index = apply('add', apply('add', box.base, apply('mul', y, box.stride)), x);
        return [index, before, choose(within(y, box.rows), room, 0)];
      });
    const body = this.#fill(shared, elements, (turn) => this.#piece(shared, elements, LOADER, LOADERS, turn, copy));
    return {
      kind: 'tiled',
      operation: 'load',
      array: shared,
      from: box.array,
      stages,
      streamed,
      box,
      body: [...checks, ...body],
    };
  }

  gather(shared: number, call: TileCall, detail: Detail & { name: 'gather' }, place: Place): Tiled {
    const [builder, layout] = [this.#builder, this.#layout];
    const array = call.array as number;
    const whole = RUN_BYTES / DTYPES[builder.arrays[array].dtype].bytes;
    const { rows, columns } = layout.tileOf(shared);
    // One call of the function serves a segment of up to 8 runs, which as many neighbouring lanes then copy.
    const lanes = [8, 4, 2].find((count) => [detail.run, columns].every((it) => it % (count * whole) === 0)) ?? 1;
    const length = Math.min(detail.run, lanes * whole);

    /** The subscript of a segment, or -1 if it is zeros. */
    const find = (row: Expression, column: Expression): Expression => {
      const inRun = detail.run > length ? builder.hold(apply('rem', column, detail.run)) : constant(0);
      builder.emit({ kind: 'assign', target: detail.row, value: row });
      builder.emit({ kind: 'assign', target: detail.column, value: apply('sub', column, inRun) });
      builder.body.push(...call.body);
      const start = builder.hold(call.operands[0]);
      const wanted = builder.hold(apply('le', constant(0, 'index'), start));
      const reach = apply('add', inRun, length - 1);
      const inside = builder.hold(apply('lt', start, apply('sub', lengthOf(array), reach)));
      builder.failIf(every(wanted, not(inside)), { place, array }, apply('add', start, reach), lengthOf(array));
      return builder.hold(choose(every(wanted, inside), apply('add', start, inRun), -1));
    };
    const exists = (start: Expression): Expression => apply('le', constant(0, 'index'), start);
    const copyRun = (row: Expression, column: Expression, start: Expression, skipped: Expression): void =>
      this.#run(shared, array, row, column, place, () => [
        apply('add', start, skipped),
        constant(0),
        choose(exists(start), constant(whole), 0),
      ]);
    const copyElements = (row: Expression, column: Expression): void => {
      const [start, to] = [find(row, column), layout.shared(shared, row, column)];
      const origin = builder.origins.push({ place, array, early: true }) - 1;
      layout.repeat(length, true, (at) => {
        const value = layout.load({ array, index: apply('add', start, at), site: PROVED, origin });
        layout.store({ ...to, index: apply('add', to.index, at) }, choose(exists(start), value, 0));
      });
    };
    const copySegments = (turn: Expression): void => {
      const [team, member] = [apply('quot', LOADER, lanes), apply('rem', LOADER, lanes)];
      const each = (nth: Expression, work: (row: Expression, column: Expression) => void): void =>
        this.#piece(shared, length, team, LOADERS / lanes, apply('add', apply('mul', turn, lanes), nth), work);
      const [source, target] = [builder.variable('index'), builder.variable('index')];
      builder.emit({ kind: 'assign', target: source.id, value: constant(-1, 'index') });
      each(member, (row, column) => builder.emit({ kind: 'assign', target: source.id, value: find(row, column) }));
      const origin = builder.origins.push({ place }) - 1;
      layout.repeat(Math.min(lanes, Math.ceil((rows * columns * lanes) / length / LOADERS)), true, (nth) => {
        const lane = apply('add', apply('bitAnd', convert(geometry('lane'), 'i32'), -lanes), nth);
        builder.emit({ kind: 'shuffle', target: target.id, source: source.id, lane, origin });
        const skipped = apply('mul', member, whole);
        each(nth, (row, column) => copyRun(row, builder.hold(apply('add', column, skipped)), target, skipped));
      });
    };
    const copyOne = (row: Expression, column: Expression): void =>
      length < whole ? copyElements(row, column) : copyRun(row, column, find(row, column), constant(0));
    const body = this.#fill(shared, length, (turn) =>
      lanes > 1 ? copySegments(turn) : this.#piece(shared, length, LOADER, LOADERS, turn, copyOne),
    );
    return { kind: 'tiled', operation: 'load', array: shared, from: array, stages: detail.stages, body };
  }

  store(values: number, shape: TileShape, call: TileCall, view: number, place: Place): Tiled {
    const [builder, layout] = [this.#builder, this.#layout];
    const box = this.#box(view, call.operands.slice(1), place, builder.body);
    const { array } = box;
    const [top, left] = box.at.slice(-2);
    const origin = builder.origins.push({ place, array }) - 1;
    const owner = layout.ownerOf(shape);
    const body = builder.collect(() =>
      layout.eachElement(shape, (element) => {
        const [y, x] = [apply('add', top, element.row), apply('add', left, element.column)].map((it) =>
          builder.hold(it),
        );
        const index = apply('add', apply('add', box.base, apply('mul', y, box.stride)), x);
        layout.when(every(within(y, box.rows), within(x, box.columns), ...(owner ? [owner] : [])), () =>
          layout.store({ array, index, site: PROVED, origin }, layout.load(layout.held(values, shape, element))),
        );
      }),
    );
    return { kind: 'tiled', operation: 'store', values, box, ...shape, body };
  }

  /** The statements that report a bad start are added to `checks`. */
  #box(target: number, operands: readonly Expression[], place: Place, checks: Statement[]): Box {
    const builder = this.#builder;
    const { number, array, shape, strides, offset, fits } = this.views.get(target) as Checked;
    const held = operands.map((it) => builder.hold(it));
    const [at, limit] = [held.slice(0, shape.length), held[shape.length]];
    let [base, inside] = [offset, fits];
    for (const [axis, coordinate] of at.slice(0, -2).entries()) {
      const exists = builder.hold(within(coordinate, shape[axis]));
      const message = `A tile's start is outside its view, on axis ${axis}`;
      builder.into(checks, () => builder.failIf(not(exists), { place, message }, coordinate, shape[axis]));
      [base, inside] = [apply('add', base, apply('mul', coordinate, strides[axis])), every(inside, exists)];
    }
    const [allRows, columns] = shape.slice(-2);
    const rows = builder.hold(choose(inside, limit ? apply('min', allRows, limit) : allRows, 0));
    const stride = strides[strides.length - 1];
    const sizes = { base: builder.hold(base), stride, rows, columns, allRows: limit && allRows };
    return { view: number, array, at, ...sizes, multiple: 1 };
  }

  /** The piece of this many elements that `taker`, one of `takers`, has in a turn. Neighbours take neighbouring pieces. */
  #piece(
    shared: number,
    elements: number,
    taker: Expression,
    takers: number,
    turn: Expression,
    work: (row: Expression, column: Expression) => void,
  ): void {
    const [builder, layout] = [this.#builder, this.#layout];
    const { rows, columns } = layout.tileOf(shared);
    const across = columns / elements;
    const piece = apply('add', taker, apply('mul', turn, takers));
    // Where the column is the same in every turn, it is written so that the compiler can see that.
    const [row, place] =
      takers % across === 0
        ? [apply('add', apply('quot', taker, across), apply('mul', turn, takers / across)), taker]
        : [apply('quot', piece, across), piece];
    const take = (): void => work(builder.hold(row), builder.hold(apply('mul', apply('rem', place, across), elements)));
    if ((rows * across) % LOADERS === 0) take();
    else layout.when(apply('lt', piece, rows * across), take);
  }

  /** The body of a load, in whose every turn the loaders take a piece of this many elements each. */
  #fill(shared: number, elements: number, copyAt: (turn: Expression) => void): Statement[] {
    const [builder, layout] = [this.#builder, this.#layout];
    const { rows, columns } = layout.tileOf(shared);
    const turns = Math.ceil((rows * columns) / elements / LOADERS);
    const batch = [16, 8, 4, 2, 1].find((size) => turns % size === 0) as number;
    return builder.collect(() => {
      builder.emit(OWN_BARRIER);
      layout.when(apply('lt', THREAD, LOADERS), () =>
        layout.repeat(turns / batch, false, (outer) =>
          layout.repeat(batch, true, (inner) => copyAt(apply('add', apply('mul', outer, batch), inner))),
        ),
      );
      builder.emit(OWN_BARRIER);
    });
  }

  #run(shared: number, array: number, row: Expression, column: Expression, place: Place, find: () => Source): void {
    const [builder, layout] = [this.#builder, this.#layout];
    const [start, ...bounds] = find();
    const index = builder.hold(start);
    const [first, end] = bounds.map((it) => builder.hold(convert(it, 'i32')));
    const to = builder.hold(layout.shared(shared, row, column).index);
    const origin = builder.origins.push({ place, array, early: true }) - 1;
    const body = builder.collect(() =>
      layout.repeat(RUN_BYTES / DTYPES[builder.arrays[array].dtype].bytes, true, (at) => {
        const value = layout.load({ array, index: apply('add', index, at), site: PROVED, origin });
        const copied = every(apply('le', first, at), apply('lt', at, end));
        layout.store({ array: shared, index: apply('add', to, at), site: PROVED }, choose(copied, value, 0));
      }),
    );
    builder.emit({ kind: 'tiled', operation: 'run', array, index, first, end, shared, to, body });
  }
}
