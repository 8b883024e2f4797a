// What a back end does for the device thread. `S` is its own record of a stream.

import type { Definition, Packet, Work } from '../command/command.js';
import type { DeviceInfo, Failure } from '../command/protocol.js';

/** How a back end reports what went wrong after submission. It must do so before `finished` includes the command. */
export interface FaultSink {
  failure(number: number, failure: Failure): void;
  overflow(): void;
}

export interface Backend<S = unknown> {
  readonly info: DeviceInfo;
  /** Kernels that had to be compiled. */
  readonly compiles: number;

  openStream(): S;
  closeStream(stream: S): void;

  /** False if there is no room. */
  allocate(stream: S, block: number, bytes: number): boolean;
  /** Makes the first `bytes` of host memory a block that copies can use. */
  share(block: number, memory: SharedArrayBuffer, bytes: number): void;
  /** Called only when all that used the block has finished. */
  release(block: number): void;

  /** Whether the back end has a library for this call. */
  supports(definition: Definition): boolean;
  define(id: number, definition: Definition): void;
  forget(id: number): void;
  /** A promise, which never rejects, while code that the work needs is being compiled. */
  prepare(work: Work): Promise<void> | undefined;
  /** Loads a prepared launch's code now, so that the launch will not have to. Throws if it did not compile. */
  load(work: Work): void;

  /** Starts a copy, fill, launch, library call or graph. What it throws fails the command. */
  submit(stream: S, packet: Packet, position: number): void;
  /** Notes the stream's present end, so that another can later wait for no more than this. */
  mark(stream: S, position: number): void;
  /** Holds `stream` until `source` has finished position `until`, which it has already been given. */
  wait(stream: S, position: number, source: S, until: number): void;
  /** Has `finished` reach `position` once all that is on the stream now has run. */
  signal(stream: S, position: number): void;
  finished(stream: S): number;

  /** Does a short slice of the back end's own work, and says whether there was any. */
  advance(): boolean;
  /** Called now and then while work is slow to finish. Throws `DeviceLost` if it never will. */
  checkHealth(): void;
  /** Called when nothing is unfinished, for calls that would otherwise stall. */
  tidy(): void;
  close(): void;
}
