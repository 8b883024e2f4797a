// Small matrices. One is a vector of floats, row by row, whose items are its rows.

import { getOrInsert } from '../../../base/containers/memoise.js';
import { type Expression, isReal } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { type Builder, type Builtin, type BuiltinCall, builtin, isScalar, type Meaning } from '../builder.js';
import { binary, unary } from '../operators.js';
import { refuse } from '../source/source.js';
import { literal, loosen } from '../types/types.js';
import { fieldOf, formOf, keysOf } from '../values/structs.js';
import { arrayOf, asCount } from './memory.js';
import {
  copyOf,
  elementsOf,
  isMatrix,
  isVector,
  mapElements,
  shapeOf,
  showShape,
  sumOfProducts,
  withShape,
} from './vectors.js';

type Rows = readonly (readonly Expression[])[];

function grid<T>(rows: number, columns: number, make: (row: number, column: number) => T): T[][] {
  if (rows * columns > LIMITS.vectorElements) {
    refuse(`This matrix would be ${rows} × ${columns}, and the limit is ${LIMITS.vectorElements} elements.`);
  }
  return Array.from({ length: rows }, (_, row) => Array.from({ length: columns }, (_, column) => make(row, column)));
}

function transposed(rows: Rows): Rows {
  return grid(rows[0].length, rows.length, (row, column) => rows[column][row]);
}

/** A vector is one row. */
function rowsOf(builder: Builder, value: Meaning): Rows {
  const elements = elementsOf(builder, value);
  const columns = shapeOf(builder, value).at(-1) as number;
  return grid(elements.length / columns, columns, (row, column) => elements[row * columns + column]);
}

function matrixOf(builder: Builder, key: object, rows: Rows, origin: 'copied' | 'computed'): Meaning {
  const floats = rows.flat().map((it) => (isReal(it.type) ? it : loosen(it)));
  return withShape(builder, arrayOf(builder, key, floats, origin), [rows.length, rows[0].length]);
}

function asRow(builder: Builder, value: Meaning): Expression[] {
  if (isMatrix(builder, value)) refuse('Expected a vector, but this is a matrix. Take one of its rows.');
  return elementsOf(builder, value);
}

function matrix({ builder, node, args }: BuiltinCall): Meaning {
  const [first] = args;
  if (args.length === 1 && isMatrix(builder, first)) return copyOf(builder, node, first);
  if (isScalar(first)) {
    if (args.length < 2 || args.length > 3)
      refuse('Write t.matrix(rows, columns, elements), or give the rows as vectors.');
    const [rows, columns] = [asCount(first, 'The number of rows'), asCount(args[1], 'The number of columns')];
    const given = args[2] && elementsOf(builder, args[2]);
    if (given && given.length !== rows * columns) {
      refuse(`A ${rows} × ${columns} matrix has ${rows * columns} elements, but is given ${given.length}.`);
    }
    return matrixOf(
      builder,
      node,
      grid(rows, columns, (i, j) => given?.[i * columns + j] ?? literal(0)),
      'copied',
    );
  }
  const isList =
    (first.kind === 'struct' || first.kind === 'table') && formOf(first) === 'list' && !isVector(builder, first);
  const given = isList && args.length === 1 ? keysOf(builder, first).map((it) => fieldOf(builder, first, it)) : args;
  const rows = given.map((it) => asRow(builder, it));
  if (rows.some((row) => row.length !== rows[0].length)) {
    refuse(`These rows have ${rows.map((row) => row.length).join(', ')} elements. Give them the same length.`);
  }
  return matrixOf(
    builder,
    node,
    grid(rows.length, rows[0].length, (i, j) => rows[i][j]),
    'copied',
  );
}

function identity({ builder, node, args }: BuiltinCall): Meaning {
  const side = asCount(args[0], 'The size');
  return matrixOf(
    builder,
    node,
    grid(side, side, (i, j) => literal(Number(i === j))),
    'copied',
  );
}

function outer({ builder, node, args }: BuiltinCall): Meaning {
  const [a, b] = args.map((it) => asRow(builder, it));
  const product = (i: number, j: number): Expression => binary('*', isReal(a[i].type) ? a[i] : loosen(a[i]), b[j]);
  return matrixOf(builder, node, grid(a.length, b.length, product), 'computed');
}

