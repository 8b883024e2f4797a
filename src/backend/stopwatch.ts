// How a back end times the commands that it runs, for the profiler.

/** In microseconds, on the clock of `nowUs`. */
export interface Interval {
  readonly startUs: number;
  readonly endUs: number;
}

export interface NodeTiming extends Interval {
  /** The node's `id`. One in a loop's body comes once for each round, and a branch or loop itself never does. */
  readonly node: number;
}

export interface Timing extends Interval {
  /** A graph's nodes in the order in which they ended, where they were timed. */
  readonly nodes?: readonly NodeTiming[];
  /** Some of them ran, and their times were lost. */
  readonly incomplete?: boolean;
  /** They were made to run one at a time, though the graph has parallel branches. */
  readonly serial?: boolean;
}

export interface Stopwatch<S = unknown> {
  /** Calls `submit`, and times what that puts on the stream. If it throws, nothing is timed. `graph` is the target of a graph's launch. */
  time(stream: S, submit: () => void, position: number, done: (timing: Timing) => void, graph?: number): void;
  /** Comes before work that is not timed. */
  interrupt?(stream: S): void;
  /** Calls `done` for all that was timed up to `position`, which the stream has finished. It may be called sooner. */
  collect(stream: S, position: number): void;
}

const originUs = Number(process.hrtime.bigint() / 1000n) - 1000 * performance.now();

/** The machine's monotonic clock, which all threads and processes share. */
export function nowUs(): number {
  return originUs + 1000 * performance.now();
}
