#include <cstdio>

__constant__ int bias;
static __device__ __noinline__ int scale(int value) { return 3 * value; }

__device__ void store(int *x, int value) {
  printf("callee\n");
  *x = scale(value);
}
