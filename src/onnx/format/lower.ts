// Checks a decoded model and makes its graph: it orders the nodes, inlines functions, and gives each value a name of its own.

import type { Sliced } from '../../base/slices.js';
import { InputError, printable, quote } from '../../io/errors.js';
import type { Attribute, Graph, NodeProto } from '../graph.js';
import type {
  AttributeProto,
  FunctionProto,
  GraphProto,
  ModelProto,
  NodeMessage,
  OpsetProto,
  SparseProto,
  TensorProto,
  ValueInfoProto,
} from './protobuf.js';

/** Functions that call each other can make a small file into a vast graph. */
const MOST_NODES = 1_000_000;
const DEEPEST_CALL = 64;
/** The values of AttributeProto.AttributeType whose fields a writer may leave out, with what that means. */
const EMPTY: Readonly<Record<number, Attribute>> = { 1: 0, 2: 0, 3: '' };
const [FLOAT, INT64, STRING] = [1, 7, 8];

/** A function's attribute, with the scope in which its subgraph finds its values. */
type Bound = readonly [AttributeProto, Scope];

interface Scope {
  /** From the file's names to the model's. */
  readonly names: Map<string, string>;
  readonly outer?: Scope;
  readonly opsets: ReadonlyMap<string, number>;
  readonly attributes: ReadonlyMap<string, Bound>;
  /** The calls that it is inside, to put in front of its nodes' names. */
  readonly path: string;
  readonly depth: number;
}

export interface Lowered {
  readonly graph: Graph;
  readonly constants: Map<string, TensorProto>;
  /** The declarations of the graph's inputs. */
  readonly inputs: readonly ValueInfoProto[];
}

const domainOf = (domain = ''): string => (domain === 'ai.onnx' ? '' : domain);
const qualified = (domain: string | undefined, type = ''): string => (domainOf(domain) ? `${domain}.${type}` : type);
const opsetsOf = (opsets: readonly OpsetProto[]): [string, number][] =>
  opsets.map(({ domain, version = 1 }) => [domainOf(domain), version]);

function find(scope: Scope | undefined, name: string): string | undefined {
  return scope && (scope.names.get(name) ?? find(scope.outer, name));
}

function tensorWith(dataType: number, dims: number[], data: Partial<TensorProto>): TensorProto {
  const lists = { floatData: [], doubleData: [], int32Data: [], int64Data: [], uint64Data: [], externalData: [] };
  return { ...lists, dataType, dims, ...data };
}

function constantOf({ name, t, f = 0, i = 0n, floats, ints }: AttributeProto): TensorProto | undefined {
  if (name === 'value_float') return tensorWith(FLOAT, [], { floatData: [f] });
  if (name === 'value_floats') return tensorWith(FLOAT, [floats.length], { floatData: floats });
  if (name === 'value_int') return tensorWith(INT64, [], { int64Data: [i] });
  if (name === 'value_ints') return tensorWith(INT64, [ints.length], { int64Data: ints });
  return name?.startsWith('value_string') ? tensorWith(STRING, [], {}) : t;
}

/** The names that a node's subgraphs mention. Some are their own, which does no harm to an ordering. */
function mentionsOf({ input, attribute }: NodeMessage): string[] {
  const inner = attribute.flatMap(({ g }) => {
    const own = new Set([...(g?.input ?? []), ...(g?.initializer ?? [])].map(({ name }) => name));
    for (const { output } of g?.node ?? []) for (const name of output) own.add(name);
    const names = g ? [...g.node.flatMap(mentionsOf), ...g.output.map(({ name = '' }) => name)] : [];
    return names.filter((name) => !own.has(name));
  });
  return [...input, ...inner];
}

/** The standard asks for nodes in order, but tools that edit graphs do not always keep to it. */
function* inOrder(nodes: readonly NodeMessage[]): Sliced<NodeMessage[]> {
  const makers = new Map<string, NodeMessage>();
  for (const node of nodes) for (const name of node.output) if (name) makers.set(name, node);
  const [placed, open] = [new Set<NodeMessage>(), new Set<NodeMessage>()];
  const stack = nodes.toReversed();
  for (let node = stack.at(-1); node; node = stack.at(-1)) {
    yield;
    const waiting = mentionsOf(node).flatMap((name) => makers.get(name) ?? []);
    const first = waiting.find((maker) => !placed.has(maker));
    open.add(node);
    if (first && open.has(first)) throw new InputError(`The graph has a cycle, through ${quote(first.output[0])}.`);
    if (first) stack.push(first);
    else placed.add(stack.pop() as NodeMessage);
  }
  return [...placed];
}

/** An input that is also an initializer is a weight, as older exporters list them. */
function inputsOf({ input, initializer, sparseInitializer }: GraphProto): ValueInfoProto[] {
  const weights = new Set([...initializer, ...sparseInitializer.map(({ values }) => values)].map((one) => one?.name));
  return input.filter(({ name }) => !weights.has(name));
}

class Lowering {
  readonly constants = new Map<string, TensorProto>();
  readonly #functions: ReadonlyMap<string, FunctionProto>;
  readonly #taken = new Set<string>();
  #nodeCount = 0;

