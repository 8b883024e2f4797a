// Scratch memory that only one command uses at a time: it belongs to a stream, or to a graph or one of its nodes.

import type { Driver } from '../driver/driver.js';
import type { Memory } from './memory.js';

const BARRIER_BYTES = 8;

/** Parts of a workspace start at multiples of this, as cuBLASLt's must. */
const PART_BYTES = 256;

export function padded(bytes: number): number {
  return Math.ceil(bytes / PART_BYTES) * PART_BYTES;
}

export class Workspace {
  address = 0;
  bytes = 0;
  readonly #driver: Driver;
  readonly #memory: Memory;
  readonly #stream: number;
  readonly #outgrown: number[] | undefined;
  #barrier = 0;

  /**
   * With `inGraph`, outgrown memory is kept rather than freed, since a graph's earlier instances still use the
   * addresses that they were captured with.
   */
  constructor(driver: Driver, memory: Memory, stream: number, inGraph = false) {
    this.#outgrown = inGraph ? [] : undefined;
    this.#driver = driver;
    this.#memory = memory;
    this.#stream = stream;
  }

  /** The address of a grid barrier's words. */
  get barrier(): number {
    if (this.#barrier === 0) {
      this.#barrier = this.#memory.require(this.#stream, BARRIER_BYTES);
      this.#driver.fill8(this.#barrier, 0, BARRIER_BYTES, this.#stream);
    }
    return this.#barrier;
  }

  reserve(bytes: number): void {
    if (bytes <= this.bytes) return;
    if (this.#outgrown) this.#outgrown.push(this.address);
    else this.#memory.give(this.address, this.#stream);
    this.address = this.bytes = 0;
    this.address = this.#memory.require(this.#stream, bytes);
    this.bytes = bytes;
  }

  /** For when all its commands have finished. */
  free(): void {
    for (const address of [this.address, this.#barrier, ...(this.#outgrown?.splice(0) ?? [])])
      this.#memory.give(address);
    this.address = this.bytes = this.#barrier = 0;
  }
}
