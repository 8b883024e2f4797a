// cuBLASLt's symbols and constants.

import { type Found, findLibrary, type LibrarySpec } from '../libraries.js';
import { type Bound, bind } from '../native.js';

export const CUBLAS: LibrarySpec = {
  name: 'cuBLASLt',
  purpose: "makes matrix products several times faster than Freshet's own kernel",
  required: false,
  files: ['libcublasLt.so.13', 'libcublasLt.so.12'],
  pip: ['nvidia/cu13/lib', 'nvidia/cublas/lib'],
  install: "pip install 'nvidia-cublas==13.*' (with a CUDA 12 driver, nvidia-cublas-cu12)",
};

const SIGNATURES = {
  create: ['cublasLtCreate', 'p'],
  destroy: ['cublasLtDestroy', 'p'],
  descriptionCreate: ['cublasLtMatmulDescCreate', 'pii'],
  descriptionSet: ['cublasLtMatmulDescSetAttribute', 'pipp'],
  descriptionDestroy: ['cublasLtMatmulDescDestroy', 'p'],
  layoutCreate: ['cublasLtMatrixLayoutCreate', 'pippp'],
  layoutSet: ['cublasLtMatrixLayoutSetAttribute', 'pipp'],
  layoutDestroy: ['cublasLtMatrixLayoutDestroy', 'p'],
  preferenceCreate: ['cublasLtMatmulPreferenceCreate', 'p'],
  preferenceSet: ['cublasLtMatmulPreferenceSetAttribute', 'pipp'],
  preferenceDestroy: ['cublasLtMatmulPreferenceDestroy', 'p'],
  heuristic: ['cublasLtMatmulAlgoGetHeuristic', 'pppppppipp'],
  matmul: ['cublasLtMatmul', 'pppppppppppppppp'],
} as const;

export const LT = {
  MATMUL_DESC_TRANSA: 3,
  MATMUL_DESC_TRANSB: 4,
  MATMUL_DESC_EPILOGUE: 7,
  MATMUL_DESC_BIAS_POINTER: 8,
  MATRIX_LAYOUT_BATCH_COUNT: 5,
  MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: 6,
  MATMUL_PREF_MAX_WORKSPACE_BYTES: 1,
  MATMUL_PREF_REDUCTION_SCHEME_MASK: 3,
  /** Those of B, C and D follow it. */
  MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: 5,
  REDUCTION_SCHEME_COMPUTE_TYPE: 2,
  COMPUTE_32F: 68,
  COMPUTE_64F: 70,
  COMPUTE_32F_FAST_TF32: 77,
} as const;

export const DATA_TYPES: Readonly<Record<string, number | undefined>> = { f32: 0, f64: 1, f16: 2, bf16: 14 };
/** CUBLASLT_EPILOGUE_BIAS, RELU_BIAS and GELU_BIAS. */
export const EPILOGUES = { bias: 4, relu: 6, geluTanh: 36 } as const;
export const HEURISTIC_RESULT = { bytes: 96, algorithm: 0, workspaceBytes: 64 } as const;

export type Cublas = Bound<typeof SIGNATURES> & { readonly version: string };

export function findCublas(driverVersion = Number.POSITIVE_INFINITY): Found<Cublas> {
  return findLibrary(CUBLAS, (handle) => {
    const number = Number(handle.func('size_t cublasLtGetVersion()')());
    const major = Math.floor(number / 10000);
    const version = `${major}.${Math.floor(number / 100) % 100}.${number % 100}`;
    if (major * 1000 > driverVersion) throw new Error(`version ${version} is newer than the driver`);
    const describe = handle.func('const char *cublasLtGetStatusName(int status)');
    const fail = (symbol: string, status: number): Error => new Error(`${symbol} failed with ${describe(status)}`);
    return { ...bind(handle, SIGNATURES, fail), version };
  });
}
