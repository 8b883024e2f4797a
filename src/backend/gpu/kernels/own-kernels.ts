// The back end's own kernels. They are in C that both vendors compile, except `DECIDE` and `STAMP`, which are for CUDA
// only. Every parameter is eight bytes.

import { LET_NEXT_START, WAIT_FOR_LAST } from '../../../kernel/print/c/overlap.js';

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
 * Sets a conditional node's variable. A loop ends if its stream's stop word holds this launch's number. The replay word
 * is in host memory, across the bus, so it is read only if the stop word is set.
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

const STAMP_ENTRIES = 1 << 17;
const START_TAG = 0xffff;

/**
 * Logs a timestamp to a ring in pinned memory. An entry has four words: its sequence number, from 1; the number of its
 * graph launch and its tag, in 16 bits each; and two words of nanoseconds. The top 16 bits of `counts` count the
 * launches.
 */
export const STAMP = {
  entry: 'freshet_stamp',
  entries: STAMP_ENTRIES,
  /** The tag of a graph's first stamp. The others have their node's number. */
  start: START_TAG,
  source: `
extern "C" __global__ void freshet_stamp(uint4* entries, unsigned long long* counts, unsigned long long tag) {
#if __CUDA_ARCH__ >= 900
  ${LET_NEXT_START}
  ${WAIT_FOR_LAST}
#endif
  unsigned long long now, step = tag == ${START_TAG} ? (1ull << 48) + 1 : 1;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
  unsigned long long count = atomicAdd(counts, step) + step;
  unsigned label = (unsigned)((count >> 48) - 1) << 16 | (unsigned)tag;
  entries[(count - 1) % ${STAMP_ENTRIES}] = make_uint4((unsigned)count, label, (unsigned)now, (unsigned)(now >> 32));
}
`,
} as const;
