// Lowers object and array literals, and the `...` in them and in calls.

import type * as ast from 'acorn';
import { asScalar, type Builder, isScalar, type Meaning } from './builder.js';
import { arrayOf } from './intrinsics/memory.js';
import { refuse } from './source/source.js';
import { unsupported } from './unsupported.js';
import { countIn, itemAt, member, namesIn } from './values/members.js';
import { addField, fieldOf, newStruct, structOf } from './values/structs.js';

/** Lowers an expression. It is passed in, since expressions.ts imports this file. */
type Lower = (builder: Builder, node: ast.AnyNode) => Meaning;

export function keyOf({ key, computed }: ast.Property | ast.AssignmentProperty): string {
  if (computed) refuse('Kernels have no computed keys. Write the name itself.');
  return key.type === 'Identifier' ? key.name : String((key as ast.Literal).value);
}

export function objectLiteral(builder: Builder, node: ast.ObjectExpression, lower: Lower): Meaning {
  const struct = newStruct(builder, node, 'object');
  for (const property of node.properties) {
    builder.at(property, () => {
      if (property.type === 'Property')
        return addField(builder, struct, keyOf(property), lower(builder, property.value), property);
      const source = lower(builder, property.argument);
      for (const name of namesIn(builder, source))
        addField(builder, struct, name, member(builder, source, name), property);
    });
  }
  return struct;
}

/** Lowers arguments or elements from left to right, and gives each value with the node that it came from. */
export function valuesOf(builder: Builder, nodes: readonly ast.AnyNode[], lower: Lower): [Meaning, ast.AnyNode][] {
  const spread = (node: ast.SpreadElement): Meaning => {
    const source = lower(builder, node.argument);
    const items = Array.from({ length: countIn(builder, source) }, (_, at) =>
      itemAt(builder, source, at, node.argument),
    );
    return structOf(builder, node, 'list', items.entries());
  };
  const step = (node: ast.AnyNode): Meaning =>
    node.type === 'SpreadElement' ? builder.at(node, () => spread(node)) : lower(builder, node);
  return builder.inOrder(nodes.map((node) => () => step(node))).flatMap((value, at): [Meaning, ast.AnyNode][] => {
    if (nodes[at].type !== 'SpreadElement' || value.kind !== 'struct') return [[value, nodes[at]]];
    return [...value.fields.keys()].map((name) => [fieldOf(builder, value, name), nodes[at]]);
  });
}

/** Scalars make a vector, unless each must keep its own type. Anything else, even a tile, makes a list, which is a struct with numbers for names. */
export function arrayLiteral(builder: Builder, node: ast.ArrayExpression, lower: Lower, keepsTypes = false): Meaning {
  const elements = node.elements.map((it) => it ?? unsupported(node));
  const values = valuesOf(builder, elements, lower).map(([value]) => value);
  const isPlain = (value: Meaning): boolean => isScalar(value) && !builder.tiles.isIn(value);
  if (keepsTypes || !values.every(isPlain)) return structOf(builder, node, 'list', values.entries());
  return arrayOf(builder, node, values.map(asScalar));
}
