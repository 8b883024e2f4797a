// The CUDA driver: its symbols, constants and struct layouts as data, and the one place where its results are checked.

import { DeviceLost, DeviceUnavailable, messageOf } from '../../base/errors.js';
import type { DeviceInfo } from '../../command/protocol.js';
import { findLibrary, type Handle, type LibrarySpec } from '../libraries.js';
import { type Bound, bind, out, Struct } from '../native.js';

export const DRIVER: LibrarySpec = {
  name: 'CUDA driver',
  purpose: 'runs NVIDIA GPUs',
  required: true,
  files: ['libcuda.so.1'],
  pip: [],
  install: 'sudo apt install nvidia-driver (version 550 or later; on Ubuntu, sudo ubuntu-drivers install)',
};

const OLDEST_DRIVER = 12040;
const OLDEST_ARCH = 75;

const SIGNATURES = {
  init: ['cuInit', 'u'],
  deviceCount: ['cuDeviceGetCount', 'p'],
  deviceGet: ['cuDeviceGet', 'pi'],
  deviceName: ['cuDeviceGetName', 'pii'],
  deviceMemory: ['cuDeviceTotalMem_v2', 'pi'],
  deviceAttribute: ['cuDeviceGetAttribute', 'pii'],
  contextRetain: ['cuDevicePrimaryCtxRetain', 'pi'],
  contextRelease: ['cuDevicePrimaryCtxRelease_v2', 'i'],
  contextSetCurrent: ['cuCtxSetCurrent', 'p'],
  streamCreate: ['cuStreamCreateWithPriority', 'pui'],
  streamDestroy: ['cuStreamDestroy_v2', 'p'],
  streamQuery: ['cuStreamQuery', 'p'],
  streamSynchronize: ['cuStreamSynchronize', 'p'],
  streamWait: ['cuStreamWaitEvent', 'ppu'],
  streamWrite: ['cuStreamWriteValue32_v2', 'ppuu'],
  eventCreate: ['cuEventCreate', 'pu'],
  eventDestroy: ['cuEventDestroy_v2', 'p'],
  eventRecord: ['cuEventRecord', 'pp'],
  eventSynchronize: ['cuEventSynchronize', 'p'],
  eventElapsed: ['cuEventElapsedTime', 'ppp'],
  poolCreate: ['cuMemPoolCreate', 'pp'],
  poolDestroy: ['cuMemPoolDestroy', 'p'],
  poolSet: ['cuMemPoolSetAttribute', 'pip'],
  poolGet: ['cuMemPoolGetAttribute', 'pip'],
  poolTrim: ['cuMemPoolTrimTo', 'pp'],
  allocate: ['cuMemAllocFromPoolAsync', 'pppp'],
  free: ['cuMemFreeAsync', 'pp'],
  unifiedAllocate: ['cuMemAllocManaged', 'ppu'],
  unifiedFree: ['cuMemFree_v2', 'p'],
  // A location is a struct of two ints, which is passed as one 64-bit word.
  prefetch: ['cuMemPrefetchAsync_v2', 'pppup'],
  advise: ['cuMemAdvise_v2', 'ppip'],

  pointerAttribute: ['cuPointerGetAttribute', 'pip'],
  hostAllocate: ['cuMemHostAlloc', 'ppu'],
  hostFree: ['cuMemFreeHost', 'p'],
  hostRegister: ['cuMemHostRegister_v2', 'ppu'],
  hostUnregister: ['cuMemHostUnregister', 'p'],
  hostDevicePointer: ['cuMemHostGetDevicePointer_v2', 'ppu'],
  copy: ['cuMemcpyAsync', 'pppp'],
  fill8: ['cuMemsetD8Async', 'pupp'],
  fill16: ['cuMemsetD16Async', 'pupp'],
  fill32: ['cuMemsetD32Async', 'pupp'],
  fillRows32: ['cuMemsetD2D32Async', 'ppuppp'],
  moduleLoad: ['cuModuleLoadData', 'pp'],
  moduleUnload: ['cuModuleUnload', 'p'],
  moduleFunction: ['cuModuleGetFunction', 'pps'],
  launch: ['cuLaunchKernel', 'puuuuuuuppp'],
  launchCooperative: ['cuLaunchCooperativeKernel', 'puuuuuuupp'],
  functionAttribute: ['cuFuncGetAttribute', 'pip'],
  functionSet: ['cuFuncSetAttribute', 'pii'],
  functionParameter: ['cuFuncGetParamInfo', 'pppp'],
  occupancy: ['cuOccupancyMaxActiveBlocksPerMultiprocessor', 'ppip'],
  limitGet: ['cuCtxGetLimit', 'pi'],
  limitSet: ['cuCtxSetLimit', 'ip'],
  linkCreate: ['cuLinkCreate_v2', 'uppp'],
  linkAddData: ['cuLinkAddData_v2', 'pippsupp'],
  linkAddFile: ['cuLinkAddFile_v2', 'pisupp'],
  linkComplete: ['cuLinkComplete', 'ppp'],
  linkDestroy: ['cuLinkDestroy', 'p'],
  captureBegin: ['cuStreamBeginCapture_v2', 'pi'],
  captureEnd: ['cuStreamEndCapture', 'pp'],
  captureInto: ['cuStreamBeginCaptureToGraph', 'pppppi'],
  conditionCreate: ['cuGraphConditionalHandleCreate', 'pppuu'],
  graphAddNode: ['cuGraphAddNode_v2', 'pppppp'],
  launchWith: ['cuLaunchKernelEx', 'pppp'],
  captureInfo: ['cuStreamGetCaptureInfo_v3', 'ppppppp'],
  captureFollow: ['cuStreamUpdateCaptureDependencies_v2', 'ppppu'],
  graphDestroy: ['cuGraphDestroy', 'p'],
  graphInstantiate: ['cuGraphInstantiateWithFlags', 'ppp'],
  graphLaunch: ['cuGraphLaunch', 'pp'],
  execDestroy: ['cuGraphExecDestroy', 'p'],
  execUpdate: ['cuGraphExecUpdate_v2', 'ppp'],
  execSetKernel: ['cuGraphExecKernelNodeSetParams_v2', 'ppp'],
} as const;

