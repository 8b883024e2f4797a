// The C functions that printed tile operations call.

import { MMA_DTYPES } from '../../../../base/dtype.js';
import { LOADERS } from '../../../tiles.js';
import { type Dialect, INLINE } from '../dialect.js';

/**
 * A wait that has failed this often, which takes many seconds, ends the kernel by a store to address 0. With a `trap`,
 * the compiler would not give the two roles different numbers of registers.
 */
const MOST_TRIES = '1u << 28';

function copyRun({ cores }: Dialect): string {
  const start = (size: number, to: string, from: string, bytes: string): string =>
    `asm volatile("cp.async.${size === 16 ? 'cg' : 'ca'}.shared.global [%0], [%1], ${size}, %2;" :: "r"(fr_shared_address(${to})), "l"(${from}), "r"(${bytes}));`;
  const wide =
    cores.loads === 'inline'
      ? 'if (first == 0 && end == COUNT && off == 0) { *(uint4*)to = *(const uint4*)from; return; }'
      : `if (first == 0 && off == 0) { ${start(16, 'to', 'from', 'bytes')} return; }
  if (first == 0 && off % 4 == 0) {
#pragma unroll 1
    for (int at = 0; at < 16; at += 4) ${start(4, '(char*)to + at', '(const char*)from + (at < bytes ? at : 0)', 'max(0, min(4, bytes - at))')}
    return;
  }`;
  return `template <class T, class I> ${INLINE} void fr_copy_run(T* to, const T* array, I index, int first, int end) {
  constexpr int COUNT = 16 / sizeof(T);
  const T* from = array + (end > 0 ? index : 0);
  const int off = (int)(unsigned long long)from & 15, bytes = end * (int)sizeof(T);
  ${wide}
#pragma unroll 1
  for (int start = 0; start < COUNT; start += 8) {
    T items[COUNT < 8 ? COUNT : 8];
#pragma unroll
    for (int at = 0; at < 8 && at < COUNT; at++) items[at] = start + at >= first && start + at < end ? from[start + at] : (T)0;
#pragma unroll
    for (int at = 0; at < 8 && at < COUNT; at++) to[start + at] = items[at];
  }
}`;
}

/** `WIDTH` is the bytes of a swizzled panel's row, or 0. */
const COPY_BOX = `template <int ROWS, int COLUMNS, int WIDTH, class T, class I> ${INLINE} void fr_copy_box(
    unsigned tile, const T* corner, I stride, int rows, int columns) {
  constexpr unsigned COUNT = 16 / sizeof(T), ACROSS = COLUMNS / COUNT;
  constexpr bool EVEN = ${LOADERS} % ACROSS == 0;
  const unsigned loader = threadIdx.x % ${LOADERS};
  const T* from = corner + (long long)(loader / ACROSS) * stride + loader % ACROSS * COUNT;
#pragma unroll
  for (unsigned turn = 0; turn < (ROWS * ACROSS + ${LOADERS - 1}) / ${LOADERS}; turn++) {
    const unsigned piece = loader + ${LOADERS} * turn, run = (EVEN ? loader : piece) % ACROSS;
    const unsigned row = EVEN ? loader / ACROSS + turn * (${LOADERS} / ACROSS) : piece / ACROSS;
    if (!EVEN) from = corner + (long long)row * stride + run * COUNT;
    const unsigned at = WIDTH ? fr_swizzled<ROWS, WIDTH ? WIDTH : 16>(0, row, 16 * run, 0) : 16 * piece;
    if (ROWS * ACROSS % ${LOADERS} == 0 || row < ROWS) fr_start_if((int)row < rows && (int)(run * COUNT) < columns, tile + at, (unsigned long long)from);
    from += (long long)(${LOADERS} / ACROSS) * stride;
  }
}`;

