// The journal that a profiled device writes: rows of doubles, each of which starts with its type.

import type { Program } from '../kernel/ir.js';
import type { ScalarUse } from './command.js';
import type { LibraryCall } from './library-calls.js';
import type { Detail, DeviceInfo, KernelReport } from './protocol.js';

export const JOURNAL_VERSION = 1;
export const JOURNAL_SUFFIX = '.journal';
/** For each device. Spans of commands and of graphs' nodes count, and so do waits, stalls and changes of memory. */
export const MOST_SPANS = 1_000_000;

/** Times are in microseconds, on the machine's monotonic clock. A row names only what earlier rows have defined. */
export enum Row {
  /** The bytes of a `Note`, and then that as V8 serialises it, padded to whole doubles. */
  Note = 1,
  /** A label with sizes, numbered from 0: the label; the counts of accesses and values; each access's bytes; the values. */
  Work,
  /** Stream, position, work; when it arrived, was submitted, started and ended; 1 if the times of some nodes were lost. */
  Span,
  /** Of the last span's graph: the node's id, its start and its end. */
  Node,
  /** Stream and position; the stream and position waited for. */
  Wait,
  /** Stream, `Stall`, start and end. */
  Stall,
  /** A time, and the bytes in use from then on. */
  Memory,
  /** The time at which recording stopped, at the limit. */
  Full,
}

/** Why the command at the front of a stream's queue could not be submitted. */
export enum Stall {
  Compiler,
  Memory,
  /** It waits for a command that its own stream has not yet been able to submit. */
  Stream,
  Host,
}

export type WorkKind = 'kernel' | LibraryCall['type'] | 'graph' | 'copy' | 'fill' | 'host';

export interface JournalNode {
  readonly id: number;
  readonly label: number;
  readonly bytes: readonly number[];
  readonly values: readonly number[];
  readonly scalars: readonly ScalarUse[];
}

/** What a piece of work is, whatever its sizes. */
export interface Label {
  readonly kind: WorkKind;
  /** May be the user's text. */
  readonly name: string;
  readonly program?: Program;
  readonly call?: LibraryCall;
  /** A graph's, with those in bodies, and without the branches and loops themselves. */
  readonly nodes?: readonly JournalNode[];
  /** The graph has a branch or a loop. */
  readonly decides?: boolean;
}

export interface Header {
  readonly version: number;
  readonly info: DeviceInfo;
  readonly detail: Detail;
  readonly host: string;
  readonly pid: number;
  /** Under mpirun. */
  readonly rank: number | undefined;
  readonly openedUs: number;
  /** The wall clock less the monotonic one, by which journals from several machines are lined up. */
  readonly epochUs: number;
  readonly mostSpans: number;
}

/** The header comes first. Labels are numbered from 0. */
export type Note =
  | ({ readonly type: 'header' } & Header)
  | ({ readonly type: 'label' } & Label)
  | { readonly type: 'resources'; readonly label: number; readonly key: string; readonly report: KernelReport };
