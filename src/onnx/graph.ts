// A model's graph as it runs: functions are inlined, and each value has one name that no other graph of the model uses.

import { atOnce, type Sliced } from '../base/slices.js';
import { printable, quote } from '../io/errors.js';
import type { TypeProto } from './format/protobuf.js';

/** The name of the constant that holds a tensor attribute. */
export interface ConstantName {
  readonly constant: string;
}

export type Attribute = number | string | readonly number[] | readonly string[] | ConstantName | Graph | TypeProto;

export interface NodeProto {
  /** As the file has it, for messages. */
  readonly name: string;
  /** With its domain, unless that is the standard one: 'Add', or 'com.microsoft.MatMulNBits'. */
  readonly type: string;
  /** The version of its domain. */
  readonly opset: number;
  /** An input or an output that is left out is ''. */
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  readonly attributes: ReadonlyMap<string, Attribute>;
}

export interface Graph {
  readonly inputs: readonly string[];
  readonly outputs: readonly string[];
  /** The declared type of each output, where it has one. */
  readonly outputTypes: readonly (TypeProto | undefined)[];
  /** Each comes after those whose outputs it uses. */
  readonly nodes: readonly NodeProto[];
}

export const isGraph = (attribute: Attribute): attribute is Graph =>
  typeof attribute === 'object' && 'nodes' in attribute;

export const titleOf = ({ name, type }: NodeProto): string => `${printable(type)} node ${quote(name)}`;

const used = new WeakMap<NodeProto, readonly string[]>();

/** The values that a node reads: its inputs, its tensor attributes, and what its subgraphs take from outside. */
export function usesOf(node: NodeProto): readonly string[] {
  let names = used.get(node);
  if (names) return names;
  const more = [...node.attributes.values()].flatMap((attribute) =>
    isGraph(attribute) ? capturesOf(attribute) : ((attribute as ConstantName).constant ?? []),
  );
  names = [...new Set([...node.inputs, ...more])].filter((name) => name !== '');
  used.set(node, names);
  return names;
}

export interface Lifetimes {
  /** For each value that a node makes, that node's index. */
  readonly made: ReadonlyMap<string, number>;
  /** For each value, the index of the last node that uses it. That of an output is past them all. */
  readonly last: ReadonlyMap<string, number>;
}

const lifetimes = new WeakMap<Graph, Lifetimes>();

/** Finds those of the graph and of all inside it, so that no run has to. */
export function* findLifetimes(graph: Graph): Sliced<Lifetimes> {
  const [made, last] = [new Map<string, number>(), new Map<string, number>()];
  for (const [index, node] of graph.nodes.entries()) {
    for (const inner of subgraphsOf(node)) yield* findLifetimes(inner);
    for (const name of usesOf(node)) last.set(name, index);
    for (const name of node.outputs) made.set(name, index);
    yield;
  }
  for (const name of graph.outputs) last.set(name, graph.nodes.length);
  lifetimes.set(graph, { made, last });
  return { made, last };
}

export const lifetimesOf = (graph: Graph): Lifetimes => lifetimes.get(graph) ?? atOnce(findLifetimes(graph));

export function subgraphsOf({ attributes }: NodeProto): Graph[] {
  return [...attributes.values()].filter(isGraph);
}

/** The nodes of the graph and of all those inside it. */
export function allNodesOf({ nodes }: Graph): NodeProto[] {
  return nodes.flatMap((node) => [node, ...subgraphsOf(node).flatMap(allNodesOf)]);
}

/** The values that a graph uses and does not make. */
function capturesOf({ inputs, outputs, nodes }: Graph): string[] {
  const own = new Set([...inputs, ...nodes.flatMap((node) => node.outputs)]);
  return [...new Set([...nodes.flatMap(usesOf), ...outputs])].filter((name) => !own.has(name));
}
