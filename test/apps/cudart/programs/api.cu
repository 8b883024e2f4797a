// Correct uses of the runtime, with what they must give. Compiled against NVIDIA's headers, they check the layouts too.

#include "common.cuh"
#include <csignal>
#include <atomic>
#include <cooperative_groups.h>
#include <csignal>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

#define FAILS(call, code) EXPECT((call) == code && cudaGetLastError() == code && cudaGetLastError() == cudaSuccess)

__device__ int counter = 5;
__constant__ int table[N];
__managed__ int shared = 7;

__global__ void useSymbols(int *out) { *out = table[3] + counter++ + shared++; }
__global__ void say(int value) { printf("kernel says %d\n", value); }

__global__ void reverseAcrossBlocks(int *x, int *y) {
  x[blockIdx.x] = blockIdx.x;
  cooperative_groups::this_grid().sync();
  y[blockIdx.x] = x[gridDim.x - 1 - blockIdx.x];
}

CASE(devices) {
  cudaDeviceProp p;
  int count, value;
  OK(cudaGetDeviceCount(&count));
  OK(cudaGetDeviceProperties(&p, count - 1));
  EXPECT(count == 2 && !strcmp(p.name, "Freshet CPU device") && p.totalGlobalMem == size_t(16) << 30);
  const struct { cudaDeviceAttr attribute; size_t value; } pairs[] = {
      {cudaDevAttrWarpSize, size_t(p.warpSize)},
      {cudaDevAttrMaxGridDimZ, size_t(p.maxGridSize[2])},
      {cudaDevAttrComputeCapabilityMinor, size_t(p.minor)},
      {cudaDevAttrMultiProcessorCount, size_t(p.multiProcessorCount)},
      {cudaDevAttrCanMapHostMemory, size_t(p.canMapHostMemory)},
      {cudaDevAttrSurfaceAlignment, p.surfaceAlignment},
      {cudaDevAttrPciBusId, size_t(p.pciBusID)},
      {cudaDevAttrL2CacheSize, size_t(p.l2CacheSize)},
      {cudaDevAttrMaxThreadsPerMultiProcessor, size_t(p.maxThreadsPerMultiProcessor)},
      {cudaDevAttrManagedMemory, size_t(p.managedMemory)},
      {cudaDevAttrConcurrentManagedAccess, size_t(p.concurrentManagedAccess)},
      {cudaDevAttrCooperativeLaunch, size_t(p.cooperativeLaunch)},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
      {cudaDevAttrMaxBlocksPerMultiprocessor, size_t(p.maxBlocksPerMultiProcessor)},
      {cudaDevAttrMemoryPoolsSupported, size_t(p.memoryPoolsSupported)},
  };
  for (auto pair : pairs) EXPECT(!cudaDeviceGetAttribute(&value, pair.attribute, 1) && value > 0 && value == pair.value);
  cudaFuncAttributes f;
  OK(cudaFuncGetAttributes(&f, fill));
  EXPECT(f.maxThreadsPerBlock == 1024 && f.ptxVersion == 75 && f.maxDynamicSharedSizeBytes == 48 << 10);
}

