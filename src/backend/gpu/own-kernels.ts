// The back end's own kernels, in C that both vendors compile, but for `DECIDE`, which is CUDA's.
// All their parameters are of eight bytes.

/** A small download and its signal as one kernel, which is quicker than waking the copy engine and then signalling. */
export const DELIVER = {
  entry: 'freshet_deliver',
  threads: 256,
  mostBytes: 16384,
  source: `
extern "C" __global__ void freshet_deliver(char* to, const char* from, long long bytes, volatile unsigned* counter, long long position) {
  if ((((long long)to | (long long)from | bytes) & 3) == 0) {
    for (int i = threadIdx.x; i < bytes / 4; i += blockDim.x) ((unsigned*)to)[i] = ((const unsigned*)from)[i];
  } else {
    for (int i = threadIdx.x; i < bytes; i += blockDim.x) to[i] = from[i];
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence_system();
    *counter = (unsigned)position;
  }
}
`,
} as const;

/**
 * Sets a conditional node's variable. A loop ends if its stream's stop word names this launch. The replay word is
 * across the bus, so it is read only once something has been stopped.
 */
export const DECIDE = {
  entry: 'freshet_decide',
  source: `
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);
extern "C" __global__ void freshet_decide(unsigned long long handle, const unsigned* value, const volatile unsigned* stop, const volatile unsigned* replay) {
  unsigned stopped = stop ? *stop : 0u;
  cudaGraphSetConditional(handle, stopped != 0u && stopped == *replay ? 0u : *value);
}
`,
} as const;
