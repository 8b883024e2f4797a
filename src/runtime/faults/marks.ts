// Which bytes of an allocation depend on which faults.

import type { DeviceFault } from '../../base/errors.js';
import { overlap, type Range } from '../../command/command.js';
import type { Allocation } from '../memory/memory.js';

export interface Mark extends Range<undefined> {
  readonly faults: readonly DeviceFault[];
}

export function faultsIn(range: Range<Allocation>): DeviceFault[] {
  return (range.memory.marks ?? []).filter((mark) => overlap(mark, range)).flatMap((mark) => mark.faults);
}

export function clearMarks(range: Range<Allocation>): void {
  const { memory, offset, bytes } = range;
  if (memory.marks === undefined) return;
  const end = offset + bytes;
  const rest = memory.marks
    .flatMap((mark) =>
      overlap(mark, range)
        ? [
            { ...mark, bytes: offset - mark.offset },
            { ...mark, offset: end, bytes: mark.offset + mark.bytes - end },
          ]
        : [mark],
    )
    .filter((mark) => mark.bytes > 0);
  memory.marks = rest.length > 0 ? rest : undefined;
}

/** Replaces the range's marks. */
export function setMarks(range: Range<Allocation>, faults: readonly DeviceFault[]): void {
  const { memory, offset, bytes } = range;
  if (bytes === 0 || !memory.block.tracked) return;
  clearMarks(range);
  memory.marks = [...(memory.marks ?? []), { memory: undefined, offset, bytes, faults }];
}
