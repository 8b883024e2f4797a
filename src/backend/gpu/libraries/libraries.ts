// A device's libraries, each loaded at the first call that it could serve, and the plans of the calls that they took.

import { writeSync } from 'node:fs';
import { debuglog } from 'node:util';
import { DeviceLost, messageOf } from '../../../base/errors.js';
import type { Work } from '../../../command/command.js';
import type { Fallback } from '../../../command/fallback.js';
import { type LibraryCall, NO_LIBRARY } from '../../../command/library-calls.js';
import type { Workspace } from '../memory/workspace.js';
import type { Library, LibraryHost, Plan, Planner } from './library.js';

const log = debuglog('freshet');

/** A fallback runs whatever a library refuses, so the reason is shown only under NODE_DEBUG=freshet. */
export function noteRefusal(error: unknown): void {
  // Nothing reads this thread's own stderr.
  if (log.enabled) writeSync(2, `FRESHET ${process.pid}: ${messageOf(error)}\n`);
}

/** A library says that it cannot do something by failing. Only the loss of the device is passed on. */
export function unlessRefused<T>(make: () => T): T | undefined {
  try {
    return make();
  } catch (error) {
    if (error instanceof DeviceLost) throw error;
    noteRefusal(error);
    return undefined;
  }
}

/** A library that was found but failed to start is tried again at once, then after this long, and then ever more seldom. */
const FIRST_PAUSE_MS = 100;

interface Setback {
  /** The calls that it would have been offered, by their numbers. */
  readonly calls: Map<number, LibraryCall>;
  readonly retryAt: number;
  readonly pauseMs: number;
}

export class Libraries {
  /** How many times a library has started late, after which it may have taken calls from their fallbacks. */
  recoveries = 0;
  readonly #setbacks = new Map<Library, Setback>();
  readonly #host: LibraryHost;
  /** Each library's planner, or the error if it could not be opened. */
  readonly #opened = new Map<Library, Planner | Error>();
  readonly #plans = new Map<number, Plan>();
  readonly #planning = new Map<number, Promise<void>>();
  readonly #fallbacks = new Map<number, Fallback<number>>();

  constructor(host: LibraryHost) {
    this.#host = host;
  }

  /** False unless a library has taken the call by the time that this returns. */
  define(id: number, call: LibraryCall): boolean {
    for (const library of this.#serving(call.type)) {
      if (library.accepts?.(call) === false) continue;
      const planner = this.#open(library);
      this.#setbacks.get(library)?.calls.set(id, call);
      const plan = planner instanceof Error ? undefined : unlessRefused(() => planner.plan(call));
      if (plan === undefined) continue;
      if (plan instanceof Promise) this.#planning.set(id, this.#receive(id, plan));
      else this.#plans.set(id, plan);
      return this.#plans.has(id);
    }
    return false;
  }

  /** Tries again to start the libraries that failed to, as for want of memory, and offers them the calls that they missed. */
  retry(): void {
    if (this.#setbacks.size === 0) return;
    for (const [library, { calls, retryAt }] of this.#setbacks) {
      if (performance.now() < retryAt) continue;
      this.#opened.delete(library);
      if (this.#open(library) instanceof Error) continue;
      this.recoveries++;
      for (const [id, call] of calls) if (!this.#plans.has(id)) this.define(id, call);
    }
  }

  defineFallback(id: number, fallback: Fallback<number>): void {
    this.#fallbacks.set(id, fallback);
  }

  /** A promise while a library has yet to say whether it takes the call. It never rejects. */
  planning({ target }: Work): Promise<void> | undefined {
    return this.#planning.get(target);
  }

  /** Undefined if a library has taken the call, and for work of another kind. */
  possibleFallbackOf({ target }: Work): Fallback<number> | undefined {
    return this.#plans.has(target) ? undefined : this.#fallbacks.get(target);
  }

  /** The same, but also undefined while a library may yet take the call. */
  fallbackOf(work: Work): Fallback<number> | undefined {
    return this.#planning.has(work.target) ? undefined : this.possibleFallbackOf(work);
  }

  forget(id: number): void {
    for (const { calls } of this.#setbacks.values()) calls.delete(id);
    this.#planning.delete(id);
    this.#fallbacks.delete(id);
    this.#plans.get(id)?.destroy?.();
    this.#plans.delete(id);
  }

  /** Undefined for work of another kind. */
  planOf({ target }: Work): Plan | undefined {
    return this.#plans.get(target);
  }

  require(work: Work): Plan {
    const plan = this.planOf(work);
    if (plan === undefined) throw new Error(NO_LIBRARY);
    return plan;
  }

  /** Runs a call outside a graph. A graph lays out its calls' workspaces itself. */
  run(stream: number, work: Work, workspace: Workspace): void {
    const plan = this.require(work);
    if (plan.run) {
      plan.run(stream, work, workspace);
    } else {
      workspace.reserve(plan.workspaceBytes?.(work) ?? 0);
      plan.enqueue(stream, work, workspace.address);
    }
  }

  /** Throws, with how to install it, if that library is absent. */
  get collectives(): Required<Planner> {
    const planner = this.#open(this.#serving('collective')[0]);
    if (planner instanceof Error) throw planner;
    return planner as Required<Planner>;
  }

  checkHealth(): void {
    for (const planner of this.#opened.values()) if (!(planner instanceof Error)) planner.checkHealth?.();
  }

  async #receive(id: number, promise: Promise<Plan | undefined>): Promise<void> {
    const plan = await promise.catch((error) => void noteRefusal(error));
    if (!this.#planning.delete(id)) plan?.destroy?.();
    else if (plan) this.#plans.set(id, plan);
  }

  #serving(type: LibraryCall['type']): Library[] {
    return this.#host.driver.vendor.libraries.filter(({ serves }) => serves.includes(type));
  }

  #open(library: Library): Planner | Error {
    let planner = this.#opened.get(library);
    if (planner) return planner;
    let found = false;
    try {
      const { api } = library.find(this.#host.driver.version);
      found = true;
      planner = library.open(api, this.#host);
      this.#setbacks.delete(library);
    } catch (error) {
      if (error instanceof DeviceLost) throw error;
      noteRefusal(error);
      const { calls = new Map(), pauseMs = 0 } = this.#setbacks.get(library) ?? {};
      const retryAt = performance.now() + pauseMs;
      if (found) this.#setbacks.set(library, { calls, retryAt, pauseMs: 2 * pauseMs || FIRST_PAUSE_MS });
      else this.#setbacks.delete(library);
      planner = new Error(`${messageOf(error)}. To get it: ${library.spec.install}`);
    }
    this.#opened.set(library, planner);
    return planner;
  }
}
