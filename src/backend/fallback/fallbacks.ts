// The kernel that runs in place of a library call that no library takes.

import type { KernelDefinition } from '../../command/command.js';
import type { LibraryCall } from '../../command/library-calls.js';
import { tiledConvolution } from './convolution.js';
import { tiledMatmul } from './matmul.js';

export interface Fallback {
  readonly kernel: KernelDefinition;
  /** Those of its launch. */
  readonly values: readonly number[];
}

/** Undefined for a call that only a library can serve. */
export function fallbackOf(call: LibraryCall): Fallback | undefined {
  if (call.type === 'matmul') return tiledMatmul(call);
  return call.type === 'convolution' ? tiledConvolution(call) : undefined;
}
