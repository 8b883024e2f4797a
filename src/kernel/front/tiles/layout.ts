// Builds the statements that go over a thread's part of a tile, and finds elements in registers and in shared memory.

import { DTYPES, type DType } from '../../../base/dtype.js';
import { type Access, computeType, type Expression, type Operator, PROVED, type Type } from '../../ir.js';
import { heldBy, RUN_BYTES, type SharedTile, type TileShape } from '../../tiles.js';
import type { Builder } from '../builder.js';
import { isComparison } from '../comparisons.js';
import { convert, geometry, literal, operation } from '../types/types.js';

type Operand = Expression | number;

/** An operation in the type of its first operand. Integers wrap, unless analysis later proves that they need not. */
export function apply(operator: Operator, a: Expression, b: Operand): Expression {
  const other = convert(typeof b === 'number' ? literal(b) : b, a.type);
  return operation(operator, isComparison(operator) ? 'bool' : a.type, a, other);
}

export function constant(value: number, type: Type = 'i32'): Expression {
  return convert(literal(value), type);
}

export function every(...tests: Expression[]): Expression {
  return tests.reduce((a, b) => operation('and', 'bool', a, b));
}

/** Whether `value` is from 0 up to `end`. */
export function within(value: Expression, end: Expression): Expression {
  return every(apply('le', constant(0, value.type), value), apply('lt', value, end));
}

export function choose(test: Expression, yes: Expression, no: Operand): Expression {
  return operation('select', yes.type, test, yes, typeof no === 'number' ? constant(no, yes.type) : no);
}

export const THREAD = convert(geometry('local'), 'i32');

/** One of the elements that a thread holds: its place among those, and its place in the tile. */
export interface Element {
  readonly heldRow: Expression;
  readonly heldColumn: Expression;
  readonly row: Expression;
  readonly column: Expression;
}

export class Layout {
  readonly builder: Builder;
  readonly warps: number;

  constructor(builder: Builder, warps: number) {
    this.builder = builder;
    this.warps = warps;
  }

  /** Emits a loop, which a GPU's compiler unrolls if it is to. */
  repeat(count: number, unroll: boolean, work: (turn: Expression) => void): void {
    const { builder } = this;
    if (count === 1) {
      work(constant(0));
      return;
    }
    const turn = builder.variable('i32');
    builder.emit({ kind: 'assign', target: turn.id, value: constant(0) });
    const body = builder.collect(() => work(turn));
    body.push({ kind: 'assign', target: turn.id, value: apply('add', turn, 1) });
    builder.emit({ kind: 'loop', test: apply('lt', turn, count), body, unroll });
  }

  when(test: Expression, work: () => void): void {
    this.builder.emit({ kind: 'if', test, yes: this.builder.collect(work), no: [] });
  }

  rowOf(heldRow: Expression): Expression {
    const own = apply('bitOr', apply('shl', apply('shr', THREAD, 5), 4), apply('bitAnd', apply('shr', THREAD, 2), 7));
    const band = apply('mul', apply('shr', heldRow, 1), 16 * this.warps);
    return apply('add', own, apply('add', band, apply('shl', apply('bitAnd', heldRow, 1), 3)));
  }

  columnOf(heldColumn: Expression): Expression {
    const group = apply('add', apply('shl', apply('shr', heldColumn, 1), 3), apply('bitAnd', heldColumn, 1));
    return apply('add', apply('shl', apply('bitAnd', THREAD, 3), 1), group);
  }

  eachElement(shape: TileShape, work: (element: Element) => void): void {
    const held = heldBy(this.warps, shape);
    this.repeat(held.rows, true, (heldRow) => {
      const row = shape.rows > 1 ? this.builder.hold(this.rowOf(heldRow)) : constant(0);
      this.repeat(held.columns, true, (heldColumn) => {
        work({ heldRow, heldColumn, row, column: shape.columns > 1 ? this.columnOf(heldColumn) : constant(0) });
      });
    });
  }

  /** Where several threads hold each element of such a tile, a test that passes in only one of them. */
  ownerOf({ rows, columns }: TileShape): Expression | undefined {
    if (rows === 1) return apply('lt', THREAD, 4);
    return columns === 1 ? apply('eq', apply('bitAnd', THREAD, 3), 0) : undefined;
  }

  inRegisters(type: DType | 'index', shape: TileShape, name = ''): number {
    const held = heldBy(this.warps, shape);
    const [dtype, indices] = type === 'index' ? (['i64', true] as const) : [type, false];
    return this.builder.arrays.push({ name, dtype, indices, space: 'local', length: held.rows * held.columns }) - 1;
  }

  /** A smaller tile broadcasts to the element. */
  held(array: number, shape: TileShape, { heldRow, heldColumn }: Pick<Element, 'heldRow' | 'heldColumn'>): Access {
    const { rows, columns } = heldBy(this.warps, shape);
    const start = rows > 1 ? apply('mul', heldRow, columns) : constant(0);
    return { array, index: columns > 1 ? apply('add', start, heldColumn) : start, site: PROVED };
  }

  inShared(dtype: DType, { rows, columns }: TileShape, name = ''): number {
    const { bytes } = DTYPES[dtype];
    const panelBytes = rows % 8 === 0 ? [128, 64, 32].find((size) => (columns * bytes) % size === 0) : undefined;
    const tile = {
      rows,
      columns,
      panel: panelBytes ? panelBytes / bytes : columns,
      swizzled: panelBytes !== undefined,
    };
    return this.builder.arrays.push({ name, dtype, space: 'shared', length: rows * columns, tile }) - 1;
  }

  tileOf(array: number): SharedTile {
    return (this.builder.arrays[array] as { tile: SharedTile }).tile;
  }

  shared(array: number, row: Expression, column: Expression): Access {
    const { rows, columns, panel, swizzled } = this.tileOf(array);
    const start = apply('mul', row, panel);
    if (!swizzled) return { array, index: apply('add', start, column), site: PROVED };
    const run = RUN_BYTES / DTYPES[this.builder.arrays[array].dtype].bytes;
    const runs = panel / run;
    const turn = apply('mul', apply('bitAnd', apply('shr', row, Math.log2(8 / runs)), runs - 1), run);
    const moved = apply('bitXor', apply('bitAnd', column, panel - run), turn);
    const inPanel = apply('add', apply('add', start, moved), apply('bitAnd', column, run - 1));
    const before = apply('mul', apply('shr', column, Math.log2(panel)), rows * panel);
    return { array, index: columns > panel ? apply('add', inPanel, before) : inPanel, site: PROVED };
  }

  load(access: Access): Expression {
    const info = this.builder.arrays[access.array];
    return { kind: 'load', type: info.space === 'local' && info.indices ? 'index' : computeType(info.dtype), access };
  }

  store(access: Access, value: Expression): void {
    this.builder.emit({ kind: 'store', access, value });
  }
}
