// The CPU device's properties.

import { cpus } from 'node:os';
import type { DeviceInfo } from '../../command/protocol.js';
import { HEAP_BYTES } from './heap.js';

/** The blocks of a launch with a grid barrier, all of whose state is kept at once. */
export const RESIDENT_BLOCKS = 64;

export function cpuInfo(index: number): DeviceInfo {
  return {
    name: index === 0 ? 'cpu' : `cpu:${index}`,
    kind: 'cpu',
    model: cpus()[0]?.model.trim() ?? 'CPU',
    memoryBytes: HEAP_BYTES,
    processors: 1,
    warpSize: 32,
    parallel: false,
    threadsPerProcessor: 1024,
    sharedBytes: 227 << 10,
  };
}
