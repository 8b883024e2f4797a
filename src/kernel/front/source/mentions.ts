// Finds the constants that a kernel's text reads, in any branch, whether or not the present constants rule it out.

import type { AnyNode, Identifier } from 'acorn';
import { isDType } from '../../../base/dtype.js';
import { KernelError } from '../../error.js';
import type { Routine } from '../builder.js';
import { parseRoutine } from '../lower.js';
import { type Definition, textOf } from './definition.js';
import { childrenOf, type Declaration } from './scopes.js';

function nameOf(key: AnyNode, computed: boolean): string {
  if (key.type === 'Literal') return String(key.value);
  if (key.type === 'TemplateLiteral') return key.quasis[0].value.cooked ?? '';
  return key.type === 'Identifier' && !computed ? key.name : '';
}

/**
 * The free names of a function, and the properties that it takes from what could be the kernel's third parameter.
 * `others` are the parameters that cannot be that.
 */
function namesRead({ source, scopes }: Routine, others: readonly AnyNode[]): Set<string> {
  const names = new Set<string>();
  const occurrences = new Map<Declaration | undefined, number>();
  const destructured: [name: string, variable: Identifier][] = [];
  const declarationOf = (node: AnyNode): Declaration | undefined => scopes.declarations.get(node as Identifier);
  const excluded = new Set(others.map(declarationOf));

  const visit = (node: AnyNode): void => {
    if (node.type === 'Identifier') {
      const declaration = declarationOf(node);
      if (declaration) occurrences.set(declaration, (occurrences.get(declaration) ?? 0) + 1);
      else names.add(node.name);
    } else if (node.type === 'MemberExpression') {
      const owner = declarationOf(node.object);
      if (owner && !excluded.has(owner)) names.add(nameOf(node.property, node.computed));
      (node.computed ? [node.object, node.property] : [node.object]).forEach(visit);
    } else if (node.type === 'Property') {
      visit(node.value);
    } else {
      for (const property of node.type === 'ObjectPattern' ? node.properties : []) {
        if (property.type !== 'Property') continue;
        const variable = property.value.type === 'AssignmentPattern' ? property.value.left : property.value;
        destructured.push([nameOf(property.key, property.computed), variable as Identifier]);
      }
      childrenOf(node).forEach(visit);
    }
  };
  for (const node of [...source.node.params, source.node.body]) if (!others.includes(node)) visit(node);
  // One occurrence is the declaration itself.
  for (const [name, variable] of destructured) if ((occurrences.get(declarationOf(variable)) ?? 0) > 1) names.add(name);
  return names;
}

/** Those of `constants` that neither the kernel nor any helper that it names reads. */
export function unreadConstants(definition: Definition, constants: readonly string[]): string[] {
  const { text, helpers = {} } = definition;
  const kernel = parseRoutine(definition, text);
  const names = namesRead(kernel, kernel.source.node.params.slice(0, 2));
  // A constant that names a dtype can pick a helper, as in env[TYPE].
  for (const name of Object.keys(helpers)) if (isDType(name)) names.add(name);
  for (const name of names) {
    if (constants.every((it) => names.has(it))) break;
    if (!Object.hasOwn(helpers, name)) continue;
    try {
      const helper = parseRoutine(definition, textOf(helpers[name]));
      for (const read of namesRead(helper, [])) names.add(read);
    } catch (error) {
      // A helper outside the language reads nothing, and is refused if a branch that is compiled calls it.
      if (!(error instanceof KernelError)) throw error;
    }
  }
  return constants.filter((it) => !names.has(it));
}
