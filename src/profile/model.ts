// A profile as the trace, the report and the summary all read it. Times are in microseconds from its start.

import type { WorkKind } from '../command/journal.js';
import type { Detail, DeviceInfo } from '../command/protocol.js';

/** The format version of the trace, of the report's data, and of what `--json` prints. */
export const PROFILE_VERSION = 1;

/** Why a stream ran nothing. */
export const CAUSES = {
  program: 'the program had sent nothing',
  compiler: 'a kernel was compiling',
  memory: 'waiting for memory',
  callback: 'the host had the stream',
  stream: 'waiting for another stream',
  submission: 'being submitted',
  device: 'queued on the device',
} as const;
export type Cause = keyof typeof CAUSES;

/** A piece of work, with its sizes. */
export interface WorkInfo {
  readonly kind: WorkKind;
  readonly name: string;
  /** Tells apart different kernels and graphs of one name. */
  readonly definition?: number;
  /** A kernel's symbol, which is what Nsight calls it. */
  readonly entry?: string;
  readonly file?: string;
  readonly line?: number;
  readonly blocks?: readonly number[];
  readonly block?: readonly number[];
  readonly bytes?: number;
  readonly operations?: number;
  readonly precision?: string;
  /** The operations were estimated from a kernel's code. */
  readonly estimated?: boolean;
  readonly registers?: number;
  readonly spilledBytes?: number;
  readonly sharedBytes?: number;
  readonly occupancy?: number;
}

export interface Interval {
  start: number;
  end: number;
}

export interface Span extends Interval {
  readonly work: WorkInfo;
}

export interface CommandSpan extends Span {
  readonly stream: number;
  readonly position: number;
  readonly arrived: number;
  readonly submitted: number;
  /** For a graph, the spans of its nodes, if they were timed. */
  nodes?: Span[];
  /** A launch of a graph with parallel branches, whose nodes were made to run one at a time. */
  readonly serial: boolean;
}

export interface Gap extends Interval {
  readonly cause: Cause;
}

/** A stream, or several that were in use one after another. Each list is in order, and has no overlaps. */
export interface Track {
  readonly name: string;
  readonly commands: readonly CommandSpan[];
  /** The nodes of graphs, packed into as many rows as are needed for no two in a row to overlap. */
  readonly nodeRows: readonly (readonly Span[])[];
  readonly gaps: readonly Gap[];
}

export interface Wait {
  readonly from: CommandSpan;
  readonly to: CommandSpan;
}

/**
 * All the calls of one piece of work, each at its own cost, whatever ran beside it in its graph. Sizes and rates are
 * those of the call that took the median time.
 */
export interface TableRow extends Omit<WorkInfo, 'definition'> {
  readonly calls: number;
  readonly totalUs: number;
  readonly meanUs: number;
  readonly medianUs: number;
  readonly minUs: number;
  readonly maxUs: number;
  /** Its launches had too many different sizes to have a row each. */
  readonly sizesVary?: boolean;
  readonly bytesPerSecond?: number;
  readonly operationsPerSecond?: number;
}

export interface Ceilings {
  readonly bytesPerSecond: number;
  /** By precision. */
  readonly operationsPerSecond: Readonly<Record<string, number>>;
}

export interface Activity extends Interval {
  /** While any stream ran a command. */
  readonly busyUs: number;
  /** The rest of the time from the first command's arrival to the last one's end. */
  readonly idleUs: Partial<Record<Cause, number>>;
  /** Where two or more commands or nodes ran at once. */
  readonly overlaps: readonly Interval[];
  readonly overlapUs: number;
}

export interface DeviceProfile {
  /** With its rank or process, where the profile has several. */
  readonly name: string;
  readonly info: DeviceInfo;
  readonly detail: Detail;
  readonly streams: number;
  readonly spans: number;
  readonly tracks: readonly Track[];
  readonly waits: readonly Wait[];
  readonly memory: readonly { readonly time: number; readonly bytes: number }[];
  readonly peakBytes: number;
  readonly activity: Activity;
  /** By falling total time. */
  readonly rows: readonly TableRow[];
  readonly rowOf: ReadonlyMap<WorkInfo, TableRow>;
  /** The own cost of each span for which that is not its length. */
  readonly ownUs: ReadonlyMap<Span, number>;
  /** What the reader should know of the recording's limits. */
  readonly notes: string[];
  ceilings?: Ceilings;
}

export interface Profile {
  /** What was run. */
  readonly title: string;
  readonly notes: readonly string[];
  readonly devices: readonly DeviceProfile[];
}
