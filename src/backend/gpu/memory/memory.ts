// Device memory from a stream-ordered pool, and pinned host memory.

import { Advice, type Range } from '../../../command/command.js';
import type { Location, Shared } from '../../../command/protocol.js';
import { addressOf, out, pointerTo, Struct, through } from '../../native.js';
import { ACCESS_DESCRIPTION, CU, type Driver, POOL_PROPERTIES } from '../driver/driver.js';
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
  readonly #pool: number;
  readonly #slabs: Slabs | undefined;
  /** A stream that stays empty, so that a free takes effect at once. */
  readonly #idleStream: number;
  readonly #addresses = new Map<number, number>();
  readonly #shared = new Map<number, Uint8Array>();
  readonly #unified = new Set<number>();
  readonly #foreign = new Set<number>();
  /** The other cards that may use the pool. */
  readonly #granted = new Set<number>();
  /** Unpinning, and freeing unified memory, wait for running kernels. They are put off until the device is idle. */
  readonly #postponed: (() => void)[] = [];
  readonly #pinned: number[] = [];
  readonly #result = new Struct(8);

  constructor(driver: Driver, index: number, idleStream: number, slabs: boolean) {
    this.#slabs = slabs ? new Slabs(this) : undefined;
    this.#driver = driver;
    this.#index = index;
    this.#idleStream = idleStream;
    const properties = new Struct(POOL_PROPERTIES.bytes)
      .set32(POOL_PROPERTIES.allocType, CU.MEM_ALLOCATION_TYPE_PINNED)
      .set32(POOL_PROPERTIES.locationType, CU.MEM_LOCATION_TYPE_DEVICE)
      .set32(POOL_PROPERTIES.locationId, index);
    this.#pool = out(driver.poolCreate, properties.address);
    properties.words.fill(0);
    driver.poolSet(this.#pool, CU.MEMPOOL_ATTR_RELEASE_THRESHOLD, pointerTo(-1));
    // Otherwise the driver may make one stream wait for another, to reuse what that one freed.
    driver.poolSet(this.#pool, CU.MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, pointerTo(0));
  }

  address({ memory, offset }: Range<number>): number {
    return (this.#addresses.get(memory) ?? 0) + offset;
  }

  isHost(block: number): boolean {
    return this.#shared.has(block);
  }

  /** The address of fresh memory, or 0 if there is no room. */
  take(stream: number, bytes: number): number {
    const driver = this.#driver;
    for (let tries = 0; tries < 2; tries++) {
      const status = driver.status.allocate(this.#result.address, bytes, this.#pool, stream);
      if (status !== CU.ERROR_OUT_OF_MEMORY) {
        driver.check('allocate', status);
        return this.#result.get64(0);
      }
      // This makes room for the next try. After the last, the pool would keep all that it took for the attempt: the whole card.
      this.#trim(0);
    }
    return 0;
  }

  /** Memory for the back end's own use. */
  require(stream: number, bytes: number): number {
    const address = this.take(stream, bytes);
    if (address === 0) throw new Error(`there is no room for ${bytes} bytes of workspace`);
    return address;
  }

  /** Frees after what is on `stream`. Without one, nothing may still use the memory. */
  give(address: number, stream: number = this.#idleStream): void {
    if (address !== 0) this.#driver.free(address, stream);
  }

  allocate(stream: number, block: number, bytes: number): boolean {
    const address = (bytes <= LARGEST_PIECE_BYTES && this.#slabs?.take(stream, bytes)) || this.take(stream, bytes);
    if (address !== 0) this.#addresses.set(block, address);
    return address !== 0;
  }

  allocateUnified(block: number, bytes: number): boolean {
    const status = this.#driver.status.unifiedAllocate(this.#result.address, bytes, CU.MEM_ATTACH_GLOBAL);
    if (status === CU.ERROR_OUT_OF_MEMORY) return false;
    this.#driver.check('unifiedAllocate', status);
    this.#addresses.set(block, this.#result.get64(0));
    this.#unified.add(block);
    return true;
  }

  /** The block starts at or before the `usedBytes` that end it, which must all lie in one of the driver's allocations. */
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

  /** Makes a block of memory that stays another's. */
  map(block: number, address: number): void {
    this.#addresses.set(block, address);
    this.#foreign.add(block);
  }

  /** The block's address, at which the card numbered `to` may now use it. */
  expose(block: number, to: number): number {
    if (to !== this.#index && !this.#granted.has(to)) {
      const access = new Struct(ACCESS_DESCRIPTION.bytes)
        .set32(ACCESS_DESCRIPTION.locationType, CU.MEM_LOCATION_TYPE_DEVICE)
        .set32(ACCESS_DESCRIPTION.locationId, to)
        .set32(ACCESS_DESCRIPTION.flags, CU.MEM_ACCESS_FLAGS_PROT_READWRITE);
      this.#driver.poolGrant(this.#pool, access.address, 1);
      // Keeps the struct alive during the call.
      access.words.fill(0);
      this.#granted.add(to);
    }
    return this.#addresses.get(block) as number;
  }

  share({ block, memory, bytes, aligned }: Shared): void {
    const offset = aligned ? -addressOf(new Uint8Array(memory, 0, 1)) & (SYSTEM_PAGE_BYTES - 1) : 0;
    const view = new Uint8Array(memory, offset, 1);
    const host = addressOf(view);
    this.#driver.hostRegister(host, bytes, CU.MEMHOSTREGISTER_PORTABLE | CU.MEMHOSTREGISTER_DEVICEMAP);
    this.#shared.set(block, view);
    this.#addresses.set(block, out(this.#driver.hostDevicePointer, host, 0));
  }

  locate(block: number): Location {
    const view = this.#shared.get(block);
    return view ? { offset: view.byteOffset } : { address: this.#addresses.get(block) as number };
  }

  advise(stream: number, range: Range<number>, wish: Advice, device: number = this.#index): void {
    const [advice, host] = ADVICE[wish];
    const location = host ? CU.MEM_LOCATION_TYPE_HOST : CU.MEM_LOCATION_TYPE_DEVICE + device * 2 ** 32;
    if (advice === undefined) this.#driver.prefetch(this.address(range), range.bytes, location, 0, stream);
    else this.#driver.advise(this.address(range), range.bytes, advice, location);
  }

  release(block: number): void {
    const view = this.#shared.get(block);
    const address = this.#addresses.get(block) ?? 0;
    if (view) this.#postponed.push(() => this.#driver.hostUnregister(addressOf(view)));
    else if (this.#unified.delete(block)) this.#postponed.push(() => this.#driver.unifiedFree(address));
    else if (!this.#foreign.delete(block) && !this.#slabs?.give(address)) this.give(address);
    this.#shared.delete(block);
    this.#addresses.delete(block);
  }

  reservedBytes(trimToBytes: number | undefined): number {
    if (trimToBytes !== undefined) this.#trim(trimToBytes);
    return through((result) => this.#driver.poolGet(this.#pool, CU.MEMPOOL_ATTR_RESERVED_MEM_CURRENT, result));
  }

  #trim(keepBytes: number): void {
    // The pool counts a free as done only once the host has seen it finish.
    this.#driver.streamSynchronize(this.#idleStream);
    this.#driver.poolTrim(this.#pool, keepBytes);
  }

  /** Zeroed pinned memory that lasts until `close`. The device knows it by the same address. */
  pinned(bytes: number): Struct {
    const flags = CU.MEMHOSTALLOC_PORTABLE | CU.MEMHOSTALLOC_DEVICEMAP | this.#driver.vendor.coherentHostFlags;
    const address = out(this.#driver.hostAllocate, bytes, flags);
    this.#pinned.push(address);
    const struct = new Struct(bytes, address);
    struct.words.fill(0);
    return struct;
  }

  tidy(): void {
    for (const call of this.#postponed.splice(0)) call();
  }

  close(keep: readonly number[]): void {
    for (const block of [...this.#addresses.keys()]) if (!keep.includes(block)) this.release(block);
    this.tidy();
    this.#driver.streamSynchronize(this.#idleStream);
    this.#driver.poolDestroy(this.#pool);
    for (const address of this.#pinned) this.#driver.hostFree(address);
  }
}
