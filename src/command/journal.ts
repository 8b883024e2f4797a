// The journal that a profiled device writes: rows of doubles, each of which starts with its type.

import type { Program } from '../kernel/ir.js';
import type { ScalarUse } from './command.js';
import type { LibraryCall } from './library-calls.js';
import type { Detail, DeviceInfo, KernelReport } from './protocol.js';

/** Version 1 differs only in having no `SpanFlag.Serial`. */
export const JOURNAL_VERSION = 2;
export const JOURNAL_SUFFIX = '.journal';
/** The most spans that one device records. Commands, graph nodes, waits, stalls and changes in memory use all count. */
export const MOST_SPANS = 1_000_000;

/** Times are in microseconds, on the machine's monotonic clock. A row names only what earlier rows have defined. */
export enum Row {
  /** The length in bytes of a `Note`, followed by the note as V8 serialises it, padded to whole doubles. */
  Note = 1,
  /**
   * A label together with its sizes; these rows are numbered from 0. The fields are the label, the number of accesses,
   * the number of values, each access's bytes, and the values.
   */
  Work,
  /**
   * One command: its stream, position and work; when it arrived, was submitted, started and ended; and its
   * `SpanFlag`s.
   */
  Span,
  /** One node of the graph in the last span: its id, its start and its end. */
  Node,
  /** A stream and a position, followed by the stream and position that it waited for. */
  Wait,
  /** Stream, `Stall`, start and end. */
  Stall,
  /** A time, and the bytes in use from then on. */
  Memory,
  /** The time at which recording stopped, at the limit. */
  Full,
}

export enum SpanFlag {
  /** The times of some of its nodes were lost. */
  Incomplete = 1,
  /** A launch of a graph with parallel branches, whose nodes were made to run one at a time. */
  Serial = 2,
}

/** Why the command at the front of a stream's queue could not be submitted. */
export enum Stall {
  Compiler,
  Memory,
  /** It waits for a command on another stream that has not been submitted yet. */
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

/** Describes a piece of work, independently of its sizes. */
export interface Label {
  readonly kind: WorkKind;
  /** May be the user's text. */
  readonly name: string;
  readonly program?: Program;
  readonly call?: LibraryCall;
  /** A graph's nodes, including those inside branches and loops, but not the branches and loops themselves. */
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
  /** The process's rank, if it runs under mpirun. */
  readonly rank: number | undefined;
  readonly openedUs: number;
  /** The wall clock minus the monotonic clock. It aligns journals from several machines. */
  readonly epochUs: number;
  readonly mostSpans: number;
}

/** The header comes first. Labels are numbered from 0. */
export type Note =
  | ({ readonly type: 'header' } & Header)
  | ({ readonly type: 'label' } & Label)
  | { readonly type: 'resources'; readonly label: number; readonly key: string; readonly report: KernelReport };
