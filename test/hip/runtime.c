// A stand-in for libamdhip64, for tests only: it serves the HIP calls that Freshet makes from the CUDA driver.
// Each constant and field is translated by name, so AMD's headers, not Freshet's table, say what a number means.

#include <cuda.h>
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <string.h>

#if HIP_VERSION_MAJOR < 6
#error "The shim needs the headers of HIP 6 or later."
#endif

#define QUOTE(name) #name
#define SYMBOL(name) QUOTE(name)
// cuda.h turns each name into its versioned symbol.
#define CU(name, ...)                                                             \
  ({                                                                              \
    static __typeof__(&name) call;                                                \
    if (!call) call = found(SYMBOL(name));                                        \
    call ? translated(call(__VA_ARGS__)) : hipErrorInsufficientDriver;            \
  })
#define TRY(call) do { hipError_t error = (call); if (error != hipSuccess) return error; } while (0)
#define AS(hip, cuda) case hip: known = cuda; break;
#define TRANSLATE(value, cases) ({ int known; switch (value) { cases default: return hipErrorInvalidValue; } known; })
#define FLAG(hip, cuda) (flags & (hip) ? (cuda) : 0)
#define ONLY(allowed) do { if (flags & ~(allowed)) return hipErrorInvalidValue; } while (0)
#define ADDRESS(pointer) ((CUdeviceptr)(pointer))

#define ERRORS(X)                                                                \
  X(hipSuccess, CUDA_SUCCESS)                                                    \
  X(hipErrorInvalidValue, CUDA_ERROR_INVALID_VALUE)                              \
  X(hipErrorOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY)                               \
  X(hipErrorNotInitialized, CUDA_ERROR_NOT_INITIALIZED)                          \
  X(hipErrorInsufficientDriver, CUDA_ERROR_STUB_LIBRARY)                         \
  X(hipErrorNoDevice, CUDA_ERROR_NO_DEVICE)                                      \
  X(hipErrorInvalidDevice, CUDA_ERROR_INVALID_DEVICE)                            \
  X(hipErrorInvalidImage, CUDA_ERROR_INVALID_IMAGE)                              \
  X(hipErrorInvalidContext, CUDA_ERROR_INVALID_CONTEXT)                          \
  X(hipErrorInvalidHandle, CUDA_ERROR_INVALID_HANDLE)                            \
  X(hipErrorNotFound, CUDA_ERROR_NOT_FOUND)                                      \
  X(hipErrorNotReady, CUDA_ERROR_NOT_READY)                                      \
  X(hipErrorIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS)                          \
  X(hipErrorLaunchOutOfResources, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)            \
  X(hipErrorPeerAccessAlreadyEnabled, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)    \
  X(hipErrorHostMemoryAlreadyRegistered, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) \
  X(hipErrorLaunchFailure, CUDA_ERROR_LAUNCH_FAILED)                             \
  X(hipErrorCooperativeLaunchTooLarge, CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)  \
  X(hipErrorNotSupported, CUDA_ERROR_NOT_SUPPORTED)                              \
  X(hipErrorStreamCaptureUnsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)     \
  X(hipErrorStreamCaptureInvalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)     \
  X(hipErrorGraphExecUpdateFailure, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)

static void* found(const char* symbol) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  return driver ? dlsym(driver, symbol) : NULL;
}

static hipError_t translated(CUresult result) {
#define X(hip, cuda) if (result == cuda) return hip;
  ERRORS(X)
#undef X
  // HIP has one name for the ways in which a kernel can crash.
  if (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_INVALID_PC) return hipErrorLaunchFailure;
  fprintf(stderr, "The HIP shim has no name for CUDA's error %d.\n", result);
  return hipErrorUnknown;
}

const char* hipGetErrorName(hipError_t error) {
#define X(hip, cuda) if (error == hip) return #hip;
  ERRORS(X)
#undef X
  return "hipErrorUnknown";
}

const char* hipGetErrorString(hipError_t error) { return error == hipSuccess ? "no error" : "from the CUDA driver"; }

// Devices.

