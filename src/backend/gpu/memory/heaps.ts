// Where device memory comes from: a stream-ordered pool, or plain allocations on a card that has no pools.

import { pointerTo, Struct, through } from '../../native.js';
import { ACCESS_DESCRIPTION, CU, type DriverCall, POOL_PROPERTIES } from '../driver/abi.js';
import type { Driver } from '../driver/driver.js';

export interface Heap {
  readonly reservedBytes: number;
  /** Memory that has been freed, but that nothing can use again before `tidy`. */
  readonly untidyBytes: number;
  /** Zero if there is no room. */
  allocate(stream: number, bytes: number): number;
  /** Frees the memory once the work that is now on `stream` has finished. */
  free(address: number, stream: number): void;
  /** Gives unused memory back to the system. */
  trim(keepBytes: number): void;
  /** Lets the card with this number use the memory. */
  grant(device: number): void;
  /** Makes the calls that were put off because they wait for running kernels. */
  tidy(): void;
}

const result = new Struct(8);

/** Makes an allocating driver call. Returns the address, or zero if there is no room. */
export function tryAllocate(driver: Driver, call: DriverCall, ...args: number[]): number {
  const status = driver.status[call](result.address, ...args);
  if (status === CU.ERROR_OUT_OF_MEMORY) return 0;
  driver.check(call, status);
  return result.get64(0);
}

export class PoolHeap implements Heap {
  readonly untidyBytes = 0;
  readonly #driver: Driver;
  readonly #pool: number;
  readonly #idleStream: number;
  readonly #granted = new Set<number>();
  readonly #free = (address: number, stream = this.#idleStream): void => this.#driver.poolFree(address, stream);

  constructor(driver: Driver, device: number, idleStream: number) {
    this.#driver = driver;
    this.#idleStream = idleStream;
    const properties = new Struct(POOL_PROPERTIES.bytes)
      .set32(POOL_PROPERTIES.allocType, CU.MEM_ALLOCATION_TYPE_PINNED)
      .set32(POOL_PROPERTIES.locationType, CU.MEM_LOCATION_TYPE_DEVICE)
      .set32(POOL_PROPERTIES.locationId, device);
    const destroy = (pool: number): void => {
      // The pool counts a free as done only once the host has seen it finish.
      driver.status.streamSynchronize(idleStream);
      driver.poolDestroy(pool);
    };
    this.#pool = driver.resources.create(driver.poolCreate, destroy, properties.address);
    // Keeps the struct alive during the call.
    properties.words.fill(0);
    driver.poolSet(this.#pool, CU.MEMPOOL_ATTR_RELEASE_THRESHOLD, pointerTo(-1));
    // Otherwise the driver may make one stream wait for another, to reuse what that one freed.
    driver.poolSet(this.#pool, CU.MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, pointerTo(0));
  }

  get reservedBytes(): number {
    return through((bytes) => this.#driver.poolGet(this.#pool, CU.MEMPOOL_ATTR_RESERVED_MEM_CURRENT, bytes));
  }

  allocate(stream: number, bytes: number): number {
    const address = tryAllocate(this.#driver, 'poolAllocate', bytes, this.#pool, stream);
    return address && this.#driver.resources.own(address, this.#free);
  }

  free(address: number, stream: number): void {
    this.#driver.resources.destroy(address, stream);
  }

  trim(keepBytes: number): void {
    this.#driver.streamSynchronize(this.#idleStream);
    this.#driver.poolTrim(this.#pool, keepBytes);
  }

  grant(device: number): void {
    if (this.#granted.has(device)) return;
    const access = new Struct(ACCESS_DESCRIPTION.bytes)
      .set32(ACCESS_DESCRIPTION.locationType, CU.MEM_LOCATION_TYPE_DEVICE)
      .set32(ACCESS_DESCRIPTION.locationId, device)
      .set32(ACCESS_DESCRIPTION.flags, CU.MEM_ACCESS_FLAGS_PROT_READWRITE);
    this.#driver.poolGrant(this.#pool, access.address, 1);
    access.words.fill(0);
    this.#granted.add(device);
  }

  tidy(): void {}
}

/** A plain free waits for running kernels, so it is put off until the device tidies or memory is short. */
export class PlainHeap implements Heap {
  reservedBytes = 0;
  untidyBytes = 0;
  readonly #driver: Driver;
  readonly #sizes = new Map<number, number>();
  readonly #freed: { readonly address: number; readonly bytes: number; readonly stream: number }[] = [];

  constructor(driver: Driver) {
    this.#driver = driver;
  }

  allocate(_stream: number, bytes: number): number {
    const driver = this.#driver;
    const address = tryAllocate(driver, 'plainAllocate', bytes);
    if (address === 0) return 0;
    this.reservedBytes += bytes;
    this.#sizes.set(address, bytes);
    return driver.resources.own(address, driver.plainFree);
  }

  free(address: number, stream: number): void {
    const bytes = this.#sizes.get(address) as number;
    this.#sizes.delete(address);
    this.untidyBytes += bytes;
    this.#freed.push({ address, bytes, stream });
  }

  trim(): void {
    this.tidy();
  }

  /** Such a card is given no peers. */
  grant(): void {}

  tidy(): void {
    this.untidyBytes = 0;
    for (const { address, bytes, stream } of this.#freed.splice(0)) {
      this.#driver.streamSynchronize(stream);
      this.reservedBytes -= bytes;
      this.#driver.resources.destroy(address);
    }
  }
}
