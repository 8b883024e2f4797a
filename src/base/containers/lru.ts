// A bounded cache that drops what was used longest ago.

export class Lru<K, V> {
  readonly #entries = new Map<K, V>();
  readonly #capacity: number;
  readonly #onEvict: ((value: V) => void) | undefined;
  #newest: K | undefined;

  constructor(capacity: number, onEvict?: (value: V) => void) {
    this.#capacity = capacity;
    this.#onEvict = onEvict;
  }

  get size(): number {
    return this.#entries.size;
  }

  get(key: K): V | undefined {
    const value = this.#entries.get(key);
    if (value !== undefined && key !== this.#newest) this.set(key, value);
    return value;
  }

  set(key: K, value: V): V {
    this.#entries.delete(key);
    this.#entries.set(key, value);
    this.#newest = key;
    if (this.#entries.size > this.#capacity) this.#evictOldest();
    return value;
  }

  /** Removes an entry and hands it over, without evicting it. */
  take(key: K): V | undefined {
    const value = this.#entries.get(key);
    this.#entries.delete(key);
    return value;
  }

  /** Removes the oldest entry and hands it over, without evicting it. */
  takeOldest(): V | undefined {
    for (const [key, value] of this.#entries) {
      this.#entries.delete(key);
      return value;
    }
    return undefined;
  }

  evictIf(test: (value: V) => boolean): void {
    for (const [key, value] of this.#entries) {
      if (!test(value)) continue;
      this.#entries.delete(key);
      this.#onEvict?.(value);
    }
  }

  clear(): void {
    while (this.#entries.size > 0) this.#evictOldest();
  }

  #evictOldest(): void {
    const value = this.takeOldest() as V;
    this.#onEvict?.(value);
  }
}