const STORE_CHUNK = `template <int WIDTH, class T, class I> ${INLINE} void fr_store_chunk(
    const unsigned char* chunk, T* matrix, I stride, I top, I left, I rows, I columns, int lane) {
  constexpr int RUNS = WIDTH / 16, ACROSS = WIDTH / sizeof(T), COUNT = 16 / sizeof(T);
  if (((unsigned long long)(matrix + left) & 15) == 0 && ((stride | (columns - left)) & (COUNT - 1)) == 0 && left >= 0) {
#pragma unroll
    for (int turn = 0; turn < RUNS / 2; turn++) {
      const int row = lane / RUNS + 32 / RUNS * turn, run = lane % RUNS;
      const uint4 words = *(const uint4*)(chunk + fr_swizzled<16, WIDTH>(0, row, 0, 16 * run));
      if (top + row >= 0 && top + row < rows && left + COUNT * run < columns) *(uint4*)(matrix + (top + row) * stride + left + COUNT * run) = words;
    }
    return;
  }
#pragma unroll 2
  for (int at = lane; at < 16 * ACROSS; at += 32) {
    const int row = at / ACROSS, column = at % ACROSS;
    const T value = *(const T*)(chunk + fr_swizzled<16, WIDTH>(0, row, 0, column * (int)sizeof(T)));
    if (top + row >= 0 && top + row < rows && left + column >= 0 && left + column < columns) matrix[(top + row) * stride + left + column] = value;
  }
}`;

