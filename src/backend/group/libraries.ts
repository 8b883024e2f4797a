// Where each vendor's library of collectives is found.

import type { LibrarySpec } from '../libraries.js';

const PURPOSE = 'carries collectives between the GPUs of a job under mpirun';

export const NCCL: LibrarySpec = {
  name: 'NCCL',
  purpose: PURPOSE,
  required: false,
  files: ['libnccl.so.2'],
  pip: ['nvidia/nccl/lib', 'nvidia/cu13/lib'],
  install: 'pip install nvidia-nccl-cu13 (with a CUDA 12 driver, nvidia-nccl-cu12)',
};

export const RCCL: LibrarySpec = {
  name: 'RCCL',
  purpose: PURPOSE,
  required: false,
  files: ['librccl.so.1'],
  pip: [],
  install: "apt install rccl, from AMD's ROCm repository",
};
