// Gathers small arrays of 32-bit words into one, so that they cost one upload.

import type { DeviceBuffer } from '../../index.js';

export interface Section {
  readonly start: number;
  readonly length: number;
}

/** Sections start at multiples of 16 bytes, so that kernels need no variant for unaligned arrays. */
const ALIGNMENT = 4;

export class Words {
  readonly #parts: [start: number, words: Int32Array][] = [];
  #length = 0;

  get length(): number {
    return this.#length;
  }

  /** Floats and unsigned integers keep their bits. */
  add({ buffer, byteOffset, length }: Int32Array | Uint32Array | Float32Array): Section {
    const start = this.#length;
    this.#parts.push([start, new Int32Array(buffer, byteOffset, length)]);
    this.#length += Math.ceil(length / ALIGNMENT) * ALIGNMENT;
    return { start, length };
  }

  join(): Int32Array {
    const all = new Int32Array(this.#length);
    for (const [start, words] of this.#parts) all.set(words, start);
    return all;
  }
}

export const viewOf = (words: DeviceBuffer<'i32'>, { start, length }: Section): DeviceBuffer<'i32'> =>
  words.view(start, length);
