// hipBLASLt's symbols and constants.

import { type LtTable, ltCalls } from '../gpu/libraries/lt.js';

export const HIPBLASLT: LtTable = {
  library: {
    name: 'hipBLASLt',
    purpose: "makes matmuls on AMD GPUs faster than Freshet's own kernel",
    required: false,
    files: ['libhipblaslt.so.1', 'libhipblaslt.so.0'],
    pip: [],
    install: "sudo apt install hipblaslt (from AMD's repository)",
  },
  calls: ltCalls('hipblasLt'),
  constants: {
    OP_N: 111,
    OP_T: 112,
    MATMUL_DESC_TRANSA: 0,
    MATMUL_DESC_TRANSB: 1,
    MATMUL_DESC_EPILOGUE: 2,
    MATMUL_DESC_BIAS_POINTER: 3,
    MATRIX_LAYOUT_BATCH_COUNT: 0,
    MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: 1,
    MATMUL_PREF_MAX_WORKSPACE_BYTES: 1,
    COMPUTE_32F: 2,
    COMPUTE_64F: 7,
  },
  heuristicResult: { bytes: 56, algorithm: 0, workspaceBytes: 24 },
  // It has kernels for only some cards and types.
  complete: false,
  open: () => ({ explain: (status) => `status ${status}` }),
};
