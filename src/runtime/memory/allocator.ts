// Caches freed blocks in free lists over the back end's pool. That is cheaper than calling the driver, and it makes
// addresses repeat, so graphs need less patching.

import { Fifo } from '../../base/containers/fifo.js';
import type { Sender } from '../../command/channel.js';
import { Kind, Mode, Space } from '../../command/command.js';
import type { Request } from '../../command/protocol.js';
import { sendRelease } from '../../command/records.js';
import { lastUsers, rememberLate } from '../order/ordering.js';
import { Command, NONE, type StreamState, Use } from '../order/stream-state.js';
import type { Timeline } from '../order/timeline.js';
import { Allocation, Block, NO_BLOCK } from './memory.js';

const LEAST_CACHE_BYTES = 32 << 20;
const NEWEST_TRIED = 8;
/** The fraction of a device's memory that live and cached blocks may fill before the cache is trimmed. */
const HEADROOM = 0.85;

/** Sizes come in sixteen steps for each doubling, so that a block wastes 6% at most. */
function blockBytes(bytes: number): number {
  const step = bytes <= 8192 ? 512 : bytes >= 1 << 25 ? 1 << 21 : 1 << (27 - Math.clz32(bytes));
  return Math.ceil(bytes / step) * step;
}

function isFreeFor(stream: StreamState, { history, fault }: Block): boolean {
  for (let i = 0; i < history.length; i++) if (!stream.follows(history[i].command)) return false;
  return fault === undefined;
}

class FreeList extends Fifo<Block> {
  usedAt = 0;
}

export interface AllocatorSettings {
  readonly totalBytes: number;
  /** Whether freed blocks are kept for reuse. */
  readonly freeLists: boolean;
  readonly releaseThresholdBytes: number;
  /** Whether every block is poisoned before it is used again. */
  readonly poisons: boolean;
}

