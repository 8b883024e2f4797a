// The memory for the temporaries of some graphs. Launches on one stream run in turn, so there they share one arena.

import { getOrInsert } from '../../base/containers/memoise.js';
import { Storage } from '../api/array.js';
import type { Context } from '../context.js';
import type { Allocation } from '../memory/memory.js';
import type { StreamState } from '../order/stream-state.js';

interface Arena {
  readonly storage: Storage;
  /** The position of its first launch. An earlier one might run before it has its memory. */
  readonly since: number;
}

const bytesOf = ({ storage }: Arena): number => storage.allocation.bytes;

function free({ storage: { context, allocation } }: Arena): void {
  context.allocator.free(allocation);
}

/** Whether its allocation is known to have succeeded. */
function isBacked({ storage }: Arena): boolean {
  const { setup, fault } = storage.allocation.block;
  return setup?.command.finished === true && fault === undefined;
}

export class Arenas {
  /** Each stream has its own, so that launches on different streams can overlap. The largest is first. */
  readonly #arenas = new Map<StreamState, Arena[]>();
  /** The bytes that each graph needs. */
  readonly #needs: number[] = [];

  /** Counts a graph that needs this many bytes, until `release`. */
  retain(bytes: number): void {
    this.#needs.push(bytes);
  }

  /** Frees the arenas that are larger than any remaining graph needs. */
  release(bytes: number): void {
    this.#needs.splice(this.#needs.indexOf(bytes), 1);
    const most = Math.max(0, ...this.#needs);
    for (const stream of this.#arenas.keys()) this.#keep(stream, (arena) => bytesOf(arena) <= most);
  }

  /**
   * An arena for the launch at this position. One that is larger than it needs is taken only once it is backed, so
   * that a graph which fits in memory never fails for the sake of one that does not.
   */
  find(stream: StreamState, position: number, bytes: number): Allocation | undefined {
    const arenas = this.#arenas.get(stream) ?? [];
    for (const arena of arenas) {
      const { allocation } = arena.storage;
      if (arena.since > position || !allocation.live || allocation.block.fault) continue;
      if (allocation.bytes !== bytes && !(allocation.bytes > bytes && isBacked(arena))) continue;
      if (arenas.length > 1 && isBacked(arena))
        this.#keep(stream, (other) => other === arena || bytesOf(other) > allocation.bytes);
      return allocation;
    }
    return undefined;
  }

  /** Frees what a new arena of this size is about to replace, so that its memory can be used for that. */
  makeRoom(stream: StreamState, bytes: number): void {
    for (const other of this.#arenas.keys()) if (!other.open) this.#keep(other, () => false);
    this.#keep(stream, (arena) => bytesOf(arena) > bytes && !arena.storage.allocation.block.fault);
  }

  add(context: Context, stream: StreamState, since: number, allocation: Allocation): void {
    getOrInsert(this.#arenas, stream, () => []).push({ storage: new Storage(context, allocation), since });
  }

  #keep(stream: StreamState, isKept: (arena: Arena) => boolean): void {
    const arenas = this.#arenas.get(stream) ?? [];
    const kept = arenas.filter(isKept);
    for (const arena of arenas) if (!kept.includes(arena)) free(arena);
    if (kept.length > 0) this.#arenas.set(stream, kept);
    else this.#arenas.delete(stream);
  }
}
