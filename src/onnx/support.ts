// Which operators can run, and the refusal of a model that needs others.

import { getOrInsert } from '../base/containers/memoise.js';
import type { Sliced } from '../base/slices.js';
import { InputError, printable, quote } from '../io/errors.js';
import { ATTENTION } from './attention/operators.js';
import { allNodesOf, type Graph, type NodeProto } from './graph.js';
import type { Operator } from './node.js';
import { OPERATORS } from './operators/table.js';
import { checkFused, FUSED } from './rewrite/fused.js';
import { OWN_OPERATORS } from './rewrite/operators.js';

/** These are never evaluated as operators: the loader or the runner takes them apart. */
const STRUCTURAL = ['Constant', 'If', 'Loop', 'Scan', 'SequenceMap', ...FUSED.keys()];
const ALL = new Map(Object.entries({ ...OPERATORS, ...ATTENTION, ...OWN_OPERATORS }));

export const operatorOf = (type: string): Operator | undefined => ALL.get(type);

export const supported = (): string[] => [...STRUCTURAL, ...Object.keys({ ...OPERATORS, ...ATTENTION })].sort();

function problemWith(node: NodeProto): string | undefined {
  const { type, opset } = node;
  if (type === 'Scan' && opset < 9) return `Scan (of opset ${opset})`;
  const unfusable = FUSED.has(type) && checkFused(node);
  if (unfusable) return `${type} (${unfusable})`;
  if (STRUCTURAL.includes(type)) return undefined;
  const operator = Object.hasOwn(OWN_OPERATORS, type) && type !== 'freshet.Densify' ? undefined : operatorOf(type);
  const reason = operator?.check?.(node);
  return operator === undefined ? type : reason && `${type} (${reason})`;
}

/** `others` are further things that the model needs and Freshet lacks. */
export function* checkSupport(graph: Graph, others: readonly string[]): Sliced {
  const problems = new Map<string, NodeProto[]>();
  for (const node of allNodesOf(graph)) {
    const problem = problemWith(node);
    if (problem) getOrInsert(problems, problem, () => []).push(node);
    yield;
  }
  const lines = [...problems].map(
    ([problem, [first, ...more]]) =>
      `${printable(problem)}, in node ${quote(first.name)}${more.length > 0 ? ` and ${more.length} more` : ''}`,
  );
  if (lines.length + others.length > 0)
    throw new InputError(
      `The model needs what Freshet does not support:\n  ${[...lines.sort(), ...others].join('\n  ')}`,
    );
}
