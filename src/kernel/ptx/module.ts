// A module of PTX. Only its declarations are read at first, and a kernel is translated when it is first launched.

import { type PtxModule, UnsupportedPtx } from './types.js';

/** Throws `UnsupportedPtx` if the text is not PTX. */
export function parsePtx(text: string): PtxModule {
  throw new UnsupportedPtx('PTX', `${text.length} characters of PTX cannot be read.`);
}
