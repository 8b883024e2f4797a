// The launches that run in place of a library call that no library takes.

import type { Fallback } from '../../command/fallback.js';
import type { LibraryCall } from '../../command/library-calls.js';
import type { DeviceInfo } from '../../command/protocol.js';
import { tiledConvolution } from './convolution.js';
import { tiledMatmul } from './matmul.js';

/**
 * Undefined for a call that only a library can serve. The result must depend on the arguments alone, since the
 * JavaScript thread asks again to explain a fault. Kernels are defined once for each object, so memoise them.
 */
export function fallbackOf(call: LibraryCall, info: DeviceInfo): Fallback | undefined {
  if (call.type === 'matmul') return tiledMatmul(call, info);
  return call.type === 'convolution' ? tiledConvolution(call, info) : undefined;
}
