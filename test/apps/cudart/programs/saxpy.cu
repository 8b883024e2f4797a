// The smallest whole program, for the ways of compiling and linking one.

#include <cstdio>

__global__ void saxpy(float a, const float *x, float *y) { y[threadIdx.x] += a * x[threadIdx.x]; }

int main() {
  float *x, y[4] = {1, 2, 3, 4};
  cudaMalloc(&x, sizeof y);
  cudaMemcpy(x, y, sizeof y, cudaMemcpyHostToDevice);
  saxpy<<<1, 4>>>(2, x, x);
  cudaMemcpyAsync(y, x, sizeof y, cudaMemcpyDeviceToHost, cudaStreamPerThread);
  cudaStreamSynchronize(cudaStreamPerThread);
  cudaFree(x);
  printf("%g\n", y[3]);
}
