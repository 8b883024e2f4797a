// A fallback: the launches that run in place of a library call that no library takes.

import { type KernelDefinition, Kind, Launch, type Range, Trait, type Work } from './command.js';
import type { LibraryCall } from './library-calls.js';

/** A part of a fallback's scratch memory, which itself starts on a 256-byte boundary. */
export interface ScratchRange {
  readonly offset: number;
  readonly bytes: number;
}

/** `K` is a kernel, or its number once it has been defined. */
export interface FallbackLaunch<K = KernelDefinition> {
  readonly kernel: K;
  /** As a launch's, except that `Trait.Aligned` is set for each command, from where its arrays lie. */
  readonly values: readonly number[];
  /** For each of the kernel's arrays, the index of one of the command's accesses, or a part of the scratch. */
  readonly arrays: readonly (number | ScratchRange)[];
}

/** The launches run in order, and the scratch's contents are undefined before the first. */
export interface Fallback<K = KernelDefinition> {
  readonly scratchBytes: number;
  readonly launches: readonly FallbackLaunch<K>[];
}

/** A fault's record has room for the index of one launch among this many. */
export const MOST_FALLBACK_LAUNCHES = 16;

/** A library call, with its fallback if the caller supplied that. The other calls get theirs from `backend/fallback`. */
export type CallDefinition<K = KernelDefinition> = LibraryCall & { readonly fallback?: Fallback<K> };

/** Stands for no block. A range of it has an address as its offset. */
const NO_MEMORY = -1;

/** One launch of a fallback for the command `call`, whose scratch starts at `offset` in the block `memory`. */
export function bindFallback(
  { kernel, values, arrays }: FallbackLaunch<number>,
  call: Pick<Work, 'accesses'>,
  offset: number,
  memory = NO_MEMORY,
): Work {
  const accesses = arrays.map(
    (array): Range<number> =>
      typeof array === 'number' ? call.accesses[array] : { memory, offset: offset + array.offset, bytes: array.bytes },
  );
  // Every block starts on a 16-byte boundary.
  const aligned = accesses.every((range) => range.offset % 16 === 0);
  const traits = (values[Launch.Variant] & ~Trait.Aligned) | (aligned ? Trait.Aligned : 0);
  return { kind: Kind.Launch, target: kernel, accesses, values: values.with(Launch.Variant, traits) };
}
