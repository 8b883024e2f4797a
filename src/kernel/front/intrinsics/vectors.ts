// Arithmetic on small local arrays, which is unrolled into arithmetic on their elements.

import { type Access, type Expression, isReal } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import {
  asScalar,
  type Builder,
  type Builtin,
  type BuiltinCall,
  builtin,
  describe,
  isScalar,
  type Meaning,
} from '../builder.js';
import { all, binary, not, select } from '../operators.js';
import { refuse } from '../source/source.js';
import { commonType, convert, isTypedReal, literal, literalValue, loosen, promote } from '../types/types.js';
import { tableItem, tableLength } from '../values/tables.js';
import { arrayOf, asArray, asCount, element, load, loadVector, store, storeVector } from './memory.js';

export const COMPONENTS: readonly string[] = ['x', 'y', 'z', 'w'];

type LocalArray = Meaning & { kind: 'array' };

export function isLocal(builder: Builder, meaning: Meaning): meaning is LocalArray {
  return meaning.kind === 'array' && builder.arrays[meaning.id].space === 'local';
}

/** The length of a local array, or of a constant list of numbers if it is known. */
function lengthIfKnown(builder: Builder, meaning: Meaning): number | undefined {
  if (isLocal(builder, meaning)) return (builder.arrays[meaning.id] as { length: number }).length;
  if (meaning.kind !== 'table' || meaning.column.kind !== 'lists') return undefined;
  const { items } = meaning.column;
  if (items.kind !== 'leaves' || typeof items.values[0] === 'string') return undefined;
  return literalValue(tableLength(builder, meaning)) || undefined;
}

/** Matrices count too. */
export function isVector(builder: Builder, meaning: Meaning): boolean {
  return (lengthIfKnown(builder, meaning) ?? Infinity) <= LIMITS.vectorElements;
}

export function isMatrix(builder: Builder, meaning: Meaning): boolean {
  return isLocal(builder, meaning) && builder.itemShapes.has(meaning.id);
}

export function shapeOf(builder: Builder, meaning: Meaning): number[] {
  const length = lengthIfKnown(builder, meaning) ?? Infinity;
  if (isScalar(meaning) && builder.tiles.isIn(meaning)) {
    refuse(
      'Expected a vector, but this is a tile. For the matrix product of tiles, write t.matmul(a, b). For the dot product of ' +
        'each row, write t.rowSum(a * b).',
    );
  }
  if (length > LIMITS.vectorElements) {
    const hint = meaning.kind === 'struct' && meaning.form === 'list' ? ' For a matrix, write t.matrix(rows).' : '';
    refuse(
      `Expected a vector, but this is ${describe(meaning)}. Use a local array of at most ${LIMITS.vectorElements} ` +
        `elements, as from [a, b] or t.load.${hint}`,
    );
  }
  const [columns] = (meaning.kind === 'array' && builder.itemShapes.get(meaning.id)) || [];
  return columns ? [length / columns, columns] : [length];
}

/** Makes a new vector a matrix, if the shape is one's. */
export function withShape<T extends Meaning>(builder: Builder, vector: T, shape: readonly number[]): T {
  if (shape.length > 1) builder.itemShapes.set(asArray(vector), shape.slice(1));
  return vector;
}

export function showShape(shape: readonly number[]): string {
  return shape.length > 1 ? `a ${shape.join(' × ')} matrix` : `a vector of ${shape[0]}`;
}

export function checkShapes(a: readonly number[], b: readonly number[]): void {
  if (String(a) === String(b)) return;
  if (a.length + b.length === 2) refuse(`These vectors have ${a} and ${b} elements. Give them the same length.`);
  refuse(`These are ${showShape(a)} and ${showShape(b)}. Give them the same shape.`);
}

export function elementsOf(builder: Builder, meaning: Meaning): Expression[] {
  const length = shapeOf(builder, meaning).reduce((a, b) => a * b);
  return Array.from({ length }, (_, at) =>
    meaning.kind === 'table'
      ? asScalar(tableItem(builder, meaning, literal(at)))
      : load(builder, element(asArray(meaning), at)),
  );
}

export function component(builder: Builder, array: number, name: string): Access {
  const info = builder.arrays[array];
  const at = COMPONENTS.indexOf(name);
  if (info.space !== 'local' || at >= info.length || builder.itemShapes.has(array)) {
    refuse(`Only a local array of ${at + 1} elements or more has .${name}. Use a subscript.`);
  }
  return element(array, at);
}

/** Whether an operator or a function of this value works on its elements, or else refuses it as not a vector. */
export function hasElements(builder: Builder, meaning: Meaning): boolean {
  return (
    isLocal(builder, meaning) || meaning.kind === 'table' || (meaning.kind === 'struct' && meaning.form === 'list')
  );
}

/** Applies `rule` to each element in turn. Operands that are scalars go with every element. */
export function mapElements(
  builder: Builder,
  key: object,
  operands: readonly Meaning[],
  rule: (...elements: Expression[]) => Expression,
): Meaning {
  const [shape, ...others] = operands.filter((it) => hasElements(builder, it)).map((it) => shapeOf(builder, it));
  for (const other of others) checkShapes(shape, other);
  const columns = operands.map((it) =>
    hasElements(builder, it) ? elementsOf(builder, it) : builder.holdLoosely(asScalar(it)),
  );
  const values = Array.from({ length: shape.reduce((a, b) => a * b) }, (_, at) =>
    rule(...columns.map((it) => (Array.isArray(it) ? it[at] : it))),
  );
  return withShape(builder, arrayOf(builder, key, values, 'computed'), shape);
}

