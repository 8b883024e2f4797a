// Destructuring, in declarations, parameters and assignments.

import type * as ast from 'acorn';
import { arrayLiteral, keyOf } from './aggregates.js';
import { type Builder, type Meaning, NOTHING } from './builder.js';
import { unsupported } from './unsupported.js';
import { itemAt, member, namesIn } from './values/members.js';

export interface Destructuring {
  lower(builder: Builder, node: ast.AnyNode): Meaning;
  /** Gives a value to a name, or to another target that is not a pattern. */
  give(target: ast.AnyNode, value: Meaning): void;
}

/**
 * Lowers what is given to a pattern. A literal that is taken apart at once is no vector, so its elements keep their own types: as
 * one, `[0.5, index]` would round the index to a float.
 */
export function valueFor(
  builder: Builder,
  pattern: ast.AnyNode,
  node: ast.AnyNode,
  lower: Destructuring['lower'],
): Meaning {
  if (pattern.type !== 'ArrayPattern' || node.type !== 'ArrayExpression') return lower(builder, node);
  const element = (_: Builder, inner: ast.AnyNode): Meaning =>
    valueFor(builder, pattern.elements[node.elements.indexOf(inner as ast.Expression)] ?? inner, inner, lower);
  return builder.at(node, () => arrayLiteral(builder, node, element, true));
}

export function destructure(builder: Builder, pattern: ast.AnyNode, value: Meaning, how: Destructuring): void {
  builder.at(pattern, () => {
    if (pattern.type === 'AssignmentPattern') {
      destructure(builder, pattern.left, value === NOTHING ? how.lower(builder, pattern.right) : value, how);
    } else if (pattern.type === 'ObjectPattern') {
      for (const property of pattern.properties) {
        if (property.type !== 'Property') unsupported(property);
        const name = keyOf(property);
        const hasDefault = property.value.type === 'AssignmentPattern';
        const isObject =
          value.kind === 'struct' ? value.form === 'object' : value.kind === 'table' && value.column.kind === 'objects';
        const isAbsent = hasDefault && isObject && !namesIn(builder, value).includes(name);
        const field = isAbsent ? NOTHING : builder.at(property.key, () => member(builder, value, name));
        builder.after(value, () => destructure(builder, property.value, field, how));
      }
    } else if (pattern.type === 'ArrayPattern') {
      for (const [at, part] of pattern.elements.entries()) {
        if (part) builder.after(value, () => destructure(builder, part, itemAt(builder, value, at, pattern), how));
      }
    } else if (pattern.type === 'RestElement') unsupported(pattern);
    else how.give(pattern, value);
  });
}
