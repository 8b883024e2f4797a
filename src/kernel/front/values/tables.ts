// Reads the arrays and objects in a kernel's constants. What is chosen at run time becomes an array in the kernel's code.

import { getOrInsert } from '../../../base/containers/memoise.js';
import type { DType } from '../../../base/dtype.js';
import { computeType, type Expression } from '../../ir.js';
import { eachExpression, mapOperands, rewriteExpressions } from '../../walk.js';
import { asScalar, type Builder, type Meaning, type Table } from '../builder.js';
import { type Place, refuse } from '../source/source.js';
import { convert, integer, join, literal, literalValue, loosen } from '../types/types.js';
import type { Column, Leaves } from './columns.js';
import { positionIn, times } from './subscripts.js';

/** Plain numbers get the type that a vector of them would, and fractions keep all their digits. */
function dtypeOf({ name, values, dtype }: Leaves): DType {
  if (dtype) return dtype === 'f16' ? 'f32' : dtype;
  if (typeof values[0] === 'string') refuse(`${name} is a string, so it cannot be chosen at run time.`);
  const type = values.reduce<Expression['type']>((type, it) => join(type, literal(it as number).type), 'bool');
  if (type === 'f32') return 'f64';
  if (type === 'i32' || !values.some((it) => Number(it) < 0)) return type as DType;
  return type === 'u64' ? refuse(`No 64-bit type holds every ${name}. Use a BigUint64Array.`) : 'i64';
}

function arrayFor(builder: Builder, column: Leaves): number {
  return getOrInsert(builder.tables, column, () => {
    const dtype = dtypeOf(column);
    const values = column.values.map((it) => (/^[iu]64$/.test(dtype) ? BigInt(it) : Number(it)));
    const name = column.name.replace(/\[\]$/, '');
    return builder.arrays.push({ name, dtype, space: 'constant', length: values.length, values }) - 1;
  });
}

function leaf(builder: Builder, column: Leaves, at: Expression, place: Place): Meaning {
  const known = column.values[literalValue(at) ?? -1];
  if (typeof known === 'string') return { kind: 'string', value: known };
  if (known !== undefined) return column.dtype ? convert(literal(known), computeType(column.dtype)) : literal(known);
  const array = arrayFor(builder, column);
  const access = { array, index: integer(at, 'A subscript'), site: builder.sites.push({ place, array }) - 1 };
  const value: Expression = { kind: 'load', type: computeType(builder.arrays[array].dtype), access };
  // Like a literal, a plain fraction takes its precision from its use.
  return value.type === 'f64' && column.dtype === undefined ? loosen(value) : value;
}

function part(builder: Builder, column: Column, at: Expression, place: Place): Meaning {
  return column.kind === 'leaves' ? leaf(builder, column, at, place) : { kind: 'table', column, at, place };
}

/** A whole constant. It has no place, since no read of its first level can fail. */
export function tableOf(column: Column): Table {
  return { kind: 'table', column, at: literal(0) };
}

function placeOf(builder: Builder, table: Table): Place {
  return table.place ?? { source: builder.frame.source, start: 0 };
}

export function tableLength(builder: Builder, table: Table): Expression {
  const { column, at } = table;
  if (column.kind !== 'lists') refuse(`${column.name} is an object. Take one of its fields by name.`);
  if (column.length !== undefined) return literal(column.length);
  return asScalar(leaf(builder, column.lengths, at, placeOf(builder, table)));
}

export function tableItem(builder: Builder, table: Table, index: Expression, place = placeOf(builder, table)): Meaning {
  const length = tableLength(builder, table);
  const { name, items, starts, length: each } = table.column as Column & { kind: 'lists' };
  // The one list at its path is a whole array, whose own check is enough.
  const isWhole = items.kind === 'leaves' && starts.values.length === 1 && literalValue(table.at) === 0;
  if (isWhole && index.kind !== 'constant') return leaf(builder, items, index, place);
  const start = each === undefined ? asScalar(leaf(builder, starts, table.at, place)) : times(table.at, each);
  return part(builder, items, positionIn(builder, { place, name }, builder.hold(start), index, length), place);
}

/** The names of an object's fields, or the subscripts of a list whose length is known. */
export function tableKeys(builder: Builder, table: Table): string[] | undefined {
  if (table.column.kind === 'objects') return [...table.column.fields.keys()];
  const length = literalValue(tableLength(builder, table));
  return length === undefined ? undefined : Array.from({ length }, (_, at) => String(at));
}

export function tableField(builder: Builder, table: Table, name: string): Meaning {
  const { column, at } = table;
  if (column.kind === 'objects') {
    const field = column.fields.get(name);
    if (!field) refuse(`There is no ${name} in ${column.name}. There is: ${[...column.fields.keys()].join(', ')}.`);
    return part(builder, field, at, placeOf(builder, table));
  }
  if (name === 'length') return tableLength(builder, table);
  if (/^\d+$/.test(name)) return tableItem(builder, table, literal(Number(name)));
  return refuse(`Arrays in kernels have subscripts and length, but no ${name}. Use a loop.`);
}

/** Stores as f32 the tables of f64 that are only read as f32, since most GPUs are slow to convert them. */
export function narrowTables({ arrays, body, tables }: Builder): void {
  const narrowed = new Set([...tables.values()].filter((id) => arrays[id].dtype === 'f64'));
  if (narrowed.size === 0) return;
  const loadUnder = (it: Expression): (Expression & { kind: 'load' }) | undefined => {
    const operand = it.kind === 'operation' && it.operator === 'cast' && it.type === 'f32' ? it.operands[0] : undefined;
    return operand?.kind === 'load' ? operand : undefined;
  };
  // A cast is visited just before its operand.
  let cast: Expression | undefined;
  eachExpression(body, (it) => {
    if (it.kind === 'load' && it !== cast) narrowed.delete(it.access.array);
    cast = loadUnder(it);
  });
  const rewrite = (it: Expression): Expression => {
    const load = loadUnder(it);
    return mapOperands(load && narrowed.has(load.access.array) ? { ...load, type: 'f32' } : it, rewrite);
  };
  rewriteExpressions(body, rewrite);
  for (const id of narrowed) arrays[id] = { ...arrays[id], dtype: 'f32' };
}
