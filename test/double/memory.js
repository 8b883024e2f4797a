// The double's memory. It is the host's own, so kernels give real results, and every range is checked against it.

import koffi from 'koffi';
import { demand, refuseUnless } from './status.js';

const libc = koffi.load(null);
const calloc = libc.func('uint64_t calloc(size_t count, size_t size)');
const free = libc.func('void free(uint64_t address)');

const ALIGNMENT_BYTES = 512;
/** Larger allocations are left as zeros, which cost nothing until they are touched. */
const MOST_SPOILED_BYTES = 1 << 24;

export class Memory {
  deviceBytes = 0;
  /** In the order of their addresses. */
  #regions = [];
  #made = 0;
  #limitBytes;

  constructor(limitBytes) {
    this.#limitBytes = limitBytes;
  }

  /** `kind` is `pooled`, `plain`, `managed` or `pinned`. */
  allocate(kind, bytes) {
    demand(bytes > 0, 'an allocation has no bytes');
    const counted = kind === 'pinned' ? 0 : bytes;
    refuseUnless(this.deviceBytes + counted <= this.#limitBytes, 'OUT_OF_MEMORY');
    this.deviceBytes += counted;
    const block = Number(calloc(1, bytes + ALIGNMENT_BYTES));
    const region = this.register(kind, Math.ceil(block / ALIGNMENT_BYTES) * ALIGNMENT_BYTES, bytes);
    if (bytes <= MOST_SPOILED_BYTES) new Uint8Array(region.buffer).fill(0xff);
    return Object.assign(region, { block, counted });
  }

  register(kind, address, bytes) {
    const at = this.#placeAfter(address + bytes - 1);
    const before = this.#regions[at - 1];
    demand(!before || before.address + before.bytes <= address, 'host memory is registered twice');
    const region = { kind, address, bytes, name: `${kind} memory ${++this.#made}`, counted: 0 };
    region.buffer = koffi.view(BigInt(address), bytes);
    this.#regions.splice(at, 0, region);
    return region;
  }

  release(region) {
    this.#regions.splice(this.#regions.indexOf(region), 1);
    this.deviceBytes -= region.counted;
    if (region.block) free(region.block);
  }

  regionAt(address) {
    const region = this.#regions[this.#placeAfter(address) - 1];
    return region && address < region.address + region.bytes ? region : undefined;
  }

  /** As the checker takes them: none for no bytes, and otherwise one. */
  ranges(address, bytes) {
    if (bytes === 0) return [];
    const region = this.#holder(address, bytes);
    return [{ buffer: region.name, offset: address - region.address, bytes }];
  }

  view(Type, address, length) {
    if (length === 0) return new Type(0);
    const region = this.#holder(address, length * Type.BYTES_PER_ELEMENT);
    demand(address % Type.BYTES_PER_ELEMENT === 0, `a ${Type.name} is misaligned`);
    return new Type(region.buffer, address - region.address, length);
  }

  #holder(address, bytes) {
    const region = this.regionAt(address);
    demand(
      region && address + bytes <= region.address + region.bytes,
      `the ${bytes} bytes at 0x${address.toString(16)} are in no allocation`,
    );
    return region;
  }

  #placeAfter(address) {
    let [low, high] = [0, this.#regions.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#regions[middle].address <= address) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