export const CU = {
  ERROR_OUT_OF_MEMORY: 2,
  ERROR_NOT_READY: 600,
  ERROR_NOT_FOUND: 500,
  STREAM_NON_BLOCKING: 1,
  EVENT_DISABLE_TIMING: 2,
  EVENT_BLOCKING_SYNC: 1,
  MEMHOSTALLOC_PORTABLE: 1,
  MEMHOSTALLOC_DEVICEMAP: 2,
  MEMHOSTREGISTER_PORTABLE: 1,
  MEMHOSTREGISTER_DEVICEMAP: 2,
  MEM_ALLOCATION_TYPE_PINNED: 1,
  MEM_LOCATION_TYPE_DEVICE: 1,
  MEM_LOCATION_TYPE_HOST: 2,
  MEM_ATTACH_GLOBAL: 1,
  MEM_ADVISE_SET_READ_MOSTLY: 1,
  MEM_ADVISE_UNSET_READ_MOSTLY: 2,
  MEM_ADVISE_SET_PREFERRED_LOCATION: 3,
  MEM_ADVISE_UNSET_PREFERRED_LOCATION: 4,
  MEM_ADVISE_SET_ACCESSED_BY: 5,
  MEM_ADVISE_UNSET_ACCESSED_BY: 6,
  POINTER_ATTRIBUTE_RANGE_START_ADDR: 11,
  POINTER_ATTRIBUTE_RANGE_SIZE: 12,
  MEMPOOL_ATTR_RESERVED_MEM_CURRENT: 5,
  MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES: 3,
  MEMPOOL_ATTR_RELEASE_THRESHOLD: 4,
  STREAM_CAPTURE_MODE_RELAXED: 2,
  STREAM_SET_CAPTURE_DEPENDENCIES: 1,
  GRAPH_NODE_TYPE_CONDITIONAL: 13,
  GRAPH_COND_TYPE_WHILE: 1,
  GRAPH_COND_TYPE_SWITCH: 2,
  LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: 6,
  FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: 0,
  FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: 1,
  FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: 3,
  FUNC_ATTRIBUTE_NUM_REGS: 4,
  FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: 8,
  LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT: 4,
  JIT_INPUT_CUBIN: 0,
  JIT_INPUT_LIBRARY: 4,
  DEVICE_ATTRIBUTE_WARP_SIZE: 10,
  DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: 39,
  DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: 97,
  DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: 16,
  DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: 75,
  DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: 76,
} as const;

