// The faults of a launch, in words.

import type { Triple } from '../../kernel/abi.js';
import type { PtxAllocation, SourceLine } from '../../kernel/ptx/types.js';
import type { PtxFault } from './outcome.js';

const MOST_FAULTS = 32;

/** Thrown through the kernel's code, to end the launch. */
export class Ended extends Error {}

/** Where the running thread is. */
export type Locate = (site: number) => { readonly at: SourceLine; readonly thread: Triple; readonly block: Triple };

export class Faults<A extends PtxAllocation> {
  readonly all: PtxFault<A>[] = [];
  readonly #locate: Locate;

  constructor(locate: Locate) {
    this.#locate = locate;
  }

  /** One that the launch survives. */
  note(kind: PtxFault<A>['kind'], site: number, message: string, allocation?: A): void {
    const place = this.#locate(site);
    if (this.all.length >= MOST_FAULTS || this.all.some((it) => it.kind === kind && it.at === place.at)) return;
    this.all.push({ kind, message, ...place, allocation, fatal: false });
  }

  /** Returns what to throw. */
  fatal(kind: PtxFault<A>['kind'], site: number, message: string, allocation?: A): Ended {
    this.all.push({ kind, message, ...this.#locate(site), allocation, fatal: true });
    return new Ended(message);
  }
}
