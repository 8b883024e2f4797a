// What the devices say of themselves, as `cudaDeviceProp` and as attributes.

import { roundUp } from '../../../base/numbers.js';
import { requireValid } from '../errors.js';
import { setWord } from '../host/connection.js';
import { DEVICE_BYTES } from '../memory/address-space.js';

/** Few multiprocessors, since programs size their work by them. */
export const LIMITS = {
  multiprocessors: 16,
  threadsPerBlock: 1024,
  block: [1024, 1024, 64],
  blocks: [2 ** 31 - 1, 65_535, 65_535],
  threadsPerMultiprocessor: 2048,
  blocksPerMultiprocessor: 32,
  sharedBytes: 48 * 1024,
  optInSharedBytes: 227 * 1024,
  multiprocessorSharedBytes: 228 * 1024,
} as const;

const HEAD_BYTES = 284;
const STRUCT_BYTES = { 12: 1032, 13: 1008 };

/** A field's values, and the `cudaDeviceAttr` of each. `size` is a size_t, and `old` is in version 12 alone. */
type Field = readonly [name: string, values: number | readonly number[], attribute: number, form?: 'size' | 'old'];

const zeros = (count: number): number[] => new Array(count).fill(0);

/** The fields that follow the name and the identifiers, in order. The rest of the struct is zero. */
function fieldsOf(device: number, architecture: number): Field[] {
  return [
    ['totalGlobalMem', DEVICE_BYTES, 0, 'size'],
    ['sharedMemPerBlock', LIMITS.sharedBytes, 8, 'size'],
    ['regsPerBlock', 65_536, 12],
    ['warpSize', 32, 10],
    ['memPitch', 2 ** 31 - 1, 11, 'size'],
    ['maxThreadsPerBlock', LIMITS.threadsPerBlock, 1],
    ['maxThreadsDim', LIMITS.block, 2],
    ['maxGridSize', LIMITS.blocks, 5],
    ['clockRate', 1_000_000, 13, 'old'],
    ['totalConstMem', 65_536, 9, 'size'],
    ['major and minor', [Math.floor(architecture / 10), architecture % 10], 75],
    ['textureAlignment', 512, 14, 'size'],
    ['texturePitchAlignment', 32, 51, 'size'],
    ['deviceOverlap', 1, 15, 'old'],
    ['multiProcessorCount', LIMITS.multiprocessors, 16],
    ['kernelExecTimeoutEnabled', 0, 17, 'old'],
    ['integrated', 0, 18],
    ['canMapHostMemory', 1, 19],
    ['computeMode', 0, 20, 'old'],
    ['maxTexture1DLinear', 0, 0, 'old'],
    ['the other limits of textures and surfaces', zeros(39), 0],
    ['surfaceAlignment', 512, 30, 'size'],
    ['concurrentKernels', 1, 31],
    ['ECCEnabled', 0, 32],
    ['pciBusID', device + 1, 33],
    ['pciDeviceID, pciDomainID and tccDriver', zeros(3), 0],
    ['asyncEngineCount', 2, 40],
    ['unifiedAddressing', 1, 41],
    ['memoryClockRate', 1_000_000, 36, 'old'],
    ['memoryBusWidth', 64, 37],
    ['l2CacheSize', 1 << 20, 38],
    ['persistingL2CacheMaxSize', 1 << 19, 108],
    ['maxThreadsPerMultiProcessor', LIMITS.threadsPerMultiprocessor, 39],
    ['streamPrioritiesSupported, globalL1CacheSupported and localL1CacheSupported', [1, 1, 1], 78],
    ['sharedMemPerMultiprocessor', LIMITS.multiprocessorSharedBytes, 81, 'size'],
    ['regsPerMultiprocessor', 65_536, 82],
    ['managedMemory', 1, 83],
    ['isMultiGpuBoard, multiGpuBoardGroupID and hostNativeAtomicSupported', zeros(3), 84],
    ['singleToDoublePrecisionPerfRatio', 2, 87, 'old'],
    ['pageableMemoryAccess', 0, 88],
    ['concurrentManagedAccess, computePreemptionSupported and canUseHostPointerForRegisteredMem', [1, 1, 1], 89],
    ['cooperativeLaunch', 1, 95],
    ['cooperativeMultiDeviceLaunch', 0, 96, 'old'],
    ['sharedMemPerBlockOptin', LIMITS.optInSharedBytes, 97, 'size'],
    ['pageableMemoryAccessUsesHostPageTables and directManagedMemAccessFromHost', zeros(2), 100],
    ['maxBlocksPerMultiProcessor', LIMITS.blocksPerMultiprocessor, 106],
    ['accessPolicyMaxWindowSize', 1 << 27, 109],
    ['reservedSharedMemPerBlock', 0, 111, 'size'],
    ['hostRegisterSupported', 1, 99],
    ['sparseCudaArraySupported, hostRegisterReadOnlySupported and timelineSemaphoreInteropSupported', [0, 1, 0], 112],
    ['memoryPoolsSupported', 1, 115],
  ];
}

export function propertiesOf(device: number, architecture: number, version: number): Buffer {
  const struct = Buffer.alloc(STRUCT_BYTES[version === 12 ? 12 : 13]);
  struct.write('Freshet CPU device');
  struct.write(`freshet-device-${device.toString(36)}`, 256, 16);
  let at = HEAD_BYTES;
  for (const [, values, , form] of fieldsOf(device, architecture)) {
    if (form === 'old' && version !== 12) continue;
    for (const value of [values].flat()) {
      if (form === 'size') setWord(struct, roundUp(at, 8), value);
      else struct.writeInt32LE(value, at);
      at = form === 'size' ? roundUp(at, 8) + 8 : at + 4;
    }
  }
  return struct;
}

/** What the table does not have is a feature that the devices lack. */
export function attributeOf(device: number, architecture: number, attribute: number): number {
  requireValid(attribute > 0 && attribute < 256, `${attribute} is not a cudaDeviceAttr`);
  for (const [, values, first] of fieldsOf(device, architecture)) {
    const value = first > 0 ? [values].flat()[attribute - first] : undefined;
    if (value !== undefined) return value;
  }
  return 0;
}
