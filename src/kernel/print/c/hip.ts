// The dialect of HIP C: only what hiprtc has built in, with no assembly, so that it suits every AMD target.

import { DTYPES } from '../../../base/dtype.js';
import type { Dialect } from './dialect.js';
import { CORES } from './tiles/cores.js';

export interface HipTarget {
  /** The width of a wavefront. */
  readonly warpSize: number;
  /** The rate of `wall_clock64`, which differs between cards. */
  readonly clockKhz: number;
}

/** The least and greatest values, as C spells them. */
const LIMITS = {
  i32: ['(-0x7fffffff - 1)', '0x7fffffff'],
  u32: ['0u', '~0u'],
  i64: ['(-0x7fffffffffffffffll - 1)', '0x7fffffffffffffffll'],
  u64: ['0ull', '~0ull'],
} as const;

/** Which word of HSA's dispatch packet has the block's shared memory, static and dynamic together. */
const GROUP_SEGMENT_WORD = 7;

export function hipDialect({ warpSize, clockKhz }: HipTarget): Dialect {
  const tickNs = 1e6 / clockKhz;
  const fence = (order: string): string => `__builtin_amdgcn_fence(__ATOMIC_${order}, "wavefront");`;
  return {
    warpSize,
    cores: CORES.none,
    sharedBytes: 64 << 10,
    shuffle: '__shfl(value, from)',
    shuffleUp: '__shfl_up(value, step)',
    butterfly: '__shfl_xor(value, mask)',
    ballot: '__ballot(vote)',
    // A wavefront moves in step, so this only keeps the compiler from reordering. HIP has __syncwarp only from 7.0.
    syncWarp: `${fence('RELEASE')} __builtin_amdgcn_wave_barrier(); ${fence('ACQUIRE')}`,
    waitForLast: '{}',
    nanoseconds: `return (long long)(wall_clock64() * ${tickNs});`,
    dynamicSharedBytes: `return ((const unsigned*)__builtin_amdgcn_dispatch_ptr())[${GROUP_SEGMENT_WORD}] - __builtin_amdgcn_groupstaticsize();`,
    loadOnce: 'return *address;',
    startCopy: '*(uint4*)to = *(const uint4*)from;',
    finishCopies: '',
    // The second argument of __launch_bounds__ counts wavefronts here, not blocks.
    boundsBlocks: false,
    foldsGrids: true,
    reduce: () => undefined,
    mma: () => undefined,
    // HIP's __float2int_rz and its kin are plain casts, which are undefined out of range.
    truncate: (from, to, value) => {
      const [[low, high], [least, greatest]] = [DTYPES[to].bounds, LIMITS[to]];
      const real = (bound: number): string => `${BigInt(bound)}.0${from === 'f32' ? 'f' : ''}`;
      return `${value} <= ${real(low)} ? ${least} : ${value} >= ${real(high)} ? ${greatest} : (${DTYPES[to].c})${value}`;
    },
  };
}
