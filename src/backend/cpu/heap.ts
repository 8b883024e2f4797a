// The CPU device's memory: one shared WebAssembly memory, with free spans merged as they come back.

import { sharedMemory, type WasmMemory } from './wasm/engine.js';

const PAGE_BYTES = 65536;
export const HEAP_PAGES = 65536;
export const HEAP_BYTES = HEAP_PAGES * PAGE_BYTES;

const binOf = (bytes: number): number => Math.floor(Math.log2(bytes));

export class Heap {
  readonly memory: WasmMemory = sharedMemory(16, HEAP_PAGES);
  /** Free spans below `#top`: each one's end by its start, and its start by its end. */
  readonly #ends = new Map<number, number>();
  readonly #starts = new Map<number, number>();
  /** Their starts again, by the logarithm of their size. */
  readonly #bins = Array.from({ length: 33 }, () => new Set<number>());
  #top = 0;

  /** Earlier buffers stay valid as the memory grows, for as much as they cover. */
  get buffer(): SharedArrayBuffer {
    return this.memory.buffer;
  }

  /** The address of `bytes` bytes, or undefined if there is no room. */
  allocate(bytes: number): number | undefined {
    for (let bin = binOf(bytes); bin < this.#bins.length; bin++) {
      for (const start of this.#bins[bin]) {
        const end = this.#ends.get(start) as number;
        if (end - start < bytes) continue;
        this.#remove(start, end);
        if (start + bytes < end) this.#add(start + bytes, end);
        return start;
      }
    }
    if (!this.#reach(this.#top + bytes)) return undefined;
    this.#top += bytes;
    return this.#top - bytes;
  }

  free(address: number, bytes: number): void {
    const start = this.#starts.get(address) ?? address;
    const end = this.#ends.get(address + bytes) ?? address + bytes;
    if (start < address) this.#remove(start, address);
    if (end > address + bytes) this.#remove(address + bytes, end);
    if (end === this.#top) this.#top = start;
    else this.#add(start, end);
  }

  #reach(end: number): boolean {
    const missing = end - this.buffer.byteLength;
    try {
      if (missing > 0) this.memory.grow(Math.ceil(missing / PAGE_BYTES));
      return true;
    } catch (error) {
      if (error instanceof RangeError) return false;
      throw error;
    }
  }

  #add(start: number, end: number): void {
    this.#ends.set(start, end);
    this.#starts.set(end, start);
    this.#bins[binOf(end - start)].add(start);
  }

  #remove(start: number, end: number): void {
    this.#ends.delete(start);
    this.#starts.delete(end);
    this.#bins[binOf(end - start)].delete(start);
  }
}