export const POOL_PROPERTIES = { bytes: 88, allocType: 0, locationType: 8, locationId: 12 } as const;
export const KERNEL_NODE = { bytes: 72, func: 0, dimensions: 8, sharedBytes: 32, parameters: 40 } as const;
export const CONDITIONAL_NODE = {
  bytes: 256,
  nodeType: 0,
  handle: 16,
  type: 24,
  size: 28,
  bodies: 32,
  context: 40,
} as const;
export const LAUNCH_CONFIG = {
  bytes: 56,
  dimensions: 0,
  sharedBytes: 24,
  stream: 32,
  attributes: 40,
  count: 48,
} as const;
export const LAUNCH_ATTRIBUTE = { bytes: 72, id: 0, value: 8 } as const;
/** The first driver with switch nodes. */
export const CONDITIONALS_FROM = 12080;
export const UPDATE_RESULT_BYTES = 24;

/** After any of these, the context is unusable for the rest of the process. */
const FATAL = new Set([214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 911]);

export type Driver = Bound<typeof SIGNATURES> & {
  /** 13000 for CUDA 13.0. */
  readonly version: number;
  readonly path: string;
  /** Throws unless the status is success. */
  check(call: string, status: number): void;
  /** Waits for an event on a thread of the pool. It never rejects: what went wrong shows in the next call. */
  sleepOn(event: number): Promise<void>;
};

export function formatVersion(version: number): string {
  return `${Math.floor(version / 1000)}.${(version % 1000) / 10}`;
}

function bindDriver(handle: Handle): Omit<Driver, 'path'> {
  const describers = ['cuGetErrorName', 'cuGetErrorString'].map((symbol) =>
    handle.func(`int ${symbol}(int status, _Out_ const char **text)`),
  );
  const fail = (call: string, status: number): Error => {
    const [name, text] = describers.map((describe) => {
      const box = [null];
      return describe(status, box) === 0 ? box[0] : `error ${status}`;
    });
    const message = `${call} failed with ${name}: ${text}`;
    return FATAL.has(status) ? new DeviceLost(message) : new Error(message);
  };
  const version = out(bind(handle, { version: ['cuDriverGetVersion', 'p'] }, fail).version);
  if (version < OLDEST_DRIVER) {
    throw new Error(`it supports CUDA ${formatVersion(version)}, and Freshet needs ${formatVersion(OLDEST_DRIVER)}`);
  }
  const check = (call: string, status: number): void => {
    if (status !== 0) throw fail(call, status);
  };
  const synchronize = handle.func(SIGNATURES.eventSynchronize[0], 'int', ['uint64_t']);
  const sleepOn = (event: number): Promise<void> => new Promise((resolve) => synchronize.async(event, () => resolve()));
  return { ...bind(handle, SIGNATURES, fail), version, check, sleepOn };
}

export function loadDriver(): Driver {
  try {
    const { api, path } = findLibrary(DRIVER, bindDriver);
    api.init(0);
    return { ...api, path };
  } catch (error) {
    throw new DeviceUnavailable(messageOf(error));
  }
}

export function describeDevice(driver: Driver, index: number): DeviceInfo & { arch: number } {
  const count = out(driver.deviceCount);
  if (index >= count) throw new DeviceUnavailable(`there is no GPU number ${index}; the driver sees ${count}`);
  const device = out(driver.deviceGet, index);
  const attribute = (name: number): number => out(driver.deviceAttribute, name, device);
  const name = new Struct(256);
  driver.deviceName(name.address, 255, device);
  const arch =
    10 * attribute(CU.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
    attribute(CU.DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (arch < OLDEST_ARCH) {
    throw new DeviceUnavailable(`${name.text()} is sm_${arch}, and Freshet needs sm_${OLDEST_ARCH} or later`);
  }
  return {
    name: `cuda:${index}`,
    kind: 'cuda',
    model: name.text(),
    memoryBytes: out(driver.deviceMemory, device),
    processors: attribute(CU.DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
    warpSize: attribute(CU.DEVICE_ATTRIBUTE_WARP_SIZE),
    parallel: true,
    threadsPerProcessor: attribute(CU.DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
    sharedBytes: attribute(CU.DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
    arch,
  };
}
