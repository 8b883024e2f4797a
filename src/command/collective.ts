// Library calls that span the ranks of a job, and what the JavaScript thread and the rank thread say to each other.

import type { DType } from '../base/dtype.js';
import type { DeviceKind } from './protocol.js';

export const REDUCTIONS = ['sum', 'product', 'max', 'min'] as const;
export type Reduction = (typeof REDUCTIONS)[number];

/**
 * Accesses: its one array, or its source and its target; and then the group's token. Every collective writes the token,
 * so that they run in the order of the program, which is the same on all ranks.
 */
export interface Collective {
  readonly type: 'collective';
  readonly operation: 'allReduce' | 'broadcast' | 'allGather' | 'reduceScatter' | 'send' | 'receive';
  /** u8 for those that only move bytes. */
  readonly dtype: DType;
  /** The arrays' own type, on which the ranks must agree in any case. */
  readonly elements: DType;
  readonly reduction: Reduction;
  /** The root of a broadcast, or the other end of a send or a receive. */
  readonly peer: number;
}

/** The one value of a marker that writes the token. It moves no data, but all ranks must have it at the same place. */
export enum Rendezvous {
  Agree,
  Close,
}

export interface Membership {
  readonly rank: number;
  readonly size: number;
  /** What rank 0's back end gave as the group's id. */
  readonly id: Uint8Array;
}

export interface RankData {
  readonly rank: number;
  readonly size: number;
  readonly timeoutMs: number;
  /** The kinds of card to look for, best first. */
  readonly kinds: readonly Exclude<DeviceKind, 'cpu'>[];
}

/** The rank thread's first message: the first of those kinds that this machine has, if it has any. */
export type Cards = { readonly kind: DeviceKind; readonly count: number } | undefined;

/** The rank thread answers a note of this size with those of all ranks, end to end. It answers null by ending MPI. */
export const NOTE_BYTES = 1024;
