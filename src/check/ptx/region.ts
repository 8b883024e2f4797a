// A stretch of memory as a launch uses it: an allocation, a block's shared memory, or a thread's local memory.

import type { TouchedBytes } from './footprint.js';
import type { Watch } from './watch.js';

export enum Kind {
  Global,
  Shared,
  /** Local memory, parameters, and the place where a refused access goes. Nothing watches them. */
  Private,
  Workspace,
}

const ALIGN = 8;

export class Region {
  readonly kind: Kind;
  /** The address of byte 0 of the views. It is aligned, so it may be a little below the first byte. */
  readonly origin: number;
  /** The offsets from the origin that may be used. */
  readonly start: number;
  end: number;
  readonly bytes: Uint8Array;
  readonly halves: Uint16Array;
  readonly words: Int32Array;
  /** Its place among the allocations that the launch has touched. */
  index = -1;
  touched: TouchedBytes | undefined = undefined;
  watch: Watch | undefined = undefined;

  constructor(kind: Kind, view: Uint8Array, base = 0) {
    this.kind = kind;
    this.start = base & (ALIGN - 1);
    this.origin = base - this.start;
    this.end = this.start + view.length;
    const [{ buffer }, first] = [view, view.byteOffset - this.start];
    this.bytes = new Uint8Array(buffer, first, this.end);
    this.halves = new Uint16Array(buffer, first, Math.floor(this.end / 2));
    this.words = new Int32Array(buffer, first, Math.floor(this.end / 4));
  }

  /** Up to a word, with zeros above it. */
  get(at: number, bytes: number): number {
    return bytes >= 4 ? this.words[at >>> 2] : bytes === 2 ? this.halves[at >>> 1] : this.bytes[at];
  }

  /** Says whether the bytes already had the value. */
  set(at: number, bytes: number, value: number): boolean {
    const old = this.get(at, bytes);
    if (bytes >= 4) this.words[at >>> 2] = value;
    else if (bytes === 2) this.halves[at >>> 1] = value;
    else this.bytes[at] = value;
    return old === this.get(at, bytes);
  }

  getWords(at: number, bytes: number, into: Int32Array): void {
    for (let i = 0; 4 * i < bytes; i++) into[i] = this.get(at + 4 * i, bytes);
  }

  setWords(at: number, bytes: number, from: Int32Array): boolean {
    let unchanged = true;
    for (let i = 0; 4 * i < bytes; i++) unchanged = this.set(at + 4 * i, bytes, from[i]) && unchanged;
    return unchanged;
  }

  /** Stores one or two words if they are still `old`, atomically even against another process. */
  exchange(at: number, bytes: number, old: Int32Array, next: Int32Array): boolean {
    if (bytes === 4) return Atomics.compareExchange(this.words, at >>> 2, old[0], next[0]) === old[0];
    const pairAt = ({ buffer, byteOffset }: ArrayBufferView, offset = 0) =>
      new BigInt64Array(buffer, byteOffset + offset, 1);
    return Atomics.compareExchange(pairAt(this.bytes, at), 0, pairAt(old)[0], pairAt(next)[0]) === pairAt(old)[0];
  }
}

export const NO_REGION = new Region(Kind.Private, new Uint8Array(0));
