// NVIDIA's table.

import { ltLibrary } from '../gpu/libraries/blas.js';
import { ncclLibrary } from '../gpu/libraries/nccl.js';
import type { Vendor } from '../gpu/vendor.js';
import { identify } from './card.js';
import { CUBLAS } from './cublas.js';
import { CUDNN_LIBRARY } from './cudnn-library.js';
import { CUFFT_LIBRARY } from './cufft.js';
import { CUDA_ONLY, DRIVER, KERNEL_NODE, SIGNATURES } from './driver.js';
import { cudaExtensions } from './extensions.js';
import { NVRTC } from './nvrtc.js';
import { installAll } from './wheels.js';

const NCCL = {
  name: 'NCCL',
  files: ['libnccl.so.2'],
  pip: ['nvidia/nccl/lib', 'nvidia/cu13/lib'],
  install: 'pip install nvidia-nccl-cu13 (with a CUDA 12 driver, nvidia-nccl-cu12)',
};

export const CUDA: Vendor = {
  kind: 'cuda',
  maker: 'NVIDIA',
  pciVendor: 0x10de,
  visibleDevices: ['CUDA_VISIBLE_DEVICES'],
  install: installAll,
  library: DRIVER,
  calls: SIGNATURES,
  extend: cudaExtensions,
  version: { symbol: 'cuDriverGetVersion', oldest: 12040, decode: (given) => given },
  explainer(handle) {
    const describers = ['cuGetErrorName', 'cuGetErrorString'].map((symbol) =>
      handle.func(`int ${symbol}(int status, _Out_ const char **text)`),
    );
    return (status) =>
      describers.map((describe) => {
        const box = [''];
        return describe(status, box) === 0 ? box[0] : `error ${status}`;
      });
  },
  attributes: {
    processors: CUDA_ONLY.DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
    warpSize: CUDA_ONLY.DEVICE_ATTRIBUTE_WARP_SIZE,
    threadsPerProcessor: CUDA_ONLY.DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
    sharedBytes: CUDA_ONLY.DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
    pools: CUDA_ONLY.DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
    sharesManagedMemory: CUDA_ONLY.DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
  },
  identify,
  kernelNode: KERNEL_NODE,
  coherentHostFlags: 0,
  rowFillBytes: 4,
  foldsGrids: false,
  stamps: true,
  rtc: NVRTC,
  libraries: [ltLibrary(CUBLAS), CUDNN_LIBRARY, CUFFT_LIBRARY, ncclLibrary(NCCL)],
};
