// The contents of a constant table, as the printers write them.

import { DTYPES } from '../../base/dtype.js';
import type { ArrayInfo } from '../ir.js';

/** The table's bytes as a list of 32-bit words, since C has no constant that means NaN. It is never empty. */
export function wordsOf({ dtype, values }: ArrayInfo & { space: 'constant' }): string {
  const { storage, bytes } = DTYPES[dtype];
  const words = new Uint32Array(2 * Math.max(1, Math.ceil((values.length * bytes) / 8)));
  (new storage(words.buffer) as Float64Array).set(values as number[]);
  return Array.from(words, (word) => `0x${word.toString(16)}`).join(', ');
}
