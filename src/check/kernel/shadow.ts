// Shadow memory: what the race check remembers of each element of an array, in pages that are made when first touched.

import { grown } from '../../base/containers/grown.js';
import { Release } from './order.js';
import { append, type Bounds, within } from './ranges.js';

/**
 * The words of an element's cell. An access is two words, its epoch and then its actor. The last two are the heads of
 * lists, newest first, or 0.
 */
export const WRITE = 0;
export const READ = 2;
export const OTHER_READ = 4;
export const MORE_READS = 6;
export const HISTORY = 7;
const CELL_SHIFT = 3;

/** Stored as the epoch of the last write when the element was undefined at the start of the launch, and still is. */
export const UNWRITTEN = -1;

/** The words of a list's node, after its access. `OLDEST` is the epoch of the last node. */
export const KIND = 2;
export const NEXT = 3;
export const OLDEST = 4;
const NODE_WORDS = 5;

const PAGE_SHIFT = 7;
const PAGE_ELEMENTS = 1 << PAGE_SHIFT;
const PAGE_WORDS = PAGE_ELEMENTS << CELL_SHIFT;
/** Word 0 stands for no page and no node. */
const FIRST_WORD = 1 << CELL_SHIFT;
const MOST_FIRST_WORDS = 1 << 26;
/** With more than this, 2 GiB, the check of a launch ends. */
export const MOST_WORDS = 1 << 29;

/** The system takes longer to supply fresh pages than the check takes to use them, so large shadows are reused. */
const spares: WeakRef<Int32Array>[] = [];
const LEAST_SPARE_WORDS = 1 << 14;
const MOST_SPARES = 8;

function wordsFor(count: number): Int32Array {
  const place = count < LEAST_SPARE_WORDS ? -1 : spares.findIndex((spare) => (spare.deref()?.length ?? 0) >= count);
  return (place < 0 ? undefined : spares.splice(place, 1)[0].deref()) ?? new Int32Array(count);
}

export class Shadow {
  /** Cells and nodes. It is replaced when it grows, which `cell` and `push` may make it do. */
  words: Int32Array;
  /** By cell. */
  readonly releases = new Map<number, Release>();
  readonly #pages: Int32Array;
  readonly #unwritten: Bounds;
  readonly #onFull: () => void;
  #top = FIRST_WORD;
  #freeNodes = 0;

