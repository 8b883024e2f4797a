// Lowers the operations in which threads exchange a tile's elements: sharing it, products, and reductions of rows.

import { accumulatorOf, type DType } from '../../../base/dtype.js';
import type { Expression, Type } from '../../ir.js';
import { type Factor, heldBy, type Tiled, type TileProduct, type TileShape } from '../../tiles.js';
import type { Place } from '../source/source.js';
import { convert, geometry } from '../types/types.js';
import { apply, constant, type Layout } from './layout.js';
import { OWN_BARRIER } from './transfers.js';

export function share(layout: Layout, values: number, shape: TileShape, array: number): Tiled {
  const owner = layout.ownerOf(shape);
  const copy = (): void =>
    layout.eachElement(shape, (element) =>
      layout.store(layout.shared(array, element.row, element.column), layout.load(layout.held(values, shape, element))),
    );
  const stores = layout.builder.collect(() => (owner ? layout.when(owner, copy) : copy()));
  return { kind: 'tiled', operation: 'share', array, body: [OWN_BARRIER, ...stores, OWN_BARRIER] };
}

export function pack(layout: Layout, from: number, to: number, shape: TileShape): Tiled {
  const body = layout.builder.collect(() =>
    layout.eachElement(shape, (it) =>
      layout.store(layout.held(to, shape, it), layout.load(layout.held(from, shape, it))),
    ),
  );
  return { kind: 'tiled', operation: 'pack', from, to, body };
}

/** As loops, both operands are read from shared memory. */
export function product(layout: Layout, fields: Omit<TileProduct, 'kind' | 'operation' | 'body'>): Tiled {
  const { builder } = layout;
  const { sum, accumulates, rows, terms, dtype } = fields;
  const type = accumulatorOf(dtype) as Type;
  const held = heldBy(layout.warps, fields);
  const read = ({ array, transposed }: Factor, row: Expression, column: Expression): Expression =>
    convert(layout.load(transposed ? layout.shared(array, column, row) : layout.shared(array, row, column)), type);
  const body = builder.collect(() => {
    let { a } = fields;
    if (builder.arrays[a.array].space === 'local') {
      const shape = { rows, columns: terms };
      const array = layout.inShared(dtype, shape);
      builder.emit(share(layout, a.array, shape, array));
      a = { array, transposed: false };
    }
    if (!accumulates) builder.emit({ kind: 'zero', array: sum });
    const column = { rows, columns: 1 };
    const lefts = layout.inRegisters(type as DType, column);
    layout.repeat(terms, false, (term) => {
      layout.eachElement(column, (it) => layout.store(layout.held(lefts, column, it), read(a, it.row, term)));
      layout.repeat(held.columns, true, (heldColumn) => {
        const right = builder.hold(read(fields.b, term, builder.hold(layout.columnOf(heldColumn))));
        layout.repeat(held.rows, true, (heldRow) => {
          const at = layout.held(sum, fields, { heldRow, heldColumn });
          const left = layout.load(layout.held(lefts, column, { heldRow, heldColumn }));
          layout.store(at, apply('add', layout.load({ ...at }), apply('mul', left, right)));
        });
      });
    });
  });
  return { kind: 'tiled', operation: 'product', ...fields, body };
}

/** Each lane combines its own columns, in two chains so that they overlap, and then those of the row's other lanes. */
export function reduceRows(
  layout: Layout,
  operator: 'add' | 'min' | 'max',
  values: number,
  shape: TileShape,
  place: Place,
  give: (heldRow: Expression, value: Expression) => void,
): void {
  const { builder } = layout;
  const held = heldBy(layout.warps, shape);
  const origin = builder.origins.push({ place }) - 1;
  layout.repeat(held.rows, true, (heldRow) => {
    const read = (heldColumn: Expression): Expression =>
      layout.load(layout.held(values, shape, { heldRow, heldColumn }));
    const chains = [0, 1].map((first) => builder.hold(read(constant(first))) as Expression & { kind: 'variable' });
    if (held.columns > 2) {
      layout.repeat(held.columns / 2 - 1, true, (pair) => {
        for (const [at, chain] of chains.entries()) {
          const value = apply(operator, chain, read(apply('add', apply('mul', pair, 2), 2 + at)));
          builder.emit({ kind: 'assign', target: chain.id, value });
        }
      });
    }
    let result = apply(operator, chains[0], chains[1]);
    for (const mask of [1, 2]) {
      const [source, target] = [builder.variable(result.type), builder.variable(result.type)];
      builder.emit({ kind: 'assign', target: source.id, value: result });
      const lane = apply('bitXor', convert(geometry('lane'), 'i32'), mask);
      builder.emit({ kind: 'shuffle', target: target.id, source: source.id, lane, origin });
      result = apply(operator, source, target);
    }
    give(heldRow, result);
  });
}
