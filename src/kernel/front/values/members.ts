// What `.name` and `[index]` mean for each kind of value.

import type { Node } from 'acorn';
import type { Expression } from '../../ir.js';
import { type Builder, type Cell, describe, type Meaning, type Struct } from '../builder.js';
import { matrixMethod } from '../intrinsics/matrices.js';
import { asArray, element, load, subscript } from '../intrinsics/memory.js';
import { generatorMethod } from '../intrinsics/random.js';
import { COMPONENTS, component, isMatrix, isVector, shapeOf } from '../intrinsics/vectors.js';
import { binary } from '../operators.js';
import { refuse } from '../source/source.js';
import { literal, literalValue } from '../types/types.js';
import { hasParts, itemCount, partOf, readPart } from './parts.js';
import { aliasOf, assignField, fieldOf, formOf, keyIn, keysOf, reassign } from './structs.js';
import { positionIn } from './subscripts.js';
import { tableItem } from './tables.js';

export function member(builder: Builder, object: Meaning, name: string): Meaning {
  if (object.kind === 'array') {
    if (name === 'length') return itemCount(builder, object.id);
    if (isMatrix(builder, object)) return matrixMethod(object, name);
    if (COMPONENTS.includes(name)) return load(builder, component(builder, object.id, name));
    refuse(`Arrays in kernels have subscripts and length, but no ${name}. Use a loop.`);
  }
  if (object.kind === 'table') {
    const at = isVector(builder, object) ? COMPONENTS.indexOf(name) : -1;
    return fieldOf(builder, object, at < 0 ? name : String(at));
  }
  if (object.kind === 'struct') {
    if (object.form === 'list' && name === 'length') return literal(object.fields.size);
    return (object.form === 'generator' && generatorMethod(object, name)) || fieldOf(builder, object, name);
  }
  if (object.kind !== 'namespace') refuse(`Cannot take .${name} of ${describe(object)}.`);
  const names = (): string => [...object.members.keys()].join(', ') || 'nothing';
  return object.members.get(name) ?? refuse(`There is no ${name} in ${object.name}. There is: ${names()}.`);
}

/** The names that `...` copies from an object. */
export function namesIn(builder: Builder, object: Meaning): string[] {
  if (object.kind === 'namespace') return [...object.members.keys()];
  if ((object.kind === 'struct' || object.kind === 'table') && formOf(object) === 'object')
    return keysOf(builder, object);
  return refuse(`Expected an object, but this is ${describe(object)}.`);
}

/** Runs `work` on the item of a list that `index` picks, in a branch for each item unless the index is a constant. */
function withItem(builder: Builder, list: Struct, index: Expression, node: Node, work: (name: string) => void): void {
  const site = { place: builder.place(node), name: 'list' };
  const at = positionIn(builder, site, literal(0), index, literal(list.fields.size));
  for (const name of list.fields.keys()) {
    const test = binary('===', at, literal(Number(name)));
    if (test.kind !== 'constant') builder.emit({ kind: 'if', test, yes: builder.collect(() => work(name)), no: [] });
    else if (test.value) work(name);
  }
}

export function item(builder: Builder, object: Meaning, index: Expression, node: Node): Meaning {
  if (object.kind === 'table') return tableItem(builder, object, index, builder.place(node));
  if (hasParts(builder, object)) return readPart(builder, partOf(builder, object, index, node), node);
  if (object.kind !== 'struct' || object.form !== 'list') {
    return load(builder, subscript(builder, asArray(object), index, builder.place(node)));
  }
  if (object.fields.has(String(literalValue(index)))) return fieldOf(builder, object, String(literalValue(index)));
  const chosen: Meaning | Cell = aliasOf(builder, node, node, fieldOf(builder, object, '0'));
  withItem(builder, object, index, node, (name) => reassign(builder, chosen, node, fieldOf(builder, object, name)));
  return chosen.kind === 'cell' ? builder.read(chosen) : chosen;
}

export function assignItem(builder: Builder, list: Struct, index: Expression, value: Meaning, node: Node): void {
  if (list.form !== 'list') refuse('The fields of an object are chosen by name, at compile time.');
  withItem(builder, list, index, node, (name) => assignField(builder, list, name, value, node));
}

/** How many items `...` or a pattern can take from an array. */
export function countIn(builder: Builder, object: Meaning): number {
  if ((object.kind === 'struct' || object.kind === 'table') && formOf(object) === 'list')
    return keysOf(builder, object).length;
  const info = builder.arrays[asArray(object)];
  if (info.space === 'global' || info.dynamic) refuse('This needs a local array. Use subscripts instead.');
  return isMatrix(builder, object) ? shapeOf(builder, object)[0] : info.length;
}

/** The item at a position that the compiler picked. */
export function itemAt(builder: Builder, object: Meaning, at: number, node: Node): Meaning {
  const count = countIn(builder, object);
  if (at >= count) refuse(`This needs a local array of ${at + 1} elements or more, not ${count}.`);
  if (object.kind !== 'array') return member(builder, object, String(at));
  const { id } = object;
  if (!builder.itemShapes.has(id)) return load(builder, element(id, at));
  return readPart(builder, partOf(builder, object, literal(at), node), node, keyIn(node, `item ${at}`));
}
