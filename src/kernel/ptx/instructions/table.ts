// Each opcode that is supported, without its modifiers, and the function that prints it. Branches are in `routine.ts`.

import type { Writer } from '../translate/writer.js';
import { ASYNCHRONOUS } from './asynchronous.js';
import { ATOMICS } from './atomics.js';
import { BITS } from './bits.js';
import { CALLS } from './calls.js';
import { COMPARISONS } from './comparisons.js';
import { convert } from './conversions.js';
import { FLOATS } from './floats.js';
import { INTEGERS } from './integers.js';
import { MATRICES } from './matrices.js';
import { MEMORY } from './memory.js';
import { onHalves, VIDEO } from './parts.js';
import { SYNCHRONISATION } from './synchronisation.js';
import { WARPS } from './warps.js';

export type Translate = (w: Writer) => void;
export type Family = Readonly<Record<string, Translate>>;

const isFloat = (w: Writer): boolean => /\.b?f\d+(x2)?(\.|$)/.test(w.instruction.opcode);

/** Some opcodes, such as `add`, are in both families. */
const arithmetic = Object.keys(FLOATS).map((name): [string, Translate] => [
  name,
  (w) =>
    (/\.[su]16x2/.test(w.instruction.opcode)
      ? onHalves
      : (isFloat(w) || !(name in INTEGERS) ? FLOATS : INTEGERS)[name])(w),
]);

export const INSTRUCTIONS: ReadonlyMap<string, Translate> = new Map([
  ...[
    INTEGERS,
    VIDEO,
    BITS,
    COMPARISONS,
    MEMORY,
    ATOMICS,
    SYNCHRONISATION,
    ASYNCHRONOUS,
    WARPS,
    MATRICES,
    CALLS,
  ].flatMap(Object.entries),
  ...arithmetic,
  ['cvt', convert],
]);