  constructor(functions: readonly FunctionProto[]) {
    this.#functions = new Map(
      functions.map((one) => [`${qualified(one.domain, one.name)}:${one.overload ?? ''}`, one]),
    );
  }

  *graph(proto: GraphProto, outer: Scope): Sliced<Graph> {
    const scope: Scope = { ...outer, names: new Map(), outer };
    const nodes: NodeProto[] = [];
    for (const tensor of proto.initializer) yield void this.constants.set(this.#define(scope, tensor.name), tensor);
    for (const sparse of proto.sparseInitializer)
      nodes.push(this.#densify(sparse, this.#define(scope, sparse.values?.name)));
    const inputs = inputsOf(proto).map(({ name }) => this.#define(scope, name));
    yield* this.#nodes(proto.node, scope, nodes);
    const outputs = proto.output.map(({ name = '' }) => this.#use(scope, name, "A graph's output"));
    return { inputs, outputs, outputTypes: proto.output.map(({ type }) => type), nodes };
  }

  #fresh(name: string): string {
    let fresh = name.replaceAll('\0', ' ');
    while (this.#taken.has(fresh)) fresh = `${fresh}#${this.#taken.size}`;
    this.#taken.add(fresh);
    return fresh;
  }

  #define(scope: Scope, name = '', value?: string): string {
    if (name === '') return '';
    if (scope.names.has(name)) throw new InputError(`The graph defines ${quote(name)} twice.`);
    scope.names.set(name, value ?? this.#fresh(name));
    return scope.names.get(name) as string;
  }

  #use(scope: Scope, name: string, user: string): string {
    const found = find(scope, name);
    if (found === undefined) throw new InputError(`${user} is ${quote(name)}, which nothing in the model defines.`);
    return found;
  }

  #constant(tensor: TensorProto): string {
    const name = this.#fresh('constant');
    this.constants.set(name, tensor);
    return name;
  }

  #densify({ values, indices, dims }: SparseProto, output: string): NodeProto {
    if (!values || !indices) throw new InputError(`The sparse tensor ${quote(output)} lacks its values or indices.`);
    const inputs = [values, indices].map((tensor) => this.#constant(tensor));
    const attributes = new Map([['shape', dims]]);
    return { name: output, type: 'freshet.Densify', opset: 1, inputs, outputs: [output], attributes };
  }

  *#nodes(messages: readonly NodeMessage[], scope: Scope, nodes: NodeProto[]): Sliced {
    for (const message of yield* inOrder(messages)) {
      yield;
      if (++this.#nodeCount > MOST_NODES) throw new InputError(`The model has more than ${MOST_NODES} nodes.`);
      const type = qualified(message.domain, message.opType);
      const name = scope.path + (message.name || (message.output[0] ?? ''));
      if (!message.opType) throw new InputError(`The node ${quote(name)} names no operator.`);
      const inputs = message.input.map((one) => one && this.#use(scope, one, `An input of node ${quote(name)}`));
      const bound = new Map<string, Bound>();
      for (const attribute of message.attribute) {
        const given = attribute.reference ? scope.attributes.get(attribute.reference) : ([attribute, scope] as const);
        if (given) bound.set(attribute.name ?? '', given);
      }
      const called = this.#functions.get(`${type}:${message.overload ?? ''}`);
      if (called) {
        const results = yield* this.#call(called, inputs, bound, { ...scope, path: `${name}/` }, nodes);
        for (const [i, output] of message.output.entries()) {
          if (output && !results[i]) throw new InputError(`The function ${printable(type)} has no output ${i}.`);
          this.#define(scope, output, results[i]);
        }
      } else if (type === 'Constant') {
        const [[key, [attribute]] = ['', []]] = bound;
        const [output, tensor] = [
          this.#define(scope, message.output[0]),
          attribute && constantOf({ ...attribute, name: key }),
        ];
        if (tensor) this.constants.set(output, tensor);
        else if (attribute?.sparse) nodes.push(this.#densify(attribute.sparse, output));
        else throw new InputError(`The Constant node ${quote(name)} has no value.`);
      } else {
        const attributes = new Map<string, Attribute>();
        for (const [key, given] of bound) attributes.set(key, yield* this.#attribute(...given));
        const outputs = message.output.map((output) => this.#define(scope, output));
        nodes.push({ name, type, opset: scope.opsets.get(domainOf(message.domain)) ?? 1, inputs, outputs, attributes });
      }
    }
  }

  *#call(
    called: FunctionProto,
    inputs: readonly string[],
    attributes: Map<string, Bound>,
    { opsets, path, depth }: Scope,
    nodes: NodeProto[],
  ): Sliced<string[]> {
    if (depth >= DEEPEST_CALL) throw new InputError(`The function ${quote(called.name ?? '')} calls itself.`);
    const scope: Scope = {
      names: new Map(called.input.map((name, i) => [name, inputs[i] ?? ''])),
      opsets: new Map([...opsets, ...opsetsOf(called.opsets)]),
      attributes,
      path,
      depth: depth + 1,
    };
    for (const one of called.defaults)
      if (!attributes.has(one.name ?? '')) attributes.set(one.name ?? '', [one, scope]);
    yield* this.#nodes(called.node, scope, nodes);
    return called.output.map((name) => this.#use(scope, name, "A function's output"));
  }

  *#attribute(attribute: AttributeProto, scope: Scope): Sliced<Attribute> {
    const { type = 0, f, i, s, t, g, tp, floats, ints, strings } = attribute;
    if (g) return yield* this.graph(g, scope);
    if (t) return { constant: this.#constant(t) };
    const list = ints.length > 0 ? ints.map(Number) : strings.length > 0 ? strings : floats;
    return f ?? (i === undefined ? undefined : Number(i)) ?? s ?? tp ?? EMPTY[type] ?? list;
  }
}

export function* lower({ graph, opsets, functions }: ModelProto): Sliced<Lowered> {
  if (graph === undefined || opsets.length === 0)
    throw new InputError(`The model has no ${graph ? 'opset_import' : 'graph'}, so its file may have been cut short.`);
  const lowering = new Lowering(functions);
  const scope = { names: new Map(), opsets: new Map(opsetsOf(opsets)), attributes: new Map(), path: '', depth: 0 };
  return { graph: yield* lowering.graph(graph, scope), constants: lowering.constants, inputs: inputsOf(graph) };
}
