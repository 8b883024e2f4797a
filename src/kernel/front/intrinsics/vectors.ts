// Arithmetic on small local arrays, which is unrolled into arithmetic on their elements.

import type { Node } from 'acorn';
import type { Access, Expression } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { asScalar, type Builder, type BuiltinCall, describe, type Meaning } from '../builder.js';
import { binary } from '../operators.js';
import { refuse } from '../source/source.js';
import { isTypedReal } from '../types/types.js';
import { arrayOf, asArray, element, load, store } from './memory.js';

export const COMPONENTS: readonly string[] = ['x', 'y', 'z', 'w'];

export function isLocal(builder: Builder, meaning: Meaning): meaning is Meaning & { kind: 'array' } {
  return meaning.kind === 'array' && builder.arrays[meaning.id].space === 'local';
}

export function elementsOf(builder: Builder, meaning: Meaning): Expression[] {
  const info = meaning.kind === 'array' ? builder.arrays[meaning.id] : undefined;
  if (meaning.kind !== 'array' || info?.space !== 'local' || info.length > LIMITS.vectorElements) {
    refuse(
      `Expected a vector, but this is ${describe(meaning)}. Use a local array of at most ${LIMITS.vectorElements} ` +
        'elements, as from [a, b] or t.load.',
    );
  }
  return Array.from({ length: info.length }, (_, at) => load(builder, element(meaning.id, at)));
}

export function component(builder: Builder, array: number, name: string): Access {
  const info = builder.arrays[array];
  const at = COMPONENTS.indexOf(name);
  if (info.space !== 'local' || at >= info.length) {
    refuse(`Only a local array of ${at + 1} elements or more has .${name}. Use a subscript.`);
  }
  return element(array, at);
}

function checkLengths(a: readonly Expression[], b: readonly Expression[]): void {
  if (a.length !== b.length)
    refuse(`These vectors have ${a.length} and ${b.length} elements. Give them the same length.`);
}

/** One of the operands may be a scalar, which is broadcast to every element. */
export function elementwise(builder: Builder, key: object, symbol: string, a: Meaning, b: Meaning): Meaning {
  if (!['+', '-', '*', '/'].includes(symbol)) refuse(`Vectors have + - * and /, but no ${symbol}. Use their elements.`);
  const shape = elementsOf(builder, isLocal(builder, a) ? a : b);
  const [left, right] = [a, b].map((it) => {
    if (isLocal(builder, it)) return elementsOf(builder, it);
    const value = builder.holdLoosely(asScalar(it));
    return shape.map(() => value);
  });
  checkLengths(left, right);
  return arrayOf(
    builder,
    key,
    left.map((value, at) => binary(symbol, value, right[at])),
    'computed',
  );
}

function isComputed(builder: Builder, vector: Meaning): boolean {
  return vector.kind === 'array' && builder.literals.get(vector.id)?.origin === 'computed';
}

/** A vector of its own, whose element type joins all that is later stored in it. */
function copyOf(builder: Builder, key: object, source: Meaning): Meaning & { kind: 'array' } {
  return arrayOf(builder, key, elementsOf(builder, source), isComputed(builder, source) ? 'computed' : 'copied');
}

/** Notes that the stores just made, one for each element, copy `source` where JavaScript would share it. */
function noteAlias(builder: Builder, node: Node, source: Meaning): void {
  const alias = { source: asArray(source), place: builder.place(node) };
  const { length } = builder.arrays[alias.source] as { length: number };
  for (const statement of builder.body.slice(-length)) builder.aliases.set(statement, alias);
}

/** Copies `source` for a name or a result that may also refer to other vectors. */
export function aliasOf(builder: Builder, key: object, node: Node, source: Meaning): Meaning & { kind: 'array' } {
  const copy = copyOf(builder, key, source);
  noteAlias(builder, node, source);
  return copy;
}

/** Makes a vector from `aliasOf` refer to `source` instead. */
export function reassign(builder: Builder, target: Meaning & { kind: 'array' }, node: Node, source: Meaning): void {
  const values = elementsOf(builder, source);
  checkLengths(elementsOf(builder, target), values);
  if (asArray(source) === target.id) return;
  if (builder.operands.includes(target.id)) {
    refuse('This vector is reassigned in an expression that has already used it. Do that in a statement of its own.');
  }
  for (const [at, value] of values.entries()) store(builder, element(target.id, at), value);
  noteAlias(builder, node, source);
  if (isComputed(builder, source) && isTypedReal(values[0])) builder.accumulators.add(~target.id);
}

export function vector({ builder, node, args, scalar }: BuiltinCall): Meaning {
  if (args.length === 1 && args[0].kind === 'array') return copyOf(builder, node, args[0]);
  return arrayOf(
    builder,
    node,
    args.map((_, at) => scalar(at)),
  );
}

export function dot({ builder, args }: BuiltinCall): Meaning {
  const [a, b] = args.map((it) => elementsOf(builder, it));
  checkLengths(a, b);
  return a.map((value, at) => binary('*', value, b[at])).reduce((sum, product) => binary('+', sum, product));
}
