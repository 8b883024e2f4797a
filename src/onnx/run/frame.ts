// The values of one pass through a graph, by name.

import type { Tensor } from '../../index.js';
import { isTensor, Known, Sequence, type Value } from '../values.js';

export function mapValue(value: Value, map: (tensor: Tensor) => Tensor): Value {
  if (!(value instanceof Sequence)) return isTensor(value) ? map(value) : value;
  return new Sequence(
    value.items.map((item) => (item instanceof Known ? item : map(item))),
    value.dtype,
  );
}

/** Another handle on the value's memory, which is freed apart from it. */
export const retained = (value: Value): Value => mapValue(value, (tensor) => tensor.twin());

export function release(value: Value | undefined): void {
  if (value instanceof Sequence) value.items.forEach(release);
  else if (isTensor(value)) value.free();
}

export interface Values {
  get(name: string): Value | undefined;
}

/** In a trace, for single sizes or for a range, a scope frees everything. Otherwise a frame holds a handle on each of its tensors. */
type Mode = 'eager' | 'exact' | 'ranged';

export class Frame implements Values {
  readonly mode: Mode;
  readonly #values = new Map<string, Value>();
  readonly #outer: Values;
  readonly #borrowed = new Set<string>();

  constructor(outer: Values, mode: Mode) {
    this.#outer = outer;
    this.mode = mode;
  }

  get traced(): boolean {
    return this.mode !== 'eager';
  }

  get entries(): Iterable<[string, Value]> {
    return this.#values;
  }

  get(name: string): Value | undefined {
    const value = this.#values.get(name);
    return value === undefined ? this.#outer.get(name) : value;
  }

  /** The caller keeps its own handles. */
  set(name: string, value: Value): void {
    this.adopt(name, this.traced ? value : retained(value));
  }

  /** The frame takes over the value's handles. If its memory `isBorrowed`, the program may write it after the current call. */
  adopt(name: string, value: Value, isBorrowed = false): void {
    this.drop(name);
    this.#values.set(name, value);
    if (isBorrowed) this.#borrowed.add(name);
    // That is the name of every input and output that is left out.
    if (name === '') this.drop(name);
  }

  /** Replaces what it has borrowed with copies. It comes before anything that may pause. */
  keep(): void {
    for (const name of this.#borrowed)
      this.adopt(
        name,
        mapValue(this.get(name) as Value, (tensor) => tensor.copy()),
      );
  }

  drop(name: string): void {
    if (!this.traced) release(this.#values.get(name));
    this.#values.delete(name);
    this.#borrowed.delete(name);
  }

  dropAllBut(isKept: (name: string) => boolean): void {
    for (const name of this.#values.keys()) if (!isKept(name)) this.drop(name);
  }

  free(): void {
    this.dropAllBut(() => false);
  }
}
