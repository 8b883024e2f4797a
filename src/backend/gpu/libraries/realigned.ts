// Gives a library aligned copies, in the workspace, of those of a call's arrays that are not aligned.

import type { Work } from '../../../command/command.js';
import { padded } from '../memory/workspace.js';
import type { LibraryHost } from './library.js';

/** The room that the copies take. */
export function realignedBytes({ memory }: LibraryHost, { accesses }: Work, alignment: number): number {
  return accesses.reduce((sum, range) => sum + (memory.address(range) % alignment === 0 ? 0 : padded(range.bytes)), 0);
}

export interface Realignment {
  readonly alignment: number;
  /** The address of `realignedBytes` of workspace. */
  readonly spare: number;
  /** Where to write the result, if not to the call's last access. */
  readonly result?: number;
}

/** Calls `enqueue` with the aligned addresses of the operands and of the one result, between the copies to and from them. */
export function withRealigned(
  { driver, memory }: LibraryHost,
  stream: number,
  { accesses }: Work,
  { alignment, spare, result }: Realignment,
  enqueue: (addresses: number[]) => void,
): void {
  const last = accesses.length - 1;
  const given = accesses.map((range, i) => (i === last && result) || memory.address(range));
  let next = spare;
  const addresses = accesses.map(({ bytes }, i) => {
    if (given[i] % alignment === 0) return given[i];
    const copy = next;
    next += padded(bytes);
    if (i < last) driver.copy(copy, given[i], bytes, stream);
    return copy;
  });
  enqueue(addresses);
  if (addresses[last] !== given[last]) driver.copy(given[last], addresses[last], accesses[last].bytes, stream);
}
