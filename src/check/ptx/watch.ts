// Puts memory that is addressed by bytes under the race check, which counts in elements. An element starts as wide as
// the first access, and all of them are split when a narrower one comes.

import type { Effect } from '../../kernel/monitor.js';
import type { Bounds } from '../kernel/ranges.js';
import type { Recorder } from '../kernel/recorder.js';
import type { Shadow } from '../kernel/shadow.js';
import { TrackedArray } from '../kernel/tracked-array.js';

const WIDEST_BYTES = 16;

export class Watch {
  readonly #recorder: Recorder;
  readonly #bytes: number;
  readonly #argument: number | undefined;
  readonly #unwritten: Bounds;
  #shadow: Shadow;
  #array: TrackedArray;
  /** An element has 2 ** `shift` bytes. */
  #shift: number;

  /** `argument` is undefined for shared memory. `width` is that of the first access. */
  constructor(recorder: Recorder, bytes: number, argument: number | undefined, unwritten: Bounds, width: number) {
    this.#recorder = recorder;
    this.#bytes = bytes;
    this.#argument = argument;
    this.#unwritten = unwritten;
    this.#shift = 31 - Math.clz32(Math.min(width, WIDEST_BYTES));
    [this.#shadow, this.#array] = this.#make();
  }

  read(at: number, bytes: number, actor: number): void {
    if (bytes >> this.#shift === 0) this.#narrow(bytes);
    const first = at >>> this.#shift;
    const count = bytes >> this.#shift;
    if (count === 1) this.#array.read(first, actor);
    else this.#array.readTogether(first, first + count, actor);
  }

  write(at: number, bytes: number, actor: number, unchanged: boolean): void {
    if (bytes >> this.#shift === 0) this.#narrow(bytes);
    const first = at >>> this.#shift;
    for (let i = 0; i < bytes >> this.#shift; i++) this.#array.write(first + i, actor, unchanged);
  }

  atomic(at: number, bytes: number, actor: number, effect: Effect): void {
    if (bytes >> this.#shift === 0) this.#narrow(bytes);
    const first = at >>> this.#shift;
    for (let i = 0; i < bytes >> this.#shift; i++) this.#array.atomic(first + i, actor, effect);
  }

  clear(): void {
    this.#array.clear();
  }

  #narrow(bytes: number): void {
    const [coarse, before] = [this.#shadow, this.#shift];
    this.#shift = 31 - Math.clz32(bytes);
    if (!this.#recorder.active) return;
    [this.#shadow, this.#array] = this.#make();
    coarse.splitInto(this.#shadow, before - this.#shift);
    this.#recorder.discard(coarse);
  }

  /** An element is undefined only if all its bytes are, since some may be a struct's padding. */
  #make(): [Shadow, TrackedArray] {
    const scale = 1 << this.#shift;
    const unwritten: number[] = [];
    for (let i = 0; i < this.#unwritten.length; i += 2) {
      const [first, end] = [Math.ceil(this.#unwritten[i] / scale), Math.floor(this.#unwritten[i + 1] / scale)];
      if (first < end) unwritten.push(first, end);
    }
    const shadow = this.#recorder.shadow(Math.ceil(this.#bytes / scale), unwritten);
    const traits = { argument: this.#argument, offset: 0, written: true, plain: true, scale };
    return [shadow, new TrackedArray(this.#recorder, shadow, traits)];
  }
}
