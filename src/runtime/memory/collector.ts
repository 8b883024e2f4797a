// The safety net under free(): gives back the memory of handles that the program can no longer reach.

import { getHeapStatistics } from 'node:v8';
import { collectGarbage } from '../../base/system/gc.js';
import type { Allocator } from './allocator.js';
import type { Allocation } from './memory.js';

/** What a live allocation costs the host, whatever its size. */
const LEAST_OVERHEAD_BYTES = 2048;
/**
 * A collection takes time in proportion to the JavaScript heap, so one is worth running when there is a live allocation
 * for every this many bytes of heap.
 */
const HEAP_BYTES_EACH = 2048;
const NURSERY_SIZE = 1024;
const MOST_RELEASED_BYTES = 128 << 20;

interface Owner {
  readonly allocation: Allocation;
}

export class Collector {
  readonly #allocator: Allocator;
  readonly #floorBytes: number;
  readonly #registry = new FinalizationRegistry<Allocation>((allocation) => this.#finalize(allocation));
  /**
   * Registering a finalizer is slow and most arrays are freed soon, so the newest wait here before they are registered.
   */
  readonly #nursery: Owner[] = [];
  #thresholdBytes: number;
  #overheadBytes = 0;
  #flushScheduled = false;

  constructor(allocator: Allocator, totalBytes: number) {
    this.#allocator = allocator;
    this.#floorBytes = this.#thresholdBytes = Math.min(totalBytes / 32, 2 ** 31);
    this.#weighHeap();
  }

  watch(owner: Owner): void {
    if (this.#nursery.push(owner) >= NURSERY_SIZE) this.#flush();
    if (this.#flushScheduled) return;
    this.#flushScheduled = true;
    setTimeout(() => {
      this.#flushScheduled = false;
      this.#flush();
    }, 100).unref();
  }

  /** Called before each allocation. Collects whenever the memory in use has doubled. */
  check(): void {
    if (this.#weight() > this.#thresholdBytes || this.#allocator.releasedSharedBytes > MOST_RELEASED_BYTES)
      this.collect();
  }

  collect(): void {
    this.#allocator.releasedSharedBytes = 0;
    this.#flush();
    this.#thresholdBytes = Math.max(this.#floorBytes, 2 * this.#weight());
    collectGarbage(this.#registry);
    this.#weighHeap();
  }

  #weighHeap(): void {
    const count = getHeapStatistics().used_heap_size / HEAP_BYTES_EACH;
    this.#overheadBytes = Math.max(LEAST_OVERHEAD_BYTES, this.#floorBytes / count);
  }

  #weight(): number {
    return this.#allocator.liveBytes + this.#overheadBytes * this.#allocator.liveCount;
  }

  #flush(): void {
    const nursery = this.#nursery;
    for (let owner = nursery.pop(); owner; owner = nursery.pop()) {
      if (owner.allocation.live) this.#registry.register(owner, owner.allocation);
    }
  }

  #finalize(allocation: Allocation): void {
    if (!allocation.live) return;
    this.#allocator.free(allocation);
    this.#thresholdBytes = Math.max(this.#floorBytes, Math.min(this.#thresholdBytes, 2 * this.#weight()));
  }
}
