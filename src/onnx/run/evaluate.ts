// Computes one node that has no subgraph: on the host if it can, and otherwise by its operator, in a trace or eagerly.

import { messageOf } from '../../base/errors.js';
import { Length } from '../../base/length.js';
import { scope, type Tensor } from '../../index.js';
import { followAttention, fusedAttention } from '../attention/recognise.js';
import { type NodeProto, titleOf } from '../graph.js';
import { foldOnHost } from '../host/fold.js';
import { type Context, Node, type Operator } from '../node.js';
import { operatorOf } from '../support.js';
import { isTensor, Known, type Value } from '../values.js';
import type { Frame } from './frame.js';
import type { Weights } from './weights.js';

/** Thrown by a node that needs a tensor's elements. */
class ReadNeeded {
  readonly name: string;
  readonly tensor: Tensor;

  constructor(name: string, tensor: Tensor) {
    this.name = name;
    this.tensor = tensor;
  }
}

/** The name in a frame of what a node reads of its own tensors. */
export const readNameOf = (node: NodeProto, count: number | ''): string => `${node.outputs}\0${count}`;

/** For tensors that follow from shapes alone, the varying lengths that they follow from. */
const origins = new WeakMap<Tensor, readonly Length[]>();

function noteOrigins(inputs: readonly (Value | undefined)[], results: readonly (Value | undefined)[]): void {
  const lengths = new Set<Length>();
  for (const input of inputs) {
    const own = input instanceof Known ? input.elements : isTensor(input) && origins.get(input);
    if (!own) return;
    for (const element of own) if (element instanceof Length) lengths.add(element);
  }
  if (lengths.size > 0) for (const result of results) if (isTensor(result)) origins.set(result, [...lengths]);
}

function contextOf(weights: Weights, proto: NodeProto, frame: Frame): Context {
  let reads = 0;
  return {
    weights,
    valueOf: (name) => frame.get(name) as Value,
    read(tensor, name = readNameOf(proto, reads++)) {
      const known = frame.get(name);
      if (known instanceof Known) return known;
      // With its lengths pinned, the host can compute it.
      for (const length of origins.get(tensor) ?? []) length.valueOf();
      throw new ReadNeeded(name, tensor);
    },
  };
}

export function inNode(node: NodeProto, error: unknown): unknown {
  if (!(error instanceof Error)) return error;
  const Kind = error instanceof TypeError ? TypeError : error instanceof RangeError ? RangeError : undefined;
  return Kind ? new Kind(`In ${titleOf(node)}: ${messageOf(error)}`, { cause: error }) : error;
}

function compute(node: Node, traced: boolean): readonly (Value | undefined)[] {
  const operator = operatorOf(node.type) as Operator;
  const results = [foldOnHost(node) ?? (traced ? fusedAttention(node) : undefined) ?? operator(node)].flat();
  if (traced) followAttention(node, results[0]);
  return results;
}

/** Sets the node's outputs in the frame. If a tensor must first be read, it gives that one's name in the frame instead. */
export function evaluate(weights: Weights, proto: NodeProto, frame: Frame): string | undefined {
  let needed: string | undefined;
  /** It gives the frame's new handles, which a scope then leaves alive. */
  const run = (): unknown[] => {
    try {
      const results = compute(new Node(proto, contextOf(weights, proto, frame)), frame.traced);
      if (frame.traced)
        noteOrigins(
          proto.inputs.filter(Boolean).map((name) => frame.get(name)),
          results,
        );
      return proto.outputs.map((name, i) => {
        if (name === '') return undefined;
        if (results[i] === undefined) throw new RangeError(`It has no output ${i}.`);
        frame.set(name, results[i]);
        return frame.get(name);
      });
    } catch (error) {
      if (!(error instanceof ReadNeeded)) throw inNode(proto, error);
      needed = error.name;
      if (frame.get(needed) === undefined) frame.set(needed, error.tensor);
      return [frame.get(needed)];
    }
  };
  weights.device.labelled(
    () => titleOf(proto),
    () => (frame.traced ? run() : scope(run)),
  );
  return needed;
}