  /** `unwritten` has the elements that are undefined at the start. */
  constructor(length: number, unwritten: Bounds, onFull: () => void) {
    this.#pages = new Int32Array(Math.ceil(length / PAGE_ELEMENTS));
    this.words = wordsFor(FIRST_WORD + Math.min(MOST_FIRST_WORDS, this.#pages.length * PAGE_WORDS));
    this.#unwritten = unwritten;
    this.#onFull = onFull;
  }

  /** Where an element's words start. An array has at most 2³² elements. */
  cell(index: number): number {
    const page = index >>> PAGE_SHIFT;
    return (this.#pages[page] || this.#newPage(page)) + ((index & (PAGE_ELEMENTS - 1)) << CELL_SHIFT);
  }

  releaseAt(cell: number): Release {
    let release = this.releases.get(cell);
    if (release === undefined) {
      release = new Release();
      this.releases.set(cell, release);
    }
    return release;
  }

  /** Puts an access at the front of the list whose head is the word at `head`. */
  push(head: number, epoch: number, actor: number, kind: number): void {
    let node = this.#freeNodes;
    if (node === 0) node = this.#take(NODE_WORDS);
    else this.#freeNodes = this.words[node + NEXT];
    const { words } = this;
    const next = words[head];
    words[node] = epoch;
    words[node + 1] = actor;
    words[node + KIND] = kind;
    words[node + NEXT] = next;
    words[node + OLDEST] = next === 0 ? epoch : words[next + OLDEST];
    words[head] = node;
  }

  /** Empties a list. */
  drop(head: number): void {
    const { words } = this;
    for (let node = words[head]; node !== 0; ) {
      const next = words[node + NEXT];
      words[node + NEXT] = this.#freeNodes;
      this.#freeNodes = node;
      node = next;
    }
    words[head] = 0;
  }

  clear(): void {
    this.#pages.fill(0);
    this.#top = FIRST_WORD;
    this.#freeNodes = 0;
    if (this.releases.size > 0) this.releases.clear();
  }

  /** Copies the cells into an empty shadow whose elements are 2 ** `shift` times narrower. */
  splitInto(finer: Shadow, shift: number): void {
    const { words } = this;
    for (let page = 0; page < this.#pages.length; page++) {
      for (let i = 0; this.#pages[page] !== 0 && i < PAGE_ELEMENTS; i++) {
        const cell = this.#pages[page] + (i << CELL_SHIFT);
        const first = (page * PAGE_ELEMENTS + i) * 2 ** shift;
        for (let part = first; part < first + 2 ** shift && part >>> PAGE_SHIFT < finer.#pages.length; part++) {
          const copy = finer.cell(part);
          // The finer shadow knows better which parts of an undefined element are undefined.
          for (let word = words[cell + WRITE] === UNWRITTEN ? READ : WRITE; word < MORE_READS; word++)
            finer.words[copy + word] = words[cell + word];
          if (words[cell + MORE_READS] !== 0) this.#copyList(cell + MORE_READS, finer, copy + MORE_READS);
          if (words[cell + HISTORY] !== 0) this.#copyList(cell + HISTORY, finer, copy + HISTORY);
          const release = this.releases.size > 0 ? this.releases.get(cell) : undefined;
          if (release) Object.assign(finer.releaseAt(copy), release, { toBlock: [...release.toBlock] });
        }
      }
    }
  }

  /** The elements that are still undefined. */
  stillUnwritten(): number[] {
    const bounds: number[] = [];
    for (let range = 0; range < this.#unwritten.length; range += 2) {
      const end = this.#unwritten[range + 1];
      for (let index = this.#unwritten[range]; index < end; ) {
        const untouched = this.#pages[index >>> PAGE_SHIFT] === 0;
        const next = untouched ? Math.min(end, index - (index % PAGE_ELEMENTS) + PAGE_ELEMENTS) : index + 1;
        if (untouched || this.words[this.cell(index) + WRITE] === UNWRITTEN) append(bounds, index, next);
        index = next;
      }
    }
    return bounds;
  }

  /** Lets another shadow have its memory. */
  free(): void {
    if (this.words.length >= LEAST_SPARE_WORDS && spares.push(new WeakRef(this.words)) > MOST_SPARES) spares.shift();
  }

  #copyList(head: number, other: Shadow, otherHead: number): void {
    const { words } = this;
    const nodes: number[] = [];
    for (let node = words[head]; node !== 0; node = words[node + NEXT]) nodes.push(node);
    for (const node of nodes.reverse()) other.push(otherHead, words[node], words[node + 1], words[node + KIND]);
  }

  #newPage(page: number): number {
    const start = this.#take(PAGE_WORDS);
    const { words } = this;
    this.#pages[page] = start;
    words.fill(0, start, start + PAGE_WORDS);
    if (this.#unwritten.length === 0) return start;
    const first = page * PAGE_ELEMENTS;
    const bounds = within(this.#unwritten, first, first + PAGE_ELEMENTS);
    for (let range = 0; range < bounds.length; range += 2) {
      const end = start + ((bounds[range + 1] - first) << CELL_SHIFT);
      for (let cell = start + ((bounds[range] - first) << CELL_SHIFT); cell < end; cell += 1 << CELL_SHIFT)
        words[cell + WRITE] = UNWRITTEN;
    }
    return start;
  }

  #take(count: number): number {
    if (this.#top + count > this.words.length) {
      // The margin lets the access that is being recorded finish.
      const margin = 2 * PAGE_WORDS;
      if (this.#top >= MOST_WORDS) this.#onFull();
      this.words = grown(this.words, Math.max(this.#top + margin, Math.min(2 * this.#top, MOST_WORDS + margin)));
    }
    this.#top += count;
    return this.#top - count;
  }
}
