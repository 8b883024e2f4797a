// Runs a graph stage by stage. Between stages it reads what a shape depends on, and decides the branches and loops that the device cannot.

import { getOrInsert } from '../../base/containers/memoise.js';
import { inSlices, type Sliced } from '../../base/slices.js';
import { type Graph, lastUsesOf, usesOf } from '../graph.js';
import { isTensor, Known, type Value } from '../values.js';
import { controlOnHost, type Host, isControl, type Work } from './control.js';
import { evaluate, readNameOf } from './evaluate.js';
import { Frame, retained } from './frame.js';
import { Stage } from './stage.js';
import { type Stop, Tracer } from './tracer.js';
import type { Weights } from './weights.js';

/** This long after the first launch in one turn of the event loop, further ones wait for later turns. */
const MOST_TURN_MS = 2;

/** Runs the work in slices, and waits for each promise that it yields. It starts within the call. */
export async function drive<T>(work: Work<T>): Promise<T> {
  type Step = IteratorResult<unknown, T>;
  function* untilWait(resume: () => Step): Sliced<Step> {
    let step = resume();
    for (; !step.done && step.value === undefined; step = work.next()) yield;
    return step;
  }
  for (let resume = (): Step => work.next(); ; ) {
    const { done, value } = await inSlices(untilWait(resume));
    if (done) return value;
    resume = await (value as Promise<unknown>).then(
      (result) => (): Step => work.next(result),
      (error) => (): Step => work.throw(error),
    );
  }
}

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
  /** When the first stage of this turn of the event loop was launched. */
  #turnStart: number | undefined;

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
    const last = lastUsesOf(graph);
    for (let from = 0; from < nodes.length; ) {
      const { at, read } = (yield* this.#launch(graph, from, frame)) ?? (yield* this.#eagerly(graph, from, frame));
      if (at === nodes.length) return;
      const reads = readNameOf(nodes[at], '');
      frame.dropAllBut((name) => (last.get(name) ?? -1) >= at || name.startsWith(reads));
      frame.keep();
      this.#onRead(read ?? nodes[at].inputs[0]);
      if (read === undefined) yield* controlOnHost(this, nodes[at], frame);
      else frame.adopt(read, yield* this.known(frame.get(read) as Value));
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
    if (this.#turnStart === undefined) {
      this.#turnStart = performance.now();
      setImmediate(() => {
        this.#turnStart = undefined;
      });
    }
    const stage = getOrInsert(stages, from, () => new Stage(this.#tracer, graph, from));
    return yield* stage.run(frame, performance.now() - this.#turnStart < MOST_TURN_MS);
  }

  *#eagerly(graph: Graph, from: number, frame: Frame): Sliced<Stop> {
    const last = lastUsesOf(graph);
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
