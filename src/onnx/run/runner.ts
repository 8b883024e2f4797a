// Runs a graph stage by stage. Between stages it reads what a shape depends on, and decides the branches and loops that the device cannot.

import { getOrInsert } from '../../base/containers/memoise.js';
import type { Sliced } from '../../base/slices.js';
import { type Graph, lifetimesOf, usesOf } from '../graph.js';
import { isTensor, Known, type Value } from '../values.js';
import { controlOnHost, type Host, isControl } from './control.js';
import { evaluate, readNameOf } from './evaluate.js';
import { Frame, retained } from './frame.js';
import { Stage } from './stage.js';
import { type Stop, Tracer } from './tracer.js';
import { hasTime, ownTurn, type Work } from './turns.js';
import type { Weights } from './weights.js';

export function* knownFrom(value: Value): Work<Known> {
  if (value instanceof Known) return value;
  if (!isTensor(value)) throw new TypeError('A condition or a count must be a tensor, and not a sequence or empty.');
  return new Known(value.dtype, value.shape, (yield value.read()) as ArrayLike<number>);
}

export class Runner implements Host {
  readonly weights: Weights;
  readonly #onRead: (name: string) => void;
  readonly #tracer: Tracer;
  readonly #stages = new Map<Graph, Map<number, Stage>>();

  /** `onRead` is told the name of each value that has to be read. */
  constructor(weights: Weights, onRead: (name: string) => void) {
    this.#onRead = onRead;
    this.weights = weights;
    this.#tracer = new Tracer(weights);
  }

  *run(graph: Graph, inputs: readonly Value[], outer: Frame): Work<Value[]> {
    const frame = new Frame(outer, 'eager');
    try {
      for (const [i, name] of graph.inputs.entries()) frame.set(name, inputs[i]);
      yield* this.complete(graph, frame);
      return graph.outputs.map((name) => retained(frame.get(name) as Value));
    } finally {
      frame.free();
    }
  }

  /** Takes a frame from the graph's inputs to its outputs. */
  *complete(graph: Graph, frame: Frame): Work<void> {
    const { nodes } = graph;
    const { last } = lifetimesOf(graph);
    for (let from = 0; from < nodes.length; ) {
      const { at, read } = (yield* this.#launch(graph, from, frame)) ?? (yield* this.#eagerly(graph, from, frame));
      if (at === nodes.length) return;
      const reads = readNameOf(nodes[at], '');
      frame.dropAllBut((name) => (last.get(name) ?? -1) >= at || name.startsWith(reads));
      frame.keep();
      this.#onRead(read ?? nodes[at].inputs[0]);
      if (read === undefined) yield* controlOnHost(this, nodes[at], frame);
      else frame.adopt(read, yield* this.known(frame.get(read) as Value));
      if (!hasTime()) yield ownTurn();
      from = read === undefined ? at + 1 : at;
    }
  }

  readonly known = knownFrom;

  free(): void {
    for (const stages of this.#stages.values()) for (const stage of stages.values()) stage.free();
    this.#stages.clear();
  }

  *#launch(graph: Graph, from: number, frame: Frame): Work<Stop | undefined> {
    const stages = getOrInsert(this.#stages, graph, () => new Map<number, Stage>());
    const stage = getOrInsert(stages, from, () => new Stage(this.#tracer, graph, from));
    return yield* stage.run(frame);
  }

  *#eagerly(graph: Graph, from: number, frame: Frame): Sliced<Stop> {
    const { last } = lifetimesOf(graph);
    frame.keep();
    for (let at = from; at < graph.nodes.length; at++) {
      const node = graph.nodes[at];
      if (isControl(node)) return { at };
      const read = evaluate(this.weights, node, frame);
      if (read !== undefined) return { at, read };
      for (const name of usesOf(node)) if (last.get(name) === at) frame.drop(name);
      yield;
    }
    return { at: graph.nodes.length };
  }
}
