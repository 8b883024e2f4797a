// NVTX, by which Nsight Systems and Nsight Compute learn the names of commands.

import { type Found, findLibrary, type LibrarySpec } from './libraries.js';

export const NVTX: LibrarySpec = {
  name: 'NVTX',
  purpose: 'names commands in Nsight Systems and Nsight Compute',
  required: false,
  files: ['libnvtx3interop.so.1', 'libnvToolsExt.so.1'],
  pip: ['nvidia/cu13/lib', 'nvidia/nvtx/lib'],
  install: 'pip install nvidia-nvtx',
};

export interface Nvtx {
  /** Calls `body` inside a range of the calling thread. */
  range(name: string, body: () => void): void;
}

export function findNvtx(): Found<Nvtx> {
  return findLibrary(NVTX, (handle) => {
    // Both give a depth, which is negative while no tool listens.
    const push = handle.func('int nvtxRangePushA(const char *message)');
    const pop = handle.func('int nvtxRangePop()');
    return {
      range(name, body) {
        push(name);
        try {
          body();
        } finally {
          pop();
        }
      },
    };
  });
}
