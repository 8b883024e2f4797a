// The kernels, which are correct, and the same in both versions.

#pragma once
#include "histogram.h"

constexpr int BLOCK = 128;

#define TRY(call) \
  if (cudaError_t error = (call)) return error

static __global__ void findBins(const float *values, int length, int *bins) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < length) bins[i] = min(int(values[i] * BINS), BINS - 1);
}

static __global__ void countBins(const int *bins, int length, int *totals) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < length) atomicAdd(&totals[bins[i]], 1);
}