/** Extends a function of scalars to vectors, element by element. Its first `count` arguments may be vectors. */
export function lifted(scalars: Builtin, count = scalars.most): Builtin {
  const lower = (call: BuiltinCall): Meaning => {
    const { builder, node, args } = call;
    const operands = args.slice(0, count);
    if (!operands.some((it) => hasElements(builder, it))) return scalars.lower(call);
    const rest = args.slice(count).map((it) => (isScalar(it) ? builder.hold(it) : it));
    return mapElements(builder, node, operands, (...elements) => {
      const each = [...elements, ...rest];
      return asScalar(scalars.lower({ ...call, args: each, scalar: (at) => asScalar(each[at]) }));
    });
  };
  return { ...scalars, lower };
}

function isComputed(builder: Builder, vector: Meaning): boolean {
  return vector.kind === 'array' && builder.literals.get(vector.id)?.origin === 'computed';
}

/** A vector of its own, whose element type joins all that is later stored in it. */
export function copyOf(builder: Builder, key: object, source: Meaning): LocalArray {
  const copy = arrayOf(builder, key, elementsOf(builder, source), isComputed(builder, source) ? 'computed' : 'copied');
  return withShape(builder, copy, shapeOf(builder, source));
}

/** Replaces the elements of a vector from `copyOf`. */
export function overwrite(builder: Builder, target: LocalArray, source: Meaning): LocalArray {
  const values = elementsOf(builder, source);
  checkShapes(shapeOf(builder, target), shapeOf(builder, source));
  builder.checkUnused(target);
  for (const [at, value] of values.entries()) store(builder, element(target.id, at), value);
  if (isComputed(builder, source) && isTypedReal(values[0])) builder.accumulators.add(~target.id);
  return target;
}

function vector({ builder, node, args, scalar }: BuiltinCall): Meaning {
  if (args.length > 1 || isScalar(args[0]))
    return arrayOf(
      builder,
      node,
      args.map((_, at) => scalar(at)),
    );
  const copy = copyOf(builder, node, args[0]);
  builder.itemShapes.delete(copy.id);
  return copy;
}

/** `t.load`, which also reads a constant list. */
export function loadFrom(call: BuiltinCall): Meaning {
  const { builder, node, place, args } = call;
  const [table] = args;
  if (table.kind !== 'table') return loadVector(call);
  const [first, count] = [builder.hold(call.scalar(1)), asCount(args[2], 'The count')];
  if (count > LIMITS.vectorElements) refuse(`t.load moves at most ${LIMITS.vectorElements} elements, not ${count}.`);
  const read = (_: unknown, at: number): Expression =>
    asScalar(tableItem(builder, table, binary('+', first, literal(at)), place));
  return arrayOf(builder, node, Array.from({ length: count }, read), 'copied');
}

/** `t.store`, which also takes a constant list. */
export function storeFrom(call: BuiltinCall): Meaning {
  const { builder, node, args } = call;
  return storeVector(
    args[2].kind === 'table'
      ? { ...call, args: args.with(2, arrayOf(builder, node, elementsOf(builder, args[2]))) }
      : call,
  );
}

export function sumOfProducts(a: readonly Expression[], b: readonly Expression[]): Expression {
  return a.map((value, at) => binary('*', value, b[at])).reduce((sum, product) => binary('+', sum, product));
}

function dot({ builder, args: [a, b] }: BuiltinCall): Meaning {
  checkShapes(shapeOf(builder, a), shapeOf(builder, b));
  return sumOfProducts(elementsOf(builder, a), elementsOf(builder, b));
}

function cross({ builder, node, args }: BuiltinCall): Meaning {
  const [a, b] = args.map((it) => {
    const shape = shapeOf(builder, it);
    if (String(shape) !== '3') refuse(`t.cross takes vectors of 3 elements, not ${showShape(shape)}.`);
    return elementsOf(builder, it);
  });
  const term = (i: number, j: number): Expression => binary('*', a[i % 3], b[j % 3]);
  return arrayOf(
    builder,
    node,
    [1, 2, 3].map((i) => binary('-', term(i, i + 1), term(i + 1, i))),
    'computed',
  );
}

/** The squares of integers are summed as floats, which do not wrap. */
function norm({ builder, args }: BuiltinCall): Expression {
  const floats = elementsOf(builder, args[0]).map((it) => (isReal(it.type) ? it : loosen(it)));
  const squares = sumOfProducts(floats, floats);
  return promote('sqrt', commonType([squares], 'f32'), [squares]);
}

function normalize(call: BuiltinCall): Meaning {
  const length = call.builder.hold(norm(call));
  const scale = select(binary('>', length, literal(0)), binary('/', literal(1), length), literal(0));
  return mapElements(call.builder, call.node, [call.args[0], scale], (a, b) => binary('*', a, b));
}

function truthsOf({ builder, args: [value] }: BuiltinCall): Expression[] {
  return (isScalar(value) ? [value] : elementsOf(builder, value)).map((it) => convert(it, 'bool'));
}

/** Unlike `?:`, a call evaluates all its arguments, so each one's subscripts are checked. */
function choose({ builder, scalar }: BuiltinCall): Expression {
  const [test, yes, no] = [0, 1, 2].map((at) => builder.hold(scalar(at)));
  return select(convert(test, 'bool'), yes, no);
}

export const VECTORS: Readonly<Record<string, Builtin>> = {
  vector: builtin(1, vector, LIMITS.vectorElements),
  dot: builtin(2, dot),
  cross: builtin(2, cross),
  norm: builtin(1, norm),
  normalize: builtin(1, normalize),
  select: lifted(builtin(3, choose)),
  all: builtin(1, (call) => all(...truthsOf(call))),
  any: builtin(1, (call) => not(all(...truthsOf(call).map(not)))),
};
