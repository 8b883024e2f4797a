// Faults other than the shared patterns, and programs that end badly.

#include "common.cuh"
#include <cassert>
#include <sys/wait.h>
#include <unistd.h>

__global__ void refuse(int value) { assert(value > 0); }
__global__ void allWrite(int *x) { x[0] = threadIdx.x; }
__global__ void spin(volatile int *flag) { while (!*flag) {} }
__global__ void throughPointer(int **x) { (*x)[threadIdx.x] = 1; }

namespace cub {
__global__ void scratch(int *x) { *x = 1; }
}

static void raceTwoStreams() {
  int *x = deviceInts();
  fill<<<1, N, 0, newStream()>>>(x, 1);
  fill<<<1, N, 0, newStream()>>>(x, 2);
}

CASE(two_streams_add) {
  int *x = deviceInts(), *total = deviceInts();
  cudaStream_t stream = newStream(cudaStreamDefault);
  OK(cudaMemset(x, 0, BYTES));
  OK(cudaMemset(total, 0, BYTES));
  OK(cudaDeviceSynchronize());
  add<<<1, N>>>(x, total);
  add<<<1, N, 0, stream>>>(x, total);
}

CASE(disjoint_halves) {
  int *x = deviceInts();
  fill<<<1, N / 2, 0, newStream()>>>(x, 1);
  fill<<<1, N / 2, 0, newStream()>>>(x + N / 2, 2);
}

/** All on one line, as an algorithm of Thrust's is to its caller. */
CASE(thrust_frees_its_storage) { int *x; cudaMalloc(&x, 4); cub::scratch<<<1, 1>>>(x); cudaFree(x); }

CASE(forks_before_cuda) {
  if (fork() == 0) allWrite<<<1, N>>>(deviceInts());
  else wait(nullptr);
}

CASE(threads_race) { allWrite<<<1, N>>>(deviceInts()); }
CASE(kernel_overruns) { fill<<<1, N + 1>>>(deviceInts(), 1); }
CASE(copy_overruns) { cudaMemset(deviceInts(), 0, BYTES + 1); }
CASE(host_reads_device) { printf("%d", deviceInts()[0]); }

CASE(host_reads_freed) {
  int *x = pinnedInts();
  OK(cudaFreeHost(x));
  printf("%d", x[0]);
}

CASE(host_reads_within_page) {
  int *x = managedInts(4 * N), **holder = (int **)managedInts(), sum = 0;
  *holder = x + 2 * N;
  throughPointer<<<1, N>>>(holder);
  for (int i = 0; i < 4 * N; i++) sum += x[i];
  printf("%d", sum);
}

CASE(host_reads_behind_table) {
  int *x = pinnedInts(), **table = (int **)deviceInts();
  OK(cudaMemcpy(table, &x, sizeof x, cudaMemcpyHostToDevice));
  throughPointer<<<1, N>>>(table);
  printf("%d", x[1]);
}

CASE(host_saves_early) {
  int *x = pinnedInts(4096);
  fill<<<1, N>>>(x + 2048, 1);
  EXPECT(fwrite(x, sizeof(int), 4096, fopen("/dev/null", "w")) == 4096);
}

CASE(no_peer_access) {
  int *x = deviceInts();
  OK(cudaSetDevice(1));
  fill<<<1, N>>>(x, 1);
  EXPECT(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
}

CASE(leaks) {
  deviceInts();
  exit(0);
}

CASE(launch_unchecked) { fill<<<1, 5000>>>(nullptr, 1); }

CASE(call_unchecked) {
  int *x;
  cudaMalloc(&x, size_t(1) << 50);
  puts("on we go");
}

CASE(call_checked) {
  int *x;
  if (cudaMalloc(&x, size_t(1) << 50) != cudaSuccess) puts("too much");
}

CASE(assert_unchecked) { refuse<<<1, 1>>>(0); }

CASE(assert_sticks) {
  int *x;
  refuse<<<1, 1>>>(0);
  EXPECT(cudaDeviceSynchronize() == cudaErrorAssert && cudaGetLastError() == cudaErrorAssert);
  EXPECT(cudaMalloc(&x, 4) == cudaErrorAssert && cudaGetLastError() == cudaErrorAssert);
}

CASE(unsupported_call) {
  cudaIpcMemHandle_t handle;
  cudaIpcGetMemHandle(&handle, deviceInts());
  puts("not reached");
}

CASE(crashes) {
  raceTwoStreams();
  *(volatile int *)nullptr = 1;
}

CASE(hangs_in_kernel) {
  int *flag = deviceInts();
  OK(cudaMemset(flag, 0, BYTES));
  spin<<<1, 1>>>(flag);
  raceTwoStreams();
  OK(cudaDeviceSynchronize());
}

__global__ void count(int *x) { for (;;) atomicAdd(x, 1); }

CASE(leaves_endless_kernel) {
  raceTwoStreams();
  count<<<1, 1>>>(managedInts());
  printf("%d\n", getpid());
  exit(0);
}

CASE(hangs_with_child) {
  raceTwoStreams();
  if (fork() == 0) {
    setsid();
    printf("%d %d\n", getppid(), getpid());
    fflush(stdout);
  }
  for (;;) pause();
}
