// The addresses that a raw kernel sees on the CPU device. Each allocation is far from the next, so that no subscript
// that runs off one array can land in another.

import type { AddressSpace, PtxAllocation } from '../../../kernel/ptx/types.js';
import type { Memory } from '../executor.js';
import { argumentOf } from '../unwritten.js';

/** The arguments take the lower half of the addresses, and what the kernel's module owns the upper. */
const ARGUMENT_SPACING = 2 ** 36;
const FIRST_OWNED = 2 ** 46;
const OWNED_SPACING = 2 ** 26;
/** As on a GPU, by default. */
const HEAP_BYTES = 8 << 20;
const ALIGN = 256;

export interface Allocation extends PtxAllocation {
  live: boolean;
  readonly name: string;
  /** For the memory of arguments: where it is, and which of the launch's arrays lie in it. */
  readonly span?: Memory;
  readonly arrays?: readonly number[];
}

/** A module's variables, and what its kernel has allocated. They last from one launch to the next. */
export class OwnedMemory implements AddressSpace<Allocation> {
  readonly #allocations = new Map<number, Allocation>();
  readonly #heap = new Set<Allocation>();
  #heapBytes = 0;
  #next = 0;

  add(name: string, bytes: number): Allocation {
    const contents = new Uint8Array(bytes);
    const allocation = {
      name,
      base: FIRST_OWNED + this.#next * OWNED_SPACING,
      bytes,
      live: true,
      view: () => contents,
    };
    for (let taken = 0; taken <= Math.round(bytes / OWNED_SPACING); taken++)
      this.#allocations.set(this.#next++, allocation);
    return allocation;
  }

  find(address: number): Allocation | undefined {
    return this.#allocations.get(Math.round((address - FIRST_OWNED) / OWNED_SPACING));
  }

  allocate(bytes: number): Allocation | undefined {
    if (this.#heapBytes + bytes > HEAP_BYTES || (this.#next + 1) * OWNED_SPACING >= FIRST_OWNED) return undefined;
    const allocation = this.add('memory from malloc', bytes);
    this.#heap.add(allocation);
    this.#heapBytes += bytes;
    return allocation;
  }

  free(allocation: Allocation): boolean {
    if (!this.#heap.delete(allocation)) return false;
    this.#heapBytes -= allocation.bytes;
    Object.assign(allocation, { live: false, view: () => new Uint8Array(0) });
    return true;
  }
}

/** The memory of one launch. Arrays that overlap are one allocation. */
export class LaunchMemory implements AddressSpace<Allocation> {
  /** Of each array. */
  readonly addresses: number[] = [];
  readonly #arguments: Allocation[];
  readonly #owned: OwnedMemory;

  constructor(owned: OwnedMemory, spans: readonly Memory[], names: readonly string[]) {
    const groups: { span: Memory; readonly arrays: number[] }[] = [];
    for (const array of [...spans.keys()].sort((a, b) => spans[a].address - spans[b].address)) {
      const { memory, address, bytes } = argumentOf(spans[array]);
      const group = groups.find(
        ({ span }) => argumentOf(span).memory === memory && address < span.address + span.bytes,
      );
      if (group === undefined) groups.push({ span: spans[array], arrays: [array] });
      else {
        // The heap's buffer is replaced as it grows, so take it from the array that ends last.
        const reach = address + bytes - group.span.address;
        if (reach > group.span.bytes) group.span = { ...spans[array], address: group.span.address, bytes: reach };
        group.arrays.push(array);
      }
    }
    this.#arguments = groups.map(({ span, arrays }, i) => {
      const { buffer, address, bytes } = span;
      const base = (i + 1) * ARGUMENT_SPACING + (address % ALIGN);
      for (const array of arrays) this.addresses[array] = base + spans[array].address - address;
      const view = (): Uint8Array => new Uint8Array(buffer, address, bytes);
      return { name: names[arrays[0]], base, bytes, live: true, view, span, arrays };
    });
    this.#owned = owned;
  }

  find(address: number): Allocation | undefined {
    return this.#owned.find(address) ?? this.#arguments[Math.round(address / ARGUMENT_SPACING) - 1];
  }

  allocate(bytes: number): Allocation | undefined {
    return this.#owned.allocate(bytes);
  }

  free(allocation: Allocation): boolean {
    return this.#owned.free(allocation);
  }
}
