// Allocates and frees, at once or in a stream's order, and tells the checker and the page protection.

import { formatBytes } from '../../../base/errors.js';
import { CudaError } from '../errors.js';
import type { Origin } from '../host/stacks.js';
import type { Problem } from '../report/findings.js';
import type { Runtime } from '../runtime.js';
import type { Stream } from '../work/streams.js';
import { type Allocation, type AllocationOptions, Usage } from './allocation.js';

const HEAP_LIMIT = 2;

const FREED_BY = {
  device: 'cudaFree',
  managed: 'cudaFree',
  pinned: 'cudaFreeHost',
  registered: 'cudaHostUnregister',
} as const;

export class Allocator {
  readonly #runtime: Runtime;
  readonly #heap = new Usage();

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** With `address`, the memory is the program's own. */
  allocate(options: AllocationOptions, address?: number): Allocation {
    const { space, protection, log } = this.#runtime;
    const allocation = address === undefined ? space.reserve(options) : space.register(address, options);
    allocation.exists = true;
    space.setOwned(allocation, true);
    protection.add(allocation);
    log.allocate(options.origin, allocation);
    return allocation;
  }

  /** The allocation that starts at the address, if `call` can free it. */
  toFree(address: number, call: string): Allocation {
    const found = this.#runtime.space.nearest(address);
    const refuse = (why: string): CudaError => new CudaError('InvalidValue', `0x${address.toString(16)} ${why}`);
    if (found?.base !== address) throw refuse('is not the start of an allocation');
    if (found.maker === 'variable' || found.maker === 'heap') throw refuse(`is not for ${call} to free`);
    if (FREED_BY[found.kind] !== call) throw refuse(`is ${found.kind} memory, which ${FREED_BY[found.kind]} frees`);
    return found;
  }

  /** A plain free, which waits for the device unless the memory came from a pool. */
  async free(allocation: Allocation, origin: Origin): Promise<void> {
    const { log, streams, scheduler } = this.#runtime;
    log.free(origin, allocation);
    this.#disown(allocation);
    if (allocation.maker === 'plain') await scheduler.finish(streams.deviceFrontier(allocation.device));
    this.#release(allocation, origin);
  }

  allocateOn(stream: Stream, allocation: Allocation, origin: Origin): void {
    const { space, log, streams } = this.#runtime;
    space.setOwned(allocation, true);
    log.allocate(origin, allocation, stream.name);
    // A use that does not wait for the allocation is for the checker to find, so the memory is there at once. The task
    // restores it after the free in a graph's previous launch.
    allocation.exists = true;
    streams.add(stream).whenDone(() => {
      allocation.exists = true;
    });
  }

  /** Returns false if it had been freed already. */
  freeOn(stream: Stream, allocation: Allocation, origin: Origin): boolean {
    const { log, streams, space } = this.#runtime;
    log.free(origin, allocation, allocation.kind === 'device' ? stream.name : undefined);
    if (!allocation.owned) return false;
    space.setOwned(allocation, false);
    streams.add(stream, () => ({
      given: [allocation],
      run: () => {
        this.#release(allocation, origin);
        return 'done';
      },
    }));
    return true;
  }

  allocateInKernel(device: number, bytes: number, origin: Origin): Allocation | undefined {
    const { space, devices } = this.#runtime;
    if (this.#heap.bytes + bytes > devices[device].limits[HEAP_LIMIT]) return undefined;
    try {
      const allocation = space.reserve({ kind: 'device', maker: 'heap', bytes, device, origin, usage: this.#heap });
      allocation.exists = true;
      space.setOwned(allocation, true);
      return allocation;
    } catch (error) {
      if (error instanceof CudaError) return undefined;
      throw error;
    }
  }

  freeInKernel(allocation: Allocation, origin: Origin): boolean {
    if (allocation.maker !== 'heap') return false;
    this.#runtime.space.setOwned(allocation, false);
    this.#release(allocation, origin);
    return true;
  }

  /** Frees all that a device has, which must be idle. Managed variables belong to every device, and stay. */
  reset(device: number, origin: Origin): void {
    const { space, log } = this.#runtime;
    for (const allocation of space.owned()) {
      if (allocation.device !== device || (allocation.maker === 'variable' && allocation.kind === 'managed')) continue;
      if (allocation.maker !== 'heap') log.free(origin, allocation);
      space.setOwned(allocation, false);
      this.#release(allocation, origin);
    }
  }

  *leaks(): Generator<Problem> {
    for (const allocation of this.#runtime.space.owned()) {
      const { name, bytes, kind, maker, origin } = allocation;
      if (maker === 'variable') continue;
      const fix = `Call ${maker === 'heap' ? 'free in a kernel' : FREED_BY[kind]} once its last use has finished.`;
      yield { kind: 'leak', message: `"${name}", of ${formatBytes(bytes)}, is never freed`, fix, origin, allocation };
    }
  }

  #disown(allocation: Allocation): void {
    if (!allocation.owned) throw new CudaError('InvalidValue', 'it has been freed', { reported: true });
    this.#runtime.space.setOwned(allocation, false);
  }

  #release(allocation: Allocation, origin: Origin): void {
    allocation.freedBy = origin;
    this.#runtime.protection.remove(allocation);
    this.#runtime.space.release(allocation);
  }
}
