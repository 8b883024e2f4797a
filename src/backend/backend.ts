// What a back end does for the device thread. `S` is its own record of a stream.

import type { Membership } from '../command/collective.js';
import type { Definition, GraphNode, Packet, Range, Work } from '../command/command.js';
import type { Fallback } from '../command/fallback.js';
import type { CommandHazard } from '../command/hazard.js';
import type { LibraryCall } from '../command/library-calls.js';
import type {
  DeviceInfo,
  Exposed,
  Failure,
  KernelReport,
  Loan,
  Location,
  Printed,
  Shared,
  StreamSettings,
} from '../command/protocol.js';
import type { Stopwatch } from './stopwatch.js';

/** How a back end reports what went wrong after submission. It must do so before `finished` includes the command. */
export interface FaultSink {
  failure(number: number, failure: Failure): void;
  /** Reports a failure that kept the command from running, or from running to its end. */
  abandoned(packet: Packet, failure: Failure): void;
  /** Under the checker: what the CPU device found inside a command, or in that node of its graph. */
  hazards(number: number, node: number | undefined, hazards: readonly CommandHazard[]): void;
  overflow(): void;
  printed(lines: readonly Printed[], dropped: boolean): void;
}

export interface Backend<S = unknown> {
  readonly info: DeviceInfo;
  /** Kernels that had to be compiled. */
  readonly compiles: number;
  readonly instantiations: number;
  /** Present when the device is being profiled. */
  readonly stopwatch?: Stopwatch<S>;
  /** Registers a promise of the back end's own. The thread's event loop keeps running until it settles. */
  track: (promise: Promise<void>) => void;

  openStream(options: StreamSettings): S;
  closeStream(stream: S): void;

  /** Runs an `Allocate` command. Returns false if there is no room. If it throws, the block fails with that error. */
  allocate(stream: S, work: Work): boolean;
  /** Makes host memory a block. */
  share(shared: Shared): void;
  locate(block: number): Location;
  /**
   * `expose` lends a block to the device numbered `to`, which then calls `map`. Releasing a mapped block does not free
   * the owner's memory.
   */
  expose(block: number, to: number): Exposed;
  map(block: number, bytes: number, place: Exposed): void;
  /** The bytes that the pool has from the system, after giving back what is unused past `trimToBytes`. */
  reservedBytes(trimToBytes?: number): number;
  /** Called only when all that used the block has finished. */
  release(block: number): void;

  /**
   * Rank 0 makes an id, and every rank then joins with it. Joining comes before any collective, and may wait for the
   * other ranks.
   */
  groupId(): Uint8Array;
  join(membership: Membership): void | Promise<void>;

  /** False unless a library is sure to take this call. One that is still planning it may yet do so. */
  defineCall(id: number, call: LibraryCall): boolean;
  /** Gives the call numbered `id` the launches that run if no library takes it. Their kernels have been defined. */
  defineFallback(id: number, fallback: Fallback<number>): void;
  /**
   * Whether the device can run this branch or loop itself, as a conditional node. Its bodies have no host callbacks.
   */
  decides(node: GraphNode): boolean;
  define(id: number, definition: Exclude<Definition, LibraryCall>): void;
  forget(id: number): void;
  /** Returns a promise while code that the work needs is being compiled. The promise never rejects. */
  prepare(work: Work): Promise<void> | undefined;
  /** Loads a prepared launch's code, and reports on it. Throws if it did not compile. */
  inspect(work: Work, block: number | undefined, sharedBytes: number | undefined): KernelReport;
  /**
   * Returns a graph's nodes as they are actually run, if the back end changes the kernel variants that they were
   * defined with.
   */
  nodesOf?(graph: number): readonly GraphNode[] | undefined;

  /** Starts a command that runs on the device. What it throws fails the command. */
  submit(stream: S, packet: Packet, position: number): void;
  /** The launches that a library call comes to, if it runs as its fallback. Their scratch has no address yet. */
  launchesOf?(call: Work): readonly Work[] | undefined;
  /** Starts all these launches and fallbacks as one graph, or returns false and starts none. */
  submitTogether(stream: S, packets: readonly Packet[]): boolean;
  /** Starts a launch on an idle stream with less latency than `submit`, or returns false and does not start it. */
  submitAlone?(stream: S, packet: Packet): boolean;
  /**
   * Returns a function to poll. It returns undefined until the stream has reached this point, and then the i32 in
   * `range`, or zero if there is no range.
   */
  probe(stream: S, position: number, range: Range<number> | undefined): () => number | undefined;
  /** Stops the device-side loops of this graph launch, which is the stream's oldest unfinished command. */
  stop(stream: S, number: number): void;
  /** Records an event at the stream's current end, so that another stream can later wait for exactly this position. */
  mark(stream: S, position: number): void;
  /** Makes `stream` wait until `source` has finished position `until`, which has already been submitted. */
  wait(stream: S, position: number, source: S, until: number): void;
  /** Arranges for `finished` to reach `position` once everything now on the stream has run. */
  signal(stream: S, position: number): void;
  finished(stream: S): number;

  /** Milliseconds between two timers that have run. */
  elapsed(from: number, to: number): number;
  /** `lend` starts a `Lend` command, and `takeBack` ends it. */
  lend(stream: S, work: Work): Loan;
  takeBack(stream: S, work: Work): void;

  /**
   * Does a short slice of the back end's own work, and returns whether there was any. `fed` says that no more commands
   * are ready to submit.
   */
  advance(fed: boolean): boolean;
  /**
   * Returns a promise for the next time that `finished` advances. If it returns undefined, the caller polls instead.
   */
  nextSignal(): Promise<void> | undefined;
  /** Called now and then while work is slow to finish. Throws `DeviceLost` if it never will. */
  checkHealth(): void;
  /** Makes the calls that were put off because they wait for running kernels. */
  tidy(): void;
  /** Roughly what the driver would give back at the next `tidy`, besides the bytes of host and unified blocks. */
  readonly untidyBytes?: number;
  /** Gives back what it safely can of a device that has failed. It never rejects. */
  abandon?(cause: unknown): Promise<void>;
  close(keep: readonly number[]): Promise<void>;
}
