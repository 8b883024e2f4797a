// The kernel that runs in place of a library call that no library takes.

import type { LibraryCall } from '../../command/library-calls.js';
import { tiledConvolution } from './convolution.js';
import { type Fallback, tiledMatmul } from './matmul.js';

/** Undefined for a call that only a library can serve. */
export function fallbackOf(call: LibraryCall): Fallback | undefined {
  if (call.type === 'matmul') return tiledMatmul(call);
  return call.type === 'convolution' ? tiledConvolution(call) : undefined;
}
