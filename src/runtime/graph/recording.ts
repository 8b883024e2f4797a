// The recording in progress, if any. It is ambient, which is safe because recordings are synchronous.

import type { DType } from '../../base/dtype.js';
import type { Access, Kind, ScalarUse } from '../../command/command.js';
import type { DeviceArray, Storage } from '../api/array.js';
import type { Context } from '../context.js';
import type { Allocation } from '../memory/memory.js';
import type { Subject } from '../order/stream-state.js';

/** The inputs that one output depends on, as indices into a step's accesses. */
export interface Flow {
  readonly from: readonly number[];
  readonly to: number;
  /** Whether computing the output involves one of the kernel's checks. */
  readonly checked: boolean;
}

/** A command that is kept for a graph instead of being run. */
export interface Step<M = Allocation> {
  readonly kind: Kind;
  readonly subject: Exclude<Subject, { type: 'graph' | 'timer' }> | undefined;
  readonly accesses: readonly Access<M>[];
  readonly values: readonly number[];
  readonly scalars: readonly ScalarUse[];
  /** The bodies of a branch or a loop. */
  readonly bodies?: readonly (readonly Step<M>[])[];
  /** The host function of a `Hold`. It is given the step's accesses, as they are bound in that launch. */
  readonly callback?: (accesses: readonly Access<Allocation>[]) => unknown;
  /** A fused kernel that is large enough to be worth inspecting. */
  readonly heavy?: boolean;
  /** For a fused kernel: what each result depends on, so that a fault spreads no further than it would unfused. */
  readonly flows?: readonly Flow[];
}

export type Bounds = readonly [least: number, most: number];

export interface Recorder {
  /** Memory that exists only when the graph runs. */
  allocate(context: Context, bytes: number): Allocation;
  record(context: Context, step: Step): void;
  /** Has `target` start each replay with the contents of `constant`, which the graph now owns. */
  constant(constant: Storage, target: DeviceArray): void;
  /** Notes that the recording uses this memory, which may be from outside it. */
  capture(array: DeviceArray): void;
  /**
   * If a kernel's argument or launch size is one of the graph's number parameters, returns the index of its scalar.
   * Launches must keep the value within `bounds`.
   */
  scalarOf(value: unknown, dtype: DType, bounds?: Bounds): number | undefined;
}

export const recording: { current: Recorder | undefined } = { current: undefined };

/**
 * Notified of each command that the program enqueues directly, such as a launch, since autograd cannot differentiate
 * those.
 */
export const watchers: { command?: (name: string, accesses: readonly Access<Allocation>[]) => void } = {};

/** Runs `body` with this recorder, or with none. */
export function recordWith<T>(recorder: Recorder | undefined, body: () => T): T {
  const outer = recording.current;
  recording.current = recorder;
  try {
    return body();
  } finally {
    recording.current = outer;
  }
}

export function refuseInRecording(what: string, advice = 'Use it outside the function.'): void {
  if (recording.current) {
    throw new Error(
      `${what} cannot be used inside compile or gpu.graph: nothing runs while a function is recorded. ${advice}`,
    );
  }
}

export function refuseRead(): void {
  refuseInRecording('A read', 'Return the tensor from the function, and read it outside.');
}
