// Numbers kernels, library calls and graphs, and sends each to the device thread once.

import type { Sender } from '../command/channel.js';
import type { Definition, GraphNode } from '../command/command.js';
import type { Request } from '../command/protocol.js';
import type { PlannedStep } from './graph/graph.js';
import type { Subject } from './order/stream-state.js';

export class Subjects {
  readonly #requests: Sender<Request>;
  readonly #ids = new WeakMap<Subject, number>();
  /** Unfinished commands hold their subject, so one that is collected is no longer in use. */
  readonly #collected = new FinalizationRegistry<number>((id) => this.#requests.post({ type: 'forget', id }));
  #count = 0;

  constructor(requests: Sender<Request>) {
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

  /** For a subject that no unfinished command uses. */
  forget(subject: Subject): void {
    const id = this.#ids.get(subject);
    if (id === undefined) return;
    this.#ids.delete(subject);
    this.#collected.unregister(subject);
    this.#requests.post({ type: 'forget', id });
  }

  #definitionOf(subject: Subject): Definition {
    if (subject.type === 'graph') return { type: 'graph', name: subject.name, nodes: this.#nodesOf(subject.steps) };
    if (subject.type === 'kernel' || subject.type === 'timer') return subject;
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
