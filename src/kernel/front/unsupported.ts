// What to write instead of the JavaScript that kernels lack.

import type { AnyNode } from 'acorn';
import { refuse } from './source/source.js';

const INNER_FUNCTION = 'A kernel cannot define functions. Pass this one in { helpers }.';
const FOR_EACH = 'Kernels have no for...of or for...in. Write for (let i = 0; i < x.length; i++).';

const ADVICE: Partial<Record<AnyNode['type'], string>> = {
  ArrowFunctionExpression: INNER_FUNCTION,
  FunctionExpression: INNER_FUNCTION,
  FunctionDeclaration: INNER_FUNCTION,
  ForOfStatement: FOR_EACH,
  ForInStatement: FOR_EACH,
  RestElement: 'Kernels have no ... in a pattern or among parameters. Name each value.',
  SwitchStatement: 'Kernels have no switch. Use if and else.',
  ThrowStatement: "Kernels cannot throw. Use t.assert(condition, 'message').",
  TryStatement: 'Kernels have no exceptions to catch. Remove the try.',
  NewExpression: 'Kernels cannot allocate. Use t.array(dtype, length) or t.shared(dtype, length).',
  ArrayExpression: 'An array cannot have holes. Give each element a value.',
  TemplateLiteral: 'Kernels cannot build strings. Use a plain literal, and pass numbers to t.assert after it.',
  Literal: 'Kernels have no null or regular expressions. Use a number.',
  ThisExpression: 'Kernels have no this. Add the value to the schema, or pass it in { constants }.',
  ChainExpression: 'Kernels have no ?. operator, since no value is null. Remove the question mark.',
};

export function unsupported(node: AnyNode): never {
  return refuse(ADVICE[node.type] ?? `Kernels have no ${node.type}. Use numbers, arrays, branches and loops.`);
}
