// The same launcher, with everything in the order of the caller's stream.

#include "kernels.cuh"

cudaError_t histogram(const float *values, int length, int *counts, cudaStream_t stream) {
  int *bins, *totals, blocks = (length + BLOCK - 1) / BLOCK;
  TRY(cudaMallocAsync(&bins, length * sizeof(int), stream));
  TRY(cudaMallocAsync(&totals, BINS * sizeof(int), stream));
  TRY(cudaMemsetAsync(totals, 0, BINS * sizeof(int), stream));
  findBins<<<blocks, BLOCK, 0, stream>>>(values, length, bins);
  countBins<<<blocks, BLOCK, 0, stream>>>(bins, length, totals);
  TRY(cudaGetLastError());
  TRY(cudaMemcpyAsync(counts, totals, BINS * sizeof(int), cudaMemcpyDeviceToHost, stream));
  TRY(cudaFreeAsync(bins, stream));
  TRY(cudaFreeAsync(totals, stream));
  return cudaStreamSynchronize(stream);
}
