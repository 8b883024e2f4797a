// What the checker keeps about ops, steps, buffers and events once their names are resolved.

import type { Memory, Op } from '../trace/trace.js';
import type { Graph } from './graph.js';
import type { Chain, History } from './history.js';
import type { Stream } from './streams.js';
import type { Moment } from './timeline.js';

/** The part of an op that a finding shows. */
export interface Source {
  readonly index: number;
  readonly type: Op['op'];
  readonly name: string | undefined;
  readonly at: string | undefined;
  readonly stream: Stream | undefined;
}

export interface Allocation {
  readonly name: string;
  readonly bytes: number;
  readonly memory: Memory;
  readonly device: number;
  readonly source: Source;
  /** The latest step that allocated it, and the one that has freed it since. */
  made: Access | undefined;
  freed: Access | undefined;
  /** Absent until the first access, and after a free. */
  history: History | undefined;
}

export type Mode = 'read' | 'write' | 'accumulate' | 'alloc' | 'free';

/** What an op does to one range. */
export interface Use {
  readonly buffer: Allocation;
  readonly mode: Mode;
  readonly start: number;
  readonly end: number;
}

/** An op's place in a graph. */
export interface Stored {
  readonly source: Source;
  readonly uses: readonly Use[];
  readonly position: Moment;
}

/** A replayed step has the source, stream and tick of its launch, since later work sees all of a replay or none. */
export interface Step {
  readonly source: Source;
  readonly tick: number;
  readonly chain: Chain;
  readonly replayed: Stored | undefined;
}

/** A use, made by a step. */
export interface Access {
  readonly step: Step;
  readonly mode: Mode;
  readonly start: number;
  readonly end: number;
  /** Rises from 1 in the order that accesses are noted. */
  readonly serial: number;
}

/** An event's latest record. If it is stored, `moment` is its position in `graph`. */
export interface Recording {
  readonly graph: Graph | undefined;
  moment: Moment | undefined;
}

/** A finding about a buffer, before it is put into words. */
export interface MemoryHazard {
  readonly kind: MemoryKind;
  readonly buffer: Allocation;
  readonly source: Source;
  readonly access: Access;
  readonly earlier: Access | undefined;
  readonly firstUnwritten: number | undefined;
}

export interface CaptureHazard {
  readonly kind: 'sync-in-capture' | 'unjoined-capture';
  readonly buffer: null;
  readonly source: Source;
  /** The op that began the capture, or the one left unjoined. */
  readonly earlier: Source;
  readonly message: string;
  readonly fix: string;
}

export type Hazard = MemoryHazard | CaptureHazard;

/** Where several apply to one op and buffer, the first is reported. */
export const MEMORY_KINDS = [
  'double-free',
  'use-after-free',
  'use-before-alloc',
  'read-after-write',
  'write-after-write',
  'write-after-read',
  'uninitialized-read',
  'implicit-sync',
] as const;

export type MemoryKind = (typeof MEMORY_KINDS)[number];
