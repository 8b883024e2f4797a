// Links a kernel that launches others with NVIDIA's device runtime.

import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { DeviceLost, messageOf } from '../../base/errors.js';
import { type Driver, formatVersion } from '../gpu/driver/driver.js';
import type { Code } from '../gpu/vendor.js';
import { candidates, type LibrarySpec } from '../libraries.js';
import { addressOf, type Bound, copyOf, Struct, through } from '../native.js';
import { CUDA_ONLY, type OWN_SIGNATURES } from './driver.js';

type Calls = Bound<typeof OWN_SIGNATURES>;
type Linking = Pick<Driver, 'resources' | 'version'>;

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

/** The copy beside NVRTC comes first, since that is likeliest to be of the same version. */
export function* deviceRuntimes(nvrtcPath = ''): Generator<string> {
  const beside = join(dirname(nvrtcPath), DEVICE_RUNTIME.files[0]);
  if (beside.includes('/') && existsSync(beside)) yield beside;
  for (const path of candidates(DEVICE_RUNTIME)) if (path.includes('/') && path !== beside) yield path;
}

function linkWith(calls: Calls, { resources }: Linking, { bytes, ptx }: Code, library: string): Uint8Array {
  const state = resources.own(
    through((result) => calls.linkCreate(0, 0, 0, result)),
    calls.linkDestroy,
  );
  try {
    const type = ptx ? CUDA_ONLY.JIT_INPUT_PTX : CUDA_ONLY.JIT_INPUT_CUBIN;
    calls.linkAddData(state, type, addressOf(bytes), bytes.length, 'kernel', 0, 0, 0);
    calls.linkAddFile(state, CUDA_ONLY.JIT_INPUT_LIBRARY, library, 0, 0, 0);
    const results = new Struct(16);
    calls.linkComplete(state, results.address, results.address + 8);
    return copyOf(results.get64(0), results.get64(8));
  } finally {
    resources.destroy(state);
  }
}

/** The archive does not say its version, and the driver refuses one newer than itself. So each copy is tried in turn. */
export function link(calls: Calls, driver: Linking, code: Code, nvrtcPath: string): Uint8Array {
  const limit = CUDA_ONLY.LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT;
  if (through((result) => calls.limitGet(result, limit)) < MOST_PENDING_CHILDREN)
    calls.limitSet(limit, MOST_PENDING_CHILDREN);
  const refused: string[] = [];
  for (const library of deviceRuntimes(nvrtcPath)) {
    try {
      return linkWith(calls, driver, code, library);
    } catch (error) {
      if (error instanceof DeviceLost) throw error;
      refused.push(`${library}: ${messageOf(error)}`);
    }
  }
  const version = formatVersion(driver.version);
  const suffix = driver.version < 13000 ? '-cu12' : '';
  throw new Error(
    `${refused.length > 0 ? `it could not be linked (${refused.join('; ')})` : 'libcudadevrt.a was not found'}. ` +
      `A kernel that launches others needs an NVRTC and a device runtime no newer than the driver's CUDA ${version}: ` +
      `pip install 'nvidia-cuda-nvrtc${suffix}==${version}.*' 'nvidia-cuda-runtime${suffix}==${version}.*'`,
  );
}
