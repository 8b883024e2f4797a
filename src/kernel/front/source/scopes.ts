// Resolves each name in a function to its declaration, and finds which are ever reassigned.

import type { AnyNode, Identifier, Pattern } from 'acorn';
import { LIMITS } from '../../limits.js';
import { type Source, TOO_DEEP } from './source.js';

export interface Declaration {
  readonly name: string;
  readonly constant: boolean;
  /** Minifiers turn `const` into `let`, so this, not the keyword, decides what is a variable. */
  reassigned: boolean;
}

export interface Scopes {
  /** Free names are absent. */
  readonly declarations: ReadonlyMap<Identifier, Declaration>;
  /** Each `var` that exists from the function's start. */
  readonly hoisted: readonly Declaration[];
}

interface Scope {
  readonly names: Map<string, Declaration>;
  readonly parent?: Scope;
}

function namesIn(pattern: Pattern | null): Identifier[] {
  switch (pattern?.type) {
    case 'Identifier':
      return [pattern];
    case 'AssignmentPattern':
      return namesIn(pattern.left);
    case 'ArrayPattern':
      return pattern.elements.flatMap(namesIn);
    case 'ObjectPattern':
      return pattern.properties.flatMap((it) => (it.type === 'Property' ? namesIn(it.value) : []));
    default:
      return [];
  }
}

function declareParameters(params: readonly Pattern[], { names }: Scope): void {
  for (const { name } of params.flatMap(namesIn)) names.set(name, { name, constant: false, reassigned: false });
}

export function childrenOf(node: AnyNode): AnyNode[] {
  const children: AnyNode[] = [];
  for (const key in node) {
    const value = node[key as keyof AnyNode] as unknown as AnyNode | (AnyNode | null)[] | null;
    if (typeof value !== 'object' || value === null) continue;
    if (Array.isArray(value)) {
      for (const child of value) if (child) children.push(child);
    } else if (typeof value.type === 'string') children.push(value);
  }
  return children;
}

export function resolveScopes(source: Source): Scopes {
  const { params, body } = source.node;
  const top: Scope = { names: new Map() };
  const uses: [Identifier, Scope][] = [];
  const targets: Identifier[] = [];
  const hoisted: Declaration[] = [];
  const outermost = new Set<AnyNode>(body.type === 'BlockStatement' ? body.body : []);

  const visit = (node: AnyNode, outer: Scope, depth: number): void => {
    if (depth > LIMITS.nesting) throw source.error(node.start, TOO_DEEP);
    const isArrow = node.type === 'ArrowFunctionExpression';
    if (node.type.includes('Function') && !isArrow) return;
    const opens = isArrow || node.type === 'BlockStatement' || node.type === 'ForStatement';
    const scope = opens ? { names: new Map(), parent: outer } : outer;
    if (isArrow) declareParameters(node.params, scope);
    // What `undoRewrites` marks as imported is free, even if a variable has its name.
    if (node.type === 'Identifier' && !('imported' in node)) uses.push([node, scope]);
    if (node.type === 'AssignmentExpression') targets.push(...namesIn(node.left));
    if (node.type === 'UpdateExpression' && node.argument.type === 'Identifier') targets.push(node.argument);
    if (node.type === 'VariableDeclaration') {
      const { names } = node.kind === 'var' ? top : scope;
      for (const { id, init } of node.declarations) {
        for (const { name } of namesIn(id)) {
          const earlier = names.get(name);
          const reassigned = !init || earlier !== undefined || (node.kind === 'var' && !outermost.has(node));
          const declaration = earlier ?? { name, constant: node.kind === 'const', reassigned };
          declaration.reassigned ||= reassigned;
          names.set(name, declaration);
          if (node.kind === 'var' && !earlier) hoisted.push(declaration);
        }
      }
    }
    for (const child of childrenOf(node)) visit(child, scope, depth + 1);
  };

  declareParameters(params, top);
  for (const node of [...params, body]) visit(node, top, 0);

  const declarations = new Map<Identifier, Declaration>();
  for (const [identifier, innermost] of uses) {
    let scope: Scope | undefined = innermost;
    while (scope && !scope.names.has(identifier.name)) scope = scope.parent;
    const declaration = scope?.names.get(identifier.name);
    if (declaration) declarations.set(identifier, declaration);
  }
  for (const target of targets) {
    const declaration = declarations.get(target);
    if (declaration?.constant) throw source.error(target.start, `${target.name} is a const. Declare it with let.`);
    if (declaration) declaration.reassigned = true;
  }
  return { declarations, hoisted: hoisted.filter((declaration) => declaration.reassigned) };
}