/** The product of linear algebra, or nothing unless there is a matrix and no scalar. A vector on the right is a column. */
export function matrixProduct(builder: Builder, key: object, a: Meaning, b: Meaning): Meaning | undefined {
  if (isScalar(a) || isScalar(b) || !(isMatrix(builder, a) || isMatrix(builder, b))) return undefined;
  const [rows, columns] = [
    rowsOf(builder, a),
    isMatrix(builder, b) ? transposed(rowsOf(builder, b)) : rowsOf(builder, b),
  ];
  if (rows[0].length !== columns[0].length) {
    const [left, right] = [a, b].map((it) => showShape(shapeOf(builder, it)));
    refuse(`Cannot multiply ${left} by ${right}: their inner lengths are ${rows[0].length} and ${columns[0].length}.`);
  }
  const products = grid(rows.length, columns.length, (i, j) => sumOfProducts(rows[i], columns[j]));
  if (isMatrix(builder, a) && isMatrix(builder, b)) return matrixOf(builder, key, products, 'computed');
  return arrayOf(builder, key, products.flat(), 'computed');
}

/** Gives the determinant of the matrix without one row and one column, or of all of it. Minors are computed once. */
function minorsOf(builder: Builder, elements: Rows): (row?: number, column?: number) => Expression {
  const known = new Map<string, Expression>();
  const expand = ([top, ...below]: readonly number[], columns: readonly number[]): Expression =>
    getOrInsert(known, `${[top, ...below]} ${columns}`, () => {
      if (columns.length <= 1) return columns.length === 1 ? elements[top][columns[0]] : literal(1);
      const terms = columns.map((it, at) => binary('*', elements[top][it], expand(below, columns.toSpliced(at, 1))));
      return builder.hold(terms.reduce((sum, term, at) => binary(at % 2 === 1 ? '-' : '+', sum, term)));
    });
  const without = (skipped?: number): number[] => [...elements.keys()].filter((it) => it !== skipped);
  return (row, column) => expand(without(row), without(column));
}

function squareRows(builder: Builder, self: Meaning): Rows {
  const rows = rowsOf(builder, self);
  if (rows.length === rows[0].length) return rows;
  return refuse(`This needs a square matrix, not ${showShape(shapeOf(builder, self))}.`);
}

function inverse({ builder, node }: BuiltinCall, self: Meaning): Meaning {
  const rows = squareRows(builder, self);
  const minor = minorsOf(builder, rows);
  const determinant = minor();
  const element = (i: number, j: number): Expression =>
    binary('/', (i + j) % 2 === 1 ? unary('-', minor(j, i)) : minor(j, i), determinant);
  return matrixOf(builder, node, grid(rows.length, rows.length, element), 'computed');
}

const METHODS: Readonly<Record<string, readonly [count: number, (call: BuiltinCall, self: Meaning) => Meaning]>> = {
  mul: [
    1,
    ({ builder, node, args: [other] }, self) =>
      matrixProduct(builder, node, self, other) ??
      mapElements(builder, node, [self, other], (a, b) => binary('*', a, b)),
  ],
  transpose: [0, ({ builder, node }, self) => matrixOf(builder, node, transposed(rowsOf(builder, self)), 'copied')],
  determinant: [0, ({ builder }, self) => minorsOf(builder, squareRows(builder, self))()],
  inverse: [0, inverse],
  trace: [
    0,
    ({ builder }, self) =>
      squareRows(builder, self)
        .map((row, at) => row[at])
        .reduce((a, b) => binary('+', a, b)),
  ],
};

export function matrixMethod(self: Meaning, name: string): Builtin {
  if (!Object.hasOwn(METHODS, name)) {
    refuse(`A matrix has subscripts, length, ${Object.keys(METHODS).join(', ')}, but no ${name}.`);
  }
  const [count, lower] = METHODS[name];
  return { ...builtin(count, (call) => lower(call, self)), self };
}

export const MATRICES: Readonly<Record<string, Builtin>> = {
  matrix: builtin(1, matrix, LIMITS.vectorElements),
  identity: builtin(1, identity),
  outer: builtin(2, outer),
};
