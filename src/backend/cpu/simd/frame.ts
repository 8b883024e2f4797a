// The scratch memory through which vector code receives its arguments and reports its first fault. Offsets are in
// words.

import { LIMITS } from '../../../kernel/limits.js';

export const NO_FAULT = -1;

const ARRAYS = 16;
const VALUES = ARRAYS + 2 * LIMITS.parameters;

export const FRAME = {
  /** The faulting thread's place in the launch. */
  thread: 0,
  site: 1,
  lane: 2,
  /** A bit for each of the details that is a u32. */
  unsigned: 3,
  /** Three vectors: the index, the bound and the row. */
  details: 4,
  /** The address and the bytes of each. */
  arrays: ARRAYS,
  /** The launch command's. */
  values: VALUES,
  constants: 4 * Math.ceil((VALUES + 16 + 2 * LIMITS.parameters) / 4),
} as const;