CASE(errors) {
  int *x = deviceInts(), onHost[N];
  void *huge;
  cudaStream_t gone = newStream();
  OK(cudaStreamDestroy(gone));
  FAILS(cudaSetDevice(9), cudaErrorInvalidDevice);
  FAILS(cudaMalloc(&huge, size_t(1) << 50), cudaErrorMemoryAllocation);
  FAILS(cudaFree(x + 1), cudaErrorInvalidValue);
  FAILS(cudaFreeHost(x), cudaErrorInvalidValue);
  FAILS(cudaMemcpy(onHost, x, BYTES, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  FAILS(cudaMemcpy(onHost, x, BYTES, cudaMemcpyKind(9)), cudaErrorInvalidMemcpyDirection);
  FAILS(cudaStreamSynchronize(gone), cudaErrorInvalidResourceHandle);
  FAILS(cudaHostUnregister(onHost), cudaErrorHostMemoryNotRegistered);
  FAILS(cudaDeviceDisablePeerAccess(1), cudaErrorPeerAccessNotEnabled);
  FAILS(cudaMemcpyToSymbol(onHost, onHost, 4), cudaErrorInvalidSymbol);
  fill<<<1, 2048>>>(x, 0);
  FAILS(cudaPeekAtLastError(), cudaErrorInvalidConfiguration);
  EXPECT(!strcmp(cudaGetErrorName(cudaErrorIllegalAddress), "cudaErrorIllegalAddress"));
  EXPECT(!strcmp(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory"));
}

CASE(pitched) {
  cudaPitchedPtr cube;
  OK(cudaMalloc3D(&cube, make_cudaExtent(8, 3, 2)));
  OK(cudaMemset3D(cube, 1, make_cudaExtent(8, 3, 2)));
  char rows[2][4] = {{2, 3}, {4, 5}}, all[2][3][8];
  OK(cudaMemcpy2D((char *)cube.ptr + 4 * cube.pitch + 1, cube.pitch, rows, 4, 2, 2, cudaMemcpyHostToDevice));
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = cube;
  copy.dstPtr = make_cudaPitchedPtr(all, 8, 8, 3);
  copy.extent = make_cudaExtent(8, 3, 2);
  copy.kind = cudaMemcpyDeviceToHost;
  OK(cudaMemcpy3D(&copy));
  EXPECT(all[0][0][0] == 1 && all[1][1][1] == 2 && all[1][2][2] == 5 && all[1][2][3] == 1);
}

CASE(symbols) {
  int values[N] = {0, 0, 0, 100}, *out = deviceInts(), now;
  OK(cudaMemcpyToSymbol(table, values, BYTES));
  shared = 20;
  useSymbols<<<1, 1>>>(out);
  EXPECT(fetch(out) == 125 && shared == 21);
  OK(cudaMemcpyFromSymbol(&now, counter, sizeof now));
  EXPECT(now == 6);
}

CASE(host_memory) {
  std::vector<int> own(5000, 4);
  int *managed = managedInts(), *mapped;
  OK(cudaHostRegister(own.data(), own.size() * sizeof(int), cudaHostRegisterMapped));
  OK(cudaHostGetDevicePointer(&mapped, &own[2000], 0));
  twice<<<1, N>>>(mapped, managed);
  own[4000] = 1;
  twice<<<1, N>>>(managed, mapped + N);
  OK(cudaDeviceSynchronize());
  EXPECT(managed[1] == 8 && own[2000 + N] == 16 && own[4000] == 1);
  cudaPointerAttributes a;
  EXPECT(!cudaPointerGetAttributes(&a, managed + 1) && a.type == cudaMemoryTypeManaged && a.hostPointer == managed + 1);
  EXPECT(!cudaPointerGetAttributes(&a, &a) && a.type == cudaMemoryTypeUnregistered);
  OK(cudaHostUnregister(own.data()));
}

CASE(idle_parts_of_busy_memory) {
  signal(SIGSEGV, [](int) { _exit(9); });
  int *x = managedInts(4096);
  fill<<<1, N>>>(x, 1);
  x[N] = 2;
  FILE *zeros = fopen("/dev/zero", "r");
  EXPECT(fread(x + 1024, sizeof(int), 3000, zeros) == 3000);
  OK(cudaDeviceSynchronize());
  EXPECT(x[0] == 1 && x[N] == 2 && x[2000] == 0);
  fclose(zeros);
  signal(SIGSEGV, SIG_DFL);
}

CASE(pools) {
  cudaMemPoolProps properties = {cudaMemAllocationTypePinned};
  properties.location = {cudaMemLocationTypeDevice, 0};
  properties.maxSize = 1000;
  cudaMemPool_t pool;
  cudaStream_t stream = newStream();
  void *x, *y;
  size_t used;
  OK(cudaMemPoolCreate(&pool, &properties));
  OK(cudaMallocFromPoolAsync(&x, 800, pool, stream));
  FAILS(cudaMallocFromPoolAsync(&y, 800, pool, stream), cudaErrorMemoryAllocation);
  OK(cudaFreeAsync(x, stream));
  EXPECT(!cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &used) && used == 800);
  EXPECT(!cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used) && used == 0);
}

CASE(queries) {
  cudaStream_t stream = newStream();
  cudaEvent_t start = newEvent(), end = newEvent();
  int *x = pinnedInts();
  float ms;
  OK(cudaEventRecord(start, stream));
  fill<<<1, N, 0, stream>>>(x, 3);
  OK(cudaEventRecord(end, stream));
  while (cudaEventQuery(end) == cudaErrorNotReady) {}
  EXPECT(x[0] == 3 && !cudaStreamQuery(stream) && !cudaEventElapsedTime(&ms, start, end) && ms >= 0);
}

CASE(host_functions) {
  static std::atomic<int> seen;
  cudaStream_t stream = newStream();
  int *x = pinnedInts(), *y = pinnedInts();
  fill<<<1, N, 0, stream>>>(x, 3);
  OK(cudaLaunchHostFunc(stream, [](void *x) { ((int *)x)[0]++; }, x));
  twice<<<1, N, 0, stream>>>(x, y);
  OK(cudaStreamAddCallback(stream, [](cudaStream_t, cudaError_t, void *y) { seen = *(int *)y; }, y, 0));
  while (!seen) usleep(100);
  EXPECT(seen == 8 && y[1] == 6);
}

CASE(threads) {
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++) {
    threads.emplace_back([i] {
      OK(cudaSetDevice(i % 2));
      int *x = managedInts();
      for (int round = 0; round < 20; round++) {
        fill<<<1, N, 0, cudaStreamPerThread>>>(x, i + round);
        OK(cudaStreamSynchronize(cudaStreamPerThread));
        EXPECT(x[5] == i + round);
      }
    });
  }
  for (auto &thread : threads) thread.join();
}

CASE(cooperative) {
  int *x = deviceInts(), *y = deviceInts();
  void *args[] = {&x, &y};
  OK(cudaLaunchCooperativeKernel((void *)reverseAcrossBlocks, 8, 1, args));
  EXPECT(fetch(y) == 7);
  FAILS(cudaLaunchCooperativeKernel((void *)reverseAcrossBlocks, 1 << 20, 1, args), cudaErrorCooperativeLaunchTooLarge);
  cudaLaunchAttribute attribute = {cudaLaunchAttributeCooperative};
  attribute.val.cooperative = 1;
  cudaLaunchConfig_t config = {4, 1, 0, 0, &attribute, 1};
  OK(cudaLaunchKernelEx(&config, reverseAcrossBlocks, x, y));
  EXPECT(fetch(y) == 3);
}

CASE(built_graphs) {
  int *x = deviceInts(), *y = deviceInts(), *out = pinnedInts(), value = 4, calls = 0;
  cudaGraph_t graph, child;
  cudaGraphNode_t first[2], sum, last, allocated;
  OK(cudaGraphCreate(&graph, 0));
  void *args[] = {&x, &value}, *pair[] = {&x, &y};
  cudaKernelNodeParams filling = {(void *)fill, 1, N, 0, args}, adding = {(void *)add, 1, N, 0, pair}, back;
  cudaMemsetParams tens = {y, 0, 10, 4, N, 1};
  cudaHostNodeParams counting = {[](void *calls) { ++*(int *)calls; }, &calls};
  cudaMemAllocNodeParams scratch = {{cudaMemAllocationTypePinned}};
  scratch.poolProps.location.type = cudaMemLocationTypeDevice;
  scratch.bytesize = BYTES;
  OK(cudaGraphAddKernelNode(&first[0], graph, nullptr, 0, &filling));
  OK(cudaGraphAddMemsetNode(&first[1], graph, nullptr, 0, &tens));
  OK(cudaGraphAddKernelNode(&sum, graph, first, 2, &adding));
  OK(cudaGraphAddMemAllocNode(&allocated, graph, &sum, 1, &scratch));
  OK(cudaGraphAddMemcpyNode1D(&last, graph, &allocated, 1, scratch.dptr, y, BYTES, cudaMemcpyDefault));
  OK(cudaGraphAddMemcpyNode1D(&last, graph, &last, 1, out, scratch.dptr, BYTES, cudaMemcpyDefault));
  OK(cudaGraphAddMemFreeNode(&last, graph, &last, 1, scratch.dptr));
  OK(cudaGraphCreate(&child, 0));
  OK(cudaGraphAddHostNode(&allocated, child, nullptr, 0, &counting));
  OK(cudaGraphAddChildGraphNode(&last, graph, &last, 1, child));
  size_t count;
  EXPECT(!cudaGraphGetRootNodes(graph, nullptr, &count) && count == 2);
  EXPECT(!cudaGraphKernelNodeGetParams(first[0], &back) && back.blockDim.x == N && *(int *)back.kernelParams[1] == 4);
  cudaGraphExec_t instance;
  OK(cudaGraphInstantiate(&instance, graph));
  OK(cudaGraphLaunch(instance, newStream()));
  value = 5;
  OK(cudaGraphExecKernelNodeSetParams(instance, first[0], &filling));
  OK(cudaGraphLaunch(instance, newStream()));
  EXPECT(fetch(out) == 15 && calls == 2);
  cudaGraphExecUpdateResultInfo info;
  OK(cudaGraphExecUpdate(instance, graph, &info));
  OK(cudaGraphLaunch(instance, 0));
  EXPECT(fetch(out) == 14);
  FAILS(cudaGraphExecUpdate(instance, child, &info), cudaErrorGraphExecUpdateFailure);
  EXPECT(info.result == cudaGraphExecUpdateErrorTopologyChanged);
}

CASE(peers) {
  int *x = deviceInts();
  fill<<<1, N>>>(x, 2);
  OK(cudaSetDevice(1));
  int *y = deviceInts();
  OK(cudaMemcpyPeer(y, 1, x, 0, BYTES));
  OK(cudaDeviceEnablePeerAccess(0, 0));
  add<<<1, N>>>(x, y);
  EXPECT(fetch(y) == 4);
}

CASE(printing) {
  printf("before\n");
  say<<<1, 1>>>(42);
  OK(cudaDeviceSynchronize());
  printf("after\n");
}

CASE(blocked_signals) {
  sigset_t all, before;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  int *x = managedInts(2 * N);
  fill<<<1, N>>>(x, 1);
  x[N] = 2;
  EXPECT(fetch(x) + x[N] == 3);
  sigprocmask(SIG_SETMASK, &before, nullptr);
}

CASE(reads_while_another_thread_launches) {
  int *x = managedInts(), *y = deviceInts(), ends[2];
  EXPECT(pipe(ends) == 0);
  std::thread reader([&] { EXPECT(read(ends[0], x, sizeof *x) == sizeof *x); });
  usleep(50'000);
  fill<<<1, N>>>(y, 1);
  EXPECT(write(ends[1], &N, sizeof N) == sizeof N);
  reader.join();
  EXPECT(*x == N);
}

CASE(forking) {
  OK(cudaFree(nullptr));
  fflush(stdout);
  if (fork() == 0) _exit(cudaFree(nullptr) != cudaErrorInitializationError);
  int status;
  EXPECT(wait(&status) > 0 && status == 0);
}
