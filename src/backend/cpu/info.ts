// The CPU device's properties.

import { cpus } from 'node:os';
import { DeviceUnavailable, describe } from '../../base/errors.js';
import type { DeviceInfo } from '../../command/protocol.js';
import { HEAP_BYTES } from './heap.js';

/** The most blocks in a launch with a grid barrier. The state of all of them is kept at once. */
export const RESIDENT_BLOCKS = 64;

/** FRESHET_WARP_SIZE=64 runs kernels as AMD's wider cards would. The pool's threads inherit it from the device's. */
export function cpuWarpSize(): 32 | 64 {
  const given = process.env.FRESHET_WARP_SIZE || '32';
  if (given === '32' || given === '64') return given === '64' ? 64 : 32;
  throw new DeviceUnavailable(`FRESHET_WARP_SIZE is 32 or 64, not ${describe(given)}`);
}

export function cpuInfo(index: number): DeviceInfo {
  return {
    name: index === 0 ? 'cpu' : `cpu:${index}`,
    kind: 'cpu',
    index,
    peers: [],
    model: cpus()[0]?.model.trim() ?? 'CPU',
    memoryBytes: HEAP_BYTES,
    processors: 1,
    warpSize: cpuWarpSize(),
    parallel: false,
    threadsPerProcessor: 1024,
    sharedBytes: 227 << 10,
  };
}
