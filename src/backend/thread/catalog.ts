// Passes definitions to the back end, and makes up for what it lacks: a library call, or a way to run a whole graph.

import { allNodes, type Definition, type GraphNode, Kind, type Work } from '../../command/command.js';
import type { Settings } from '../../command/protocol.js';
import type { Backend } from '../backend.js';
import { tiledConvolution } from '../tiled-convolution.js';
import { tiledMatmul } from '../tiled-matmul.js';
import { type Script, scriptOf } from './script.js';

export class Catalog {
  /** Promises that are still to settle. */
  compiling = 0;
  /** The graphs that have a loop. */
  readonly looping = new Set<number>();
  readonly #backend: Backend;
  readonly #settings: Settings;
  readonly #scripts = new Map<number, { readonly script: Script; readonly segments: readonly number[] }>();
  readonly #wake: () => void;
  readonly #standIns = new Map<number, Pick<Work, 'kind' | 'target' | 'values'>>();
  /** Stand-in kernels and segments have negative numbers, which the JavaScript thread never uses. */
  #lastOwnId = 0;

  readonly #kernelIds = new Map<Definition, number>();
  readonly #tracked = new WeakSet<Promise<unknown>>();

  /** `wake` ends the thread's sleep, when a promise has settled. */
  constructor(backend: Backend, settings: Settings, wake: () => void) {
    this.#wake = wake;
    this.#backend = backend;
    this.#settings = settings;
    backend.track = (promise) => void this.track(promise);
  }

  define(id: number, definition: Definition): void {
    if (definition.type === 'graph') {
      if (allNodes(definition.nodes).some(({ kind }) => kind === Kind.Loop)) this.looping.add(id);
      this.#defineGraph(id, this.#lowerAll(definition.nodes));
    } else if (
      (definition.type === 'matmul' || definition.type === 'convolution') &&
      !(this.#settings.blas && this.#backend.supports(definition))
    ) {
      const { kernel, values } = definition.type === 'matmul' ? tiledMatmul(definition) : tiledConvolution(definition);
      let target = this.#kernelIds.get(kernel);
      if (target === undefined) {
        target = --this.#lastOwnId;
        this.#kernelIds.set(kernel, target);
        this.#backend.define(target, kernel);
      }
      this.#standIns.set(id, { kind: Kind.Launch, target, values });
    } else {
      this.#backend.define(id, definition);
    }
  }

  forget(id: number): void {
    this.looping.delete(id);
    for (const segment of this.#scripts.get(id)?.segments ?? []) this.#backend.forget(segment);
    if (!this.#standIns.delete(id) && !this.#scripts.delete(id)) this.#backend.forget(id);
  }

  /** For a graph that has to be run in parts. */
  scriptOf({ kind, target }: Work): Script | undefined {
    return kind === Kind.Graph ? this.#scripts.get(target)?.script : undefined;
  }

  #lowerAll(nodes: readonly GraphNode[]): GraphNode[] {
    return nodes.map((node) => ({ ...this.lower(node), bodies: node.bodies?.map((body) => this.#lowerAll(body)) }));
  }

  #defineGraph(id: number, nodes: readonly GraphNode[]): void {
    const isNative = (node: GraphNode): boolean =>
      node.bodies
        ? this.#settings.conditionals && node.bodies.flat().every(isNative) && this.#backend.decides(node)
        : node.kind !== Kind.Hold;
    if (nodes.every(isNative)) {
      this.#backend.define(id, { type: 'graph', nodes });
      return;
    }
    const segments: number[] = [];
    const script = scriptOf(nodes, isNative, (part) => {
      segments.push(--this.#lastOwnId);
      this.#backend.define(this.#lastOwnId, { type: 'graph', nodes: part });
      return this.#lastOwnId;
    });
    this.#scripts.set(id, { script, segments });
  }

  /** The work as the back end can run it. */
  lower<W extends Work>(work: W): W {
    const standIn = work.kind === Kind.Library ? this.#standIns.get(work.target) : undefined;
    return standIn ? { ...work, ...standIn } : work;
  }

  /** Whether the work's code is there. If not, it is on its way. */
  ready(work: Work): boolean {
    const pending = this.#backend.prepare(work);
    if (pending) this.track(pending);
    return pending === undefined;
  }

  track<T>(promise: Promise<T>): Promise<T> {
    if (!this.#tracked.has(promise)) {
      this.#tracked.add(promise);
      this.compiling++;
      const settled = (): void => {
        this.compiling--;
        this.#wake();
      };
      promise.then(settled, settled);
    }
    return promise;
  }
}