/** Each function is listed after those that it calls. */
export function tileSupport(dialect: Dialect): Record<string, string> {
  const { cores, loadMatrices } = dialect;
  const isCuda = loadMatrices !== undefined;
  const pack = (dtype: string): [string, string] => {
    const body =
      cores.loads === 'inline'
        ? `return fr_to_${dtype}(low) | (unsigned)fr_to_${dtype}(high) << 16;`
        : `unsigned word; asm("cvt.rn.${dtype}x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low)); return word;`;
    return [`fr_pack_${dtype}`, `${INLINE} unsigned fr_pack_${dtype}(float low, float high) { ${body} }`];
  };
  const matrices = (suffix: string): string =>
    `asm volatile("ldmatrix.sync.aligned.m8n8.x4${suffix}.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(row) : "memory");`;
  const pinning = (type: string, constraint: string): string =>
    `template <int N> ${INLINE} void fr_pin(${type} (&registers)[N]) {
#pragma unroll
  for (int at = 0; at < N; at++) asm volatile("" : "+${constraint}"(registers[at]) :: "memory");
}`;
  const test = cores.loads === 'bulk' ? 'try_wait' : 'test_wait';
  return {
    fr_map: 'struct __attribute__((aligned(64))) fr_map { unsigned long long words[16]; };',
    fr_pair: 'template <class T> struct alignas(2 * sizeof(T)) fr_pair { T first, second; };',
    fr_shared_address: `${INLINE} unsigned fr_shared_address(const void* at) { return ${isCuda ? '(unsigned)__cvta_generic_to_shared(at) & 0xffffffu' : '0'}; }`,
    // The shuffle tells the compiler that every lane has the same value.
    fr_warp_of_block: `${INLINE} int fr_warp_of_block() { return ${isCuda ? '__shfl_sync(0xffffffffu, threadIdx.x >> 5, 0)' : 'threadIdx.x >> 5'}; }`,
    ...Object.fromEntries(MMA_DTYPES.map(pack)),
    // `top` is a multiple of 8, and `part` has no bit in common with `byte`.
    fr_swizzled: `template <int ROWS, int WIDTH> ${INLINE} unsigned fr_swizzled(unsigned top, unsigned row, unsigned byte, unsigned part) {
  return byte / WIDTH * (ROWS * WIDTH) + top * WIDTH + ((row * WIDTH + (part ^ (row * WIDTH >> 3 & (WIDTH - 16)))) ^ byte % WIDTH);
}`,
    fr_copy_run: copyRun(dialect),
    fr_start_if: `${INLINE} void fr_start_if(bool copies, unsigned to, unsigned long long from) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }" :: "r"(to), "l"(from), "r"((unsigned)copies));
}`,
    fr_copy_box: COPY_BOX,
    // Returns whether the run must be copied again, because it is not aligned or not whole.
    fr_start_run: `template <class T, class I> ${INLINE} unsigned fr_start_run(unsigned to, const T* array, I index, int first, int end) {
  const unsigned long long from = (unsigned long long)(array + index);
  const bool copies = end > 0;
  fr_start_if(copies, to, from & ~15ull);
  return copies ? ((unsigned)from & 15) | first | (end & (16 / sizeof(T) - 1)) : 0;
}`,
    fr_store_chunk: STORE_CHUNK,
    fr_start_barrier: `${INLINE} void fr_start_barrier(unsigned at, unsigned count) { asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(at), "r"(count) : "memory"); }`,
    fr_await: `${INLINE} void fr_await(unsigned at, unsigned phase) {
  asm volatile("{ .reg .pred p, q; .reg .u32 n; mbarrier.${test}.parity.shared.b64 p, [%0], %1; @p bra.uni done; mov.u32 n, %2; "
      "again: sub.u32 n, n, 1; setp.eq.u32 q, n, 0; @q st.global.u32 [%3], n; "
      "mbarrier.${test}.parity.shared.b64 p, [%0], %1; @!p bra.uni again; done: }"
      :: "r"(at), "r"(phase), "n"(${MOST_TRIES}), "l"(0ull) : "memory");
}`,
    fr_arrive: `${INLINE} void fr_arrive(unsigned at) { asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" :: "r"(at) : "memory"); }`,
    fr_arrive_after_copies: `${INLINE} void fr_arrive_after_copies(unsigned at) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" :: "r"(at) : "memory");
  fr_arrive(at);
}`,
    // The assembler moves a wait as early in its basic block as it can, so this ends the block. `one` is never 0.
    fr_end_block: `${INLINE} void fr_end_block(unsigned one) {
  asm volatile("{ .reg .pred p; .reg .u32 n; mov.u32 n, %0; setp.ne.u32 p, n, 0; @p bra.uni done; "
      "again: .pragma \\"nounroll\\"; nanosleep.u32 n; add.u32 n, n, 1; setp.lt.u32 p, n, %1; @p bra.uni again; done: }" :: "r"(one), "r"(gridDim.y) : "memory");
}`,
    fr_elect: `${INLINE} bool fr_elect() {
  unsigned chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}`,
    fr_expect: `${INLINE} void fr_expect(unsigned at, unsigned bytes) { asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(at), "r"(bytes) : "memory"); }`,
    fr_release: `${INLINE} void fr_release(unsigned at, int lane) { __syncwarp(); if (lane == 0) fr_arrive(at); }`,
    fr_load_matrices: `template <bool TRANSPOSED> ${INLINE} void fr_load_matrices(unsigned (&words)[4], unsigned row) {
  if (TRANSPOSED) ${matrices('.trans')}
  else ${matrices('')}
}`,
    fr_round_tf32: `${INLINE} void fr_round_tf32(unsigned (&words)[4]) {
#pragma unroll
  for (int at = 0; at < 4; at++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[at]) : "f"(__uint_as_float(words[at])));
}`,
    // The high part is kept finite, so that an infinity stays one, in the rest, and does not become a NaN.
    fr_split_tf32: `${INLINE} void fr_split_tf32(unsigned (&words)[4], unsigned (&rest)[4]) {
#pragma unroll
  for (int at = 0; at < 4; at++) {
    const float whole = __uint_as_float(words[at]);
    asm("cvt.rna.satfinite.tf32.f32 %0, %1;" : "=r"(words[at]) : "f"(whole));
    rest[at] = __float_as_uint(whole - __uint_as_float(words[at]));
  }
}`,
    fr_pin: [pinning('float', 'f'), pinning('int', 'r'), pinning('unsigned', 'r')].join('\n'),
    fr_descriptor: `template <unsigned LEADING, unsigned STRIDE, unsigned SWIZZLE> ${INLINE} unsigned long long fr_descriptor(unsigned tile, unsigned offset) {
  return (unsigned long long)(STRIDE >> 4 | SWIZZLE << 30) << 32 | ((tile >> 4) + (offset >> 4) + (LEADING << 12));
}`,
  };
}
