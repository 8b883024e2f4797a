// Passes definitions to the back end, and stands Freshet's own kernel in for a library call that it lacks.

import { type Definition, Kind, type Work } from '../../command/command.js';
import type { Backend } from '../backend.js';
import { tiledMatmul } from '../tiled-matmul.js';

export class Catalog {
  /** Promises that are still to settle. */
  compiling = 0;
  readonly #backend: Backend;
  readonly #blas: boolean;
  readonly #wake: () => void;
  readonly #standIns = new Map<number, Pick<Work, 'kind' | 'target' | 'values'>>();
  /** Stand-in kernels have negative numbers, which the JavaScript thread never uses. */
  readonly #kernelIds = new Map<Definition, number>();
  readonly #tracked = new WeakSet<Promise<unknown>>();

  /** `wake` ends the thread's sleep, when a promise has settled. */
  constructor(backend: Backend, blas: boolean, wake: () => void) {
    this.#wake = wake;
    this.#backend = backend;
    this.#blas = blas;
  }

  define(id: number, definition: Definition): void {
    if (definition.type === 'graph') {
      this.#backend.define(id, { ...definition, nodes: definition.nodes.map((node) => this.lower(node)) });
    } else if (definition.type === 'matmul' && !(this.#blas && this.#backend.supports(definition))) {
      const { kernel, values } = tiledMatmul(definition);
      let target = this.#kernelIds.get(kernel);
      if (target === undefined) {
        target = -1 - this.#kernelIds.size;
        this.#kernelIds.set(kernel, target);
        this.#backend.define(target, kernel);
      }
      this.#standIns.set(id, { kind: Kind.Launch, target, values });
    } else {
      this.#backend.define(id, definition);
    }
  }

  forget(id: number): void {
    if (!this.#standIns.delete(id)) this.#backend.forget(id);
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
