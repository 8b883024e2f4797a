// The safety net under free(): gives back the memory of handles that the program can no longer reach. Most die young,
// and are found by quick collections of V8's young objects. The rest are left to finalizers and full collections.

import { getHeapStatistics } from 'node:v8';
import { collectGarbage, collectYoungGarbage, runFinalizers, startCollection } from '../../base/system/gc.js';
import { type Listable, listsSurvivors, survivorsOf } from '../../base/system/weak-list.js';
import { forgetPast } from '../order/ordering.js';
import type { Allocator } from './allocator.js';
import type { Allocation } from './memory.js';

/** What a live allocation costs the host, whatever its size. */
const LEAST_OVERHEAD_BYTES = 2048;
/**
 * A full collection takes time in proportion to the JavaScript heap, so one is worth running when there is a live
 * allocation for every this many bytes of heap.
 */
const HEAP_BYTES_EACH = 2048;
const NURSERY_SIZE = 1024;
/** Listing this many takes about 3 ms if they all survive. */
const MOST_YOUNG = 2048;
/** Fewer than this are not worth a collection, and get finalizers when the program pauses. */
const FEW_YOUNG = 256;
const MOST_RELEASED_BYTES = 128 << 20;
/** A full collection follows a quick one that leaves more than this share of the threshold in use. */
const RELIEF = 0.75;
/** Past this share of the device's memory, there may be no room to wait for a collection in the background. */
const URGENT_SHARE = 0.5;

interface Owner extends Listable {
  readonly allocation: Allocation;
}

let findsYoung: boolean | undefined;

export class Collector {
  readonly #allocator: Allocator;
  readonly #totalBytes: number;
  readonly #floorBytes: number;
  readonly #registry = new FinalizationRegistry<Allocation | undefined>((allocation) => this.#finalize(allocation));
  /** Any weak reference is slow to make and most arrays are freed soon, so the newest wait here. */
  readonly #nursery: Owner[] = [];
  /** Those that have left the nursery unfreed, and their allocations. */
  #young = new WeakSet<Owner>();
  #youngAllocations: Allocation[] = [];
  #thresholdBytes: number;
  #overheadBytes = 0;
  #sweepScheduled = false;
  /** Whether a full collection has been started in the background, and is not known to have ended. */
  #collecting = false;

  constructor(allocator: Allocator, totalBytes: number) {
    this.#allocator = allocator;
    this.#totalBytes = totalBytes;
    this.#floorBytes = this.#thresholdBytes = Math.min(totalBytes / 32, 2 ** 31);
    this.#weighHeap();
  }

  watch(owner: Owner): void {
    if (this.#nursery.push(owner) >= NURSERY_SIZE) this.#emptyNursery();
    if (this.#sweepScheduled) return;
    this.#sweepScheduled = true;
    setTimeout(() => {
      this.#sweepScheduled = false;
      this.#emptyNursery();
      if (this.#youngAllocations.length >= FEW_YOUNG) this.#collectYoung();
      else this.#sweepYoung();
    }, 100).unref();
  }

  /** Called before each allocation. Collects whenever the memory in use has doubled, or many new arrays are unfreed. */
  check(): void {
    if (this.#collecting) runFinalizers(this.#registry);
    if (this.#youngAllocations.length >= MOST_YOUNG) this.#collectYoung();
    if (this.#weight() > this.#thresholdBytes) this.#relieve();
    if (this.#allocator.releasedSharedBytes <= MOST_RELEASED_BYTES) return;
    if (this.#collecting) this.collect();
    else this.#startCollection();
  }

  /** Finds all the garbage now. */
  collect(): void {
    this.#allocator.releasedSharedBytes = 0;
    this.#emptyNursery();
    this.#sweepYoung();
    this.#thresholdBytes = Math.max(this.#floorBytes, 2 * this.#weight());
    collectGarbage();
    runFinalizers(this.#registry);
    this.#collecting = false;
    this.#weighHeap();
  }

  #relieve(): void {
    this.#collectYoung();
    if (this.#weight() <= RELIEF * this.#thresholdBytes) return;
    this.#thresholdBytes = Math.max(this.#floorBytes, 2 * this.#weight());
    if (this.#allocator.liveBytes > URGENT_SHARE * this.#totalBytes || findsYoung === false) this.collect();
    else if (!this.#collecting) this.#startCollection();
  }

  #startCollection(): void {
    this.#allocator.releasedSharedBytes = 0;
    this.#collecting = true;
    // Its finalizer says that the collection has ended.
    this.#registry.register({}, undefined);
    startCollection();
  }

  #collectYoung(): void {
    this.#emptyNursery();
    const allocations = this.#youngAllocations;
    // Finished commands would otherwise survive, and be most of what the collection has to copy.
    for (let i = 0; i < allocations.length; i++) forgetPast(allocations[i].block);
    if (allocations.length > 0) collectYoungGarbage();
    this.#sweepYoung();
  }

  #weighHeap(): void {
    const count = getHeapStatistics().used_heap_size / HEAP_BYTES_EACH;
    this.#overheadBytes = Math.max(LEAST_OVERHEAD_BYTES, this.#floorBytes / count);
  }

  #weight(): number {
    return this.#allocator.liveBytes + this.#overheadBytes * this.#allocator.liveCount;
  }

  #emptyNursery(): void {
    const nursery = this.#nursery;
    for (let owner = nursery.pop(); owner; owner = nursery.pop()) {
      if (!owner.allocation.live) continue;
      findsYoung ??= listsSurvivors();
      if (findsYoung) {
        this.#young.add(owner);
        this.#youngAllocations.push(owner.allocation);
      } else {
        this.#registry.register(owner, owner.allocation);
      }
    }
  }

  /** Frees what the young owners that are gone had, and gives the others finalizers. */
  #sweepYoung(): void {
    const allocations = this.#youngAllocations;
    if (allocations.length === 0) return;
    const kept = new Set(survivorsOf(this.#young).map((owner) => this.#register(owner)));
    this.#young = new WeakSet();
    this.#youngAllocations = [];
    for (let i = 0; i < allocations.length; i++) if (!kept.has(allocations[i])) this.#allocator.free(allocations[i]);
  }

  #register(owner: Owner): Allocation {
    if (owner.allocation.live) this.#registry.register(owner, owner.allocation);
    return owner.allocation;
  }

  #finalize(allocation: Allocation | undefined): void {
    if (allocation === undefined) {
      this.#collecting = false;
      this.#weighHeap();
    } else if (allocation.live) {
      this.#allocator.free(allocation);
      this.#thresholdBytes = Math.max(this.#floorBytes, Math.min(this.#thresholdBytes, 2 * this.#weight()));
    }
  }
}
