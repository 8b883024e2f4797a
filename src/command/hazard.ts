// What the CPU device's check finds inside a command, as it crosses to the JavaScript thread.

import type { Triple } from '../kernel/abi.js';

export type AccessMode = 'read' | 'write' | 'atomic';

/** A thread at a place in a kernel. */
export interface ThreadAccess {
  /** A place in the program's `origins`. */
  readonly origin: number;
  readonly thread: Triple;
  readonly block: Triple;
  /** Undefined at a warp's operation. */
  readonly mode?: AccessMode;
  /** It is made by `t.copy`. */
  readonly copy?: boolean;
}

export interface KernelHazard {
  readonly kind: 'data-race' | 'same-value-race' | 'unfinished-copy' | 'uninitialized-read' | 'divergent-warp';
  readonly access: ThreadAccess;
  /** The access that it races with; or a lane that misses a warp's operation, or gives it other arguments. */
  readonly other?: ThreadAccess;
  /** The smallest group that has both threads. A child's are in another `launch`. */
  readonly scope?: 'warp' | 'block' | 'grid' | 'launch';
  /** Both lanes are at a tile operation, with different arguments. */
  readonly unequal?: boolean;
  /** The element, and the place of its array among the command's accesses, unless it is in shared memory. */
  readonly index?: number;
  readonly argument?: number;
}

export type CommandHazard =
  | KernelHazard
  /** A copy to the host or a library call reads undefined memory, from `offset` bytes into one of its accesses. */
  | { readonly kind: 'unwritten-operand'; readonly argument: number; readonly offset: number }
  /** The launch outgrew the check, so the rest of it was not looked at. */
  | { readonly kind: 'too-large' };
