// What the JavaScript thread and the device thread say to each other.

import type { MessagePort } from 'node:worker_threads';
import type { Triple } from '../kernel/abi.js';
import type { Membership } from './collective.js';
import type { Definition } from './command.js';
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
  /** Whether kernels of many cooperating threads suit it, or plain loops. */
  readonly parallel: boolean;
  /** The most shared memory that a block can have. */
  readonly sharedBytes: number;
  /** An NVIDIA card's compute capability, such as 90. */
  readonly arch?: number;
  /** What a GPU's kernels are compiled for, such as sm_90 or gfx1100. */
  readonly target?: string;
  /** @internal Tiles run as plain loops on this GPU, so they gain nothing. */
  readonly emulatesTiles?: boolean;
  /** @internal Tells a card from the machine's others, whatever number a process knows it by. */
  readonly pciAddress?: string;
  /** @internal On a CPU device that was chosen because a card could not be used: the cause, and the remedy. */
  readonly whyNoGpu?: string;
}

/** What the profiler times inside a graph: each node, or only the whole. */
export const DETAILS = ['kernels', 'graphs'] as const;
export type Detail = (typeof DETAILS)[number];

/** Which launches the CPU device checks for races: all, for the checker's findings; or each kernel's first, for faults. */
export type RaceCheck = 'all' | 'first' | 'none';

export interface Settings {
  /** Undefined asks for the best device here. */
  readonly kind: DeviceKind | undefined;
  readonly index: number;
  /** The architecture of an older NVIDIA card, whose kernels a GPU is to run. */
  readonly arch: number | undefined;
  /** Finish each command before the next. */
  readonly sync: boolean;
  /** Whether matrix products may go to a library. */
  readonly blas: boolean;
  /** Whether the device may decide branches and loops itself, runs of launches may become graphs, and kernels in graphs may overlap. */
  readonly conditionals: boolean;
  readonly autoGraphs: boolean;
  readonly overlap: boolean;
  /** Whether the host keeps each block that is freed, and the back end may cut small ones from larger. */
  readonly freeLists: boolean;
  /** The deadline of each command. With one, the start and end of every command are reported. */
  readonly watchdogMs: number | undefined;
  readonly memoryLimitBytes: number | undefined;
  /** Unused memory past this much goes back to the system. */
  readonly releaseThresholdBytes: number;
  /** The seed of the CPU device's adversarial schedule, if it is to use that. */
  readonly adversary: number | undefined;
  readonly raceCheck: RaceCheck;
  /** Where the device writes its recording, if it is being profiled. */
  readonly profile: { readonly folder: string; readonly detail: Detail } | undefined;
  /** Whether each submission is a range for Nsight. */
  readonly nvtx: boolean;
}

/** Whether the CPU device takes all new memory for undefined. Otherwise it does so only for what `empty` gives. */
export function poisonsAll({ adversary, raceCheck }: Settings): boolean {
  return adversary !== undefined || raceCheck === 'all';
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
  /** Where the host finds a pinned or unified block. */
  | { readonly ask: 'locate'; readonly block: number }
  /** Where the device numbered `to`, which is then allowed there, finds a block. */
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

/** Host memory as a block. It has `GUARD_BYTES` more than `bytes`. */
export interface Shared {
  readonly block: number;
  readonly memory: SharedArrayBuffer;
  readonly bytes: number;
  /** The block may start further in, at a page boundary; `locate` tells where. */
  readonly aligned: boolean;
}

/** The driver pins whole pages of the system, and two blocks must not share one. */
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

/** On the CPU device, the first two are zero. */
export interface KernelReport {
  /** For each thread. */
  readonly registers: number;
  /** For each thread: spilled registers, and local arrays that did not fit in registers. */
  readonly localBytes: number;
  /** For each block. */
  readonly sharedBytes: number;
  readonly largestBlock: number;
  /** The block that the next two are for: the one asked about, or else the default. */
  readonly block: number;
  /** The blocks that the device holds at once, which is the limit of a launch with a grid barrier. */
  readonly residentBlocks: number;
  /** The share of the device's threads that those are. */
  readonly occupancy: number;
}

/** One `t.print`. With `raw`, each value is 64 bits: those of a double, or of a widened integer. */
export interface Printed {
  readonly number: number;
  readonly node?: number;
  readonly print: number;
  readonly values: readonly (number | bigint)[];
  readonly raw: boolean;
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
  | { readonly type: 'define'; readonly id: number; readonly definition: Definition }
  | { readonly type: 'forget'; readonly id: number }
  | ({ readonly type: 'share' } & Shared)
  /** Makes another device's memory a block. Text in its place says why there is none. */
  | { readonly type: 'map'; readonly block: number; readonly bytes: number; readonly place: Exposed | string }
  | { readonly type: 'resume'; readonly number: number; readonly failed: boolean }
  /** The graph at the front of this stream was given spoiled data, on which its loops might never end. */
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

/** Why a command failed. `node` is its place in a graph, and `unbacked` a block of its that has no memory. */
export type Failure = { readonly node?: number; readonly unbacked?: number } & (
  | ({ readonly cause: 'check' } & FailedCheck)
  | { readonly cause: 'hazard'; readonly hazard: KernelHazard }
  | { readonly cause: 'memory'; readonly requestedBytes: number; readonly usedBytes: number }
  | { readonly cause: 'error' | 'host'; readonly message: string }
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
  /** Under a watchdog: how far a stream has been given to the back end. */
  | { readonly type: 'started'; readonly stream: number; readonly position: number }
  /** A graph has got to a call of the host. */
  | { readonly type: 'host'; readonly number: number; readonly node: number }
  | { readonly type: 'collect' }
  | { readonly type: 'lost'; readonly message: string };

/** Calls into the back end since the device was opened. */
export interface Counts {
  /** By the name of the command's kind. */
  readonly commands: Record<string, number>;
  /** Commands whose end the host asked to hear of. */
  readonly awaited: number;
  /** Kernels that were compiled, not found in the cache. */
  readonly compiles: number;
  /** Graphs that the driver had to build, as against patch or update. */
  readonly instantiations: number;
  /** Launches that went in automatic graphs. */
  readonly batched: number;
  /** The device thread's time in launching graphs. */
  readonly graphMs: number;
}
