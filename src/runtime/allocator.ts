// Free lists over the back end's pool. They cost less than the driver, and give the repeating addresses that graphs like.

import { Fifo } from '../base/fifo.js';
import type { Sender } from '../command/channel.js';
import { Kind, Mode } from '../command/command.js';
import { type Request, sendRelease } from '../command/protocol.js';
import { Allocation, Block, NO_BLOCK } from './memory.js';
import { lastUsers } from './ordering.js';
import { Command, type Queue, Use } from './queue.js';
import type { Timeline } from './timeline.js';

const LEAST_CACHE_BYTES = 32 << 20;
const NEWEST_TRIED = 8;

/** Sizes come in sixteen steps for each doubling, so that a block wastes 6% at most. */
function blockBytes(bytes: number): number {
  const step = bytes <= 8192 ? 512 : bytes >= 1 << 25 ? 1 << 21 : 1 << (27 - Math.clz32(bytes));
  return Math.ceil(bytes / step) * step;
}

function isFreeFor(queue: Queue, { history, fault }: Block): boolean {
  for (let i = 0; i < history.length; i++) if (!queue.follows(history[i].command)) return false;
  return fault === undefined;
}

class FreeList extends Fifo<Block> {
  usedAt = 0;
}

export class Allocator {
  liveBytes = 0;
  liveCount = 0;
  cachedBytes = 0;
  readonly #timeline: Timeline;
  readonly #requests: Sender<Request>;
  readonly #totalBytes: number;
  readonly #recycles: boolean;
  readonly #lists = new Map<number, FreeList>();
  #peakBytes = 0;
  #blockCount = 0;
  #tick = 0;

  constructor(timeline: Timeline, requests: Sender<Request>, totalBytes: number, recycles: boolean) {
    this.#timeline = timeline;
    this.#requests = requests;
    this.#totalBytes = totalBytes;
    this.#recycles = recycles;
  }

  allocate(queue: Queue, bytes: number): Allocation {
    const size = this.#recycles ? blockBytes(bytes) : Math.ceil(bytes / 16) * 16;
    const recycled = bytes === 0 ? NO_BLOCK : this.#recycle(queue, size);
    const allocation = new Allocation(recycled ?? this.newBlock(size, true), bytes, queue);
    queue.allocations?.add(allocation);
    this.liveCount++;
    this.liveBytes += this.#counted(allocation.block);
    this.#peakBytes = Math.max(this.#peakBytes, this.liveBytes);
    if (recycled === undefined) {
      this.trim(this.#cacheLimit());
      const birth = new Use(allocation, 0, size, Mode.Write);
      allocation.block.birth = birth;
      this.#timeline.enqueue(new Command(Kind.Allocate, queue, undefined, [birth], [bytes]));
    }
    return allocation;
  }

  free(allocation: Allocation): void {
    if (!allocation.live) return;
    const { block } = allocation;
    allocation.live = false;
    allocation.queue?.allocations?.delete(allocation);
    this.liveCount--;
    this.liveBytes -= this.#counted(block);
    if (block === NO_BLOCK) return;
    if (!this.#recycles || block.fault || block.bytes > this.#totalBytes) {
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
  }

  newBlock(bytes: number, tracked: boolean): Block {
    return new Block(++this.#blockCount, bytes, tracked);
  }

  /** Gives a block to the back end, once its users have finished. */
  release(block: Block): void {
    const after = lastUsers(block).map(({ queue, position }) => ({ stream: queue.id, position }));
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

  /** A size that can never be had does not count as memory in use. */
  #counted({ bytes }: Block): number {
    return bytes > this.#totalBytes ? 0 : bytes;
  }

  #cacheLimit(): number {
    return Math.max(LEAST_CACHE_BYTES, Math.min(this.#peakBytes, this.#totalBytes / 2));
  }

  #recycle(queue: Queue, bytes: number): Block | undefined {
    const list = this.#lists.get(bytes);
    if (list === undefined || list.length === 0) return undefined;
    let block: Block | undefined;
    for (let i = list.length - 1; block === undefined && i >= Math.max(0, list.length - NEWEST_TRIED); i--) {
      if (isFreeFor(queue, list.at(i) as Block)) block = list.pluck(i);
    }
    if (block === undefined) {
      const oldest = list.at(0) as Block;
      // When much waits on other streams, this one waits too rather than run ahead into ever more memory.
      const crowded = list.length > 1 && list.length * bytes >= this.#cacheLimit() / 2;
      if (!oldest.fault && !crowded && !isFreeFor(queue, oldest)) return undefined;
      block = list.shift() as Block;
    }
    this.cachedBytes -= bytes;
    if (block.fault === undefined) return block;
    this.release(block);
    return undefined;
  }
}
