// Edits a model's graphs. It counts the uses of every value, so that a node or a constant goes as soon as nothing needs it.

import type { Sliced } from '../../base/slices.js';
import { scope, type Tensor } from '../../index.js';
import {
  type Attribute,
  allNodesOf,
  type ConstantName,
  type Graph,
  isGraph,
  type NodeProto,
  subgraphsOf,
} from '../graph.js';
import type { Work } from '../run/turns.js';
import type { Weights } from '../run/weights.js';
import { isTensor, Known } from '../values.js';

/** Gives the nodes that take this one's place, or undefined to keep it. */
export type Rule = (node: NodeProto, editor: Editor) => readonly NodeProto[] | undefined;
type Visit = (node: NodeProto) => Work<readonly NodeProto[] | undefined>;

/** What a node reads itself, with the results of its subgraphs. */
function readsOf({ inputs, attributes }: NodeProto): string[] {
  const more = [...attributes.values()].flatMap((one) =>
    isGraph(one) ? one.outputs : ((one as ConstantName).constant ?? []),
  );
  return [...inputs, ...more].filter(Boolean);
}

/** A node in the place of another, whose name and outputs it has unless it is given others. */
export function nodeLike(
  { name, outputs: usual }: NodeProto,
  type: string,
  inputs: readonly string[],
  attributes: Readonly<Record<string, Attribute>> = {},
  outputs: readonly string[] = usual,
): NodeProto {
  return { name, type, opset: 21, inputs, outputs, attributes: new Map(Object.entries(attributes)) };
}

export class Editor {
  readonly weights: Weights;
  graph: Graph;
  readonly #uses = new Map<string, number>();
  /** Of the nodes that the current pass has visited. */
  readonly #makers = new Map<string, NodeProto>();
  readonly #aliases = new Map<string, string>();
  readonly #dead = new WeakSet<NodeProto>();
  readonly #homes = new WeakMap<NodeProto, Graph>();
  #current: Graph;
  #count = 0;

  constructor(weights: Weights, graph: Graph) {
    this.weights = weights;
    this.graph = graph;
    this.#current = graph;
  }

  *countUses(): Sliced {
    this.#use(this.graph.outputs);
    for (const node of allNodesOf(this.graph)) yield this.#use(readsOf(node));
  }

  usesOf(name: string): number {
    return this.#uses.get(name) ?? 0;
  }

  /** The node that makes a value, if it has this type and is in the graph that is being visited. */
  maker(name: string | undefined, type: string): NodeProto | undefined {
    const node = this.#makers.get(name ?? '');
    return node?.type === type && this.#homes.get(node) === this.#current ? node : undefined;
  }

  /** As `maker`, if the value has no other use. */
  soleMaker(name: string, type: string): NodeProto | undefined {
    return this.usesOf(name) === 1 ? this.maker(name, type) : undefined;
  }

  /** The nodes of the graph that is being visited, as they were when the pass began. */
  get siblings(): readonly NodeProto[] {
    return this.#current.nodes;
  }

  /** The value of a constant that has one element, and no axis that could add to another operand's rank. */
  scalar(name: string): number | undefined {
    const value = this.weights.get(name);
    return value instanceof Known && value.shape.length < 2 && value.elements.length === 1
      ? Number(value.elements[0])
      : undefined;
  }

  /** The type and shape of a constant. */
  form(name: string): Pick<Tensor, 'dtype' | 'shape'> | undefined {
    const value = this.weights.get(name);
    return value instanceof Known || isTensor(value) ? value : undefined;
  }

  tensor(name: string): Tensor {
    return this.weights.tensorOf(this.weights.get(name) as Tensor | Known);
  }

  /** No name from a file has this form, since their null characters are replaced. */
  fresh(): string {
    return `\0${this.#count++}`;
  }

  constant(make: () => Tensor): string {
    const name = this.fresh();
    this.weights.adopt(
      name,
      scope(() => make().twin()),
    );
    return name;
  }

  /** Counts the uses by nodes that a rule puts inside a subgraph. */
  added(nodes: readonly NodeProto[]): readonly NodeProto[] {
    for (const node of nodes) this.#use(readsOf(node));
    return nodes;
  }

  /** Later uses of `name` become uses of `target`. */
  alias(name: string, target: string): void {
    this.#aliases.set(name, target);
    this.#uses.set(target, this.usesOf(target) + this.usesOf(name));
  }

  apply(...rules: Rule[]): Work<void> {
    const first = (node: NodeProto): readonly NodeProto[] | undefined =>
      rules.reduce<ReturnType<Rule>>((found, rule) => found ?? rule(node, this), undefined);
    return this.pass(function* (node) {
      yield;
      return first(node);
    });
  }

  /** Visits every node in order, each after those of its subgraphs. */
  *pass(visit: Visit): Work<void> {
    this.#makers.clear();
    this.graph = yield* this.#swept(yield* this.#visit(this.graph, visit));
  }

  *#visit(graph: Graph, visit: Visit): Work<Graph> {
    const resolve = (name: string): string => this.#aliases.get(name) ?? name;
    const nodes: NodeProto[] = [];
    for (const given of graph.nodes) {
      const attributes = subgraphsOf(given).length > 0 ? new Map(given.attributes) : undefined;
      for (const [key, one] of attributes ?? []) if (isGraph(one)) attributes?.set(key, yield* this.#visit(one, visit));
      const node = { ...given, inputs: given.inputs.map(resolve), attributes: attributes ?? given.attributes };
      this.#current = graph;
      const others = this.#isUsed(node) ? yield* visit(node) : [];
      for (const one of others ?? []) this.#use(readsOf(one));
      for (const one of others ?? [node]) {
        for (const name of one.outputs) this.#makers.set(name, one);
        this.#homes.set(one, graph);
        nodes.push(one);
      }
      if (others) this.#retire(node);
    }
    return { ...graph, nodes, outputs: graph.outputs.map(resolve) };
  }

  *#swept(graph: Graph): Sliced<Graph> {
    const nodes: NodeProto[] = [];
    for (const node of graph.nodes.filter((one) => !this.#dead.has(one))) {
      const attributes = subgraphsOf(node).length > 0 ? new Map(node.attributes) : undefined;
      for (const [key, one] of attributes ?? []) if (isGraph(one)) attributes?.set(key, yield* this.#swept(one));
      yield void nodes.push(attributes ? { ...node, attributes } : node);
    }
    return { ...graph, nodes };
  }

  #isUsed({ outputs }: NodeProto): boolean {
    return outputs.some((name) => this.usesOf(name) > 0);
  }

  #use(names: readonly string[]): void {
    for (const name of names) this.#uses.set(name, this.usesOf(name) + 1);
  }

  #retire(first: NodeProto): void {
    const retiring = [first];
    for (const node of retiring) {
      this.#dead.add(node);
      for (const name of readsOf(node)) {
        this.#uses.set(name, this.usesOf(name) - 1);
        const maker = this.#makers.get(name);
        if (this.usesOf(name) > 0) continue;
        this.weights.drop(name);
        if (maker && !this.#isUsed(maker) && !retiring.includes(maker)) retiring.push(maker);
      }
    }
  }
}
