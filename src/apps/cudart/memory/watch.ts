// The pageable memory of asynchronous copies that the program has not waited for, whose `free` the shim reports.

import { type ProcessMemory, unlessUnmapped } from '../host/process-memory.js';
import { WATCHED } from '../shim/protocol.js';
import type { Task } from '../work/task.js';

interface Entry {
  readonly address: number;
  /** The checker's name for the memory. */
  readonly buffer: string;
}

export class PageableWatch {
  readonly #entries = new Set<Entry>();
  readonly #memory: ProcessMemory;
  readonly #table: number;
  #changed = false;

  constructor(memory: ProcessMemory, table: number) {
    this.#memory = memory;
    this.#table = table;
  }

  add(task: Task, address: number, buffer: string): void {
    const entry = { address, buffer };
    if (this.#entries.size === WATCHED) this.#entries.delete(this.#entries.values().next().value as Entry);
    this.#entries.add(entry);
    this.#changed = true;
    task.whenWaited(() => {
      this.#changed = this.#entries.delete(entry) || this.#changed;
    });
  }

  /** Stops watching a block, and gives the buffers that were in it. */
  take(address: number, bytes: number): string[] {
    const inside = [...this.#entries].filter((entry) => entry.address >= address && entry.address < address + bytes);
    for (const entry of inside) this.#entries.delete(entry);
    this.#changed = true;
    return inside.map(({ buffer }) => buffer);
  }

  /** Brings the shim's table up to date. */
  publish(): void {
    if (!this.#changed) return;
    this.#changed = false;
    const addresses = [...this.#entries].map(({ address }) => address);
    unlessUnmapped(() => this.#memory.setWords(this.#table, [addresses.length, ...addresses]));
  }
}
