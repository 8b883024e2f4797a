// The C for reductions, scans and the grid barrier. js/cooperation.ts combines values in the same order.

import { LIMITS } from '../../limits.js';
import { type Dialect, INLINE } from './dialect.js';

const PLACE = 'int lane, int lanes, int warp, int warps, unsigned long long* scratch';

/**
 * The C for a reduction's operator and identity. Given any one of the values, `neutral` is a value that changes no
 * result.
 */
function monoid(dialect: Dialect, operator: 'add' | 'min' | 'max'): string {
  const name = `fr_monoid_${operator}`;
  const member = `template <class T> static ${INLINE} T`;
  // Signed sums wrap, which C defines only for unsigned ones.
  const wrapping = (type: string): string =>
    `static ${INLINE} ${type} combine(${type} a, ${type} b) { return (${type})((unsigned ${type})a + (unsigned ${type})b); }`;
  const instruction = (type: string): string[] => {
    const body = dialect.reduce(operator, type === 'int');
    return body ? [`static ${INLINE} ${type} whole(${type} value) { ${body} }`] : [];
  };
  const members = [
    `${member} combine(T a, T b) { return ${operator === 'add' ? 'a + b' : `fr_${operator}(a, b)`}; }`,
    ...(operator === 'add' ? ['int', 'long long'].map(wrapping) : []),
    `${member} neutral(T any) { return ${operator === 'add' ? '(T)-0.0' : 'any'}; }`,
    `${member} whole(T value) {
#pragma unroll
    for (int mask = ${dialect.warpSize / 2}; mask > 0; mask >>= 1) value = combine(value, ${dialect.butterfly});
    return value;
  }`,
    ...['int', 'unsigned'].flatMap(instruction),
  ];
  return `struct ${name} {\n  ${members.join('\n  ')}\n};`;
}

/** Each function is listed after those that it calls. */
export function cooperation(dialect: Dialect): Record<string, string> {
  const { warpSize } = dialect;
  const generic = `template <class M, class T> ${INLINE} T`;
  const halves = `T *totals = (T*)scratch, *results = (T*)(scratch + ${LIMITS.collectiveBytes / 16});`;
  return {
    fr_monoid_add: monoid(dialect, 'add'),
    fr_monoid_min: monoid(dialect, 'min'),
    fr_monoid_max: monoid(dialect, 'max'),
    fr_warp_reduce: `${generic} fr_warp_reduce(T value, int lane, int lanes) {
  if (lanes == ${warpSize}) return M::whole(value);
#pragma unroll 1
  for (int step = ${warpSize / 2}; step > 0; step >>= 1) {
    T other = fr_shuffle(value, lane + step, lane, lanes);
    if (lane + step < lanes) value = M::combine(value, other);
  }
  return fr_shuffle(value, 0, lane, lanes);
}`,
    fr_ballot: `${INLINE} unsigned long long fr_ballot(bool vote, int lane, int lanes) { return ${dialect.ballot}; }`,
    fr_warp_scan: `${generic} fr_warp_scan(T value, int lane, int lanes) {
#pragma unroll
  for (int step = 1; step < ${warpSize}; step <<= 1) {
    T other = ${dialect.shuffleUp};
    if (lane >= step) value = M::combine(other, value);
  }
  return value;
}`,
    // Each half of the scratch is read on one side of a barrier and written on the other, so calls can follow at once.
    fr_block_reduce: `${generic} fr_block_reduce(T value, ${PLACE}) {
  ${halves}
  value = fr_warp_reduce<M>(value, lane, lanes);
  if (lane == 0) totals[warp] = value;
  __syncthreads();
  if (warp == 0) {
    value = fr_warp_reduce<M>(lane < warps ? totals[lane] : M::neutral(value), lane, lanes);
    if (lane == 0) results[0] = value;
  }
  __syncthreads();
  return results[0];
}`,
    fr_block_scan: `${generic} fr_block_scan(T value, ${PLACE}) {
  ${halves}
  value = fr_warp_scan<M>(value, lane, lanes);
  if (lane == lanes - 1) totals[warp] = value;
  __syncthreads();
  if (warp == 0) {
    T sofar = fr_warp_scan<M>(lane < warps ? totals[lane] : value, lane, lanes);
    if (lane < warps) results[lane] = sofar;
  }
  __syncthreads();
  return warp == 0 ? value : M::combine(results[warp - 1], value);
}`,
    // The blocks' increments add up to the top bit, so the last block to arrive flips that bit and leaves the rest
    // zero. A block that gives up subtracts its increment, which keeps the word valid for the next launch, and never
    // waits again.
    fr_grid_barrier: `${INLINE} bool fr_grid_barrier(unsigned* word, bool& gave_up) {
  __syncthreads();
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0 && !gave_up) {
    unsigned others = gridDim.x * gridDim.y * gridDim.z - 1u;
    unsigned share = (blockIdx.x | blockIdx.y | blockIdx.z) == 0 ? 0x80000000u - others : 1u;
    __threadfence();
    unsigned before = atomicAdd(word, share);
    long long deadline = fr_clock() + ${LIMITS.gridBarrierSeconds}000000000ll;
    for (unsigned turn = 1; !gave_up; turn++) {
      unsigned seen = *(volatile unsigned*)word;
      if ((seen ^ before) >> 31) break;
      if (turn % 1024u == 0 && fr_clock() > deadline) gave_up = atomicCAS(word, seen, seen - share) == seen;
    }
    __threadfence();
  }
  __syncthreads();
  return gave_up;
}`,
  };
}
