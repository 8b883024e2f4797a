// Traces as much of a graph as can be one launch: up to a node that needs a read, or a branch or loop that the host must decide.

import { atOnce, type Sliced } from '../../base/slices.js';
import type { Graph, NodeProto } from '../graph.js';
import { Known, type Value } from '../values.js';
import { controlOnDevice } from './conditional.js';
import { controlOnHost, type Host, isControl } from './control.js';
import { evaluate } from './evaluate.js';
import { Frame } from './frame.js';
import type { Weights } from './weights.js';

/** A loop of a fixed count is unrolled up to `first` turns, or up to `last` if the device cannot decide it. */
const MOST_UNROLLED = { first: 4, last: 64 } as const;

/** Where a pass through a graph has stopped. Unless that is its end or a branch or loop, a tensor must be read. */
export interface Stop {
  readonly at: number;
  readonly read?: string;
}

/** Thrown once more has been learnt about a node, so that the trace starts again. */
export class Retrace {}

/** Thrown where a subgraph cannot be part of its parent's trace. */
class Interrupted {}

export class Tracer implements Host {
  readonly weights: Weights;
  /** The branches and loops that the device has turned out to be unable to decide. */
  readonly #undecidable = new WeakSet<NodeProto>();

  constructor(weights: Weights) {
    this.weights = weights;
  }

  *advance(graph: Graph, from: number, frame: Frame): Sliced<Stop> {
    for (let at = from; at < graph.nodes.length; at++) {
      const node = graph.nodes[at];
      if (isControl(node)) {
        if (!(yield* this.#control(node, frame))) return { at };
      } else {
        const read = evaluate(this.weights, node, frame);
        if (read !== undefined) return { at, read };
      }
      yield;
    }
    return { at: graph.nodes.length };
  }

  *run(graph: Graph, inputs: readonly Value[], outer: Frame): Sliced<Value[]> {
    const frame = new Frame(outer, outer.mode);
    for (const [i, name] of graph.inputs.entries()) frame.set(name, inputs[i]);
    if ((yield* this.advance(graph, 0, frame)).at < graph.nodes.length) throw new Interrupted();
    return graph.outputs.map((name) => frame.get(name) as Value);
  }

  *known(value: Value): Sliced<Known> {
    if (!(value instanceof Known)) throw new Interrupted();
    yield;
    return value;
  }

  /** Gives false if the node must be left to the host. */
  *#control(node: NodeProto, frame: Frame): Sliced<boolean> {
    const first = frame.get(node.inputs[0]);
    const [element] = first instanceof Known ? first.elements : [];
    const trips = typeof element === 'object' ? element.most : Number(element);
    const isUndecidable = this.#undecidable.has(node);
    const isFixed =
      node.type === 'If' ? first instanceof Known : trips <= MOST_UNROLLED[isUndecidable ? 'last' : 'first'];
    const condition = frame.get(node.inputs[1]);
    const unrolls = isUndecidable || (condition === undefined && typeof element !== 'object') || trips <= 0;
    if (isFixed && (node.type === 'If' || unrolls)) {
      try {
        yield* controlOnHost(this, node, frame) as Sliced;
        return true;
      } catch (error) {
        if (error instanceof Interrupted) return false;
        throw error;
      }
    }
    if (isUndecidable) return false;
    try {
      const results = controlOnDevice(this.weights, node, frame, (graph, inputs) =>
        atOnce(this.run(graph, inputs, frame)),
      );
      for (const [i, name] of node.outputs.entries()) frame.set(name, results[i]);
      return true;
    } catch (error) {
      // A mistake in a branch counts only if that branch is taken, and the host then meets it again. A trace for a range
      // may have failed for its lengths, so only the trace for this call's own decides.
      if (error instanceof Retrace || frame.mode === 'ranged') throw error;
      this.#undecidable.add(node);
      throw new Retrace();
    }
  }
}
