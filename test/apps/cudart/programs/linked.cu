// With linked-part.cu, a program whose files call each other. Each has a string and a helper of the same name.

#include <cstdio>

extern __constant__ int bias;
__device__ void store(int *x, int value);
static __device__ __noinline__ int scale(int value) { return 2 * value; }

__global__ void compute(int *x) {
  printf("caller\n");
  store(x, scale(bias));
}

int main() {
  int *x, result, one = 1;
  cudaMalloc(&x, sizeof(int));
  cudaMemcpyToSymbol(bias, &one, sizeof one);
  compute<<<1, 1>>>(x);
  cudaMemcpy(&result, x, sizeof result, cudaMemcpyDeviceToHost);
  printf("%d\n", result);
  compute<<<1, 1>>>(x + 1);
  cudaDeviceSynchronize();
}
