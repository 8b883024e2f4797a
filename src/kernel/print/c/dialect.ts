// What differs between vendors' C. The printer and its support functions assume nothing beyond this table.

import type { Codec, DType } from '../../../base/dtype.js';
import type { TensorCores } from './tiles/cores.js';

export const INLINE = '__device__ __forceinline__';

export interface Dialect {
  readonly warpSize: number;
  readonly cores: TensorCores;
  /** The most shared memory that a block can have. */
  readonly sharedBytes: number;
  /** Instructions that convert a narrow float, in place of the plain C of its record. */
  readonly codecs?: Partial<Record<DType, Partial<Pick<Codec, 'encodeC' | 'decodeC'>>>>;
  /** Bodies of functions of the floats `a` and `b`, where one instruction propagates NaN. */
  readonly minF32?: string;
  readonly maxF32?: string;
  /** The body of a function of the float `x`, where there is a shorter way than `exp2f`. */
  readonly fastExp2?: string;
  /** An expression for the `value` of lane `from`, in a warp whose first `lanes` lanes exist. */
  readonly shuffle: string;
  /** The same for lane `lane - step`, if there is one. */
  readonly shuffleUp: string;
  /** An expression for the `value` of lane `lane ^ mask`, in a whole warp. */
  readonly butterfly: string;
  /** An expression with a bit for each of the first `lanes` lanes whose `vote` is true. */
  readonly ballot: string;
  /**
   * Statements that order the accesses of a warp's lanes, and that make an overlapped kernel wait for the previous one.
   */
  readonly syncWarp: string;
  readonly waitForLast: string;
  /** Bodies of functions with no parameters. */
  readonly nanoseconds: string;
  readonly dynamicSharedBytes: string;
  /** The body of a function that gives the 16 bytes at `address`, which will not be wanted again soon. */
  readonly loadOnce: string;
  /** The body of a function that starts copying 16 bytes `from` global memory `to` shared, and a statement that waits for all such. */
  readonly startCopy: string;
  readonly finishCopies: string;
  /** Whether `__launch_bounds__` takes the number of blocks that should fit on a processor. */
  readonly boundsBlocks: boolean;
  /** Whether a grid of 2³² threads or more along x is launched with some of its blocks moved to z. */
  readonly foldsGrids?: boolean;
  /** The body of a function that combines a 32-bit `value` over a whole warp, where one instruction does. */
  reduce(operator: 'add' | 'min' | 'max', signed: boolean): string | undefined;
  /** A statement that fills `words` with four 8×8 matrices from shared memory, given each lane's `row`. Only `mma` needs it. */
  loadMatrices?(transposed: boolean): string;
  /** Statements that add the matmul of the fragments `left` and `right` to `acc`, if tensor cores support the dtype. */
  mma(dtype: DType): string[] | undefined;
  /** Bodies of functions of the words `a`, `b` and `c`, where one instruction does: see front/intrinsics/words.ts. */
  readonly andOr?: string;
  readonly pickBytes?: string;
  pairs?(dtype: DType): { readonly round?: string; readonly fma?: string };
  /** A float that is not NaN, truncated and saturated. */
  truncate(from: 'f32' | 'f64', to: 'i32' | 'u32' | 'i64' | 'u64', value: string): string;
}
