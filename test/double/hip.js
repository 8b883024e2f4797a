// The HIP runtime's functions, by their symbols and with their own parameters, in terms of CUDA's.

import { DEVICE_PROPERTIES, KERNEL_NODE } from '../../dist/backend/hip/driver.js';
import { cudaFunctions } from './cuda.js';
import { bytesAt, demand, put32 } from './status.js';

/** Those that take the same parameters as CUDA's. */
const SAME = {
  hipRuntimeGetVersion: 'cuDriverGetVersion',
  hipInit: 'cuInit',
  hipGetDeviceCount: 'cuDeviceGetCount',
  hipDeviceGet: 'cuDeviceGet',
  hipDeviceGetName: 'cuDeviceGetName',
  hipDeviceTotalMem: 'cuDeviceTotalMem_v2',
  hipDeviceCanAccessPeer: 'cuDeviceCanAccessPeer',
  hipDevicePrimaryCtxRetain: 'cuDevicePrimaryCtxRetain',
  hipDevicePrimaryCtxRelease: 'cuDevicePrimaryCtxRelease_v2',
  hipCtxSetCurrent: 'cuCtxSetCurrent',
  hipStreamCreateWithPriority: 'cuStreamCreateWithPriority',
  hipStreamDestroy: 'cuStreamDestroy_v2',
  hipStreamQuery: 'cuStreamQuery',
  hipStreamSynchronize: 'cuStreamSynchronize',
  hipStreamWaitEvent: 'cuStreamWaitEvent',
  hipStreamWriteValue32: 'cuStreamWriteValue32_v2',
  hipEventCreateWithFlags: 'cuEventCreate',
  hipEventDestroy: 'cuEventDestroy_v2',
  hipEventRecord: 'cuEventRecord',
  hipEventSynchronize: 'cuEventSynchronize',
  hipEventElapsedTime: 'cuEventElapsedTime',
  hipMemPoolCreate: 'cuMemPoolCreate',
  hipMemPoolDestroy: 'cuMemPoolDestroy',
  hipMemPoolSetAttribute: 'cuMemPoolSetAttribute',
  hipMemPoolGetAttribute: 'cuMemPoolGetAttribute',
  hipMemPoolTrimTo: 'cuMemPoolTrimTo',
  hipMemPoolSetAccess: 'cuMemPoolSetAccess',
  hipMallocFromPoolAsync: 'cuMemAllocFromPoolAsync',
  hipFreeAsync: 'cuMemFreeAsync',
  hipMalloc: 'cuMemAlloc_v2',
  hipMallocManaged: 'cuMemAllocManaged',
  hipFree: 'cuMemFree_v2',
  hipHostMalloc: 'cuMemHostAlloc',
  hipHostFree: 'cuMemFreeHost',
  hipHostRegister: 'cuMemHostRegister_v2',
  hipHostUnregister: 'cuMemHostUnregister',
  hipHostGetDevicePointer: 'cuMemHostGetDevicePointer_v2',
  hipMemsetD8Async: 'cuMemsetD8Async',
  hipMemsetD16Async: 'cuMemsetD16Async',
  hipMemsetD32Async: 'cuMemsetD32Async',
  hipModuleLoadData: 'cuModuleLoadData',
  hipModuleUnload: 'cuModuleUnload',
  hipModuleGetFunction: 'cuModuleGetFunction',
  hipModuleLaunchKernel: 'cuLaunchKernel',
  hipModuleLaunchCooperativeKernel: 'cuLaunchCooperativeKernel',
  hipFuncGetAttribute: 'cuFuncGetAttribute',
  hipModuleOccupancyMaxActiveBlocksPerMultiprocessor: 'cuOccupancyMaxActiveBlocksPerMultiprocessor',
  hipStreamBeginCapture: 'cuStreamBeginCapture_v2',
  hipStreamEndCapture: 'cuStreamEndCapture',
  hipGraphDestroy: 'cuGraphDestroy',
  hipGraphInstantiateWithFlags: 'cuGraphInstantiateWithFlags',
  hipGraphLaunch: 'cuGraphLaunch',
  hipGraphExecDestroy: 'cuGraphExecDestroy',
  hipGraphExecKernelNodeSetParams: 'cuGraphExecKernelNodeSetParams_v2',
};

/** CUDA's number for each of HIP's attributes. */
const ATTRIBUTES = { 9: 89, 57: 39, 63: 16, 74: 97, 87: 10, 88: 115 };
const WALL_CLOCK_RATE = 10017;

export function hipFunctions(card) {
  const cuda = cudaFunctions(card, KERNEL_NODE);
  const onDevice = (device) => demand(device === 0 || device === -1, `there is no device ${device}`);
  return {
    ...Object.fromEntries(Object.entries(SAME).map(([symbol, theirs]) => [symbol, cuda[theirs]])),
    hipDeviceGetAttribute: (result, attribute, device) =>
      attribute === WALL_CLOCK_RATE
        ? put32(result, 25_000)
        : cuda.cuDeviceGetAttribute(result, ATTRIBUTES[attribute], device),
    hipGetDevicePropertiesR0600: (result, _device) =>
      bytesAt(result, DEVICE_PROPERTIES.bytes).write(`${card.profile.arch}\0`, DEVICE_PROPERTIES.gcnArchName),
    hipMemPrefetchAsync(address, bytes, device, stream) {
      onDevice(device);
      cuda.cuMemPrefetchAsync_v2(address, bytes, device, 0, stream);
    },
    hipMemAdvise(address, bytes, advice, device) {
      onDevice(device);
      cuda.cuMemAdvise_v2(address, bytes, advice, device);
    },
    hipMemGetAddressRange(start, size, address) {
      cuda.cuPointerGetAttribute(start, 11, address);
      cuda.cuPointerGetAttribute(size, 12, address);
    },
    hipMemcpyAsync: (to, from, bytes, _kind, stream) => card.copy(stream, to, from, bytes),
    hipMemset2DAsync: (address, pitch, value, length, rows, stream) =>
      card.fill(stream, Uint8Array, address, value, length, rows, pitch),
    hipStreamGetCaptureInfo_v2: (stream, status, id, graph, nodes, count) =>
      cuda.cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, 0, count),
    hipStreamUpdateCaptureDependencies: (stream, nodes, count, flags) =>
      cuda.cuStreamUpdateCaptureDependencies_v2(stream, nodes, 0, count, flags),
    hipGraphExecUpdate: (exec, graph, _node, result) => cuda.cuGraphExecUpdate_v2(exec, graph, result),
  };
}
