// The CPU device's properties.

import { cpus } from 'node:os';
import type { DeviceInfo } from '../../command/protocol.js';
import { HEAP_BYTES } from './heap.js';

export function cpuInfo(index: number): DeviceInfo {
  return {
    name: index === 0 ? 'cpu' : `cpu:${index}`,
    kind: 'cpu',
    model: cpus()[0]?.model.trim() ?? 'CPU',
    memoryBytes: HEAP_BYTES,
    processors: 1,
    warpSize: 32,
  };
}
