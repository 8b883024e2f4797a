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

/** HIP's name for each constant whose value it shares with CUDA, or null for one that never reaches it. */
export const SHARED_NAMES: Readonly<Record<keyof typeof CU, string | null>> = {
  ERROR_OUT_OF_MEMORY: 'hipErrorOutOfMemory',
  ERROR_NOT_READY: 'hipErrorNotReady',
  ERROR_NOT_FOUND: 'hipErrorNotFound',
  STREAM_NON_BLOCKING: 'hipStreamNonBlocking',
  EVENT_DISABLE_TIMING: 'hipEventDisableTiming',
  EVENT_BLOCKING_SYNC: 'hipEventBlockingSync',
  MEMHOSTALLOC_PORTABLE: 'hipHostMallocPortable',
  MEMHOSTALLOC_DEVICEMAP: 'hipHostMallocMapped',
  MEMHOSTREGISTER_PORTABLE: 'hipHostRegisterPortable',
  MEMHOSTREGISTER_DEVICEMAP: 'hipHostRegisterMapped',
  MEM_ALLOCATION_TYPE_PINNED: 'hipMemAllocationTypePinned',
  MEM_LOCATION_TYPE_DEVICE: 'hipMemLocationTypeDevice',
  MEM_LOCATION_TYPE_HOST: null,
  MEM_ACCESS_FLAGS_PROT_READWRITE: 'hipMemAccessFlagsProtReadWrite',
  MEM_ATTACH_GLOBAL: 'hipMemAttachGlobal',
  MEM_ADVISE_SET_READ_MOSTLY: 'hipMemAdviseSetReadMostly',
  MEM_ADVISE_UNSET_READ_MOSTLY: 'hipMemAdviseUnsetReadMostly',
  MEM_ADVISE_SET_PREFERRED_LOCATION: 'hipMemAdviseSetPreferredLocation',
  MEM_ADVISE_UNSET_PREFERRED_LOCATION: 'hipMemAdviseUnsetPreferredLocation',
  MEM_ADVISE_SET_ACCESSED_BY: 'hipMemAdviseSetAccessedBy',
  MEM_ADVISE_UNSET_ACCESSED_BY: 'hipMemAdviseUnsetAccessedBy',
  POINTER_ATTRIBUTE_RANGE_START_ADDR: null,
  POINTER_ATTRIBUTE_RANGE_SIZE: null,
  MEMPOOL_ATTR_RESERVED_MEM_CURRENT: 'hipMemPoolAttrReservedMemCurrent',
  MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES: 'hipMemPoolReuseAllowInternalDependencies',
  MEMPOOL_ATTR_RELEASE_THRESHOLD: 'hipMemPoolAttrReleaseThreshold',
  STREAM_CAPTURE_MODE_RELAXED: 'hipStreamCaptureModeRelaxed',
  STREAM_SET_CAPTURE_DEPENDENCIES: 'hipStreamSetCaptureDependencies',
  FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: 'HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK',
  FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: 'HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES',
  FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: 'HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES',
  FUNC_ATTRIBUTE_NUM_REGS: 'HIP_FUNC_ATTRIBUTE_NUM_REGS',
};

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
