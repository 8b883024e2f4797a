// Where a trace for a range copies memory that eager code would share. The two differ only if a side is then written in
// place, or is a parameter of a later gradient, so either pins the range.

import type { Storage } from '../../runtime/api/array.js';

interface Alias {
  /** When it was first copied. */
  readonly version: number;
  /** What made the copy, for the warning about retracing. */
  readonly cause: string;
  /** All that would be one memory in eager code. */
  readonly group: Set<Storage>;
}

export class Aliases {
  readonly #aliases = new Map<Storage, Alias>();

  add(sides: readonly Storage[], cause: string): void {
    const group = new Set(sides.flatMap((side) => [side, ...(this.#aliases.get(side)?.group ?? [])]));
    for (const storage of group) {
      this.#aliases.set(storage, { version: storage.version, cause, ...this.#aliases.get(storage), group });
    }
  }

  /** The cause of a copy of which a side has since been written. */
  get written(): string | undefined {
    return [...this.#aliases].findLast(([{ version }, alias]) => version !== alias.version)?.[1].cause;
  }

  /** The cause of a copy whose other side can still be used. */
  liveWith(storage: Storage): string | undefined {
    const other = [...(this.#aliases.get(storage)?.group ?? [])].find((one) => one !== storage && one.handles > 0);
    return other && this.#aliases.get(other)?.cause;
  }
}
