// The arguments of the tile functions: lists, options and callbacks, which exist only at compile time.

import type * as ast from 'acorn';
import type { Expression } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import type { TileShape } from '../../tiles.js';
import { arrayLiteral, objectLiteral } from '../aggregates.js';
import { asScalar, type Builder, type BuiltinCall, describe, type Meaning } from '../builder.js';
import { closureOf } from '../calls.js';
import { meaning } from '../expressions.js';
import { asCount } from '../intrinsics/memory.js';
import { refuse } from '../source/source.js';
import { convert, integer } from '../types/types.js';
import { countIn, itemAt, member, namesIn } from '../values/members.js';

/** The parts of a list that is written in the call keep their own types, and stay constants if they are. */
export function lowerArgument(builder: Builder, node: ast.AnyNode): Meaning {
  if (node.type === 'ArrowFunctionExpression') return closureOf(builder, node);
  if (node.type === 'ArrayExpression') return builder.at(node, () => arrayLiteral(builder, node, meaning, true));
  return node.type === 'ObjectExpression' ? objectLiteral(builder, node, lowerArgument) : meaning(builder, node);
}

function listOf({ builder, node }: BuiltinCall, given: Meaning, role: string): Meaning[] {
  const isLocal = given.kind === 'array' && builder.arrays[given.id].space === 'local';
  if (!isLocal && given.kind !== 'table' && !(given.kind === 'struct' && given.form === 'list')) {
    refuse(`${role} is a list, as in [a, b], but this is ${describe(given)}.`);
  }
  const changes = (id: number): boolean =>
    builder.reassigned.has(id) ||
    [...builder.elementWrites].some((it) => it.kind === 'store' && it.access.array === id);
  const written = isLocal && !changes(given.id) ? builder.literals.get(given.id)?.values : undefined;
  return Array.from({ length: countIn(builder, given) }, (_, at) =>
    written?.[at].kind === 'constant' ? written[at] : itemAt(builder, given, at, node as ast.AnyNode),
  );
}

export function asIndex(given: Meaning, role: string): Expression {
  return convert(integer(asScalar(given), role), 'index');
}

export function indicesOf(call: BuiltinCall, given: Meaning, role: string): Expression[] {
  return listOf(call, given, role).map((it) => asIndex(it, `Each part of ${role.toLowerCase()}`));
}

export function asSide(given: Meaning): number {
  const side = asCount(given, "A tile's side");
  return side <= LIMITS.tileSide ? side : refuse(`A tile's side is at most ${LIMITS.tileSide}, not ${side}.`);
}

export function shapeOf(call: BuiltinCall, given: Meaning): TileShape {
  const sides = listOf(call, given, "A tile's shape").map(asSide);
  if (sides.length !== 2) refuse(`A tile's shape is [rows, columns], but this has ${sides.length} sides.`);
  return { rows: sides[0], columns: sides[1] };
}

export function optionsOf<Name extends string>(
  { builder, args }: BuiltinCall,
  at: number,
  names: readonly Name[],
): Partial<Record<Name, Meaning>> {
  const given = args[at];
  if (given === undefined) return {};
  if (given.kind !== 'struct' || given.form !== 'object') {
    refuse(`Expected options, as in { ${names[0]}: ... }, but this is ${describe(given)}.`);
  }
  const keys = [...namesIn(builder, given)];
  const unknown = keys.find((key) => !names.includes(key as Name));
  if (unknown !== undefined) refuse(`There is no option ${unknown} here. Use ${names.join(' or ')}.`);
  return Object.fromEntries(keys.map((key) => [key, member(builder, given, key)])) as Partial<Record<Name, Meaning>>;
}