hipError_t hipInit(unsigned flags) { return CU(cuInit, flags); }
hipError_t hipRuntimeGetVersion(int* version) { *version = HIP_VERSION; return hipSuccess; }
hipError_t hipGetDeviceCount(int* count) { return CU(cuDeviceGetCount, count); }
hipError_t hipDeviceGet(hipDevice_t* device, int index) { return CU(cuDeviceGet, device, index); }
hipError_t hipDeviceGetName(char* name, int room, hipDevice_t device) { return CU(cuDeviceGetName, name, room, device); }
hipError_t hipDeviceTotalMem(size_t* bytes, hipDevice_t device) { return CU(cuDeviceTotalMem, bytes, device); }
hipError_t hipDeviceCanAccessPeer(int* can, int device, int peer) { return CU(cuDeviceCanAccessPeer, can, device, peer); }
hipError_t hipDevicePrimaryCtxRetain(hipCtx_t* context, hipDevice_t device) { return CU(cuDevicePrimaryCtxRetain, (CUcontext*)context, device); }
hipError_t hipDevicePrimaryCtxRelease(hipDevice_t device) { return CU(cuDevicePrimaryCtxRelease, device); }
hipError_t hipCtxSetCurrent(hipCtx_t context) { return CU(cuCtxSetCurrent, (CUcontext)context); }

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  // The rate of the prelude's wall_clock64, in kHz.
  if (attribute == hipDeviceAttributeWallClockRate) { *value = 100000; return hipSuccess; }
  int ours = TRANSLATE(attribute,
    AS(hipDeviceAttributeMultiprocessorCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    AS(hipDeviceAttributeWarpSize, CU_DEVICE_ATTRIBUTE_WARP_SIZE)
    AS(hipDeviceAttributeMemoryPoolsSupported, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
    AS(hipDeviceAttributeConcurrentManagedAccess, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)
    AS(hipDeviceAttributeMaxThreadsPerMultiProcessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)
    AS(hipDeviceAttributeMaxSharedMemoryPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  return CU(cuDeviceGetAttribute, value, ours, device);
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  memset(properties, 0, sizeof *properties);
  TRY(CU(cuDeviceGetAttribute, &properties->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  TRY(CU(cuDeviceGetAttribute, &properties->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "sm_%d%d", properties->major, properties->minor);
  return hipSuccess;
}

// Streams and events.

hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags, int priority) {
  ONLY(hipStreamNonBlocking);
  return CU(cuStreamCreateWithPriority, (CUstream*)stream, FLAG(hipStreamNonBlocking, CU_STREAM_NON_BLOCKING), priority);
}
hipError_t hipStreamDestroy(hipStream_t stream) { return CU(cuStreamDestroy, (CUstream)stream); }
hipError_t hipStreamQuery(hipStream_t stream) { return CU(cuStreamQuery, (CUstream)stream); }
hipError_t hipStreamSynchronize(hipStream_t stream) { return CU(cuStreamSynchronize, (CUstream)stream); }
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  ONLY(0);
  return CU(cuStreamWaitEvent, (CUstream)stream, (CUevent)event, 0);
}
hipError_t hipStreamWriteValue32(hipStream_t stream, void* to, uint32_t value, unsigned flags) {
  ONLY(0);
  return CU(cuStreamWriteValue32, (CUstream)stream, ADDRESS(to), value, 0);
}
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
  ONLY(hipEventBlockingSync | hipEventDisableTiming);
  unsigned ours = FLAG(hipEventBlockingSync, CU_EVENT_BLOCKING_SYNC) | FLAG(hipEventDisableTiming, CU_EVENT_DISABLE_TIMING);
  return CU(cuEventCreate, (CUevent*)event, ours);
}
hipError_t hipEventDestroy(hipEvent_t event) { return CU(cuEventDestroy, (CUevent)event); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { return CU(cuEventRecord, (CUevent)event, (CUstream)stream); }
hipError_t hipEventSynchronize(hipEvent_t event) { return CU(cuEventSynchronize, (CUevent)event); }
hipError_t hipEventElapsedTime(float* ms, hipEvent_t from, hipEvent_t to) { return CU(cuEventElapsedTime, ms, (CUevent)from, (CUevent)to); }

// Memory.

static CUmemLocation located(int device) {
  if (device == hipCpuDeviceId) return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST};
  return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

#define POOL_ATTRIBUTES                                                                       \
  AS(hipMemPoolAttrReleaseThreshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)                       \
  AS(hipMemPoolAttrReservedMemCurrent, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)                  \
  AS(hipMemPoolReuseAllowInternalDependencies, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES)

hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* given) {
  if (given->allocType != hipMemAllocationTypePinned || given->location.type != hipMemLocationTypeDevice) return hipErrorInvalidValue;
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = located(given->location.id)};
  return CU(cuMemPoolCreate, (CUmemoryPool*)pool, &properties);
}
hipError_t hipMemPoolDestroy(hipMemPool_t pool) { return CU(cuMemPoolDestroy, (CUmemoryPool)pool); }
hipError_t hipMemPoolSetAttribute(hipMemPool_t pool, hipMemPoolAttr attribute, void* value) {
  int ours = TRANSLATE(attribute, POOL_ATTRIBUTES);
  return CU(cuMemPoolSetAttribute, (CUmemoryPool)pool, ours, value);
}
hipError_t hipMemPoolGetAttribute(hipMemPool_t pool, hipMemPoolAttr attribute, void* value) {
  int ours = TRANSLATE(attribute, POOL_ATTRIBUTES);
  return CU(cuMemPoolGetAttribute, (CUmemoryPool)pool, ours, value);
}
hipError_t hipMemPoolSetAccess(hipMemPool_t pool, const hipMemAccessDesc* list, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (list[i].location.type != hipMemLocationTypeDevice || list[i].flags != hipMemAccessFlagsProtReadWrite) return hipErrorInvalidValue;
    CUmemAccessDesc access = {located(list[i].location.id), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    TRY(CU(cuMemPoolSetAccess, (CUmemoryPool)pool, &access, 1));
  }
  return hipSuccess;
}
hipError_t hipMemPoolTrimTo(hipMemPool_t pool, size_t bytes) { return CU(cuMemPoolTrimTo, (CUmemoryPool)pool, bytes); }
hipError_t hipMallocFromPoolAsync(void** address, size_t bytes, hipMemPool_t pool, hipStream_t stream) {
  return CU(cuMemAllocFromPoolAsync, (CUdeviceptr*)address, bytes, (CUmemoryPool)pool, (CUstream)stream);
}
hipError_t hipFreeAsync(void* address, hipStream_t stream) { return CU(cuMemFreeAsync, ADDRESS(address), (CUstream)stream); }
hipError_t hipMallocManaged(void** address, size_t bytes, unsigned flags) {
  if (flags != hipMemAttachGlobal) return hipErrorInvalidValue;
  return CU(cuMemAllocManaged, (CUdeviceptr*)address, bytes, CU_MEM_ATTACH_GLOBAL);
}
hipError_t hipMalloc(void** address, size_t bytes) { return CU(cuMemAlloc, (CUdeviceptr*)address, bytes); }
hipError_t hipFree(void* address) { return CU(cuMemFree, ADDRESS(address)); }
hipError_t hipMemPrefetchAsync(const void* address, size_t bytes, int device, hipStream_t stream) {
  return CU(cuMemPrefetchAsync, ADDRESS(address), bytes, located(device), 0, (CUstream)stream);
}
hipError_t hipMemAdvise(const void* address, size_t bytes, hipMemoryAdvise advice, int device) {
  int ours = TRANSLATE(advice,
    AS(hipMemAdviseSetReadMostly, CU_MEM_ADVISE_SET_READ_MOSTLY)
    AS(hipMemAdviseUnsetReadMostly, CU_MEM_ADVISE_UNSET_READ_MOSTLY)
    AS(hipMemAdviseSetPreferredLocation, CU_MEM_ADVISE_SET_PREFERRED_LOCATION)
    AS(hipMemAdviseUnsetPreferredLocation, CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION)
    AS(hipMemAdviseSetAccessedBy, CU_MEM_ADVISE_SET_ACCESSED_BY)
    AS(hipMemAdviseUnsetAccessedBy, CU_MEM_ADVISE_UNSET_ACCESSED_BY));
  return CU(cuMemAdvise, ADDRESS(address), bytes, ours, located(device));
}
hipError_t hipMemGetAddressRange(hipDeviceptr_t* start, size_t* bytes, hipDeviceptr_t address) {
  TRY(CU(cuPointerGetAttribute, start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, ADDRESS(address)));
  return CU(cuPointerGetAttribute, bytes, CU_POINTER_ATTRIBUTE_RANGE_SIZE, ADDRESS(address));
}
hipError_t hipHostMalloc(void** address, size_t bytes, unsigned flags) {
  ONLY(hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent);
  unsigned ours = FLAG(hipHostMallocPortable, CU_MEMHOSTALLOC_PORTABLE) | FLAG(hipHostMallocMapped, CU_MEMHOSTALLOC_DEVICEMAP);
  return CU(cuMemHostAlloc, address, bytes, ours);
}
hipError_t hipHostFree(void* address) { return CU(cuMemFreeHost, address); }
hipError_t hipHostRegister(void* address, size_t bytes, unsigned flags) {
  ONLY(hipHostRegisterPortable | hipHostRegisterMapped);
  unsigned ours = FLAG(hipHostRegisterPortable, CU_MEMHOSTREGISTER_PORTABLE) | FLAG(hipHostRegisterMapped, CU_MEMHOSTREGISTER_DEVICEMAP);
  return CU(cuMemHostRegister, address, bytes, ours);
}
hipError_t hipHostUnregister(void* address) { return CU(cuMemHostUnregister, address); }
hipError_t hipHostGetDevicePointer(void** address, void* host, unsigned flags) {
  return CU(cuMemHostGetDevicePointer, (CUdeviceptr*)address, host, flags);
}
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  if (kind != hipMemcpyDefault) return hipErrorInvalidValue;
  return CU(cuMemcpyAsync, ADDRESS(to), ADDRESS(from), bytes, (CUstream)stream);
}
hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t count, hipStream_t stream) {
  return CU(cuMemsetD8Async, ADDRESS(to), value, count, (CUstream)stream);
}
hipError_t hipMemsetD16Async(hipDeviceptr_t to, unsigned short value, size_t count, hipStream_t stream) {
  return CU(cuMemsetD16Async, ADDRESS(to), value, count, (CUstream)stream);
}
hipError_t hipMemsetD32Async(hipDeviceptr_t to, int value, size_t count, hipStream_t stream) {
  return CU(cuMemsetD32Async, ADDRESS(to), value, count, (CUstream)stream);
}
hipError_t hipMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height, hipStream_t stream) {
  return CU(cuMemsetD2D8Async, ADDRESS(to), pitch, value, width, height, (CUstream)stream);
}

