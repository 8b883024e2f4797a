// Collectives, which are library calls across the ranks of a job, and the messages between the JavaScript thread and
// the rank thread.

import type { DType } from '../base/dtype.js';
import type { DeviceKind } from './protocol.js';

export const REDUCTIONS = ['sum', 'product', 'max', 'min'] as const;
export type Reduction = (typeof REDUCTIONS)[number];

/**
 * A collective's accesses are its one array (or its source and its target), followed by the group's token. Every
 * collective writes the token, so collectives run in program order, which is the same on all ranks.
 */
export interface Collective {
  readonly type: 'collective';
  readonly operation: 'allReduce' | 'broadcast' | 'allGather' | 'reduceScatter' | 'send' | 'receive';
  /** The type given to the library. It is u8 for operations that only move bytes. */
  readonly dtype: DType;
  /** The arrays' own type, which must match across ranks even when only bytes are moved. */
  readonly elements: DType;
  readonly reduction: Reduction;
  /** The root of a broadcast, or the other end of a send or a receive. */
  readonly peer: number;
}

/**
 * The value of a marker command that writes the group's token. The marker moves no data, but every rank must issue it
 * at the same place among its collectives.
 */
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

/** The rank thread's first message: the first of `RankData.kinds` that this machine has, and how many such cards. */
export type Cards = { readonly kind: DeviceKind; readonly count: number } | undefined;

/**
 * The size of a message that the rank thread all-gathers: it replies with every rank's message, concatenated. If it is
 * sent null instead, it finalises MPI.
 */
export const NOTE_BYTES = 1024;
