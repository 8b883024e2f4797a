// The interface of a vendor's library. A vendor lists its libraries, and each call goes to the first that plans it.

import type { Membership } from '../../../command/collective.js';
import type { Work } from '../../../command/command.js';
import type { LibraryCall } from '../../../command/library-calls.js';
import type { DeviceInfo } from '../../../command/protocol.js';
import type { Found, LibrarySpec } from '../../libraries.js';
import type { Driver } from '../driver/driver.js';
import type { Memory } from '../memory/memory.js';
import type { Workspace } from '../memory/workspace.js';

/** What a library may use of the back end. Whatever it makes must belong to `driver.resources`. */
export interface LibraryHost {
  readonly driver: Driver;
  readonly memory: Memory;
  readonly info: DeviceInfo;
}

/** One call, ready to run on any arrays. */
export interface Plan {
  /**
   * Whether the library ties the call to the graph that captures it. Such a call cannot be in a conditional body, and
   * its graph's instances cannot be updated.
   */
  readonly tiedToCapture?: boolean;
  workspaceBytes?(work: Work): number;
  /** The stream may be capturing. `workspace` is the address of `workspaceBytes`. */
  enqueue(stream: number, work: Work, workspace: number): void;
  /** Replaces `enqueue` outside a capture, for a plan whose workspace may change as it runs. */
  run?(stream: number, work: Work, workspace: Workspace): void;
  /**
   * Does, on `stream`, any set-up that is forbidden during capture. If the call will be captured into a conditional
   * body, `inner` is the capturing stream.
   */
  beforeCapture?(stream: number, work: Work, inner: number | undefined): void;
  destroy?(): void;
}

/** A library as one device uses it. */
export interface Planner<Call extends LibraryCall = LibraryCall> {
  /**
   * Gives undefined, or throws, if the library cannot take the call. One that has to compile gives a promise, for which
   * the call's commands wait. Later libraries are then not asked.
   */
  plan(call: Call): Plan | undefined | Promise<Plan | undefined>;
  /** Throws `DeviceLost` if its work will never end. */
  checkHealth?(): void;
  /** For a library of collectives: see `Backend`. */
  groupId?(): Uint8Array;
  join?(membership: Membership): void;
}

export interface Library<Call extends LibraryCall = LibraryCall, Api = unknown> {
  readonly spec: LibrarySpec;
  readonly serves: readonly Call['type'][];
  /** Rules calls out before the library is loaded, which takes time and memory. */
  accepts?(call: Call): boolean;
  /** Loads a copy that a driver of this version can run, or throws. */
  find(driverVersion: number): Found<Api & { readonly version?: string }>;
  /** Called at a device's first call of those types. */
  open(api: Api, host: LibraryHost): Planner<Call>;
}
