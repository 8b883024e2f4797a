// Memory as the JavaScript thread knows it: by number, since only the device thread has addresses.

import type { DeviceFault } from '../../base/errors.js';
import { Space } from '../../command/command.js';
import type { Mark } from '../faults/marks.js';
import type { StreamState, Use } from '../order/stream-state.js';

/** Memory from the back end. It outlives the allocations that take turns in it, and so does its history. */
export class Block {
  readonly id: number;
  readonly bytes: number;
  /** Staging pages are not tracked: each range is used once, and the page is reused only when all have finished. */
  readonly tracked: boolean;
  readonly space: Space;
  history: Use[] = [];
  /** The access of the command that made it ready for use. */
  setup: Use | undefined;
  /** Set once it is known never to have got its memory. */
  fault: DeviceFault | undefined;
  /** Another device has been lent it. */
  lent = false;
  /** The memory behind a pinned block. */
  shared: SharedArrayBuffer | undefined;
  /** Once the host has been shown a unified block, it is released only when that view has been collected. */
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

/** One tenancy of a block. Commands hold it; handles reach it through their storage. */
export class Allocation {
  readonly block: Block;
  readonly blockId: number;
  readonly bytes: number;
  /** The stream that it was made on. */
  readonly stream: StreamState | undefined;
  live = true;
  /** Even a manual stream waits for its earlier users. A group's token is so. */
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
