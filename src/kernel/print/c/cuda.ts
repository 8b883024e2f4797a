// The dialect of CUDA C. Bare NVRTC has no headers, so what they would give is inline PTX.

import type { Codec, DType } from '../../../base/dtype.js';
import type { Dialect } from './dialect.js';
import { WAIT_FOR_LAST } from './overlap.js';
import { coresOf } from './tiles/cores.js';

/** One instruction covers 8 of a tile's columns, and 16 terms of their sums, or 8 before sm_80. */
function mma(dtype: DType, terms: 8 | 16): string[] {
  const list = (constraint: string, array: string, first: number, count: number): string =>
    Array.from({ length: count }, (_, at) => `"${constraint}"(${array}[${first + at}])`).join(', ');
  const inputs = terms === 16 ? '{%4, %5, %6, %7}, {%8, %9}' : '{%4, %5}, {%6}';
  const text = `mma.sync.aligned.m16n8k${terms}.row.col.f32.${dtype}.${dtype}.f32 {%0, %1, %2, %3}, ${inputs}, {%0, %1, %2, %3};`;
  return [0, 1].flatMap((half) =>
    (terms === 16 ? [0] : [0, 1]).map((step) => {
      const operands = `${list('r', 'left', 2 * step, terms / 4)}, ${list('r', 'right', 2 * half + step, terms / 8)}`;
      return `asm volatile("${text}" : ${list('+f', 'acc', 4 * half, 4)} : ${operands});`;
    }),
  );
}

const ofWords = (instruction: string): string =>
  `unsigned r; asm("${instruction};" : "=r"(r) : "r"(a), "r"(b), "r"(c)); return r;`;

const TO_F16 = 'unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h;';
/** The instruction that converts a pair has four times the throughput of the one for a single value. */
const TO_BF16 = 'unsigned pair; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"(x)); return pair;';

const widen = (half: string): string => `float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(${half})); return x;`;

/** The instructions convert pairs. They always saturate, so a size that rounds to e5m2's infinity is moved up to it. */
function fp8Codec(format: 'e4m3' | 'e5m2'): Pick<Codec, 'encodeC' | 'decodeC'> {
  const overflow = format === 'e5m2' ? ' + (fabsf(x) >= 61440.0f)' : '';
  return {
    encodeC: `unsigned short h; asm("cvt.rn.satfinite.${format}x2.f32 %0, %1, %1;" : "=h"(h) : "f"(x)); return h${overflow};`,
    decodeC:
      format === 'e5m2'
        ? `unsigned short half = h << 8; ${widen('half')}`
        : `unsigned pair; asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)h)); ${widen('(unsigned short)pair')}`,
  };
}

/** The most shared memory of a block, by compute capability. */
export const SHARED_KIB: Readonly<Record<number, number>> = { 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227 };

export interface CudaTarget {
  readonly arch: number;
  /** The driver will compile it, perhaps for a later card. */
  readonly ptx?: boolean;
  readonly sharedBytes?: number;
}

export function cudaDialect({ arch, ptx, sharedBytes = (SHARED_KIB[arch] ?? 99) << 10 }: CudaTarget): Dialect {
  const extreme = (name: string): string | undefined =>
    arch >= 80 ? `float r; asm("${name}.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r;` : undefined;
  const integers = { i32: 'int', u32: 'uint', i64: 'll', u64: 'ull' };
  return {
    warpSize: 32,
    cores: coresOf(arch, ptx),
    sharedBytes,
    codecs: {
      f16: { encodeC: TO_F16, decodeC: widen('h') },
      bf16: arch >= 80 ? { encodeC: TO_BF16 } : {},
      ...(arch >= 89 && { f8_e4m3: fp8Codec('e4m3'), f8_e5m2: fp8Codec('e5m2') }),
    },
    minF32: extreme('min'),
    maxF32: extreme('max'),
    fastExp2: 'float r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r;',
    shuffle: '__shfl_sync(0xffffffffu >> (32 - lanes), value, from)',
    shuffleUp: '__shfl_up_sync(0xffffffffu >> (32 - lanes), value, step)',
    butterfly: '__shfl_xor_sync(0xffffffffu, value, mask)',
    ballot: '__ballot_sync(0xffffffffu >> (32 - lanes), vote)',
    syncWarp: '__syncwarp();',
    waitForLast: WAIT_FOR_LAST,
    nanoseconds: 'long long now; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory"); return now;',
    dynamicSharedBytes: 'unsigned bytes; asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes)); return bytes;',
    loadOnce:
      arch >= 80
        ? 'uint4 v; unsigned long long policy; asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy)); ' +
          'asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;" ' +
          ': "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(address), "l"(policy)); return v;'
        : 'return *address;',
    startCopy:
      arch >= 80
        ? 'asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from) : "memory");'
        : '*(uint4*)to = *(const uint4*)from;',
    finishCopies: arch >= 80 ? 'asm volatile("cp.async.wait_all;" ::: "memory");' : '',
    boundsBlocks: true,
    reduce: (operator, signed) =>
      arch >= 80
        ? `asm volatile("redux.sync.${operator}.${signed ? 's' : 'u'}32 %0, %0, 0xffffffff;" : "+r"(value)); return value;`
        : undefined,
    loadMatrices: (transposed) =>
      `asm volatile("ldmatrix.sync.aligned.m8n8.x4${transposed ? '.trans' : ''}.shared.b16 {%0, %1, %2, %3}, [%4];" ` +
      ': "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"((unsigned)__cvta_generic_to_shared(row)) : "memory");',
    mma: (dtype) => (arch >= 80 ? mma(dtype, 16) : dtype === 'f16' ? mma(dtype, 8) : undefined),
    andOr: ofWords('lop3.b32 %0, %1, %2, %3, 0xea'),
    pickBytes: ofWords('prmt.b32 %0, %1, %2, %3'),
    pairs: (dtype) => ({
      round:
        arch >= 80
          ? `unsigned r; asm("cvt.rn.${dtype}x2.f32 %0, %2, %1;" : "=r"(r) : "f"(__uint_as_float(a)), "f"(__uint_as_float(b))); return r;`
          : undefined,
      fma: arch >= 80 || dtype === 'f16' ? ofWords(`fma.rn.${dtype}x2 %0, %1, %2, %3`) : undefined,
    }),
    truncate: (from, to, value) => `__${from === 'f32' ? 'float' : 'double'}2${integers[to]}_rz(${value})`,
  };
}
