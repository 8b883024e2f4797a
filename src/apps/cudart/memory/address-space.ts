// Gives out a process's CUDA addresses, and finds the allocation at one.
// No address is used twice, so a stale pointer always leads to the allocation that was freed.

import { closeSync, openSync } from 'node:fs';
import { discardShared, mapShared } from '../../../backend/shared-file.js';
import { formatBytes } from '../../../base/errors.js';
import { roundUp } from '../../../base/numbers.js';
import { countUpTo } from '../../../check/kernel/ranges.js';
import { CudaError } from '../errors.js';
import { Allocation, type AllocationOptions, requireViewable, Usage } from './allocation.js';

export const DEVICE_BYTES = 16 * 2 ** 30;
/** The unused addresses after each allocation, so that an overrun does not land in the next. */
const DEVICE_GAP = 1 << 20;
const SHARED_GAP = 1 << 16;
/** Small allocations share a mapping, since a process may have only some 65,000. */
const WINDOW_BYTES = 1 << 24;

/** The addresses that the shim has reserved, and its descriptor of the file behind them. */
export interface Arena {
  readonly pid: number;
  readonly descriptor: number;
  readonly base: number;
  readonly bytes: number;
  readonly pageBytes: number;
}

/** Half of the arena, with its allocations in the order of their addresses. */
class Region {
  readonly allocations: Allocation[] = [];
  readonly #bases: number[] = [];
  readonly #gap: number;
  readonly #end: number;
  #next: number;

  constructor(start: number, bytes: number, gap: number) {
    this.#gap = gap;
    this.#next = start + gap;
    this.#end = start + bytes;
  }

  extent(bytes: number): number {
    return roundUp(bytes, this.#gap) + this.#gap;
  }

  place(bytes: number, make: (base: number) => Allocation): Allocation {
    if (this.#next + this.extent(bytes) > this.#end) throw new CudaError('MemoryAllocation', 'no addresses are left');
    const allocation = make(this.#next);
    this.#bases.push(this.#next);
    this.allocations.push(allocation);
    this.#next += this.extent(bytes);
    return allocation;
  }

  /** An address in a gap belongs to the nearer neighbour. */
  nearest(address: number): Allocation | undefined {
    const index = countUpTo(this.#bases, address + this.#gap / 2) - 1;
    return address < this.#next && index >= 0 ? this.allocations[index] : undefined;
  }
}

export class AddressSpace {
  readonly arena: Arena;
  readonly #file: number;
  readonly #fill: number;
  readonly #shared: Region;
  readonly #private: Region;
  readonly #registered = new Set<Allocation>();
  readonly #usage: Usage[] = [];
  #count = 0;
  #window: { readonly base: number; readonly buffer: ArrayBuffer } | undefined;

  /** With `poison`, fresh memory has every bit set. */
  constructor(arena: Arena, poison: boolean) {
    this.arena = arena;
    this.#file = openSync(`/proc/${arena.pid}/fd/${arena.descriptor}`, 'r+');
    this.#fill = poison ? 0xff : 0;
    this.#shared = new Region(arena.base, arena.bytes / 2, SHARED_GAP);
    this.#private = new Region(arena.base + arena.bytes / 2, arena.bytes / 2, DEVICE_GAP);
  }

  usageOf(device: number): Usage {
    this.#usage[device] ??= new Usage();
    return this.#usage[device];
  }

  inArena(address: number): boolean {
    return address >= this.arena.base && address < this.arena.base + this.arena.bytes;
  }

  /** The addresses from a pinned or managed allocation up to the next one. */
  extentOf({ bytes }: Allocation): number {
    return this.#shared.extent(bytes);
  }

  /** The allocation at or near an address, freed or not. */
  nearest(address: number): Allocation | undefined {
    if (this.inArena(address)) {
      return (address < this.arena.base + this.arena.bytes / 2 ? this.#shared : this.#private).nearest(address);
    }
    return this.registeredIn(address, 1);
  }

  holding(address: number): Allocation | undefined {
    const found = this.nearest(address);
    return found?.holds(address) ? found : undefined;
  }

  registeredIn(address: number, bytes: number): Allocation | undefined {
    for (const one of this.#registered) if (address < one.base + one.bytes && one.base < address + bytes) return one;
    return undefined;
  }

  /** The bytes, if they are pinned or managed. */
  sharedView(address: number, bytes: number): Uint8Array | undefined {
    const found = this.inArena(address) ? this.nearest(address) : undefined;
    if (!found?.exists || found.kind === 'device' || !found.holds(address, bytes)) return undefined;
    return found.view().subarray(address - found.base, address - found.base + bytes);
  }

  *owned(): Generator<Allocation> {
    for (const { allocations } of [this.#private, this.#shared]) yield* allocations.filter(({ owned }) => owned);
    yield* [...this.#registered];
  }

  /** Gives addresses to an allocation that does not exist yet. */
  reserve(options: AllocationOptions): Allocation {
    const { kind, bytes, device } = options;
    const left = DEVICE_BYTES - (kind === 'device' ? this.usageOf(device).bytes : 0);
    if (bytes > left) {
      throw new CudaError('MemoryAllocation', `it asks for ${formatBytes(bytes)}, and ${formatBytes(left)} is free`);
    }
    const make = (base: number): Allocation => new Allocation(base, this.#nameFor(options), options, this.#fill);
    if (kind === 'device') return this.#private.place(bytes, make);
    return this.#shared.place(bytes, (base) => {
      const allocation = make(base);
      allocation.contents = this.#map(base, bytes);
      if (this.#fill !== 0) allocation.contents.fill(this.#fill);
      return allocation;
    });
  }

  register(base: number, options: AllocationOptions): Allocation {
    const allocation = new Allocation(base, this.#nameFor(options), options, 0);
    this.#registered.add(allocation);
    return allocation;
  }

  /** Records that the program has made or given up an allocation. */
  setOwned(allocation: Allocation, owned: boolean): void {
    if (allocation.owned === owned) return;
    allocation.owned = owned;
    const change = owned ? allocation.bytes : -allocation.bytes;
    if (allocation.kind === 'device') this.usageOf(allocation.device).add(change);
    allocation.usage?.add(change);
  }

  /** Takes the memory away from the device. */
  release(allocation: Allocation): void {
    const { kind, base, exists } = allocation;
    allocation.exists = false;
    allocation.contents = undefined;
    if (kind === 'registered') this.#registered.delete(allocation);
    else if (kind !== 'device' && exists) discardShared(this.#file, base - this.arena.base, this.extentOf(allocation));
  }

  close(): void {
    // Mappings go only when they are collected, and would keep the pages until then.
    discardShared(this.#file, 0, this.arena.bytes);
    closeSync(this.#file);
  }

  #map(base: number, bytes: number): Uint8Array {
    requireViewable(bytes);
    const padded = roundUp(bytes, 16);
    if (!this.#window || base + padded > this.#window.base + this.#window.buffer.byteLength) {
      const buffer = mapShared(this.#file, base - this.arena.base, Math.max(padded, WINDOW_BYTES));
      if (buffer === undefined) throw new CudaError('MemoryAllocation', 'the system cannot map it');
      this.#window = { base, buffer };
    }
    return new Uint8Array(this.#window.buffer, base - this.#window.base, bytes);
  }

  #nameFor({ name, kind }: AllocationOptions): string {
    return name ?? `${kind} ${++this.#count}`;
  }
}
