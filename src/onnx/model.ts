// A loaded model, and its runs.

import { describe } from '../base/errors.js';
import { scope, type Tensor } from '../index.js';
import { quote, quoteList } from '../io/errors.js';
import { allNodesOf, type Graph, type NodeProto } from './graph.js';
import { isFoldable } from './host/fold.js';
import { Intake, type OnnxInput, type OnnxPort } from './ports.js';
import { Frame } from './run/frame.js';
import { Runner } from './run/runner.js';
import { drive, hasTime, ownTurn, type Work } from './run/turns.js';
import type { Weights } from './run/weights.js';
import { isTensor, type Known, Sequence, tensorOf, type Value } from './values.js';

export class OnnxModel {
  readonly inputs: readonly OnnxPort[];
  readonly outputs: readonly OnnxPort[];
  readonly #graph: Graph;
  readonly #weights: Weights;
  readonly #runner: Runner;
  readonly #makers = new Map<string, NodeProto>();
  /** The inputs that decide a shape or a branch. If one is given on the host it stays there, and so costs no read. */
  readonly #deciding = new Set<string>();
  readonly #traced = new Set<string>();
  readonly #running = new Set<Promise<unknown>>();
  #closed: Promise<void> | undefined;

  /** @internal */
  constructor(weights: Weights, graph: Graph, inputs: readonly OnnxPort[], outputs: readonly OnnxPort[]) {
    this.inputs = Object.freeze(inputs);
    this.outputs = Object.freeze(outputs);
    this.#graph = graph;
    this.#weights = weights;
    this.#runner = new Runner(weights, (name) => this.#noteDeciding(name));
    const nodes = allNodesOf(graph);
    for (const node of nodes) for (const name of node.outputs) this.#makers.set(name, node);
    for (const { type, inputs } of nodes) if (type === 'If') this.#noteDeciding(inputs[0]);
  }

  /**
   * Resolves to the outputs by name once their work is enqueued, so a fault surfaces where they are read. Tensors are taken as
   * they are at the call, and arrays on the host must not change until it resolves. An output that is a sequence is an
   * array, and an empty optional is null.
   */
  run<Outputs extends object = Record<string, Tensor>>(
    inputs: Readonly<Record<string, OnnxInput>> = {},
  ): Promise<Outputs> {
    const running = drive(this.#run(inputs));
    const forget = (): boolean => this.#running.delete(running);
    this.#running.add(running);
    return running.finally(forget) as Promise<Outputs>;
  }

  /** Frees the weights and the graphs, once the runs that have begun have been enqueued. Their outputs stay valid. */
  close(): Promise<void> {
    this.#closed ??= Promise.allSettled(this.#running).then(() => {
      this.#runner.free();
      this.#weights.free();
    });
    return this.#closed;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  *#run(given: Readonly<Record<string, OnnxInput>>): Work<object> {
    if (this.#closed) throw new Error('This model has been closed.');
    this.#checkNames(given);
    const graph = this.#graph;
    const intake = new Intake(this.#weights.device);
    const frame = new Frame(this.#weights, 'eager');
    const inputs = this.inputs.map(({ name }) => (Object.hasOwn(given, name) ? given[name] : undefined));
    const isOnHost = inputs.map((input) => Object.hasOwn(input ?? {}, 'data'));
    // In a busy turn, arrays on the host can wait, but tensors would have to be copied first. A run that is alone, as a decoder's
    // step is, spares that by waiting after its launch.
    const waits = hasTime() ? 'never' : isOnHost.every(Boolean) ? 'first' : this.#running.size > 0 ? 'copied' : 'last';
    if (waits === 'first') yield ownTurn();
    const values = scope(() =>
      this.inputs.map((port, i) => intake.value(port, inputs[i], this.#deciding.has(graph.inputs[i]))),
    );
    for (const [i, name] of graph.inputs.entries()) frame.adopt(name, values[i], !isOnHost[i]);
    try {
      if (waits === 'copied') {
        frame.keep();
        yield ownTurn();
      }
      yield* this.#runner.complete(graph, frame);
      if (intake.writes.length > 0) {
        frame.keep();
        yield Promise.all(intake.writes);
      }
      const outputs = Object.fromEntries(
        this.outputs.map(({ name }, i) => [name, this.#result(frame.get(graph.outputs[i]) as Value, graph.outputs[i])]),
      );
      if (waits === 'last') yield ownTurn();
      return outputs;
    } finally {
      frame.free();
    }
  }

  #checkNames(given: unknown): void {
    const names = (): string =>
      quoteList(
        this.inputs.map(({ name }) => name),
        16,
      ) || 'none';
    if (typeof given !== 'object' || given === null || Symbol.iterator in given || 'storage' in given)
      throw new TypeError(`run takes the inputs by name, not ${describe(given)}. The model's are ${names()}.`);
    const unknown = Object.keys(given).find((key) => !this.inputs.some(({ name }) => name === key));
    if (unknown !== undefined)
      throw new TypeError(`The model has no input ${quote(unknown)}. Its inputs are ${names()}.`);
  }

  /** An output is contiguous, and shares its memory with no input, weight or other output. */
  #result(value: Value, name: string): Tensor | Tensor[] | null {
    if (value instanceof Sequence) return value.items.map((item) => this.#result(item, name) as Tensor);
    if (!isTensor(value)) return value && scope(() => tensorOf(this.#weights.device, value as Known));
    const isOwn = value.contiguous && value.storage.handles === 1 && !this.#weights.has(name);
    return isOwn ? value.twin() : value.copy();
  }

  /** Finds the inputs from which the host could compute this value. */
  #noteDeciding(name: string): void {
    if (this.#traced.has(name)) return;
    this.#traced.add(name);
    const reached = new Set([name]);
    const found: string[] = [];
    for (const one of reached) {
      const maker = this.#makers.get(one);
      const port = this.inputs[this.#graph.inputs.indexOf(one)];
      if (maker && isFoldable(maker.type)) for (const input of maker.inputs.filter(Boolean)) reached.add(input);
      else if (port && (port.shape?.length ?? 0) < 2) found.push(one);
      else if (!this.#weights.has(one) && maker?.type !== 'Shape' && maker?.type !== 'Size') return;
    }
    for (const input of found) this.#deciding.add(input);
  }
}
