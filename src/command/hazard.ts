// The hazards that the CPU device's race check finds inside a command, in the form that is sent to the JavaScript
// thread.

import type { Triple } from '../kernel/abi.js';

export type AccessMode = 'read' | 'write' | 'atomic';

/** One thread's access at one source location of a kernel. */
export interface ThreadAccess {
  /** An index into the program's `origins`. */
  readonly origin: number;
  readonly thread: Triple;
  readonly block: Triple;
  /** Undefined for a warp operation, which accesses no memory. */
  readonly mode?: AccessMode;
  /** Whether the access is made by `t.copy`. */
  readonly copy?: boolean;
}

export interface KernelHazard {
  readonly kind: 'data-race' | 'same-value-race' | 'unfinished-copy' | 'uninitialized-read' | 'divergent-warp';
  readonly access: ThreadAccess;
  /**
   * The access that it races with. For a warp operation, this is a lane that skips the operation or passes it different
   * arguments.
   */
  readonly other?: ThreadAccess;
  /** The smallest group that contains both threads. It is `launch` if one of them belongs to a child kernel. */
  readonly scope?: 'warp' | 'block' | 'grid' | 'launch';
  /** Both lanes are at a tile operation, with different arguments. */
  readonly unequal?: boolean;
  /**
   * `index` is the element. `argument` is its array's index among the command's accesses, and is absent for shared
   * memory.
   */
  readonly index?: number;
  readonly argument?: number;
  /** In a fallback, the index of the launch. `argument` then counts that launch's arrays. */
  readonly part?: number;
  /** For a raw kernel, whose source locations only the device thread knows. */
  readonly explained?: KernelProblem;
}

export interface ThreadSite {
  readonly kernel: string;
  /** Undefined where the kernel's file is not known. The line then counts from the start of its function. */
  readonly file?: string;
  readonly line: number;
  readonly text: string;
  readonly thread: Triple;
  readonly block: Triple;
  /** What the thread does there, in words. */
  readonly action: string;
  readonly mode: AccessMode | undefined;
}

/** A hazard as users see it. */
export interface KernelProblem {
  readonly kind: KernelHazard['kind'];
  readonly kernel: string;
  /** The element, by the kernel's name for its array. Both are null for a warp's operation. */
  readonly array: string | null;
  readonly index: number | null;
  readonly message: string;
  readonly access: ThreadSite;
  readonly earlier: ThreadSite | null;
  readonly fix: string;
}

export type CommandHazard =
  | KernelHazard
  /** A copy to the host or a library call reads undefined memory, from `offset` bytes into one of its accesses. */
  | { readonly kind: 'unwritten-operand'; readonly argument: number; readonly offset: number }
  /** The launch was too large for the race check, so the rest of it went unchecked. */
  | { readonly kind: 'too-large' };
