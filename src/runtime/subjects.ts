// Numbers kernels, library calls and graphs, and sends each to the device thread once.

import type { Sliced } from '../base/slices.js';
import type { Sender } from '../command/channel.js';
import {
  allNodes,
  type Definition,
  type GraphNode,
  type KernelDefinition,
  type KernelSource,
} from '../command/command.js';
import type { Request } from '../command/protocol.js';
import type { PlannedStep } from './graph/graph.js';
import type { Subject } from './order/stream-state.js';

/** A generated kernel with a text this short compiles in 2 to 4 ms, unless it draws random numbers. */
const LONGEST_QUICK_TEXT = 800;
const COMPILING_MS_PER_TURN = 4;

let compiledMs = 0;

/**
 * The device thread takes tens of milliseconds to load the compiler. Until it has had to, a quick kernel or two are compiled
 * here in each turn of the event loop.
 */
function compileIfQuick(kernel: KernelDefinition): void {
  const { text = '', promises } = kernel.deferred ?? {};
  const isQuick = promises !== undefined && text.length <= LONGEST_QUICK_TEXT && !text.includes('t.random');
  if (!isQuick || compiledMs >= COMPILING_MS_PER_TURN) return;
  if (compiledMs === 0) setImmediate(() => (compiledMs = 0)).unref();
  const startedAt = performance.now();
  void kernel.program;
  compiledMs += performance.now() - startedAt;
}

export class Subjects {
  readonly #requests: Sender<Request>;
  readonly #defers: boolean;
  readonly #ids = new WeakMap<Subject, number>();
  /** Unfinished commands hold their subject, so one that is collected is no longer in use. */
  readonly #collected = new FinalizationRegistry<number>((id) => this.#requests.post({ type: 'forget', id }));
  #count = 0;
  #compilesThere = false;

  /** With `defers`, the device thread compiles the kernels that have been left uncompiled. */
  constructor(requests: Sender<Request>, defers: boolean) {
    this.#defers = defers;
    this.#requests = requests;
  }

  idOf(subject: Subject): number {
    let id = this.#ids.get(subject);
    if (id === undefined) {
      const definition = this.#definitionOf(subject);
      id = ++this.#count;
      this.#ids.set(subject, id);
      this.#collected.register(subject, id, subject);
      this.#requests.post({ type: 'define', id, definition });
    }
    return id;
  }

  /** Sends what a graph's steps run, which its first launch would otherwise send all at once. */
  *defineAhead(steps: readonly PlannedStep[]): Sliced {
    for (const { subject } of this.#defers ? allNodes(steps) : []) if (subject) yield void this.idOf(subject);
  }

  /** For a subject that no unfinished command uses. */
  forget(subject: Subject): void {
    const id = this.#ids.get(subject);
    if (id === undefined) return;
    this.#ids.delete(subject);
    this.#collected.unregister(subject);
    this.#requests.post({ type: 'forget', id });
  }

  #definitionOf(subject: Subject): Definition | KernelSource {
    if (subject.type === 'graph') return { type: 'graph', name: subject.name, nodes: this.#nodesOf(subject.steps) };
    if (subject.type === 'timer') return subject;
    if (subject.type === 'kernel') {
      if (!this.#compilesThere) compileIfQuick(subject);
      const text = this.#defers && subject.deferred;
      this.#compilesThere ||= Boolean(text);
      return text ? { type: 'source', text } : { type: 'kernel', program: subject.program };
    }
    const { fallback, ...call } = subject;
    if (fallback === undefined) return call;
    const launches = fallback.launches.map((launch) => ({ ...launch, kernel: this.idOf(launch.kernel) }));
    return { ...call, fallback: { ...fallback, launches } };
  }

  #nodesOf(steps: readonly PlannedStep[]): GraphNode[] {
    return steps.map(({ kind, subject, accesses, values, id, after, scalars, bodies }) => ({
      kind,
      target: subject ? this.idOf(subject) : 0,
      accesses,
      values,
      id,
      after,
      scalars,
      bodies: bodies?.map((body) => this.#nodesOf(body)),
    }));
  }
}
