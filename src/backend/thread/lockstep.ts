// Ends the job when this rank leaves out a collective. Collectives are paired by their order alone, so its next one
// would meet the others' previous one, and give every rank wrong data.

import { allNodes, type Definition, Kind, type Work } from '../../command/command.js';
import type { Failure } from '../../command/protocol.js';
import { endJob } from '../exit.js';

export function causeOf(failure: Failure): string {
  if (failure.cause === 'check') return `a kernel failed a check, with the value ${failure.index}`;
  if (failure.cause !== 'memory') return failure.message;
  return `the device ran out of memory, with ${failure.requestedBytes} bytes asked for and ${failure.usedBytes} in use`;
}

export class Lockstep {
  /** Set once the device has joined a group. */
  rank: number | undefined;
  /** The first operation in each collective, and in each graph that holds one. */
  readonly #operations = new Map<number, string>();

  define(id: number, definition: Definition): void {
    if (this.rank === undefined) return;
    if (definition.type === 'collective') this.#operations.set(id, definition.operation);
    const inner = definition.type === 'graph' && this.#operationIn(allNodes(definition.nodes));
    if (inner) this.#operations.set(id, inner);
  }

  forget(id: number): void {
    this.#operations.delete(id);
  }

  /** For work that will not run, or not all of it. Returns only if it holds no collective. */
  omit(works: readonly Work[], cause: string): void {
    const operation = this.#operationIn(works);
    if (operation) this.end(`it could not issue a collective (${operation}): ${cause}`);
  }

  /** Exits on this thread, so that nothing more is issued. Returns only outside a group. */
  end(why: string): void {
    if (this.rank !== undefined) endJob(this.rank, why);
  }

  #operationIn(works: readonly Work[]): string | undefined {
    const found = works.find(
      ({ kind, target }) => (kind === Kind.Library || kind === Kind.Graph) && this.#operations.has(target),
    );
    return found && this.#operations.get(found.target);
  }
}
