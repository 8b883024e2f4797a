// The KV cache's memory, which grows while it is in use.

import { OutOfMemory, type Stream, scope, type Tensor } from '../../index.js';
import { empty, emptyCache } from '../models/append.js';
import type { Network } from '../models/network.js';

export class PagedCache {
  readonly #stream: Stream;
  /**
   * The tokens, each layer's keys, and each layer's values, all with pages as their first axis. Being separate, they can move to
   * larger memory one at a time, so growing takes little more than the new size.
   */
  readonly #arrays: Tensor[];
  #pages: number;

  constructor(stream: Stream, { config, weights }: Network, pages: number, pageTokens: number) {
    const layer = (): Tensor =>
      emptyCache(stream, config.cacheDType ?? weights.dtype, pages, config.kvHeads, pageTokens, config.headSize);
    this.#stream = stream;
    this.#pages = pages;
    this.#arrays = [empty(stream, 'i32', pages, pageTokens), ...Array.from({ length: 2 * config.layers }, layer)];
  }

  get pages(): number {
    return this.#pages;
  }

  /** [pages, pageTokens]: the token at each place, for penalties. */
  get history(): Tensor {
    return this.#arrays[0];
  }

  get keys(): Tensor[] {
    return this.#arrays.slice(1, (this.#arrays.length + 1) / 2);
  }

  get values(): Tensor[] {
    return this.#arrays.slice((this.#arrays.length + 1) / 2);
  }

  copyPage(from: number, to: number): void {
    scope(() => {
      for (const array of this.#arrays) this.#stream.copy(array.select(0, to), array.select(0, from));
    });
  }

  /** Copies all the pages of a cache that is no larger. */
  copyFrom(other: PagedCache): void {
    scope(() => {
      for (const [i, array] of this.#arrays.entries())
        this.#stream.copy(array.slice(0, 0, other.pages), other.#arrays[i]);
    });
  }

  /** Resolves to false, with the cache as it was, unless the device has room for that many pages and `spareBytes` more. */
  async growTo(pages: number, spareBytes: number): Promise<boolean> {
    let spare: Tensor | undefined;
    try {
      spare = await this.#allocate('u8', [spareBytes]);
      await this.#resize(pages);
      this.#pages = pages;
    } catch (error) {
      if (!(error instanceof OutOfMemory)) throw error;
    } finally {
      spare?.free();
    }
    await this.#resize(this.#pages);
    return this.#pages === pages;
  }

  async #resize(pages: number): Promise<void> {
    for (const [index, old] of this.#arrays.entries()) {
      if (old.shape[0] === pages) continue;
      const array = await this.#allocate(old.dtype, old.shape.with(0, pages));
      const kept = Math.min(pages, old.shape[0]);
      scope(() => this.#stream.copy(array.slice(0, 0, kept), old.slice(0, 0, kept)));
      old.free();
      this.#arrays[index] = array;
    }
  }

  /** An allocation that fails shows only in a read. */
  async #allocate(dtype: Tensor['dtype'], shape: readonly number[]): Promise<Tensor> {
    const stream = this.#stream;
    const array = emptyCache(stream, dtype, ...shape);
    const last = scope(() => array.reshape([-1]).slice(0, -1));
    try {
      stream.fill(last, 0);
      await stream.download(last);
      return array;
    } catch (error) {
      array.free();
      throw error;
    } finally {
      last.free();
    }
  }
}
