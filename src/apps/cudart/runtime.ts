// All that the CUDA runtime keeps for one process.

import { roundUp } from '../../base/numbers.js';
import { Captures } from './graphs/capture.js';
import { Handles } from './handles.js';
import { ProcessMemory } from './host/process-memory.js';
import type { Origin } from './host/stacks.js';
import { AddressSpace, type Arena } from './memory/address-space.js';
import { type Allocation, Usage } from './memory/allocation.js';
import { Allocator } from './memory/allocator.js';
import { Protection } from './memory/protection.js';
import { PageableWatch } from './memory/watch.js';
import { Modules } from './modules/modules.js';
import { Failures } from './report/failures.js';
import type { Findings } from './report/findings.js';
import { OrderLog } from './report/order-log.js';
import { HostFunctions } from './work/host-functions.js';
import { Scheduler } from './work/scheduler.js';
import { Streams } from './work/streams.js';

export interface Settings {
  readonly devices: number;
  /** Every stream that the program creates is non-blocking. */
  readonly nonBlocking: boolean;
  /** Chooses the adversarial schedule. */
  readonly seed: number | undefined;
}

export class MemoryPool {
  readonly device: number;
  readonly usage = new Usage();
  readonly maxBytes: number;
  /** By `cudaMemPoolAttr`: the three policies of reuse, and the release threshold. */
  readonly attributes = [0, 1, 1, 1, 0];
  /** The `cudaMemAccessFlags` of other devices. */
  readonly access = new Map<number, number>();

  constructor(device: number, maxBytes = 0) {
    this.device = device;
    this.maxBytes = maxBytes || Number.POSITIVE_INFINITY;
  }
}

export class DeviceState {
  flags = 0;
  cacheConfig = 0;
  /** By `cudaLimit`. */
  readonly limits = [1024, 1 << 20, 8 << 20, 2, 2048, 64, 0];
  readonly peers = new Set<number>();
  readonly defaultPool: MemoryPool;
  pool: MemoryPool;
  readonly graphUsage = new Usage();

  constructor(device: number) {
    this.defaultPool = new MemoryPool(device);
    this.pool = this.defaultPool;
  }
}

const SCRATCH_BYTES = 1 << 16;
/** CUDA's buffer for `printf` is finite too. */
const MOST_OUTPUT = 1 << 26;

export class Runtime {
  readonly settings: Settings;
  readonly findings: Findings;
  readonly devices: DeviceState[];
  readonly space: AddressSpace;
  readonly memory: ProcessMemory;
  readonly protection: Protection;
  readonly watch: PageableWatch;
  readonly log: OrderLog;
  readonly scheduler: Scheduler;
  readonly streams: Streams;
  readonly captures: Captures;
  readonly allocator: Allocator = new Allocator(this);
  readonly modules: Modules = new Modules(this);
  readonly hostFunctions: HostFunctions = new HostFunctions(this);
  readonly failures = new Failures();
  readonly handles = new Handles();
  /** What kernels have printed to stdout and stderr, which the program prints at its next call. */
  readonly output = { 1: '', 2: '' };
  #scratch: Allocation | undefined;
  #scratchUsed = 0;

  /** `fail` gets what is thrown between calls. */
  constructor(
    settings: Settings,
    arena: Arena,
    watchTable: number,
    findings: Findings,
    fail: (error: unknown) => void,
  ) {
    this.settings = settings;
    this.findings = findings;
    this.devices = Array.from({ length: settings.devices }, (_, device) => new DeviceState(device));
    this.space = new AddressSpace(arena, settings.seed !== undefined);
    this.memory = new ProcessMemory(arena.pid, (address, bytes) => this.space.sharedView(address, bytes));
    this.protection = new Protection(this.space);
    this.watch = new PageableWatch(this.memory, watchTable);
    this.log = new OrderLog(arena.pid, findings);
    this.scheduler = new Scheduler(settings.seed, fail);
    this.streams = new Streams(settings.devices, this.scheduler, this.log);
    this.captures = new Captures(this.log);
  }

  print(descriptor: 1 | 2, text: string): void {
    if (this.output[descriptor].length < MOST_OUTPUT) this.output[descriptor] += text;
  }

  /** Puts bytes where the program can read them for as long as it runs, and returns their address. */
  lend(bytes: Uint8Array, origin: Origin): number {
    if (this.#scratch === undefined || this.#scratchUsed + bytes.length > this.#scratch.bytes) {
      const size = Math.max(SCRATCH_BYTES, bytes.length);
      const name = "the runtime's own memory";
      this.#scratch = this.space.reserve({ kind: 'pinned', maker: 'variable', name, bytes: size, device: 0, origin });
      this.#scratch.exists = true;
      this.#scratchUsed = 0;
      this.protection.add(this.#scratch);
    }
    const offset = this.#scratchUsed;
    this.#scratch.view().set(bytes, offset);
    this.#scratchUsed += roundUp(bytes.length, 16);
    return this.#scratch.base + offset;
  }
}
