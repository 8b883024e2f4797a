// Links a kernel that launches others with NVIDIA's device runtime.

import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Driver } from '../gpu/driver/driver.js';
import { candidates, type LibrarySpec } from '../libraries.js';
import { addressOf, copyOf, Struct, through } from '../native.js';
import { CUDA_ONLY } from './driver.js';

export const DEVICE_RUNTIME: LibrarySpec = {
  name: 'CUDA device runtime',
  purpose: 'lets kernels launch kernels',
  required: false,
  files: ['libcudadevrt.a'],
  pip: ['nvidia/cu13/lib', 'nvidia/cuda_runtime/lib'],
  install: "pip install 'nvidia-cuda-runtime==13.0.*' (with a CUDA 12 driver, nvidia-cuda-runtime-cu12)",
};

/** Child launches that may be waiting at once. Each costs device memory, so the driver's own limit is 2,048. */
const MOST_PENDING_CHILDREN = 32768;

/** The copy beside NVRTC comes first, since their versions have to match. */
export function findDeviceRuntime(nvrtcPath = ''): string {
  const beside = join(dirname(nvrtcPath), DEVICE_RUNTIME.files[0]);
  if (beside.includes('/') && existsSync(beside)) return beside;
  for (const path of candidates(DEVICE_RUNTIME)) if (path.includes('/')) return path;
  throw new Error('libcudadevrt.a was not found. "freshet doctor" says how to install it');
}

export function link(driver: Driver, relocatable: Uint8Array, nvrtcPath: string): Uint8Array {
  const library = findDeviceRuntime(nvrtcPath);
  if (
    through((result) => driver.limitGet(result, CUDA_ONLY.LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT)) <
    MOST_PENDING_CHILDREN
  ) {
    driver.limitSet(CUDA_ONLY.LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, MOST_PENDING_CHILDREN);
  }
  const state = through((result) => driver.linkCreate(0, 0, 0, result));
  try {
    driver.linkAddData(state, CUDA_ONLY.JIT_INPUT_CUBIN, addressOf(relocatable), relocatable.length, 'kernel', 0, 0, 0);
    driver.linkAddFile(state, CUDA_ONLY.JIT_INPUT_LIBRARY, library, 0, 0, 0);
    const results = new Struct(16);
    driver.linkComplete(state, results.address, results.address + 8);
    return copyOf(results.get64(0), results.get64(8));
  } finally {
    driver.linkDestroy(state);
  }
}