export class Allocator {
  liveBytes = 0;
  liveCount = 0;
  cachedBytes = 0;
  /** Host memory that has been released since the last collection, which is what gives it back to the system. */
  releasedSharedBytes = 0;
  readonly #timeline: Timeline;
  readonly #requests: Sender<Request>;
  readonly #settings: AllocatorSettings;
  /** The unified blocks of which the host has been given a view, until they are released. */
  readonly #shown = new Map<Block, { freed: boolean }>();
  readonly #unseen = new FinalizationRegistry<Block>((block) => {
    if (this.#shown.get(block)?.freed) this.release(block);
  });
  readonly #lists = new Map<number, FreeList>();
  #peakBytes = 0;
  #blockCount = 0;
  #tick = 0;

  constructor(timeline: Timeline, requests: Sender<Request>, settings: AllocatorSettings) {
    this.#timeline = timeline;
    this.#requests = requests;
    this.#settings = settings;
  }

  get poisons(): boolean {
    return this.#settings.poisons;
  }

  allocate(stream: StreamState, bytes: number): Allocation {
    const size = this.#sizeFor(bytes);
    const recycled = bytes === 0 ? NO_BLOCK : this.#recycle(stream, size);
    if (recycled === undefined) return this.create(stream, this.#freshBlock(size), bytes, [bytes, Space.Device]);
    const allocation = this.create(stream, recycled, bytes);
    if (this.poisons && bytes > 0) this.poison(stream, allocation);
    return allocation;
  }

  /** Allocates as of an earlier place in a stream. If a new block is needed, the `Pending` command there becomes its `Allocate`. */
  allocateAt(pending: Command, bytes: number): Allocation {
    const size = this.#sizeFor(bytes);
    const isFree = ({ history, fault }: Block): boolean =>
      !fault && history.every(({ command }) => command.past || pending.isBehind(command));
    const list = this.#lists.get(size);
    for (let i = 1; list && i <= Math.min(list.length, NEWEST_TRIED); i++) {
      if (!isFree(list.at(list.length - i) as Block)) continue;
      this.cachedBytes -= size;
      return this.create(pending.stream, list.pluck(list.length - i), bytes);
    }
    const allocation = this.create(pending.stream, this.#freshBlock(size), bytes);
    const setup = new Use(allocation, 0, size, Mode.Write);
    this.#timeline.complete(pending, Kind.Allocate, undefined, [setup], [bytes, Space.Device]);
    rememberLate(setup, pending);
    allocation.block.setup = setup;
    return allocation;
  }

  /** Marks the contents of an allocation that nothing has used yet as undefined. */
  poison(stream: StreamState, allocation: Allocation): void {
    this.#begin(stream, Kind.Poison, allocation, NONE);
  }

  /** An allocation in this block. With `values`, an `Allocate` command gives the block its memory. */
  create(stream: StreamState, block: Block, bytes: number, values?: readonly number[]): Allocation {
    const allocation = new Allocation(block, bytes, stream);
    stream.allocations?.add(allocation);
    this.liveCount++;
    this.liveBytes += this.#counted(block);
    this.#peakBytes = Math.max(this.#peakBytes, this.liveBytes);
    if (values) this.#begin(stream, Kind.Allocate, allocation, values);
    else this.#timeline.tracer?.allocated(allocation);
    return allocation;
  }

  /** Notes that the host can see a unified block through this view. */
  show(block: Block, view: ArrayBuffer): void {
    block.view = new WeakRef(view);
    this.#shown.set(block, this.#shown.get(block) ?? { freed: false });
    this.#unseen.register(view, block);
  }

  /** The blocks that must outlive the device, since the host may still see them. */
  get shownBlocks(): Block[] {
    return [...this.#shown.keys()];
  }

  free(allocation: Allocation): void {
    if (!allocation.live) return;
    const { block } = allocation;
    allocation.live = false;
    allocation.stream?.allocations?.delete(allocation);
    this.liveCount--;
    this.liveBytes -= this.#counted(block);
    if (block === NO_BLOCK) return;
    this.#timeline.tracer?.freed(allocation);
    if (
      !this.#settings.freeLists ||
      block.space !== Space.Device ||
      block.fault ||
      block.bytes > this.#settings.totalBytes
    ) {
      this.release(block);
      return;
    }
    let list = this.#lists.get(block.bytes);
    if (list === undefined) {
      list = new FreeList();
      this.#lists.set(block.bytes, list);
    }
    list.push(block);
    list.usedAt = ++this.#tick;
    this.cachedBytes += block.bytes;
    this.trim(this.#settings.releaseThresholdBytes);
  }

  newBlock(bytes: number, tracked: boolean, space?: Space): Block {
    return new Block(++this.#blockCount, bytes, tracked, space);
  }

  /** Gives a block to the back end, once its users have finished. */
  release(block: Block): void {
    if (block.view?.deref()) {
      this.#shown.set(block, { freed: true });
      return;
    }
    this.#shown.delete(block);
    if (block.shared) this.releasedSharedBytes += block.bytes;
    const after = lastUsers(block).map(({ stream, position }) => ({ stream: stream.id, position }));
    sendRelease(this.#requests, { block: block.id, after });
  }

  /** Releases cached blocks down to this many bytes, first of the sizes freed longest ago. */
  trim(keepBytes: number): void {
    if (this.cachedBytes <= keepBytes) return;
    for (const [bytes, list] of [...this.#lists].sort(([, a], [, b]) => a.usedAt - b.usedAt)) {
      while (list.length > 0 && this.cachedBytes > keepBytes) {
        this.cachedBytes -= bytes;
        this.release(list.shift() as Block);
      }
      if (list.length === 0) this.#lists.delete(bytes);
    }
  }

  #sizeFor(bytes: number): number {
    return this.#settings.freeLists ? blockBytes(bytes) : Math.ceil(bytes / 16) * 16;
  }

  #freshBlock(bytes: number): Block {
    // Trim the cache first: a cached block that is reused after this allocation could no longer be released to make
    // room for it.
    const room = HEADROOM * this.#settings.totalBytes - this.liveBytes - bytes;
    this.trim(Math.max(0, Math.min(this.#cacheLimit(), room)));
    return this.newBlock(bytes, true);
  }

  #begin(stream: StreamState, kind: Kind, allocation: Allocation, values: readonly number[]): void {
    const { block } = allocation;
    const setup = new Use(allocation, 0, block.bytes, Mode.Write);
    // This command must still wait for the block's previous setup, so `block.setup` is replaced only after it is
    // enqueued.
    this.#timeline.enqueue(new Command(kind, stream, undefined, [setup], values));
    block.setup = setup;
  }

  /**
   * The bytes that count as in use. Another library's memory does not count, and nor does a block too large for the
   * device.
   */
  #counted({ bytes, space }: Block): number {
    return space === Space.Foreign || bytes > this.#settings.totalBytes ? 0 : bytes;
  }

  #cacheLimit(): number {
    return Math.max(LEAST_CACHE_BYTES, Math.min(this.#peakBytes, this.#settings.totalBytes / 2));
  }

  #recycle(stream: StreamState, bytes: number): Block | undefined {
    const list = this.#lists.get(bytes);
    if (list === undefined || list.length === 0) return undefined;
    let block: Block | undefined;
    for (let i = list.length - 1; block === undefined && i >= Math.max(0, list.length - NEWEST_TRIED); i--) {
      if (isFreeFor(stream, list.at(i) as Block)) block = list.pluck(i);
    }
    if (block === undefined) {
      const oldest = list.at(0) as Block;
      // When many cached blocks are still in use on other streams, this stream takes one and waits for it, rather than
      // run ahead into ever more memory. It never does so while a hold is open, since the host may be waiting for this
      // stream.
      const crowded = this.#timeline.holds === 0 && list.length > 1 && list.length * bytes >= this.#cacheLimit() / 2;
      if (!oldest.fault && !crowded && !isFreeFor(stream, oldest)) return undefined;
      block = list.shift() as Block;
    }
    this.cachedBytes -= bytes;
    if (block.fault === undefined) return block;
    this.release(block);
    return undefined;
  }
}
