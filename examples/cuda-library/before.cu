// A launcher that usually gives the right answer, and has three faults.

#include "kernels.cuh"

cudaError_t histogram(const float *values, int length, int *counts, cudaStream_t stream) {
  int *bins, *totals, blocks = (length + BLOCK - 1) / BLOCK;
  TRY(cudaMalloc(&bins, length * sizeof(int)));
  TRY(cudaMalloc(&totals, BINS * sizeof(int)));
  findBins<<<blocks, BLOCK, 0, stream>>>(values, length, bins);
  // It adds into memory that nobody zeroed.
  countBins<<<blocks, BLOCK, 0, stream>>>(bins, length, totals);
  TRY(cudaGetLastError());
  // It copies on the default stream, which does not wait for a non-blocking one.
  TRY(cudaMemcpy(counts, totals, BINS * sizeof(int), cudaMemcpyDeviceToHost));
  // It frees a buffer behind a kernel that it has not waited for.
  TRY(cudaFree(bins));
  return cudaFree(totals);
}
