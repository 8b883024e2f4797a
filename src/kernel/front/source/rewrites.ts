// Undoes what test runners and module transforms write into a function's text: coverage counters, and imports read from an object.

import type { AnyNode, MemberExpression } from 'acorn';

/** What Vite, vitest, esbuild and tsc call the object that holds a module's exports. */
const MODULE = /^(__vite_ssr_import_\d+__|__vi_import_\d+__|import_\w+|\w+_\d+|exports)$/;
/** Istanbul's, as in `cov_1a2b().s[3]++`. */
const COUNTER = /^cov_\w+\(\)\.[sfb](\[\d+\])+\+\+;?$/;
const REWRITTEN = /\bcov_\w+\(\)|(?:import_\w+|_\d+|exports)\.\w/;

/** Calls `replace` on every node, children first, and puts what it returns in the node's place. */
function transform(root: AnyNode, replace: (node: AnyNode) => AnyNode): void {
  const slots: [Record<string, AnyNode>, string][] = [];
  const add = (owner: object): void => {
    for (const [key, child] of Object.entries(owner)) {
      if (Array.isArray(child)) add(child);
      else if (typeof child?.type === 'string') slots.push([owner as Record<string, AnyNode>, key]);
    }
  };
  add(root);
  for (const [owner, key] of slots) add(owner[key]);
  for (const [owner, key] of slots.reverse()) owner[key] = replace(owner[key]);
}

/** `text` is what was parsed. `nameAt` gives the name that the author wrote at an offset, where a source map tells. */
export function undoRewrites(root: AnyNode, text: string, nameAt: (start: number) => string | undefined): void {
  if (!REWRITTEN.test(text)) return;
  const isCounter = (node: AnyNode): boolean => COUNTER.test(text.slice(node.start, node.end));
  // A local variable, unlike a module object, also appears somewhere other than before a dot.
  const isImport = ({ object, computed }: MemberExpression): boolean =>
    !computed &&
    object.type === 'Identifier' &&
    MODULE.test(object.name) &&
    !new RegExp(`(?<![\\w$.])${object.name}(?![\\w$.])`).test(text);

  transform({ type: 'ExpressionStatement', expression: root } as AnyNode, (node) => {
    if (node.type === 'MemberExpression' && node.property.type === 'Identifier' && isImport(node)) {
      return { ...node.property, start: node.start, name: nameAt(node.start) ?? node.property.name, imported: true };
    }
    if (node.type === 'SequenceExpression') {
      // An import is called as `(0, module.name)(x)`.
      const kept = node.expressions.filter((it, i, all) => !isCounter(it) && (it.type !== 'Literal' || !all[i + 1]));
      return kept.length === 1 ? kept[0] : Object.assign(node, { expressions: kept });
    }
    if (node.type === 'BlockStatement') node.body = node.body.filter((it) => !isCounter(it));
    // Istanbul gives every `if` an `else`, and every arrow function a block.
    if (node.type === 'IfStatement' && node.alternate?.type === 'BlockStatement' && node.alternate.body.length === 0) {
      node.alternate = null;
    }
    if (node.type === 'ArrowFunctionExpression' && node.body.type === 'BlockStatement') {
      const [first] = node.body.body;
      if (first?.type === 'ReturnStatement' && first.argument) node.body = first.argument;
    }
    return node;
  });
}
