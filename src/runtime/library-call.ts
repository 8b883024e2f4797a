// Builds the command of a library call whose caller supplies the launches to run if no library takes it.

import { Lru } from '../base/containers/lru.js';
import { memoiseWeakly } from '../base/containers/memoise.js';
import { DTYPES } from '../base/dtype.js';
import { type KernelDefinition, Kind, Mode } from '../command/command.js';
import { type CallDefinition, MOST_FALLBACK_LAUNCHES } from '../command/fallback.js';
import type { LibraryCall } from '../command/library-calls.js';
import type { Kernel } from '../kernel/kernel.js';
import type { DeviceArray } from './api/array.js';
import { definitionOf, describeLaunch, headerOf, type LaunchShape } from './api/launch.js';
import type { Context } from './context.js';
import { watchers } from './graph/recording.js';
import { NONE, type StreamState, Use } from './order/stream-state.js';

/** The call's accesses, in its order. Any of them may be a strided view. */
export interface CallArrays {
  readonly reads: readonly DeviceArray[];
  /** The call writes every element of these. */
  readonly writes: readonly DeviceArray[];
}

/** The arguments of `stream.launch`. */
export type GivenLaunch = readonly [
  kernel: Pick<Kernel, 'header' | 'program'>,
  shape: LaunchShape,
  args: Record<string, unknown>,
];

/** Equal calls share one definition, which crosses to the device thread and is planned there once. */
const definitions = new Lru<string, CallDefinition>(1024);
let kernelCount = 0;
const numberOf = memoiseWeakly((_: KernelDefinition) => ++kernelCount);

/** Returns the index of the access to the same range as `use`, which it adds or widens. */
function include(accesses: Use[], use: Use): number {
  const { memory, offset, bytes } = use;
  const index = accesses.findIndex((one) => one.memory === memory && one.offset === offset && one.bytes === bytes);
  if (index < 0) return accesses.push(use) - 1;
  const { mode } = accesses[index];
  // What has been overwritten, or is one of the call's whole results, does not depend on its earlier contents.
  if (mode !== Mode.Overwrite) accesses[index] = new Use(memory, offset, bytes, (mode | use.mode) & Mode.Accumulate);
  return index;
}

export function callOrLaunch(
  context: Context,
  stream: StreamState,
  call: LibraryCall,
  { reads, writes }: CallArrays,
  given: readonly GivenLaunch[],
): void {
  if (given.length > MOST_FALLBACK_LAUNCHES)
    throw new RangeError(`A fallback has at most ${MOST_FALLBACK_LAUNCHES} launches, not ${given.length}.`);
  const described = given.flatMap(([kernel, shape, args]) => {
    const header = headerOf(context, kernel);
    const parts = describeLaunch(context, stream, header, shape, args);
    return parts ? [{ kernel: definitionOf(header), ...parts }] : [];
  });
  // A call's definition is fixed, so it cannot take a graph's number parameters, and libraries want aligned arrays.
  const misaligned = [...reads, ...writes].some(({ offset, dtype }) => (offset * DTYPES[dtype].bytes) % 16 !== 0);
  if ((misaligned && given.length > 0) || described.some(({ scalars }) => scalars.length > 0)) {
    for (const { kernel, accesses, values, scalars } of described)
      context.submit(stream, Kind.Launch, kernel, accesses, values, scalars);
    return;
  }
  const what = `An array of ${call.type}`;
  const accesses = [
    ...reads.map((array) => array.use(context, Mode.Read, what)),
    ...writes.map((array) => array.use(context, array.contiguous ? Mode.Overwrite : Mode.Write, what)),
  ];
  watchers.command?.(call.type, accesses);
  const launches = described.map(({ kernel, values, accesses: uses }) => ({
    kernel,
    values,
    arrays: uses.map((use) => include(accesses, use)),
  }));
  const key = JSON.stringify([call, launches.map((launch) => ({ ...launch, kernel: numberOf(launch.kernel) }))]);
  const subject = definitions.get(key) ?? definitions.set(key, { ...call, fallback: { scratchBytes: 0, launches } });
  context.submit(stream, Kind.Library, subject, accesses, NONE);
}
