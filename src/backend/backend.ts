// What a back end does for the device thread. `S` is its own record of a stream.

import type { Membership } from '../command/collective.js';
import type { Definition, GraphNode, Packet, Range, Work } from '../command/command.js';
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
  /** A failure for which the command did not run, or not to its end. */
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
  /** Takes promises of the back end's own, while which the thread's event loop has to turn. */
  track: (promise: Promise<void>) => void;

  openStream(options: StreamSettings): S;
  closeStream(stream: S): void;

  /** Does an `Allocate` command. False if there is no room; what it throws fails the block. */
  allocate(stream: S, work: Work): boolean;
  /** Makes host memory a block. */
  share(shared: Shared): void;
  locate(block: number): Location;
  /** The two halves of lending a block to the device numbered `to`. Releasing a mapped block leaves the memory to its owner. */
  expose(block: number, to: number): Exposed;
  map(block: number, bytes: number, place: Exposed): void;
  /** The bytes that the pool has from the system, after giving back what is unused past `trimToBytes`. */
  reservedBytes(trimToBytes?: number): number;
  /** Called only when all that used the block has finished. */
  release(block: number): void;

  /** Rank 0 makes an id, with which every rank then joins. That comes before any collective, and may wait for the others. */
  groupId(): Uint8Array;
  join(membership: Membership): void | Promise<void>;

  /** False if the back end has no library for this call. */
  defineCall(id: number, call: LibraryCall): boolean;
  /** Whether the device can itself run this branch or loop, whose bodies call no host. */
  decides(node: GraphNode): boolean;
  define(id: number, definition: Exclude<Definition, LibraryCall>): void;
  forget(id: number): void;
  /** A promise, which never rejects, while code that the work needs is being compiled. */
  prepare(work: Work): Promise<void> | undefined;
  /** Loads a prepared launch's code, and reports on it. Throws if it did not compile. */
  inspect(work: Work, block: number | undefined, sharedBytes: number | undefined): KernelReport;
  /** A graph's nodes as they are run, from a back end that gives some of them other variants than they were defined with. */
  nodesOf?(graph: number): readonly GraphNode[] | undefined;

  /** Starts a command that runs on the device. What it throws fails the command. */
  submit(stream: S, packet: Packet, position: number): void;
  /** Starts all these launches as one, or says false and starts none. */
  submitTogether(stream: S, packets: readonly Packet[]): boolean;
  /** Starts a launch sooner than `submit` would, on a stream with nothing unfinished, or says false and does not start it. */
  submitAlone?(stream: S, packet: Packet): boolean;
  /** Gives a function to poll. Once the stream has got here, that gives the i32 in `range`, or zero without one. */
  probe(stream: S, position: number, range: Range<number> | undefined): () => number | undefined;
  /** Ends the loops that the device decides in this launch of a graph, which is the stream's oldest unfinished command. */
  stop(stream: S, number: number): void;
  /** Notes the stream's present end, so that another can later wait for no more than this. */
  mark(stream: S, position: number): void;
  /** Holds `stream` until `source` has finished position `until`, which it has already been given. */
  wait(stream: S, position: number, source: S, until: number): void;
  /** Has `finished` reach `position` once all that is on the stream now has run. */
  signal(stream: S, position: number): void;
  finished(stream: S): number;

  /** Milliseconds between two timers that have run. */
  elapsed(from: number, to: number): number;
  /** The two halves of a `Lend` command. */
  lend(stream: S, work: Work): Loan;
  takeBack(stream: S, work: Work): void;

  /** Does a short slice of the back end's own work, and says whether there was any. `fed`: it has been given all there is. */
  advance(fed: boolean): boolean;
  /** A promise for the next time that `finished` moves, where the back end can give one. Otherwise it is polled. */
  nextSignal(): Promise<void> | undefined;
  /** Called now and then while work is slow to finish. Throws `DeviceLost` if it never will. */
  checkHealth(): void;
  /** Makes the calls that were put off because they wait for running kernels. */
  tidy(): void;
  /** Gives back what it safely can of a device that has failed. It never rejects. */
  abandon?(cause: unknown): Promise<void>;
  close(keep: readonly number[]): Promise<void>;
}
