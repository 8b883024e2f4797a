// Device memory from a stream-ordered pool, and pinned host memory.

import type { Range } from '../../command/command.js';
import { addressOf, out, pointerTo, Struct } from '../native.js';
import { CU, type Driver, POOL_PROPERTIES } from './driver.js';

export class Memory {
  readonly #driver: Driver;
  readonly #pool: number;
  /** A stream that stays empty, so that a free takes effect at once. */
  readonly #idleStream: number;
  readonly #addresses = new Map<number, number>();
  readonly #shared = new Map<number, Uint8Array>();
  /** Unpinning waits for running kernels, so these are kept until the device is idle. */
  readonly #released: Uint8Array[] = [];
  readonly #pinned: number[] = [];
  readonly #result = new Struct(8);

  constructor(driver: Driver, index: number, idleStream: number) {
    this.#driver = driver;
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
    let status = driver.status.allocate(this.#result.address, bytes, this.#pool, stream);
    if (status === CU.ERROR_OUT_OF_MEMORY) {
      // The pool counts a free as done only once the host has seen it finish.
      driver.streamSynchronize(this.#idleStream);
      driver.poolTrim(this.#pool, 0);
      status = driver.status.allocate(this.#result.address, bytes, this.#pool, stream);
      if (status === CU.ERROR_OUT_OF_MEMORY) return 0;
    }
    driver.check('cuMemAllocFromPoolAsync', status);
    return this.#result.get64(0);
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
    const address = this.take(stream, bytes);
    if (address !== 0) this.#addresses.set(block, address);
    return address !== 0;
  }

  share(block: number, memory: SharedArrayBuffer, bytes: number): void {
    const view = new Uint8Array(memory);
    const host = addressOf(view);
    this.#driver.hostRegister(host, bytes, CU.MEMHOSTREGISTER_PORTABLE | CU.MEMHOSTREGISTER_DEVICEMAP);
    this.#shared.set(block, view);
    this.#addresses.set(block, out(this.#driver.hostDevicePointer, host, 0));
  }

  release(block: number): void {
    const view = this.#shared.get(block);
    if (view) this.#released.push(view);
    else this.give(this.#addresses.get(block) ?? 0);
    this.#shared.delete(block);
    this.#addresses.delete(block);
  }

  /** Zeroed pinned memory that lasts until `close`. The device knows it by the same address. */
  pinned(bytes: number): Struct {
    const address = out(this.#driver.hostAllocate, bytes, CU.MEMHOSTALLOC_PORTABLE | CU.MEMHOSTALLOC_DEVICEMAP);
    this.#pinned.push(address);
    const struct = new Struct(bytes, address);
    struct.words.fill(0);
    return struct;
  }

  tidy(): void {
    for (const view of this.#released.splice(0)) this.#driver.hostUnregister(addressOf(view));
  }

  close(): void {
    for (const block of [...this.#addresses.keys()]) this.release(block);
    this.tidy();
    this.#driver.streamSynchronize(this.#idleStream);
    this.#driver.poolDestroy(this.#pool);
    for (const address of this.#pinned) this.#driver.hostFree(address);
  }
}
