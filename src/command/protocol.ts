// The messages between the JavaScript thread and the device thread.

import type { MessagePort } from 'node:worker_threads';
import type { Triple } from '../kernel/abi.js';
import type { Membership } from './collective.js';
import type { Definition, KernelSource, Work } from './command.js';
import type { CommandHazard, KernelHazard } from './hazard.js';

export type DeviceKind = 'cpu' | 'cuda' | 'hip';

export interface DeviceInfo {
  readonly name: string;
  readonly kind: DeviceKind;
  /** Its number among the devices of its kind. */
  readonly index: number;
  /** @internal The other cards whose memory it can reach. */
  readonly peers: readonly number[];
  readonly model: string;
  readonly memoryBytes: number;
  /** Multiprocessors on a GPU; threads that run kernels on the CPU device. */
  readonly processors: number;
  readonly warpSize: number;
  readonly threadsPerProcessor: number;
  /** Whether kernels with many cooperating threads suit this device. If not, plain loops do. */
  readonly parallel: boolean;
  /** The most shared memory that a block can have. */
  readonly sharedBytes: number;
  /** An NVIDIA card's compute capability, such as 90. */
  readonly arch?: number;
  /** What a GPU's kernels are compiled for, such as sm_90 or gfx1100. */
  readonly target?: string;
  /** @internal Whether tile operations run as plain loops on this GPU, and so bring no speed-up. */
  readonly emulatesTiles?: boolean;
  /** @internal The types in which the device takes every extended call of attention, so that none needs a fallback. */
  readonly attentionTypes?: readonly string[];
  /** @internal Identifies the card on this machine, whatever index a process knows it by. */
  readonly pciAddress?: string;
  /** @internal On a CPU device that was chosen because a card could not be used: the cause, and the remedy. */
  readonly whyNoGpu?: string;
}

/** What the profiler times inside a graph: each node, or only the whole. */
export const DETAILS = ['kernels', 'graphs'] as const;
export type Detail = (typeof DETAILS)[number];

/**
 * Which launches the CPU device checks for races. 'all' checks every launch and reports findings to the checker.
 * 'first' checks each kernel's first launches and reports races as faults.
 */
export type RaceCheck = 'all' | 'first' | 'none';

export interface Settings {
  /** Undefined asks for the best device here. */
  readonly kind: DeviceKind | undefined;
  readonly index: number;
  /** The architecture of an older NVIDIA card, whose kernels a GPU is to run. */
  readonly arch: number | undefined;
  /** Finish each command before the next. */
  readonly sync: boolean;
  /** Whether matmuls may go to a library. */
  readonly blas: boolean;
  /** Whether the device may decide branches and loops itself, runs of launches may become graphs, and kernels in graphs may overlap. */
  readonly conditionals: boolean;
  readonly autoGraphs: boolean;
  readonly overlap: boolean;
  /** Whether the allocator caches freed blocks, and the back end may cut small blocks from slabs. */
  readonly freeLists: boolean;
  /** The deadline of each command. With one, the start and end of every command are reported. */
  readonly watchdogMs: number | undefined;
  readonly memoryLimitBytes: number | undefined;
  /** Unused memory past this much goes back to the system. */
  readonly releaseThresholdBytes: number;
  /** The seed of the CPU device's adversarial schedule, if it is to use that. */
  readonly adversary: number | undefined;
  readonly raceCheck: RaceCheck;
  /** The CPU device runs the kernels that a GPU would get. */
  readonly gpuKernels: boolean;
  /** Where the device writes its recording, if it is being profiled. */
  readonly profile: { readonly folder: string; readonly detail: Detail } | undefined;
  /** Whether each submission is a range for Nsight. */
  readonly nvtx: boolean;
}

/** Whether the CPU device treats all new memory as undefined. Otherwise only memory from `empty` is treated so. */
export function poisonsAll({ adversary, raceCheck }: Settings): boolean {
  return adversary !== undefined || raceCheck === 'all';
}

/** A device as those who choose its kernels are to see it. */
export function infoUnder({ gpuKernels }: Settings, info: DeviceInfo): DeviceInfo {
  // Claim several processors, so that kernels which split their work among processors are tested too.
  return gpuKernels && !info.parallel ? { ...info, parallel: true, processors: 4 } : info;
}

/** @internal */
export interface ThreadData {
  readonly settings: Settings;
  readonly port: MessagePort;
  readonly requests: SharedArrayBuffer;
  readonly reports: SharedArrayBuffer;
  /** A shared word that the thread sets, and notifies, once it has loaded its native code or failed to. */
  readonly started: Int32Array;
}

/** A question that the device thread answers with a `reply`. */
export type Query =
  | { readonly ask: 'open' }
  | { readonly ask: 'counts' }
  | {
      readonly ask: 'inspect';
      readonly kernel: number;
      readonly variant: number;
      readonly block?: number;
      readonly sharedBytes?: number;
    }
  | { readonly ask: 'elapsed'; readonly from: number; readonly to: number }
  /** Asks for the host's address of a pinned or unified block. */
  | { readonly ask: 'locate'; readonly block: number }
  /** Grants the device numbered `to` access to a block, and asks for the block's address as that device sees it. */
  | { readonly ask: 'expose'; readonly block: number; readonly to: number }
  | { readonly ask: 'groupId' }
  | { readonly ask: 'join'; readonly membership: Membership }
  | { readonly ask: 'pool'; readonly trimToBytes?: number }
  /** `keep` names unified blocks that the host can still see. */
  | { readonly ask: 'close'; readonly keep: readonly number[] };

export interface StreamSettings {
  readonly high: boolean;
  /** A foreign stream to run on, or `NO_HANDLE`. */
  readonly handle: number;
}

