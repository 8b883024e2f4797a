// The HIP runtime's symbols, constants and struct layouts, as a map of names over CUDA's.

import { CU, type DriverCall } from '../gpu/driver/abi.js';
import type { LibrarySpec } from '../libraries.js';
import { type Argument, type Signature, Struct } from '../native.js';

export const RUNTIME: LibrarySpec = {
  name: 'HIP runtime',
  purpose: 'runs AMD GPUs',
  required: true,
  files: ['libamdhip64.so.7', 'libamdhip64.so.6'],
  pip: ['_rocm_sdk_core/lib'],
  needs: '/dev/kfd',
  install: "sudo apt install rocm-hip-runtime (version 6 or later, from AMD's repository)",
};

export const HIP_ONLY = {
  hipMemcpyDefault: 4,
  hipCpuDeviceId: -1,
  hipHostMallocCoherent: 0x40000000,
  hipDeviceAttributeConcurrentManagedAccess: 9,
  hipDeviceAttributeMemoryPoolsSupported: 88,
  hipDeviceAttributeMaxThreadsPerMultiProcessor: 57,
  hipDeviceAttributeMultiprocessorCount: 63,
  hipDeviceAttributeMaxSharedMemoryPerBlock: 74,
  hipDeviceAttributeWarpSize: 87,
  hipDeviceAttributeWallClockRate: 10017,
} as const;

export const KERNEL_NODE = { bytes: 64, block: 0, func: 24, blocks: 32, parameters: 48, sharedBytes: 56 } as const;
export const DEVICE_PROPERTIES = { bytes: 1472, gcnArchName: 1160 } as const;

/** Takes the results that nobody wants. */
const unwanted = new Struct(8);

/** CUDA's location is a type in the low word and a device in the high one. */
function deviceAt(location: Argument): number {
  return location === CU.MEM_LOCATION_TYPE_HOST ? HIP_ONLY.hipCpuDeviceId : Math.floor(Number(location) / 2 ** 32);
}

export const OWN_SIGNATURES = { deviceProperties: ['hipGetDevicePropertiesR0600', 'pi'] } as const;

export const SIGNATURES: Readonly<Record<DriverCall, Signature>> = {
  init: ['hipInit', 'u'],
  deviceCount: ['hipGetDeviceCount', 'p'],
  deviceGet: ['hipDeviceGet', 'pi'],
  deviceName: ['hipDeviceGetName', 'pii'],
  deviceMemory: ['hipDeviceTotalMem', 'pi'],
  deviceAttribute: ['hipDeviceGetAttribute', 'pii'],
  deviceReaches: ['hipDeviceCanAccessPeer', 'pii'],
  contextRetain: ['hipDevicePrimaryCtxRetain', 'pi'],
  contextRelease: ['hipDevicePrimaryCtxRelease', 'i'],
  contextSetCurrent: ['hipCtxSetCurrent', 'p'],
  streamCreate: ['hipStreamCreateWithPriority', 'pui'],
  streamDestroy: ['hipStreamDestroy', 'p'],
  streamQuery: ['hipStreamQuery', 'p'],
  streamSynchronize: ['hipStreamSynchronize', 'p'],
  streamWait: ['hipStreamWaitEvent', 'ppu'],
  streamWrite: ['hipStreamWriteValue32', 'ppuu'],
  eventCreate: ['hipEventCreateWithFlags', 'pu'],
  eventDestroy: ['hipEventDestroy', 'p'],
  eventRecord: ['hipEventRecord', 'pp'],
  eventSynchronize: ['hipEventSynchronize', 'p'],
  eventElapsed: ['hipEventElapsedTime', 'ppp'],
  poolCreate: ['hipMemPoolCreate', 'pp'],
  poolDestroy: ['hipMemPoolDestroy', 'p'],
  poolSet: ['hipMemPoolSetAttribute', 'pip'],
  poolGet: ['hipMemPoolGetAttribute', 'pip'],
  poolTrim: ['hipMemPoolTrimTo', 'pp'],
  poolGrant: ['hipMemPoolSetAccess', 'ppp'],
  poolAllocate: ['hipMallocFromPoolAsync', 'pppp'],
  poolFree: ['hipFreeAsync', 'pp'],
  unifiedAllocate: ['hipMallocManaged', 'ppu'],
  plainAllocate: ['hipMalloc', 'pp'],
  plainFree: ['hipFree', 'p'],
  prefetch: [
    'hipMemPrefetchAsync',
    'ppip',
    (address, bytes, location, _flags, stream) => [address, bytes, deviceAt(location), stream],
  ],
  advise: ['hipMemAdvise', 'ppii', (address, bytes, advice, location) => [address, bytes, advice, deviceAt(location)]],
  // Only an allocation's start and size are asked for, and this call gives the size as a size_t.
  pointerAttribute: [
    'hipMemGetAddressRange',
    'ppp',
    (result, attribute, address) =>
      attribute === CU.POINTER_ATTRIBUTE_RANGE_SIZE
        ? [unwanted.address, result, address]
        : [result, unwanted.address, address],
  ],
  hostAllocate: ['hipHostMalloc', 'ppu'],
  hostFree: ['hipHostFree', 'p'],
  hostRegister: ['hipHostRegister', 'ppu'],
  hostUnregister: ['hipHostUnregister', 'p'],
  hostDevicePointer: ['hipHostGetDevicePointer', 'ppu'],
  copy: ['hipMemcpyAsync', 'pppip', (to, from, bytes, stream) => [to, from, bytes, HIP_ONLY.hipMemcpyDefault, stream]],
  fill8: ['hipMemsetD8Async', 'pupp'],
  fill16: ['hipMemsetD16Async', 'pupp'],
  fill32: ['hipMemsetD32Async', 'pupp'],
  fillRows: ['hipMemset2DAsync', 'ppuppp'],
  moduleLoad: ['hipModuleLoadData', 'pp'],
  moduleUnload: ['hipModuleUnload', 'p'],
  moduleFunction: ['hipModuleGetFunction', 'pps'],
  launch: ['hipModuleLaunchKernel', 'puuuuuuuppp'],
  launchCooperative: ['hipModuleLaunchCooperativeKernel', 'puuuuuuupp'],
  functionAttribute: ['hipFuncGetAttribute', 'pip'],
  occupancy: ['hipModuleOccupancyMaxActiveBlocksPerMultiprocessor', 'ppip'],
  captureBegin: ['hipStreamBeginCapture', 'pi'],
  captureEnd: ['hipStreamEndCapture', 'pp'],
  captureInfo: [
    'hipStreamGetCaptureInfo_v2',
    'pppppp',
    (stream, status, id, graph, nodes, _edges, count) => [stream, status, id, graph, nodes, count],
  ],
  captureFollow: [
    'hipStreamUpdateCaptureDependencies',
    'pppu',
    (stream, nodes, _edges, count, flags) => [stream, nodes, count, flags],
  ],
  graphDestroy: ['hipGraphDestroy', 'p'],
  graphInstantiate: ['hipGraphInstantiateWithFlags', 'ppp'],
  graphLaunch: ['hipGraphLaunch', 'pp'],
  execDestroy: ['hipGraphExecDestroy', 'p'],
  execUpdate: ['hipGraphExecUpdate', 'pppp', (exec, graph, result) => [exec, graph, unwanted.address, result]],
  execSetKernel: ['hipGraphExecKernelNodeSetParams', 'ppp'],
};
