// What a launch of a PTX kernel is given, and what it has done.

import type { Triple } from '../../kernel/abi.js';
import type { AddressSpace, PtxAllocation, SourceLine } from '../../kernel/ptx/types.js';
import type { KernelProblem } from '../kernel/finding.js';
import type { Bounds } from '../kernel/ranges.js';

export interface PtxLaunchOptions<A extends PtxAllocation> {
  readonly blocks: Triple;
  readonly block: Triple;
  readonly dynamicSharedBytes: number;
  /** Laid out as the kernel's `parameters` say. */
  readonly parameters: Uint8Array;
  readonly memory: AddressSpace<A>;
  /** All blocks are resident at once, and may wait for the grid. */
  readonly cooperative?: boolean;
  /** Shuffles the order of blocks and of warps. Without it they run in ascending order. */
  readonly seed?: number;
  /** False turns off the race check, but not the footprints or the faults. */
  readonly races?: boolean;
  /** The kernel's name in messages, if it is not the PTX's. */
  readonly name?: string;
  /** What messages call an allocation. */
  nameOf?(allocation: A): string;
  /** The offsets that nothing has written. With this, reads of them are among the problems, with thread and line. */
  unwritten?(allocation: A): Bounds;
}

export type Touch = 'reads' | 'writes' | 'updates';

/** The bytes of one allocation that a launch touched, as offsets into it. */
export interface Footprint<A extends PtxAllocation> {
  readonly allocation: A;
  /** Loaded before the launch had itself stored or updated them. */
  readonly reads: Bounds;
  /** Stored, or replaced by an atomic exchange that ignores what was there. */
  readonly writes: Bounds;
  /** Changed by an atomic read-modify-write before the launch had itself stored them. */
  readonly updates: Bounds;
  /** A line that made such an access, at or near the offset if one is given. */
  lineOf(touch: Touch, offset?: number): SourceLine | undefined;
}

export interface PtxFault<A extends PtxAllocation> {
  readonly kind:
    | 'out-of-bounds'
    | 'use-after-free'
    | 'misaligned'
    | 'invalid-free'
    | 'assert'
    | 'trap'
    | 'stack-overflow'
    | 'deadlock';
  /** Such as `writes 4 bytes at offset 400 of "x", which has 400`. For an assert, the text that CUDA prints. */
  readonly message: string;
  readonly thread: Triple;
  readonly block: Triple;
  readonly at: SourceLine;
  /** The allocation that was missed or freed, where one is known. */
  readonly allocation: A | undefined;
  /**
   * The launch ended here, as it would have on a GPU. Otherwise the access was near an allocation or to a freed one,
   * and the launch went on: a load gave 0, and a store was dropped.
   */
  readonly fatal: boolean;
}

export interface PtxOutcome<A extends PtxAllocation> {
  readonly footprints: readonly Footprint<A>[];
  /** What the race check found. `index` counts bytes, and `allocation` is undefined for shared memory. */
  readonly problems: readonly (KernelProblem & { readonly allocation: A | undefined })[];
  /** The first for each line and kind. */
  readonly faults: readonly PtxFault<A>[];
  /** The race check ran out of memory, and the rest of the launch went unchecked. */
  readonly outgrown: boolean;
}
