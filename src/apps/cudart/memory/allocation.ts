// One piece of memory that CUDA knows of, and the bytes behind it.

import { constants } from 'node:buffer';
import { formatBytes } from '../../../base/errors.js';
import type { PtxAllocation } from '../../../kernel/ptx/types.js';
import { Unsupported } from '../errors.js';
import type { Origin } from '../host/stacks.js';

/** `registered` is the program's own memory, from `cudaHostRegister`. */
export type MemoryKind = 'device' | 'pinned' | 'managed' | 'registered';

/** What made it, which decides how it may be freed. `heap` is `malloc` in a kernel. */
export type Maker = 'plain' | 'stream' | 'graph' | 'variable' | 'heap';

/** Counts the bytes that a device, a pool or the graphs have in use. */
export class Usage {
  bytes = 0;
  peakBytes = 0;

  add(bytes: number): void {
    this.bytes += bytes;
    this.peakBytes = Math.max(this.peakBytes, this.bytes);
  }
}

export interface AllocationOptions {
  readonly kind: MemoryKind;
  readonly maker: Maker;
  readonly bytes: number;
  readonly device: number;
  readonly origin: Origin;
  readonly name?: string;
  readonly flags?: number;
  readonly usage?: Usage;
}

export function requireViewable(bytes: number): void {
  if (bytes + 32 <= constants.MAX_LENGTH) return;
  throw new Unsupported(`An allocation of ${formatBytes(bytes)} needs Node 22 or later.`);
}

export class Allocation implements PtxAllocation {
  readonly name: string;
  readonly base: number;
  readonly bytes: number;
  readonly kind: MemoryKind;
  readonly maker: Maker;
  readonly device: number;
  readonly origin: Origin;
  readonly flags: number;
  readonly usage: Usage | undefined;
  /** Whether it exists for the device, which runs behind the program. */
  exists = false;
  /** Whether it exists after the calls that the program has made so far. */
  owned = false;
  freedBy: Origin | undefined;
  /** Absent until device memory is first touched, and after a free. */
  contents: Uint8Array | undefined;
  readonly #fill: number;

  constructor(base: number, name: string, options: AllocationOptions, fill: number) {
    this.name = name;
    this.base = base;
    this.bytes = options.bytes;
    this.kind = options.kind;
    this.maker = options.maker;
    this.device = options.device;
    this.origin = options.origin;
    this.flags = options.flags ?? 0;
    this.usage = options.usage;
    this.#fill = fill;
  }

  /** Kernels may touch freed memory, so that the checker judges them, but it never hears of a kernel's own `free`. */
  get live(): boolean {
    return this.exists || this.maker !== 'heap';
  }

  holds(address: number, bytes = 1): boolean {
    return address >= this.base && address + bytes <= this.base + this.bytes;
  }

  /** For registered memory this is a copy, which a launch brings up to date and writes back. */
  view(): Uint8Array {
    if (this.contents) return this.contents;
    requireViewable(this.bytes);
    const lead = this.base % 16;
    this.contents = new Uint8Array(new ArrayBuffer(16 * Math.ceil((lead + this.bytes) / 16)), lead, this.bytes);
    return this.#fill === 0 ? this.contents : this.contents.fill(this.#fill);
  }
}