// Kernels.

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) { return CU(cuModuleLoadData, (CUmodule*)module, image); }
hipError_t hipModuleUnload(hipModule_t module) { return CU(cuModuleUnload, (CUmodule)module); }
hipError_t hipModuleGetFunction(hipFunction_t* result, hipModule_t module, const char* name) {
  CUfunction function;
  CUdevice device;
  int most, fixed;
  TRY(CU(cuModuleGetFunction, &function, (CUmodule)module, name));
  *result = (hipFunction_t)function;
  // On HIP a kernel may have all of the shared memory without asking.
  TRY(CU(cuCtxGetDevice, &device));
  TRY(hipDeviceGetAttribute(&most, hipDeviceAttributeMaxSharedMemoryPerBlock, device));
  TRY(CU(cuFuncGetAttribute, &fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
  return CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most - fixed);
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                                 unsigned depth, unsigned shared, hipStream_t stream, void** parameters, void** extra) {
  // AMD's cards count a grid's threads in 32 bits along each axis.
  if ((unsigned long long)x * width >> 32) return hipErrorInvalidValue;
  return CU(cuLaunchKernel, (CUfunction)function, x, y, z, width, height, depth, shared, (CUstream)stream, parameters, extra);
}
hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned width,
                                            unsigned height, unsigned depth, unsigned shared, hipStream_t stream, void** parameters) {
  return CU(cuLaunchCooperativeKernel, (CUfunction)function, x, y, z, width, height, depth, shared, (CUstream)stream, parameters);
}
hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute, hipFunction_t function) {
  int ours = TRANSLATE(attribute,
    AS(HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    AS(HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
    AS(HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)
    AS(HIP_FUNC_ATTRIBUTE_NUM_REGS, CU_FUNC_ATTRIBUTE_NUM_REGS));
  return CU(cuFuncGetAttribute, value, ours, (CUfunction)function);
}
hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, hipFunction_t function, int block, size_t shared) {
  return CU(cuOccupancyMaxActiveBlocksPerMultiprocessor, blocks, (CUfunction)function, block, shared);
}

// Graphs.

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
  int ours = TRANSLATE(mode, AS(hipStreamCaptureModeRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED));
  return CU(cuStreamBeginCapture, (CUstream)stream, ours);
}
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* graph) { return CU(cuStreamEndCapture, (CUstream)stream, (CUgraph*)graph); }
hipError_t hipStreamGetCaptureInfo_v2(hipStream_t stream, hipStreamCaptureStatus* status, unsigned long long* id, hipGraph_t* graph,
                                      const hipGraphNode_t** nodes, size_t* count) {
  CUstreamCaptureStatus ours;
  const CUgraphEdgeData* edges;
  TRY(CU(cuStreamGetCaptureInfo, (CUstream)stream, &ours, (cuuint64_t*)id, (CUgraph*)graph, (const CUgraphNode**)nodes, &edges, count));
  *status = TRANSLATE(ours,
    AS(CU_STREAM_CAPTURE_STATUS_NONE, hipStreamCaptureStatusNone)
    AS(CU_STREAM_CAPTURE_STATUS_ACTIVE, hipStreamCaptureStatusActive)
    AS(CU_STREAM_CAPTURE_STATUS_INVALIDATED, hipStreamCaptureStatusInvalidated));
  return hipSuccess;
}
hipError_t hipStreamUpdateCaptureDependencies(hipStream_t stream, hipGraphNode_t* nodes, size_t count, unsigned flags) {
  int ours = TRANSLATE(flags, AS(hipStreamSetCaptureDependencies, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  return CU(cuStreamUpdateCaptureDependencies, (CUstream)stream, (CUgraphNode*)nodes, NULL, count, ours);
}
hipError_t hipGraphDestroy(hipGraph_t graph) { return CU(cuGraphDestroy, (CUgraph)graph); }
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* exec, hipGraph_t graph, unsigned long long flags) {
  ONLY(0ull);
  return CU(cuGraphInstantiateWithFlags, (CUgraphExec*)exec, (CUgraph)graph, 0);
}
hipError_t hipGraphLaunch(hipGraphExec_t exec, hipStream_t stream) { return CU(cuGraphLaunch, (CUgraphExec)exec, (CUstream)stream); }
hipError_t hipGraphExecDestroy(hipGraphExec_t exec) { return CU(cuGraphExecDestroy, (CUgraphExec)exec); }
hipError_t hipGraphExecUpdate(hipGraphExec_t exec, hipGraph_t graph, hipGraphNode_t* culprit, hipGraphExecUpdateResult* result) {
  CUgraphExecUpdateResultInfo info = {0};
  hipError_t error = CU(cuGraphExecUpdate, (CUgraphExec)exec, (CUgraph)graph, &info);
  *culprit = (hipGraphNode_t)info.errorNode;
  *result = error == hipSuccess ? hipGraphExecUpdateSuccess : hipGraphExecUpdateError;
  return error;
}
hipError_t hipGraphExecKernelNodeSetParams(hipGraphExec_t exec, hipGraphNode_t node, const hipKernelNodeParams* given) {
  CUDA_KERNEL_NODE_PARAMS parameters = {
    .func = given->func,
    .gridDimX = given->gridDim.x, .gridDimY = given->gridDim.y, .gridDimZ = given->gridDim.z,
    .blockDimX = given->blockDim.x, .blockDimY = given->blockDim.y, .blockDimZ = given->blockDim.z,
    .sharedMemBytes = given->sharedMemBytes, .kernelParams = given->kernelParams, .extra = given->extra,
  };
  return CU(cuGraphExecKernelNodeSetParams, (CUgraphExec)exec, (CUgraphNode)node, &parameters);
}
