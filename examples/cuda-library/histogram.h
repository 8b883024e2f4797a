// A library of one function. before.cu and after.cu are two versions of it.

#pragma once
#include <cuda_runtime.h>

constexpr int BINS = 16;

// Counts `values`, which are on the device and from 0 to 1, into BINS `counts` on the host. It works on `stream`.
cudaError_t histogram(const float *values, int length, int *counts, cudaStream_t stream);
