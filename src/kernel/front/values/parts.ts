// Subscripts of matrices, and of arrays of vectors or matrices. All are flat arrays whose items have a shape.

import type { Node } from 'acorn';
import { sizeOf } from '../../../base/shape.js';
import type { Access, AtomicOperator, Expression } from '../../ir.js';
import { eachStatement } from '../../walk.js';
import { type Builder, type BuiltinCall, callOf, isScalar, type Meaning, NOTHING } from '../builder.js';
import { arrayOf, atomic, lengthOf, load, loadVector, store, subscript } from '../intrinsics/memory.js';
import { checkShapes, elementsOf, shapeOf, storeFrom, withShape } from '../intrinsics/vectors.js';
import { binary } from '../operators.js';
import { refuse } from '../source/source.js';
import { FROZEN } from '../types/aliases.js';
import { exactQuotient, literal } from '../types/types.js';
import { positionIn, times } from './subscripts.js';

/** The array's item number `at`, where it is seen as items of this shape. */
export interface Part {
  readonly kind: 'part';
  readonly id: number;
  readonly at: Expression;
  readonly shape: readonly number[];
}

export function hasParts(builder: Builder, value: Meaning | Part): value is Part | (Meaning & { kind: 'array' }) {
  return value.kind === 'part' ? value.shape.length > 0 : value.kind === 'array' && builder.itemShapes.has(value.id);
}

/** An array's length as a kernel sees it. */
export function itemCount(builder: Builder, array: number): Expression {
  const [length, shape] = [lengthOf(builder, array), builder.itemShapes.get(array)];
  if (!shape) return length;
  const count = binary('/', length, literal(sizeOf(shape)));
  return exactQuotient(count, 'quot') ?? count;
}

export function partOf(
  builder: Builder,
  whole: Part | { kind: 'array'; id: number },
  index: Expression,
  node: Node,
): Part {
  const { id } = whole;
  const site = { place: builder.place(node), array: id };
  if (whole.kind === 'array') {
    const at = positionIn(builder, site, literal(0), index, itemCount(builder, id));
    return { kind: 'part', id, at, shape: builder.itemShapes.get(id) as number[] };
  }
  const [length, ...shape] = whole.shape;
  return { kind: 'part', id, at: positionIn(builder, site, times(whole.at, length), index, literal(length)), shape };
}

export function accessTo(builder: Builder, { id, at, shape }: Part, node: Node, offset = 0): Access {
  const first = times(at, sizeOf(shape));
  return subscript(builder, id, offset === 0 ? first : binary('+', first, literal(offset)), builder.place(node));
}

/** The first arguments of a `t.load` or a `t.store` of the part. */
function placeOf({ id, at, shape }: Part): Meaning[] {
  return [{ kind: 'array', id }, times(at, sizeOf(shape))];
}

/** A vector or a matrix is a copy, so a write to it is refused: it would not reach the array. */
export function readPart(builder: Builder, part: Part, node: Node, key: object = node): Meaning {
  if (part.shape.length === 0) return load(builder, accessTo(builder, part, node));
  const [start, length] = [builder.body.length, sizeOf(part.shape)];
  const element = (_: unknown, at: number): Expression => load(builder, accessTo(builder, part, node, at));
  const copy =
    builder.arrays[part.id].space === 'local'
      ? arrayOf(builder, key, Array.from({ length }, element), 'copied')
      : loadVector(callOf(builder, node, [...placeOf(part), literal(length)]));
  const alias = { source: FROZEN, place: builder.place(node), depth: 0 };
  eachStatement(builder.body.slice(start), (it) => it.kind === 'store' && builder.aliases.set(it, alias));
  return withShape(builder, copy, part.shape);
}

export function writePart(builder: Builder, part: Part, node: Node, value: Meaning): void {
  const values = elementsOf(builder, value);
  checkShapes(part.shape, shapeOf(builder, value));
  if (builder.arrays[part.id].space !== 'local') {
    storeFrom(callOf(builder, node, [...placeOf(part), value]));
    return;
  }
  for (const [at, element] of values.entries()) {
    store(builder, accessTo(builder, part, node, at), element);
    builder.elementWrites.add(builder.body[builder.body.length - 1]);
  }
}

/** In an array of vectors or matrices, an atomic is one for each element of the item. */
export function atomicOf(call: BuiltinCall, operator: AtomicOperator | 'sub'): Meaning {
  const { builder, node, args } = call;
  const [array, , ...operands] = args;
  if (!hasParts(builder, array) || builder.arrays[array.id].space === 'local') return atomic(call, operator);
  const part = partOf(builder, array, call.scalar(1), node);
  for (const operand of operands) checkShapes(part.shape, shapeOf(builder, operand));
  const columns = operands.map((it) => elementsOf(builder, it));
  const olds = Array.from({ length: sizeOf(part.shape) }, (_, at) => {
    const { index } = accessTo(builder, part, node, at);
    return atomic(callOf(builder, node, [array, index, ...columns.map((it) => it[at])]), operator);
  });
  return olds.every(isScalar) ? withShape(builder, arrayOf(builder, node, olds, 'copied'), part.shape) : NOTHING;
}

/** `t.load`, `t.store` and `t.copy` would count the elements of such an array, where its subscripts count items. */
export function flatOnly(lower: (call: BuiltinCall) => Meaning): (call: BuiltinCall) => Meaning {
  return (call) => {
    const { builder, args } = call;
    if (args.some((it) => hasParts(builder, it) && builder.arrays[it.id].space === 'global')) {
      refuse('This is an array of vectors or matrices, so a subscript already moves a whole one. Write x[i].');
    }
    return lower(call);
  };
}
