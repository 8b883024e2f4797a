// The addresses of blocks: device, unified and foreign memory, and pinned host memory.

import { Advice, type Range } from '../../../command/command.js';
import type { Location, Shared } from '../../../command/protocol.js';
import { addressOf, out, Struct, through } from '../../native.js';
import { CU } from '../driver/abi.js';
import type { Described, Driver } from '../driver/driver.js';
import { type Heap, PlainHeap, PoolHeap, tryAllocate } from './heaps.js';
import { LARGEST_PIECE_BYTES, Slabs } from './slabs.js';

const SYSTEM_PAGE_BYTES = 4096;

/** The driver's advice, or none for a prefetch, and whether its location is the host. */
const ADVICE: Readonly<Record<Advice, readonly [advice: number | undefined, host: boolean]>> = {
  [Advice.PrefetchToDevice]: [undefined, false],
  [Advice.PrefetchToHost]: [undefined, true],
  [Advice.ReadMostly]: [CU.MEM_ADVISE_SET_READ_MOSTLY, false],
  [Advice.NotReadMostly]: [CU.MEM_ADVISE_UNSET_READ_MOSTLY, false],
  [Advice.PreferDevice]: [CU.MEM_ADVISE_SET_PREFERRED_LOCATION, false],
  [Advice.PreferHost]: [CU.MEM_ADVISE_SET_PREFERRED_LOCATION, true],
  [Advice.PreferNeither]: [CU.MEM_ADVISE_UNSET_PREFERRED_LOCATION, false],
  [Advice.AccessedByDevice]: [CU.MEM_ADVISE_SET_ACCESSED_BY, false],
  [Advice.NotAccessedByDevice]: [CU.MEM_ADVISE_UNSET_ACCESSED_BY, false],
  [Advice.AccessedByHost]: [CU.MEM_ADVISE_SET_ACCESSED_BY, true],
  [Advice.NotAccessedByHost]: [CU.MEM_ADVISE_UNSET_ACCESSED_BY, true],
};

export class Memory {
  readonly #driver: Driver;
  readonly #index: number;
  readonly #heap: Heap;
  /**
   * Whether unified memory is CUDA managed memory. Otherwise it is pinned host memory, which both sides can always use.
   */
  readonly #manages: boolean;
  readonly #slabs: Slabs | undefined;
  /** A stream that stays empty, so that a free takes effect at once. */
  readonly #idleStream: number;
  readonly #addresses = new Map<number, number>();
  readonly #shared = new Map<number, Uint8Array>();
  readonly #unified = new Set<number>();
  readonly #foreign = new Set<number>();
  /** Unpinning, and freeing unified memory, wait for running kernels. They are put off until the device is idle. */
  readonly #postponed: number[] = [];

  constructor(driver: Driver, card: Described, idleStream: number, slabs: boolean) {
    this.#slabs = slabs ? new Slabs(this) : undefined;
    this.#driver = driver;
    this.#index = card.info.index;
    this.#idleStream = idleStream;
    this.#manages = card.sharesManagedMemory;
    this.#heap = card.pools ? new PoolHeap(driver, this.#index, idleStream) : new PlainHeap(driver);
  }

