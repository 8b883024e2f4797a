// The KV cache's memory, which grows while it is in use.

import { OutOfMemory, type Stream, scope, type Tensor } from '../../index.js';
import { empty, emptyCache } from '../models/append.js';
import type { Batch, Network } from '../models/network.js';

/** A network's part of the cache. */
export type Layers = Pick<Batch, 'keys' | 'values'>;

const halves = (arrays: readonly Tensor[]): Layers => ({
  keys: arrays.slice(0, arrays.length / 2),
  values: arrays.slice(arrays.length / 2),
});

export class PagedCache {
  readonly #stream: Stream;
  /**
   * The tokens, each layer's keys, each layer's values, and then the same for a draft model, all with pages as their first axis.
   * Being separate, they can move to larger memory one at a time, so growing takes little more than the new size.
   */
  readonly #arrays: Tensor[];
  /** Where the draft model's arrays start. */
  readonly #draftAt: number;
  #pages: number;

  constructor(stream: Stream, network: Network, pages: number, pageTokens: number, draft?: Network) {
    const layersOf = ({ config, weights }: Network): Tensor[] =>
      Array.from({ length: 2 * config.layers }, () =>
        emptyCache(stream, config.cacheDType ?? weights.dtype, pages, config.kvHeads, pageTokens, config.headSize),
      );
    this.#stream = stream;
    this.#pages = pages;
    this.#arrays = [empty(stream, 'i32', pages, pageTokens), ...layersOf(network)];
    this.#draftAt = this.#arrays.length;
    if (draft) this.#arrays.push(...layersOf(draft));
    this.#clearForDraft(0);
  }

  get pages(): number {
    return this.#pages;
  }

  /** [pages, pageTokens]: the token at each place, for penalties and drafts. */
  get history(): Tensor {
    return this.#arrays[0];
  }

  get model(): Layers {
    return halves(this.#arrays.slice(1, this.#draftAt));
  }

  get draft(): Layers {
    return halves(this.#arrays.slice(this.#draftAt));
  }

  /** A draft model computes its part of the copy again. */
  copyPage(from: number, to: number): void {
    scope(() => {
      for (const array of this.#arrays.slice(0, this.#draftAt))
        this.#stream.copy(array.select(0, to), array.select(0, from));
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
      this.#clearForDraft(this.#pages);
      this.#pages = pages;
    } catch (error) {
      if (!(error instanceof OutOfMemory)) throw error;
    } finally {
      spare?.free();
    }
    await this.#resize(this.#pages);
    await this.#stream.device.shrink();
    return this.#pages === pages;
  }

  /** A draft model that catches up may read ids past a row's last token, and its own arrays may be copied before it has run. */
  #clearForDraft(fromPage: number): void {
    if (this.#arrays.length === this.#draftAt || fromPage >= this.history.shape[0]) return;
    for (const array of [this.history, ...this.#arrays.slice(this.#draftAt)])
      scope(() => this.#stream.fill(array.slice(0, fromPage), 0));
  }

  async #resize(pages: number): Promise<void> {
    for (const [index, old] of this.#arrays.entries()) {
      if (old.shape[0] === pages) continue;
      const array = await this.#allocate(old.dtype, old.shape.with(0, pages));
      const kept = Math.min(pages, old.shape[0]);
      scope(() => this.#stream.copy(array.slice(0, 0, kept), old.slice(0, 0, kept)));
      old.free();
      // Nothing will ask for this size again.
      this.#stream.device.uncache(0);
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
