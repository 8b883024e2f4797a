// An open device.

import { DeviceLost, describe, messageOf } from '../../base/errors.js';
import { type KernelDefinition, kernelName, Launch, Trait } from '../../command/command.js';
import type { Counts, DeviceInfo, DeviceKind, KernelReport, PoolUsage } from '../../command/protocol.js';
import { Kernel } from '../../kernel/kernel.js';
import type { Context } from '../context.js';
import { reaches } from '../distributed/peers.js';
import type { FaultListener } from '../faults/faults.js';
import { OPAQUE } from '../tree.js';
import { checkCount } from './buffer.js';
import { definitionOf } from './launch.js';
import { Stream, type StreamOptions } from './stream.js';

export interface MemoryUsage {
  /** Held by buffers, tensors and graphs that have not been freed, pinned and unified ones included. */
  readonly liveBytes: number;
  /** Freed, and kept for reuse. */
  readonly cachedBytes: number;
  /** Taken from the device's pool. It covers both of the above, and freed memory that commands are still using. */
  readonly usedBytes: number;
  readonly peakBytes: number;
  /** What the pool has from the system. */
  readonly reservedBytes: number;
  readonly totalBytes: number;
}

const opened = new Set<Device>();

/** @internal */
export function openDevices(): Device[] {
  return [...opened];
}

export class Device {
  readonly info: DeviceInfo;
  /** Where tensors go unless they are made on another stream. */
  readonly main: Stream;
  /** @internal */
  readonly context: Context;

  /** @internal */
  constructor(context: Context) {
    this.context = context;
    this.info = context.info;
    this.main = new Stream(this, context);
    opened.add(this);
  }

  /** As `open` takes it: 'cpu', 'cuda:0'. */
  get name(): string {
    return this.info.name;
  }

  get kind(): DeviceKind {
    return this.info.kind;
  }

  /** @internal */
  get [OPAQUE](): true {
    return true;
  }

  stream(options?: StreamOptions): Stream {
    this.context.checkOpen();
    return new Stream(this, this.context, options);
  }

  /** Whether this device can use the other's memory where it is. If not, copies between them go through the host. */
  reaches(other: Device): boolean {
    if (!(other instanceof Device)) throw new TypeError(`reaches takes a device, not ${describe(other)}.`);
    return other === this || reaches(this.context, other.context);
  }

  /**
   * Calls `listener` for every fault from now on, and if the device is lost. Those errors then count as seen. Returns a
   * function that removes the listener.
   */
  onFault(listener: FaultListener): () => void {
    if (typeof listener !== 'function') throw new TypeError(`onFault takes a function, not ${describe(listener)}.`);
    const { listeners } = this.context.faults;
    listeners.add(listener);
    return () => void listeners.delete(listener);
  }

  /** Compiles and loads kernels ahead of their first launch. Loading them at the launch would wait for running work. */
  async prepare(...kernels: Kernel[]): Promise<void> {
    await Promise.all(kernels.map((kernel) => this.inspect(kernel)));
  }

  /** Prepares a kernel, and reports its resource use and occupancy with this block size, or with the default one. */
  async inspect(
    kernel: Kernel,
    { block, sharedBytes }: { block?: number; sharedBytes?: number } = {},
  ): Promise<KernelReport> {
    if (!(kernel instanceof Kernel)) throw new TypeError(`Expected what kernel() gives, not ${describe(kernel)}.`);
    if (checkCount(block ?? 1, 'block') === 0) throw new RangeError('A block has at least one thread.');
    checkCount(sharedBytes ?? 0, 'sharedBytes');
    this.context.checkOpen();
    return this.#inspect(
      this.context,
      definitionOf(kernel.program),
      Trait.Distinct | Trait.Aligned,
      block,
      sharedBytes,
    );
  }

  /**
   * @internal Like `inspect`, for a launch with these values. If it rejects with a device loss, the loss does not count
   * as seen.
   */
  inspectLaunch(definition: KernelDefinition, values: readonly number[]): Promise<KernelReport> {
    return this.#inspect(
      this.context.link,
      definition,
      values[Launch.Variant],
      values[Launch.Block],
      values[Launch.SharedBytes],
    );
  }

  #inspect(
    asker: Pick<Context, 'ask'>,
    definition: KernelDefinition,
    variant: number,
    block?: number,
    sharedBytes?: number,
  ): Promise<KernelReport> {
    const { timeline, info } = this.context;
    const kernel = timeline.subjects.idOf(definition);
    return asker.ask<KernelReport>({ ask: 'inspect', kernel, variant, block, sharedBytes }).catch((error) => {
      if (error instanceof DeviceLost) throw error;
      throw new Error(`Kernel ${kernelName(definition)} cannot run on ${info.name}: ${messageOf(error)}`);
    });
  }

  /**
   * Reports memory use without waiting for any work. An allocation that has not started is in `liveBytes` but not yet
   * in `usedBytes`.
   */
  memory(): Promise<MemoryUsage> {
    return this.#usage(undefined);
  }

  /** Once the work enqueued so far has finished, gives unused memory back to the system, down to `keepBytes` in all. */
  async trim(keepBytes = 0): Promise<MemoryUsage> {
    const { allocator } = this.context;
    checkCount(keepBytes, "trim's keepBytes");
    await this.context.drained();
    allocator.trim(Math.max(0, keepBytes - allocator.liveBytes));
    return this.#usage(keepBytes);
  }

  /** @internal Returns the cached blocks past `keepBytes` to the pool, where they can serve other sizes. The stalest sizes go first. */
  uncache(keepBytes: number): void {
    this.context.allocator.trim(keepBytes);
  }

  /** @internal As `trim`, but it waits for no work, so memory that enqueued commands still use stays in the pool. */
  async shrink(): Promise<void> {
    this.uncache(0);
    await this.#usage(0);
  }

  async #usage(trimToBytes: number | undefined): Promise<MemoryUsage> {
    this.context.checkOpen();
    const { liveBytes, cachedBytes } = this.context.allocator;
    const pool = await this.context.ask<PoolUsage>({ ask: 'pool', trimToBytes });
    return { liveBytes, cachedBytes, ...pool, totalBytes: this.info.memoryBytes };
  }

  /** @internal Calls into the back end so far. */
  counts(): Promise<Counts> {
    return this.context.link.ask({ ask: 'counts' });
  }

  /** Finishes all work and frees everything. Rejects with a fault that no read and no `onFault` has seen. */
  close(): Promise<void> {
    opened.delete(this);
    return this.context.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return `Device(${this.name}, ${this.info.model})`;
  }
}
