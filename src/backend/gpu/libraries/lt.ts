// What cuBLASLt and hipBLASLt have in common, and the table of what they do not.

import { type Found, findLibrary, type Handle, type LibrarySpec } from '../../libraries.js';
import { type Bound, bind, type Signature } from '../../native.js';

const SIGNATURES = {
  create: ['Create', 'p'],
  destroy: ['Destroy', 'p'],
  descriptionCreate: ['MatmulDescCreate', 'pii'],
  descriptionSet: ['MatmulDescSetAttribute', 'pipp'],
  descriptionDestroy: ['MatmulDescDestroy', 'p'],
  layoutCreate: ['MatrixLayoutCreate', 'pippp'],
  layoutSet: ['MatrixLayoutSetAttribute', 'pipp'],
  layoutDestroy: ['MatrixLayoutDestroy', 'p'],
  preferenceCreate: ['MatmulPreferenceCreate', 'p'],
  preferenceSet: ['MatmulPreferenceSetAttribute', 'pipp'],
  preferenceDestroy: ['MatmulPreferenceDestroy', 'p'],
  heuristic: ['MatmulAlgoGetHeuristic', 'pppppppipp'],
  matmul: ['Matmul', 'pppppppppppppppp'],
} as const;

type Calls = Readonly<Record<keyof typeof SIGNATURES, Signature>>;

/** EPILOGUE_BIAS, RELU_BIAS and GELU_BIAS. */
export const EPILOGUES = { bias: 4, relu: 6, geluTanh: 36 } as const;

export interface LtConstants {
  readonly OP_N: number;
  readonly OP_T: number;
  readonly MATMUL_DESC_TRANSA: number;
  readonly MATMUL_DESC_TRANSB: number;
  readonly MATMUL_DESC_EPILOGUE: number;
  readonly MATMUL_DESC_BIAS_POINTER: number;
  readonly MATRIX_LAYOUT_BATCH_COUNT: number;
  readonly MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: number;
  readonly MATMUL_PREF_MAX_WORKSPACE_BYTES: number;
  readonly MATMUL_PREF_REDUCTION_SCHEME_MASK?: number;
  /** Those of B, C and D follow it. */
  readonly MATMUL_PREF_MIN_ALIGNMENT_A_BYTES?: number;
  readonly REDUCTION_SCHEME_COMPUTE_TYPE?: number;
  readonly COMPUTE_32F: number;
  readonly COMPUTE_64F: number;
  /** If this is absent, a matmul that allows tf32 runs in f32. */
  readonly COMPUTE_32F_FAST_TF32?: number;
}

export interface LtTable {
  readonly library: LibrarySpec;
  readonly calls: Calls;
  readonly constants: LtConstants;
  readonly heuristicResult: Readonly<Record<'bytes' | 'algorithm' | 'workspaceBytes', number>>;
  /**
   * Whether the library has an algorithm for every matmul with no epilogue. If not, its heuristic is asked about each
   * call in advance.
   */
  readonly complete: boolean;
  /** Throws if a driver of this version cannot run it. */
  open(handle: Handle, driverVersion: number): { version?: string; explain(status: number): string };
}

export type Lt = Bound<Calls> & { readonly version?: string };

export function ltCalls(prefix: string): Calls {
  const entries = Object.entries(SIGNATURES).map(([name, [symbol, types]]) => [name, [prefix + symbol, types]]);
  return Object.fromEntries(entries);
}

export function findLt(table: LtTable, driverVersion = Number.POSITIVE_INFINITY): Found<Lt> {
  return findLibrary(table.library, (handle) => {
    const { version, explain } = table.open(handle, driverVersion);
    const fail = (symbol: string, status: number): Error => new Error(`${symbol} failed with ${explain(status)}`);
    return { ...bind(handle, table.calls, fail), version };
  });
}
