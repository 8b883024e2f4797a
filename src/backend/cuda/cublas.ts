// cuBLASLt's symbols and constants.

import { type LtTable, ltCalls } from '../gpu/libraries/lt.js';
import { installOne } from './wheels.js';

export const CUBLAS: LtTable = {
  library: {
    name: 'cuBLASLt',
    purpose: "makes matmuls several times faster than Freshet's own kernel",
    required: false,
    files: ['libcublasLt.so.13', 'libcublasLt.so.12'],
    pip: ['nvidia/cu13/lib', 'nvidia/cublas/lib'],
    install: installOne('cublas'),
  },
  calls: ltCalls('cublasLt'),
  constants: {
    OP_N: 0,
    OP_T: 1,
    MATMUL_DESC_TRANSA: 3,
    MATMUL_DESC_TRANSB: 4,
    MATMUL_DESC_EPILOGUE: 7,
    MATMUL_DESC_BIAS_POINTER: 8,
    MATRIX_LAYOUT_BATCH_COUNT: 5,
    MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: 6,
    MATMUL_PREF_MAX_WORKSPACE_BYTES: 1,
    MATMUL_PREF_REDUCTION_SCHEME_MASK: 3,
    MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: 5,
    REDUCTION_SCHEME_COMPUTE_TYPE: 2,
    COMPUTE_32F: 68,
    COMPUTE_64F: 70,
    COMPUTE_32F_FAST_TF32: 77,
  },
  heuristicResult: { bytes: 96, algorithm: 0, workspaceBytes: 64 },
  complete: true,
  open(handle, driverVersion) {
    const number = Number(handle.func('size_t cublasLtGetVersion()')());
    const major = Math.floor(number / 10000);
    const version = `${major}.${Math.floor(number / 100) % 100}.${number % 100}`;
    if (major * 1000 > driverVersion) throw new Error(`version ${version} is newer than the driver`);
    return { version, explain: handle.func('const char *cublasLtGetStatusName(int status)') };
  },
};
