// Gives the builtins of Freshet's HIP dialect their meaning under NVRTC. The shim's hiprtc puts it before each source.

struct shim_half {
  unsigned short bits;
  shim_half() = default;
  __device__ explicit shim_half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ explicit operator float() const { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
};
template <class To, class From> __device__ __forceinline__ To shim_bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "A cast of bits keeps the size.");
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
#define _Float16 shim_half
#define __builtin_bit_cast(To, from) shim_bit_cast<To>(from)

// A wavefront moves in step, so each of its operations takes all the lanes that it has.
__device__ __forceinline__ unsigned shim_lanes() {
  unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  unsigned rest = blockDim.x * blockDim.y * blockDim.z - (thread & ~31u);
  return rest >= 32u ? ~0u : (1u << rest) - 1u;
}
#define __shfl(value, from) __shfl_sync(shim_lanes(), value, from)
#define __shfl_up(value, step) __shfl_up_sync(shim_lanes(), value, step)
#define __shfl_xor(value, mask) __shfl_xor_sync(shim_lanes(), value, mask)
#define __ballot(vote) (unsigned long long)__ballot_sync(shim_lanes(), vote)
#define __builtin_amdgcn_wave_barrier() __syncwarp(shim_lanes())
// __syncwarp orders memory too.
#define __builtin_amdgcn_fence(order, scope) (void)0

// It ticks at 100 MHz.
__device__ __forceinline__ long long wall_clock64() {
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
  return now / 10;
}

// HSA's dispatch packet, of which only group_segment_size is filled in. Static memory is taken to be a fixed size.
#define __builtin_amdgcn_groupstaticsize() 256u
struct shim_packet {
  unsigned words[16];
  __device__ __forceinline__ shim_packet() : words{} {
    unsigned dynamic;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(dynamic));
    words[7] = dynamic + __builtin_amdgcn_groupstaticsize();
  }
  __device__ __forceinline__ const void* address() const { return words; }
};
#define __builtin_amdgcn_dispatch_ptr() shim_packet().address()

#line 1
