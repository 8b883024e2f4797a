// Host pages that uploads and downloads pass through. The device thread pins them; they are plain shared memory here.

import { startCollection } from '../../base/system/gc.js';
import type { Sender } from '../../command/channel.js';
import { GUARD_BYTES, type Request } from '../../command/protocol.js';
import type { Allocator } from './allocator.js';
import { Allocation } from './memory.js';

export const PAGE_BYTES = 2 << 20;
const PAGES_KEPT = 16;
const TRIM_AFTER_MS = 2000;

interface Page {
  readonly allocation: Allocation;
  readonly memory: SharedArrayBuffer;
  cursor: number;
  pieces: number;
}

export interface Piece {
  readonly page: Page;
  readonly offset: number;
}

export class Staging {
  /** The bytes that calls of `write` have staged here and that the device has not copied yet. */
  writtenBytes = 0;
  readonly #allocator: Allocator;
  readonly #requests: Sender<Request>;
  readonly #spare: Page[] = [];
  #current: Page | undefined;
  #trim: NodeJS.Timeout | undefined;

  constructor(allocator: Allocator, requests: Sender<Request>) {
    this.#allocator = allocator;
    this.#requests = requests;
  }

  /** Takes a piece of a page. `bytes` must be at most `PAGE_BYTES`. */
  take(bytes: number): Piece {
    let page = this.#current;
    if (page === undefined || page.cursor + bytes > PAGE_BYTES) {
      page = this.#current = this.#spare.pop() ?? this.#newPage();
    }
    const offset = page.cursor;
    page.cursor += Math.ceil(bytes / 64) * 64;
    page.pieces++;
    return { page, offset };
  }

  /** Returns a piece, once the copy that used it has finished. */
  give({ page }: Piece): void {
    if (--page.pieces > 0) return;
    page.cursor = 0;
    if (page === this.#current || this.#spare.push(page) <= PAGES_KEPT) return;
    this.#trim ??= setTimeout(() => this.#dropSpare(), TRIM_AFTER_MS).unref();
    this.#trim.refresh();
  }

  close(): void {
    clearTimeout(this.#trim);
    this.#spare.length = 0;
    this.#current = undefined;
  }

  #newPage(): Page {
    const block = this.#allocator.newBlock(PAGE_BYTES, false);
    const memory = new SharedArrayBuffer(PAGE_BYTES + GUARD_BYTES);
    this.#requests.post({ type: 'share', block: block.id, memory, bytes: PAGE_BYTES, aligned: false });
    return { allocation: new Allocation(block, PAGE_BYTES, undefined), memory, cursor: 0, pieces: 0 };
  }

  #dropSpare(): void {
    while (this.#spare.length > PAGES_KEPT) this.#allocator.release((this.#spare.pop() as Page).allocation.block);
    setImmediate(startCollection).unref();
  }
}
