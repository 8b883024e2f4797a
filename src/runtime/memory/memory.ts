// Memory as the JavaScript thread knows it: by number, since only the device thread has addresses.

import type { DeviceFault } from '../../base/errors.js';
import { Space } from '../../command/command.js';
import type { Mark } from '../faults/marks.js';
import type { StreamState, Use } from '../order/stream-state.js';

/**
 * Memory from the back end. A block is reused by one allocation after another, and its access history carries over
 * between them.
 */
export class Block {
  readonly id: number;
  readonly bytes: number;
  /** Staging pages are not tracked: each range is used once, and the page is reused only when all have finished. */
  readonly tracked: boolean;
  readonly space: Space;
  history: Use[] = [];
  /** The access of the `Allocate` or `Poison` command that made the block ready for use. */
  setup: Use | undefined;
  /** Set once the block's allocation is known to have failed. */
  fault: DeviceFault | undefined;
  /** Whether it has been lent to another device. */
  lent = false;
  /** The memory behind a pinned block. */
  shared: SharedArrayBuffer | undefined;
  /** The host's view of a unified block. The block is released only after this view has been garbage-collected. */
  view: WeakRef<ArrayBuffer> | undefined;

  constructor(id: number, bytes: number, tracked: boolean, space: Space = Space.Device) {
    this.space = space;
    this.id = id;
    this.bytes = bytes;
    this.tracked = tracked;
  }
}

/** The block of what takes no memory: empty arrays, and those that exist only in a recording. */
export const NO_BLOCK = new Block(0, 0, false);

/**
 * One use of a block, from allocation to free. Commands hold it directly, and handles reach it through their `Storage`.
 */
export class Allocation {
  readonly block: Block;
  readonly blockId: number;
  readonly bytes: number;
  /** The stream that it was made on. */
  readonly stream: StreamState | undefined;
  live = true;
  /** If set, even a manual stream waits for its earlier users. A group's token has this set. */
  ordered = false;
  /** The ranges that depend on a failed command, as of the last command retired. */
  marks: Mark[] | undefined;

  constructor(block: Block, bytes: number, stream: StreamState | undefined) {
    this.block = block;
    this.blockId = block.id;
    this.bytes = bytes;
    this.stream = stream;
  }
}