/** Host memory that is registered as a block. `memory` is `GUARD_BYTES` longer than `bytes`. */
export interface Shared {
  readonly block: number;
  readonly memory: SharedArrayBuffer;
  readonly bytes: number;
  /** Whether the block starts at a page boundary inside `memory`. `locate` returns that offset. */
  readonly aligned: boolean;
}

/** Extra bytes for each shared buffer, because the driver pins whole pages and two blocks must not share one. */
export const GUARD_BYTES = 1 << 17;

/** An offset into shared memory, or else an address. */
export type Location = { readonly offset: number } | { readonly address: number };

/** A block as another device sees it: an address, in `memory` if it is a CPU device's. */
export interface Exposed {
  readonly address: number;
  readonly memory?: SharedArrayBuffer;
}

export interface Loan {
  readonly stream: number;
  readonly addresses: readonly number[];
}

/** A kernel's resource use. On the CPU device, `registers` and `localBytes` are zero. */
export interface KernelReport {
  /** For each thread. */
  readonly registers: number;
  /** For each thread: spilled registers, and local arrays that did not fit in registers. */
  readonly localBytes: number;
  /** For each block. */
  readonly sharedBytes: number;
  readonly largestBlock: number;
  /** The block size that the next two fields assume: the one that was asked about, or else the default. */
  readonly block: number;
  /** The blocks that the device holds at once, which is the limit of a launch with a grid barrier. */
  readonly residentBlocks: number;
  /** The fraction of the device's threads that those blocks fill. */
  readonly occupancy: number;
}

/** The output of one `t.print`. With `raw`, each value is the 64 bits of a double or of a widened integer. */
export interface Printed {
  readonly number: number;
  readonly node?: number;
  readonly part?: number;
  readonly print: number;
  readonly values: readonly (number | bigint)[];
  readonly raw: boolean;
  /** What a raw kernel has printed on the CPU device, in place of `print` and `values`. */
  readonly text?: string;
}

export interface PoolUsage {
  readonly usedBytes: number;
  readonly peakBytes: number;
  readonly reservedBytes: number;
}

export type Request =
  | { readonly type: 'query'; readonly id: number; readonly query: Query }
  | { readonly type: 'openStream'; readonly stream: number; readonly options: StreamSettings }
  /** Sent only when all the stream's commands have finished. The same holds for what `forget` names. */
  | { readonly type: 'closeStream'; readonly stream: number }
  | { readonly type: 'define'; readonly id: number; readonly definition: Definition | KernelSource }
  /** What the `Pending` command with this number turned out to be. */
  | { readonly type: 'complete'; readonly number: number; readonly work: Work }
  | { readonly type: 'forget'; readonly id: number }
  | ({ readonly type: 'share' } & Shared)
  /** Maps another device's memory as a block. If `place` is a string, it says why the memory is unavailable. */
  | { readonly type: 'map'; readonly block: number; readonly bytes: number; readonly place: Exposed | string }
  | { readonly type: 'resume'; readonly number: number; readonly failed: boolean }
  /** The graph at the front of this stream reads data that depends on a fault, so its loops might never end. */
  | { readonly type: 'stop'; readonly stream: number; readonly number: number }
  | { readonly type: 'collected' };

export interface FailedCheck {
  readonly site: number;
  readonly index: number;
  readonly bound: number;
  readonly row: number;
  readonly thread: Triple;
  readonly block: Triple;
}

/**
 * Why a command failed. `node` is the failing node, if the command is a graph, and `part` the failing launch of a
 * fallback. `unbacked` is one of its blocks that never got memory.
 */
export type Failure = { readonly node?: number; readonly part?: number; readonly unbacked?: number } & (
  | ({ readonly cause: 'check' } & FailedCheck)
  | { readonly cause: 'hazard'; readonly hazard: KernelHazard }
  | { readonly cause: 'memory'; readonly requestedBytes: number; readonly usedBytes: number }
  | { readonly cause: 'error' | 'host' | 'compile'; readonly message: string }
);

/** A failure is always reported before the progress that includes its command. */
export type Report =
  | { readonly type: 'reply'; readonly id: number; readonly value?: unknown; readonly error?: string }
  | { readonly type: 'failure'; readonly number: number; readonly failure: Failure }
  | {
      readonly type: 'hazards';
      readonly number: number;
      readonly node?: number;
      readonly hazards: readonly CommandHazard[];
    }
  /** The fault log dropped a record, so any unfinished kernel may have faulted. */
  | { readonly type: 'overflow' }
  | { readonly type: 'lent'; readonly number: number; readonly loan: Loan }
  | { readonly type: 'printed'; readonly lines: readonly Printed[]; readonly dropped: boolean }
  /** Sent under a watchdog: the position up to which a stream's commands have been submitted to the back end. */
  | { readonly type: 'started'; readonly stream: number; readonly position: number }
  /** A graph has reached a host callback. */
  | { readonly type: 'host'; readonly number: number; readonly node: number }
  | { readonly type: 'collect' }
  | { readonly type: 'lost'; readonly message: string };

/** Calls into the back end since the device was opened. */
export interface Counts {
  /** By the name of the command's kind. */
  readonly commands: Record<string, number>;
  /** Commands whose completion the host waited for. */
  readonly awaited: number;
  /** Kernels that were compiled, not found in the cache. */
  readonly compiles: number;
  /** Graphs that the driver had to instantiate, rather than patch or update. */
  readonly instantiations: number;
  /** Launches that went in automatic graphs. */
  readonly batched: number;
  /** The device thread's time in launching graphs. */
  readonly graphMs: number;
}
