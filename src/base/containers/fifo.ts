// A first-in, first-out queue whose operations take constant time at any length.

export class Fifo<T> {
  #items: (T | undefined)[] = new Array(16).fill(undefined);
  #head = 0;
  length = 0;

  push(item: T): void {
    if (this.length === this.#items.length) this.#resize(this.length * 2);
    this.#items[(this.#head + this.length++) & (this.#items.length - 1)] = item;
  }

  /** The item `index` places from the front. */
  at(index: number): T | undefined {
    return index >= 0 && index < this.length ? this.#items[(this.#head + index) & (this.#items.length - 1)] : undefined;
  }

  shift(): T | undefined {
    if (this.length === 0) return undefined;
    const item = this.#items[this.#head];
    this.#items[this.#head] = undefined;
    this.#head = (this.#head + 1) & (this.#items.length - 1);
    if (--this.length === 0 && this.#items.length > 8192) this.#resize(16);
    return item;
  }

  /** Takes an item out of the middle, and moves the last one into its place. */
  pluck(index: number): T {
    const mask = this.#items.length - 1;
    const at = (this.#head + index) & mask;
    const last = (this.#head + --this.length) & mask;
    const item = this.#items[at] as T;
    this.#items[at] = this.#items[last];
    this.#items[last] = undefined;
    return item;
  }

  #resize(capacity: number): void {
    const items = new Array(capacity).fill(undefined);
    for (let i = 0; i < this.length; i++) items[i] = this.at(i);
    this.#items = items;
    this.#head = 0;
  }
}