  address({ memory, offset }: Range<number>): number {
    return (this.#addresses.get(memory) ?? 0) + offset;
  }

  isHost(block: number): boolean {
    return this.#shared.has(block);
  }

  /** The address of fresh memory, or 0 if there is no room. */
  take(stream: number, bytes: number): number {
    for (let tries = 0; tries < 2; tries++) {
      const address = this.#heap.allocate(stream, bytes);
      if (address !== 0) return address;
      // Trimming makes room for the next try. It is also needed after the last, or the pool would keep all that it
      // reserved for the attempt, which is the whole card.
      this.#heap.trim(0);
    }
    return 0;
  }

  /** Memory for the back end's own use. */
  require(stream: number, bytes: number): number {
    const address = this.take(stream, bytes);
    if (address === 0) throw new Error(`there is no room for ${bytes} bytes of workspace`);
    return address;
  }

  /** Frees the memory after the work now on `stream`. If no stream is given, the memory must already be unused. */
  give(address: number, stream: number = this.#idleStream): void {
    if (address !== 0) this.#heap.free(address, stream);
  }

  allocate(stream: number, block: number, bytes: number): boolean {
    const address = (bytes <= LARGEST_PIECE_BYTES && this.#slabs?.take(stream, bytes)) || this.take(stream, bytes);
    if (address !== 0) this.#addresses.set(block, address);
    return address !== 0;
  }

  allocateUnified(block: number, bytes: number): boolean {
    const driver = this.#driver;
    const address = this.#manages
      ? tryAllocate(driver, 'unifiedAllocate', bytes, CU.MEM_ATTACH_GLOBAL)
      : tryAllocate(driver, 'hostAllocate', bytes, this.#pinnedFlags);
    if (address === 0) return false;
    driver.resources.own(address, this.#manages ? driver.plainFree : driver.hostFree);
    this.#addresses.set(block, address);
    this.#unified.add(block);
    return true;
  }

  /**
   * Adopts foreign memory. Only the block's last `usedBytes` are used, and they must all lie in one of the driver's
   * allocations.
   */
  adopt({ memory, bytes }: Range<number>, address: number, usedBytes: number): void {
    const first = address + bytes - usedBytes;
    const [start, size] = [CU.POINTER_ATTRIBUTE_RANGE_START_ADDR, CU.POINTER_ATTRIBUTE_RANGE_SIZE].map((attribute) =>
      through((result) => this.#driver.status.pointerAttribute(result, attribute, first)),
    );
    if (first + usedBytes > start + size) {
      throw new Error(`the ${usedBytes} bytes at 0x${first.toString(16)} do not lie in one allocation of the driver's`);
    }
    this.map(memory, address);
  }

  /** Registers a block over memory that another device or library owns. */
  map(block: number, address: number): void {
    this.#addresses.set(block, address);
    this.#foreign.add(block);
  }

  /** The block's address, at which the card numbered `to` may now use it. */
  expose(block: number, to: number): number {
    if (to !== this.#index) this.#heap.grant(to);
    return this.#addresses.get(block) as number;
  }

  share({ block, memory, bytes, aligned }: Shared): void {
    const offset = aligned ? -addressOf(new Uint8Array(memory, 0, 1)) & (SYSTEM_PAGE_BYTES - 1) : 0;
    const view = new Uint8Array(memory, offset, 1);
    const host = addressOf(view);
    this.#driver.hostRegister(host, bytes, CU.MEMHOSTREGISTER_PORTABLE | CU.MEMHOSTREGISTER_DEVICEMAP);
    // The function keeps the memory alive for as long as it is pinned.
    this.#driver.resources.own(host, () => this.#driver.hostUnregister(addressOf(view)));
    this.#shared.set(block, view);
    this.#addresses.set(block, out(this.#driver.hostDevicePointer, host, 0));
  }

  locate(block: number): Location {
    const view = this.#shared.get(block);
    return view ? { offset: view.byteOffset } : { address: this.#addresses.get(block) as number };
  }

  advise(stream: number, range: Range<number>, wanted: Advice, device: number = this.#index): void {
    if (!this.#manages) return;
    const [advice, host] = ADVICE[wanted];
    const location = host ? CU.MEM_LOCATION_TYPE_HOST : CU.MEM_LOCATION_TYPE_DEVICE + device * 2 ** 32;
    if (advice === undefined) this.#driver.prefetch(this.address(range), range.bytes, location, 0, stream);
    else this.#driver.advise(this.address(range), range.bytes, advice, location);
  }

  release(block: number): void {
    const view = this.#shared.get(block);
    const address = this.#addresses.get(block) ?? 0;
    if (view) this.#postponed.push(addressOf(view));
    else if (this.#unified.delete(block)) this.#postponed.push(address);
    else if (!this.#foreign.delete(block) && !this.#slabs?.give(address)) this.give(address);
    this.#shared.delete(block);
    this.#addresses.delete(block);
  }

  reservedBytes(trimToBytes: number | undefined): number {
    if (trimToBytes !== undefined) this.#heap.trim(trimToBytes);
    return this.#heap.reservedBytes;
  }

  get #pinnedFlags(): number {
    return CU.MEMHOSTALLOC_PORTABLE | CU.MEMHOSTALLOC_DEVICEMAP | this.#driver.vendor.coherentHostFlags;
  }

  /** Zeroed pinned memory that lasts until the device closes. The device knows it by the same address. */
  pinned(bytes: number): Struct {
    const { resources, hostAllocate, hostFree } = this.#driver;
    const struct = new Struct(bytes, resources.create(hostAllocate, hostFree, bytes, this.#pinnedFlags));
    struct.words.fill(0);
    return struct;
  }

  /** The number of host and unified blocks that the next `tidy` will let go of. */
  get postponed(): number {
    return this.#postponed.length;
  }

  get untidyBytes(): number {
    return this.#heap.untidyBytes;
  }

  tidy(): void {
    for (const address of this.#postponed.splice(0)) this.#driver.resources.destroy(address);
    this.#heap.tidy();
  }

  /**
   * Keeps these unified blocks, or by default all of them, alive after the device closes. Returns whether there were
   * any.
   */
  keep(blocks: readonly number[] = [...this.#unified]): boolean {
    for (const block of blocks) this.#driver.resources.disown(this.#addresses.get(block) as number);
    return blocks.length > 0;
  }
}
