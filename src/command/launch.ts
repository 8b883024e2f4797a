// Reading and writing a launch's values.

import type { Triple, Variant } from '../kernel/abi.js';
import { Launch, Trait } from './command.js';

export function tripleAt(values: readonly number[], at: number): Triple {
  return [values[at], values[at + 1], values[at + 2]];
}

export function threadsPerBlock(values: readonly number[]): number {
  return values[Launch.Block] * values[Launch.Block + 1] * values[Launch.Block + 2];
}

export function blockCount(values: readonly number[]): number {
  return values[Launch.Blocks] * values[Launch.Blocks + 1] * values[Launch.Blocks + 2];
}

/** Returns the values that precede the scalars, for a one-dimensional launch of whole blocks. */
export function flatLaunch(blocks: number, block: number, traits: number): number[] {
  return [blocks, 1, 1, block, 1, 1, blocks * block, 1, 1, 0, traits];
}

export function variantOf(traits: number): Variant {
  return {
    wide: (traits & Trait.Wide) !== 0,
    distinct: (traits & Trait.Distinct) !== 0,
    aligned: (traits & Trait.Aligned) !== 0,
    overlapped: (traits & Trait.Overlapped) !== 0,
    ahead: (traits & Trait.Ahead) !== 0,
    wholeWarps: (traits & Trait.WholeWarps) !== 0,
  };
}

/** Sizes a launch whose blocks must all be resident at once. `most` is how many the device can hold. */
export function fitResident(values: readonly number[], most: number): readonly number[] {
  const open = (values[Launch.Variant] & Trait.AnyBlocks) !== 0;
  const blocks = blockCount(values);
  if (blocks > most) {
    throw new Error(
      `its ${blocks} block${blocks === 1 ? '' : 's'} must be on the device at once, and the limit for blocks of this size is ${most}. ` +
        (most > 0 ? "Launch it with { blocks: 'resident', block }" : 'Use a smaller block, or less shared memory'),
    );
  }
  return open ? values.with(Launch.Blocks, most).with(Launch.Threads, most * values[Launch.Block]) : values;
}

/** Launches of one kernel that have the same key use the same device resources. */
export function resourceKey(values: readonly number[]): string {
  return `${values[Launch.Variant]} ${tripleAt(values, Launch.Block)} ${values[Launch.SharedBytes]}`;
}
