// cuFFT as a library of the back end, for Fourier transforms of contiguous rows.

import type { Work } from '../../command/command.js';
import type { Fourier } from '../../command/library-calls.js';
import type { Library, LibraryHost, Plan } from '../gpu/libraries/library.js';
import { realignedBytes, withRealigned } from '../gpu/libraries/realigned.js';
import { padded } from '../gpu/memory/workspace.js';
import { type Found, findLibrary, type LibrarySpec } from '../libraries.js';
import { type Bound, bind, out, pointerTo, through } from '../native.js';

const CUFFT: LibrarySpec = {
  name: 'cuFFT',
  purpose: "computes Fourier transforms in place of Freshet's own kernels",
  required: false,
  files: ['libcufft.so.12', 'libcufft.so.11'],
  pip: ['nvidia/cu13/lib', 'nvidia/cufft/lib'],
  install: "pip install 'nvidia-cufft==12.*' (with a CUDA 12 driver, nvidia-cufft-cu12)",
};

const SIGNATURES = {
  property: ['cufftGetProperty', 'ip'],
  create: ['cufftCreate', 'p'],
  destroy: ['cufftDestroy', 'i'],
  setAutoAllocation: ['cufftSetAutoAllocation', 'ii'],
  makePlan: ['cufftMakePlanMany64', 'iipppppppipp'],
  setStream: ['cufftSetStream', 'ip'],
  setWorkArea: ['cufftSetWorkArea', 'ip'],
  C2C: ['cufftExecC2C', 'ippi'],
  Z2Z: ['cufftExecZ2Z', 'ippi'],
  R2C: ['cufftExecR2C', 'ipp'],
  D2Z: ['cufftExecD2Z', 'ipp'],
} as const;

/** cufftType */
const TYPES = { C2C: 0x29, Z2Z: 0x69, R2C: 0x2a, D2Z: 0x6a } as const;
/** That of a complex f64. */
const ALIGNMENT = 16;

type Cufft = Bound<typeof SIGNATURES> & { readonly version: string };

function findCufft(driverVersion: number): Found<Cufft> {
  return findLibrary(CUFFT, (handle) => {
    const api = bind(handle, SIGNATURES, (symbol, status) => new Error(`${symbol} failed with status ${status}`));
    const parts = [0, 1, 2].map((part) => through((address) => api.property(part, address)));
    // Its major version is one behind that of its toolkit.
    if (parts[0] + 1 > driverVersion / 1000) throw new Error(`it needs a driver of CUDA ${parts[0] + 1}`);
    return { ...api, version: parts.join('.') };
  });
}

function planOf(api: Cufft, host: LibraryHost, { dtype, real, inverse, rows, length }: Fourier): Plan {
  const { resources } = host.driver;
  const type = dtype === 'f64' ? (real ? 'D2Z' : 'Z2Z') : real ? 'R2C' : 'C2C';
  const handle = out(api.create);
  const key = resources.own({ handle }, () => api.destroy(handle));
  let scratchBytes: number;
  try {
    api.setAutoAllocation(handle, 0);
    // With no embedding, the rows are contiguous, and their strides and distances are not read.
    scratchBytes = padded(
      through((size) => api.makePlan(handle, 1, pointerTo(length), 0, 1, 1, 0, 1, 1, TYPES[type], rows, size)),
    );
  } catch (error) {
    resources.destroy(key);
    throw error;
  }
  /** Any further accesses are the fallback's temporaries. */
  const ownPart = (work: Work): Work => ({ ...work, accesses: work.accesses.slice(0, 2) });
  return {
    workspaceBytes: (work) => scratchBytes + realignedBytes(host, ownPart(work), ALIGNMENT),
    enqueue(stream, work, workspace) {
      api.setStream(handle, stream);
      if (scratchBytes > 0) api.setWorkArea(handle, workspace);
      withRealigned(host, stream, ownPart(work), { alignment: ALIGNMENT, spare: workspace + scratchBytes }, (arrays) =>
        api[type](handle, ...arrays, ...(real ? [] : [inverse ? 1 : -1])),
      );
    },
    destroy: () => resources.destroy(key),
  };
}

export const CUFFT_LIBRARY: Library<Fourier, Cufft> = {
  spec: CUFFT,
  serves: ['fourier'],
  find: findCufft,
  open: (api, host) => ({ plan: (call) => planOf(api, host, call) }),
};
