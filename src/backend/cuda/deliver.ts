// A small download and its signal as one kernel, which is quicker than waking the copy engine and then signalling.

export const DELIVER_ENTRY = 'freshet_deliver';
export const DELIVER_THREADS = 256;
export const MOST_DELIVERED_BYTES = 16384;

export const DELIVER_SOURCE = `
extern "C" __global__ void ${DELIVER_ENTRY}(char* to, const char* from, long long bytes, volatile unsigned* counter, long long position) {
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
`;
