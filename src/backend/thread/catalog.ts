// Passes definitions to the back end, and makes up for what it lacks: a program for a kernel's text, a fallback for a
// library call, or a script for a graph that it cannot run whole.

import { getOrInsert } from '../../base/containers/memoise.js';
import { messageOf } from '../../base/errors.js';
import {
  allNodes,
  type Definition,
  type GraphDefinition,
  type GraphNode,
  type KernelDefinition,
  type KernelSource,
  Kind,
  type Timer,
  type Work,
} from '../../command/command.js';
import { type CallDefinition, type Fallback, MOST_FALLBACK_LAUNCHES } from '../../command/fallback.js';
import { type Failure, infoUnder, type Settings } from '../../command/protocol.js';
import type { Backend } from '../backend.js';
import { DefinitionQueue, OnDemand, type Steps } from './definition-queue.js';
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
  /** The kernel compiler would be a third of this thread's start-up, so it loads on first use, as do the fallbacks. */
  readonly #compiler = new OnDemand(() => this.track(import('../../kernel/compile.js')));
  readonly #fallbacks = new OnDemand(() => this.track(import('../fallback/fallbacks.js')));
  readonly #queue = new DefinitionQueue();
  /** Why each kernel did not compile. The graphs and calls that use such a kernel are here too. */
  readonly #broken = new Map<number, string>();
  readonly #tracked = new WeakSet<Promise<unknown>>();

  /** `wake` ends the thread's sleep, when a promise has settled. */
  constructor(backend: Backend, settings: Settings, lockstep: Lockstep, wake: () => void) {
    this.#lockstep = lockstep;
    this.#wake = wake;
    this.#backend = backend;
    this.#settings = settings;
    backend.track = (promise) => void this.track(promise);
  }

  /** Work that needs this definition is not `ready` until it is complete, and other work goes on meanwhile. */
  define(id: number, definition: Definition | KernelSource): void {
    if (definition.type === 'kernel' || definition.type === 'timer') this.#hand(id, definition);
    else if (definition.type === 'source') this.#queue.add(id, this.#compile(id, definition));
    else this.#queue.add(id, this.#defineUser(id, definition));
  }

  /** Goes on with the incomplete definitions, for one kernel at most. Says whether there was anything to do. */
  advance(): boolean {
    return this.#queue.advance();
  }

  /** Whether the back end has what the work runs, though it may not have compiled it. */
  has(work: Work): boolean {
    return !this.#isQueued(work) && this.failureOf(work) === undefined;
  }

  failureOf({ kind, target }: Work): Failure | undefined {
    const message = this.#broken.size > 0 && kind !== Kind.Wait ? this.#broken.get(target) : undefined;
    return message === undefined ? undefined : { cause: 'error', message };
  }

  /** Resolves when the definition is complete, and rejects if it is broken. */
  async completion(id: number): Promise<void> {
    if (this.#queue.has(id)) await new Promise<void>((resolve) => this.#queue.after(resolve));
    if (this.#broken.has(id)) throw new Error(this.#broken.get(id));
  }

  #isQueued({ kind, target }: Work): boolean {
    return kind !== Kind.Wait && this.#queue.has(target);
  }

  #hand(id: number, definition: KernelDefinition | Timer): void {
    this.definitions?.set(id, definition);
    this.#backend.define(id, definition);
  }

  *#compile(id: number, { text }: KernelSource): Steps {
    const { compileProgram } = yield* this.#compiler.get();
    let program: KernelDefinition['program'];
    try {
      program = compileProgram(text);
    } catch (error) {
      this.#broken.set(id, messageOf(error));
      return;
    }
    this.#hand(id, { type: 'kernel', program });
    yield true;
  }

  /** Defines what may use kernels, which are all complete by now. */
  *#defineUser(id: number, definition: GraphDefinition | CallDefinition<number>): Steps {
    const nodes = definition.type === 'graph' ? allNodes(definition.nodes) : [];
    const launches = definition.type === 'graph' ? [] : (definition.fallback?.launches ?? []);
    const used = [...nodes.map(({ target }) => target), ...launches.map(({ kernel }) => kernel)];
    const broken = used.find((one) => this.#broken.has(one));
    this.#lockstep.define(id, definition);
    if (broken !== undefined) {
      this.#broken.set(id, this.#broken.get(broken) as string);
    } else if (definition.type === 'graph') {
      if (nodes.some(({ kind }) => kind === Kind.Loop)) this.looping.add(id);
      this.#defineGraph(id, definition);
    } else {
      this.definitions?.set(id, definition);
      yield* this.#defineCall(id, definition);
    }
  }

  *#defineCall(id: number, { fallback: given, ...call }: CallDefinition<number>): Steps {
    if ((this.#settings.blas || call.type === 'collective') && this.#backend.defineCall(id, call)) return;
    if (given) return this.#defineFallback(id, given);
    const { fallbackOf } = yield* this.#fallbacks.get();
    this.#defineFallback(id, this.#withKernels(fallbackOf(call, infoUnder(this.#settings, this.#backend.info))));
    yield true;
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
    this.#queue.after(() => this.#forget(id));
  }

  #forget(id: number): void {
    this.#lockstep.forget(id);
    if (this.#broken.delete(id)) return;
    this.looping.delete(id);
    this.definitions?.delete(id);
    for (const segment of this.#scripts.get(id)?.segments ?? []) this.#forget(segment);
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
    if (!this.has(work)) return false;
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
