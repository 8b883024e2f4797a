// A pair's keys or values as the right operand of matmuls: copied to scratch a block at a time, or for a few queries
// read where they lie.

import { GROUP_BYTES } from '../matmul/layout.js';
import type { Block } from './block.js';
import type { Strided } from './plan.js';

/** The products are over the keys that the block's `narrowTo` last found, which must be among those that were loaded. */
export class Operand {
  readonly #block: Block;
  readonly #array: Strided;
  readonly #size: number;
  /** The elements of each vector that `addWeighted` reads in place. */
  readonly #inPlace: number;
  /** The address and the pitch of the copy by rows, and the address of the transposed one. */
  #rows = 0;
  #pitch = 0;
  #transposed = 0;
  /** The key with which the copies start. */
  #first = 0;

  constructor(block: Block, array: Strided, size: number) {
    this.#block = block;
    this.#array = array;
    this.#size = size;
    this.#inPlace = block.plan.thin ? size - (size % (GROUP_BYTES / block.plan.wideBytes)) : 0;
  }

  /** Readies the keys from `first` to `end` for `dots`, at an offset in the scratch. */
  loadForDots(first: number, end: number, offset: number): void {
    const block = this.#block;
    const { thin, bytes, wideBytes, transposedPitch } = block.plan;
    if (thin) return;
    this.#first = first;
    this.#transposed = block.scratch + offset;
    for (let key = first, run = 0; key < end; key += run) {
      run = block.runFrom(key, end);
      const to = this.#transposed + (key - first) * wideBytes;
      block.calls.widen(block.keyIn(this.#array, key), bytes, this.#array.step, this.#size, run, to, transposedPitch);
    }
  }

  /** The same for `addWeighted`. In place, a last, partial group would be read past its end, so that alone is copied. */
  loadForSums(first: number, end: number, offset: number, pitch: number): void {
    const block = this.#block;
    const { thin, bytes } = block.plan;
    const [skipped, columns] = [this.#inPlace, this.#size - this.#inPlace];
    this.#first = first;
    this.#rows = block.scratch + offset;
    this.#pitch = thin ? GROUP_BYTES : pitch;
    for (let key = first, run = 0; key < end && columns > 0; key += run) {
      run = block.runFrom(key, end);
      const from = block.keyIn(this.#array, key) + skipped * bytes;
      const to = this.#rows + (key - first) * this.#pitch;
      block.calls.widen(from, this.#array.step, bytes, run, columns, to, this.#pitch);
    }
  }

  /** Writes a strip with the dot products of `count` vectors with each key's. */
  dots(vectors: number, count: number, strip: number): void {
    const block = this.#block;
    const { calls, first, end } = block;
    const { thin, wideBytes, pitch, transposedPitch } = block.plan;
    if (!thin) {
      const right = this.#transposed + (first - this.#first) * wideBytes;
      calls.grid(vectors, right, transposedPitch, count, block.groupsOf(end - first), this.#size, strip, pitch, 0);
      return;
    }
    for (let key = first, run = 0; key < end; key += run) {
      run = block.runFrom(key, end);
      const to = strip + (key - first) * wideBytes;
      calls.dots(vectors, block.keyIn(this.#array, key), this.#array.step, count, run, this.#size, to, pitch, 0);
    }
  }

  /** Adds each key's vector to `count` rows of sums, with the weights in a strip. */
  addWeighted(strip: number, count: number, sums: number, pitch: number): void {
    const block = this.#block;
    const { calls, first, end } = block;
    const { wideBytes } = block.plan;
    const groups = block.groupsOf(this.#inPlace);
    for (let key = first, run = 0; key < end && groups > 0; key += run) {
      run = block.runFrom(key, end);
      const weights = strip + (key - first) * wideBytes;
      calls.sweep(weights, block.keyIn(this.#array, key), this.#array.step, count, groups, run, sums, pitch, -1);
    }
    const [right, copied] = [this.#rows + (first - this.#first) * this.#pitch, block.groupsOf(this.#size) - groups];
    calls.grid(strip, right, this.#pitch, count, copied, end - first, sums + groups * GROUP_BYTES, pitch, -1);
  }
}
