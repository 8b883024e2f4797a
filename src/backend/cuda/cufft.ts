// cuFFT as a library of the back end, for Fourier transforms along the last axes of an array.

import type { Work } from '../../command/command.js';
import type { Fourier } from '../../command/library-calls.js';
import type { Library, LibraryHost, Plan } from '../gpu/libraries/library.js';
import { realignedBytes, withRealigned } from '../gpu/libraries/realigned.js';
import { padded } from '../gpu/memory/workspace.js';
import { type Found, findLibrary, type LibrarySpec } from '../libraries.js';
import { type Bound, bind, out, through, withList } from '../native.js';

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
  C2R: ['cufftExecC2R', 'ipp'],
  Z2D: ['cufftExecZ2D', 'ipp'],
} as const;

/** cufftType */
const TYPES = { C2C: 0x29, Z2Z: 0x69, R2C: 0x2a, D2Z: 0x6a, C2R: 0x2c, Z2D: 0x6c } as const;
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

function typeOf({ dtype, real, inverse }: Fourier): keyof typeof TYPES {
  if (!real) return dtype === 'f64' ? 'Z2Z' : 'C2C';
  if (inverse) return dtype === 'f64' ? 'Z2D' : 'C2R';
  return dtype === 'f64' ? 'D2Z' : 'R2C';
}

function planOf(api: Cufft, host: LibraryHost, call: Fourier): Plan {
  const { real, inverse, rows, lengths, transposed } = call;
  const { resources } = host.driver;
  const type = typeOf(call);
  const handle = out(api.create);
  const key = resources.own({ handle }, () => api.destroy(handle));
  let scratchBytes: number;
  try {
    api.setAutoAllocation(handle, 0);
    scratchBytes = withList(lengths, (shape) => {
      // The embedding, stride and distance of the operand and of the result. With no embedding, the other two are not read.
      const layout = transposed ? ([shape, rows, 1, shape, 1, lengths[0]] as const) : ([0, 1, 1, 0, 1, 1] as const);
      return padded(through((size) => api.makePlan(handle, lengths.length, shape, ...layout, TYPES[type], rows, size)));
    });
  } catch (error) {
    resources.destroy(key);
    throw error;
  }
  /** Any further accesses are the fallback's temporaries. */
  const ownPart = (work: Work): Work => ({ ...work, accesses: work.accesses.slice(0, 2) });
  /** An inverse real transform overwrites its operand, so it is given a copy. */
  const copiedBytes = ({ accesses }: Work): number => (real && inverse ? accesses[0].bytes : 0);
  return {
    workspaceBytes: (work) => scratchBytes + padded(copiedBytes(work)) + realignedBytes(host, ownPart(work), ALIGNMENT),
    enqueue(stream, work, workspace) {
      api.setStream(handle, stream);
      if (scratchBytes > 0) api.setWorkArea(handle, workspace);
      const [copy, bytes] = [workspace + scratchBytes, copiedBytes(work)];
      withRealigned(host, stream, ownPart(work), { alignment: ALIGNMENT, spare: copy + padded(bytes) }, ([x, y]) => {
        if (bytes > 0) host.driver.copy(copy, x, bytes, stream);
        api[type](handle, bytes > 0 ? copy : x, y, ...(real ? [] : [inverse ? 1 : -1]));
      });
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
