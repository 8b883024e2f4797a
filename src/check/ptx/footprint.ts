// The bytes of an allocation that a launch has touched: a bit for each byte and kind of touch, in pages made on demand.

import { grown } from '../../base/containers/grown.js';
import { append } from '../kernel/ranges.js';

export enum Use {
  Reads,
  Writes,
  Updates,
}

const USES = 3;
const PAGE_SHIFT = 12;
const PAGE_BYTES = 1 << PAGE_SHIFT;
/** A page starts with the first origin of each use, plus one. Then each 32 bytes have a word for each use. */
const PAGE_WORDS = USES + (USES * PAGE_BYTES) / 32;

export class TouchedBytes {
  /** Where each page is in `words`. The last one that was used is kept, as most accesses stay in it. */
  readonly #pages = new Map<number, number>();
  #words = new Int32Array(PAGE_WORDS);
  #lastPage = -1;
  #lastStart = 0;

  /** An access is aligned and has at most 32 bytes, so its bits are in one word. */
  mark(use: Use, at: number, bytes: number, origin: number): void {
    const start = at >>> PAGE_SHIFT === this.#lastPage ? this.#lastStart : this.#turnTo(at >>> PAGE_SHIFT);
    const words = this.#words;
    const word = start + USES + USES * ((at & (PAGE_BYTES - 1)) >> 5);
    let bits = ((-1 >>> (32 - bytes)) << at) & ~words[word + Use.Writes];
    if (use === Use.Reads) bits &= ~words[word + Use.Updates];
    if (bits === 0) return;
    words[word + use] |= bits;
    if (words[start + use] === 0) words[start + use] = origin + 1;
  }

  /** As ranges, with `shift` taken from each bound. */
  bounds(use: Use, shift: number): number[] {
    const bounds: number[] = [];
    for (const [page, start] of [...this.#pages].sort(([a], [b]) => a - b)) {
      for (let i = 0; this.#words[start + use] !== 0 && i < PAGE_BYTES / 32; i++) {
        const first = page * PAGE_BYTES + 32 * i - shift;
        for (let bits = this.#words[start + USES + USES * i + use]; bits !== 0; ) {
          // Adding the lowest bit carries through its run of ones, into the zero after it.
          const carried = (bits + (bits & -bits)) | 0;
          const end = carried === 0 ? 32 : 31 - Math.clz32(carried & -carried);
          append(bounds, first + 31 - Math.clz32(bits & -bits), first + end);
          bits &= carried;
        }
      }
    }
    return bounds;
  }

  /** The first origin of such a use in the page that has `at`, or else in any. */
  originOf(use: Use, at: number): number | undefined {
    const near = this.#pages.get(at >>> PAGE_SHIFT);
    for (const start of near === undefined ? this.#pages.values() : [near, ...this.#pages.values()])
      if (this.#words[start + use] !== 0) return this.#words[start + use] - 1;
    return undefined;
  }

  #turnTo(page: number): number {
    let start = this.#pages.get(page);
    if (start === undefined) {
      start = this.#pages.size * PAGE_WORDS;
      if (start === this.#words.length) this.#words = grown(this.#words, 2 * start);
      this.#pages.set(page, start);
    }
    this.#lastPage = page;
    this.#lastStart = start;
    return start;
  }
}
