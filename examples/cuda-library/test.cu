// The library's own test, which knows nothing of Freshet.

#include "histogram.h"
#include <cstdio>

int main() {
  constexpr int EACH = 100, LENGTH = BINS * EACH;
  float *values;
  int counts[BINS];
  cudaStream_t stream;
  if (cudaStreamCreate(&stream) || cudaMallocManaged(&values, LENGTH * sizeof(float))) return 1;
  for (int i = 0; i < LENGTH; i++) values[i] = (i % BINS + 0.5f) / BINS;
  if (histogram(values, LENGTH, counts, stream) || cudaStreamSynchronize(stream) || cudaFree(values)) return 1;
  for (int bin = 0; bin < BINS; bin++) {
    if (counts[bin] == EACH) continue;
    printf("Bin %d has %d values, not %d.\n", bin, counts[bin], EACH);
    return 1;
  }
  puts("Passed.");
}
