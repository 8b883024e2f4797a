// Passes definitions to the back end, and makes up for what it lacks: a fallback for a library call, or a script
// for a graph that it cannot run whole.

import { getOrInsert } from '../../base/containers/memoise.js';
import {
  allNodes,
  type Definition,
  type GraphDefinition,
  type GraphNode,
  type KernelDefinition,
  Kind,
  type Work,
} from '../../command/command.js';
import { type CallDefinition, type Fallback, MOST_FALLBACK_LAUNCHES } from '../../command/fallback.js';
import { infoUnder, type Settings } from '../../command/protocol.js';
import type { Backend } from '../backend.js';
import type { fallbackOf } from '../fallback/fallbacks.js';
import type { Lockstep } from './lockstep.js';
import { type Script, scriptOf } from './script.js';

export class Catalog {
  /**
   * Set by the profiler, which needs it to name work. It holds graphs as the back end was given them, and other
   * definitions as they arrived.
   */
  definitions: Map<number, Definition> | undefined;
  /** The number of tracked promises, such as compiles, that have not settled. */
  compiling = 0;
  /** The graphs that have a loop. */
  readonly looping = new Set<number>();
  readonly #backend: Backend;
  readonly #settings: Settings;
  readonly #lockstep: Lockstep;
  readonly #scripts = new Map<number, { readonly script: Script; readonly segments: readonly number[] }>();
  readonly #wake: () => void;
  /** Fallback kernels and segments have negative numbers, which the JavaScript thread never uses. */
  #lastOwnId = 0;

  readonly #kernelIds = new Map<Definition, number>();
  /** Fallbacks need the whole kernel compiler, which would be a third of this thread's start-up, so it loads on first use. */
  #fallbackOf: typeof fallbackOf | undefined;
  /** The rest of a definition that waits for that. */
  #unfinished: (() => void) | undefined;
  readonly #tracked = new WeakSet<Promise<unknown>>();

  /** `wake` ends the thread's sleep, when a promise has settled. */
  constructor(backend: Backend, settings: Settings, lockstep: Lockstep, wake: () => void) {
    this.#lockstep = lockstep;
    this.#wake = wake;
    this.#backend = backend;
    this.#settings = settings;
    backend.track = (promise) => void this.track(promise);
  }

  define(id: number, definition: Definition): void {
    this.#lockstep.define(id, definition);
    if (definition.type !== 'graph') this.definitions?.set(id, definition);
    if (definition.type === 'graph') {
      if (allNodes(definition.nodes).some(({ kind }) => kind === Kind.Loop)) this.looping.add(id);
      this.#defineGraph(id, definition);
    } else if (definition.type === 'kernel' || definition.type === 'timer') {
      this.#backend.define(id, definition);
    } else {
      this.#defineCall(id, definition);
    }
  }

  #defineCall(id: number, { fallback: given, ...call }: CallDefinition<number>): void {
    if ((this.#settings.blas || call.type === 'collective') && this.#backend.defineCall(id, call)) return;
    if (given) {
      this.#defineFallback(id, given);
      return;
    }
    this.#unfinished = () => {
      const fallback = this.#fallbackOf?.(call, infoUnder(this.#settings, this.#backend.info));
      this.#defineFallback(id, this.#withKernels(fallback));
    };
    if (this.#fallbackOf) this.finishDefinition();
    else this.track(this.#loadFallbacks());
  }

  /** A failure to load is thrown from `finishDefinition`, and so loses the device. */
  async #loadFallbacks(): Promise<void> {
    try {
      this.#fallbackOf = (await import('../fallback/fallbacks.js')).fallbackOf;
    } catch (error) {
      this.#fallbackOf = () => {
        throw error;
      };
    }
  }

  /** Says whether the last definition is complete. Until it is, later requests must wait, since they may use it. */
  finishDefinition(): boolean {
    const finish = this.#unfinished;
    if (finish === undefined) return true;
    if (this.#fallbackOf === undefined) return false;
    this.#unfinished = undefined;
    finish();
    return true;
  }

  #defineFallback(id: number, fallback: Fallback<number> | undefined): void {
    if (fallback === undefined) return;
    if (fallback.launches.length > MOST_FALLBACK_LAUNCHES)
      throw new RangeError(
        `a fallback has at most ${MOST_FALLBACK_LAUNCHES} launches, not ${fallback.launches.length}`,
      );
    this.#backend.defineFallback(id, fallback);
  }

  /** Defines the fallback's kernels, and names each by its number. */
  #withKernels(fallback: Fallback | undefined): Fallback<number> | undefined {
    const idOf = (kernel: KernelDefinition): number =>
      getOrInsert(this.#kernelIds, kernel, () => {
        this.#backend.define(--this.#lastOwnId, kernel);
        return this.#lastOwnId;
      });
    return (
      fallback && { ...fallback, launches: fallback.launches.map((one) => ({ ...one, kernel: idOf(one.kernel) })) }
    );
  }

  forget(id: number): void {
    this.#lockstep.forget(id);
    this.looping.delete(id);
    this.definitions?.delete(id);
    for (const segment of this.#scripts.get(id)?.segments ?? []) this.forget(segment);
    if (!this.#scripts.delete(id)) this.#backend.forget(id);
  }

  /** Returns the script of a graph that has to be run in segments. */
  scriptOf({ kind, target }: Work): Script | undefined {
    return kind === Kind.Graph ? this.#scripts.get(target)?.script : undefined;
  }

  #defineGraph(id: number, { name, nodes }: GraphDefinition): void {
    const hand = (id: number, graph: GraphDefinition): void => {
      this.definitions?.set(id, graph);
      this.#lockstep.define(id, graph);
      this.#backend.define(id, graph);
    };
    const isNative = (node: GraphNode): boolean =>
      node.bodies
        ? this.#settings.conditionals && node.bodies.flat().every(isNative) && this.#backend.decides(node)
        : node.kind !== Kind.Hold;
    if (nodes.every(isNative)) {
      hand(id, { type: 'graph', name, nodes });
      return;
    }
    const segments: number[] = [];
    const script = scriptOf(nodes, isNative, (part) => {
      segments.push(--this.#lastOwnId);
      hand(this.#lastOwnId, { type: 'graph', name: `${name || 'graph'}, part ${segments.length}`, nodes: part });
      return this.#lastOwnId;
    });
    this.#scripts.set(id, { script, segments });
  }

  /** Whether the work's code has been compiled. If not, its compilation is now under way. */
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
