// Completes definitions in the order of their arrival, a kernel at a time, so that the streams are fed in between.

import { Fifo } from '../../base/containers/fifo.js';

/** It yields true after work that took long, and false while it waits for a module to load. */
export type Steps<T = void> = Generator<boolean, T, void>;

/** A module that is imported when it is first needed. A failure to load is thrown from `get`, and so loses the device. */
export class OnDemand<Module> {
  readonly #load: () => Promise<Module>;
  #started = false;
  #outcome: PromiseSettledResult<Module> | undefined;

  constructor(load: () => Promise<Module>) {
    this.#load = load;
  }

  *get(): Steps<Module> {
    if (!this.#started) {
      this.#started = true;
      Promise.allSettled([this.#load()]).then(([outcome]) => {
        this.#outcome = outcome;
      });
    }
    while (this.#outcome === undefined) yield false;
    if (this.#outcome.status === 'rejected') throw this.#outcome.reason;
    return this.#outcome.value;
  }
}

export class DefinitionQueue {
  readonly #entries = new Fifo<{ readonly id: number; readonly steps: Steps } | (() => void)>();
  readonly #ids = new Set<number>();

  /** With nothing ahead of it, the definition starts at once. */
  add(id: number, steps: Steps): void {
    this.#ids.add(id);
    this.#entries.push({ id, steps });
    if (this.#entries.length === 1) this.advance();
  }

  /** Calls back once the definitions that have been added so far are complete. */
  after(callback: () => void): void {
    if (this.#entries.length === 0) callback();
    else this.#entries.push(callback);
  }

  has(id: number): boolean {
    return this.#ids.size > 0 && this.#ids.has(id);
  }

  /** Runs until a definition yields. Says whether anything was done. */
  advance(): boolean {
    let moved = false;
    for (let entry = this.#entries.at(0); entry; entry = this.#entries.at(0)) {
      if (typeof entry === 'function') {
        entry();
      } else {
        const { done, value } = entry.steps.next();
        if (!done) return moved || value;
        this.#ids.delete(entry.id);
      }
      this.#entries.shift();
      moved = true;
    }
    return moved;
  }
}
