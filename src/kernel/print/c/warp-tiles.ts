// The C for the 16×16 tiles of a single warp, in the fragment layouts of PTX's mma.m16n8k16.

import { DTYPES, type DType, MMA_DTYPES } from '../../../base/dtype.js';
import { type Dialect, INLINE } from './dialect.js';
import { encode } from './expressions.js';

const EACH_ELEMENT = `#pragma unroll
  for (int i = 0; i < 8; i++) {
    int row = (lane >> 2) + (i & 2) * 4, column = (lane & 3) * 2 + (i & 1) + (i & 4) * 2;`;

/**
 * Loads the four 8×8 quarters of an operand, down and then across. A word holds two neighbours along the summed
 * axis: in a row of the left operand, and in a column of the `RIGHT` one.
 */
function fragment({ loadMatrices }: Dialect): string {
  if (loadMatrices === undefined) return '';
  return `template <bool SHARED, bool RIGHT, class I>
${INLINE} void fr_fragment(unsigned (&words)[4], const unsigned short* tile, I stride, unsigned misaligned, int lane) {
  if (SHARED && misaligned % 16u == 0) {
    const unsigned short* row = tile + (lane & 15) * stride + (lane >> 4) * 8;
    if (RIGHT) ${loadMatrices(true)}
    else ${loadMatrices(false)}
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    int group = lane >> 2, pair = (lane & 3) * 2;
    const unsigned short* first = tile + ((RIGHT ? pair : group) + (i & 1) * 8) * stride + (RIGHT ? group : pair) + (i & 2) * 4;
    if (!RIGHT && misaligned % 4u == 0) words[i] = *(const unsigned*)first;
    else words[i] = first[0] | (unsigned)first[RIGHT ? stride : 1] << 16;
  }
}`;
}

function mma(dialect: Dialect, dtype: DType): string {
  const instructions = dialect.mma(dtype);
  const body = instructions
    ? `  unsigned left[4], right[4];
  fr_fragment<A_SHARED, false>(left, a, a_stride, a_off, lane);
  fr_fragment<B_SHARED, true>(right, b, b_stride, b_off, lane);
  ${instructions.join('\n  ')}`
    : `${EACH_ELEMENT}
    for (int k = 0; k < 16; k++) {
      acc[i] = fmaf(fr_from_${dtype}(a[row * a_stride + k]), fr_from_${dtype}(b[k * b_stride + column]), acc[i]);
    }
  }`;
  return `template <bool A_SHARED, bool B_SHARED, class I> ${INLINE} void fr_mma_${dtype}(
    float (&acc)[8], const unsigned short* a, I a_stride, unsigned a_off, const unsigned short* b, I b_stride, unsigned b_off, int lane) {
${body}
}`;
}

/**
 * The second operand is transposed. A sum may take its terms in any order, so outside shared memory a lane loads 16
 * bytes of each of its rows, and gives them to the instruction as if they were the terms that it expects.
 * With `AHEAD`, the first operand is loaded before the kernel's wait, and in whole cache lines, which memory serves 4%
 * faster: two groups of lanes load both their rows together, and then trade halves.
 */
function mmaRows(dialect: Dialect, dtype: DType): string {
  const multiply = dialect.mma(dtype)?.join('\n      ');
  const fast = `  if ((a_off | b_off) % 16u == 0) {
    constexpr int WIDE = SHARED && ROWS == 16 ? 0 : TERMS / 32, PAIRED = AHEAD ? WIDE & ~1 : 0;
    const int group = lane >> 2, first = (lane & 3) * 8, odd = group & 1;
    uint4 words[WIDE + 1][4] = {};
#pragma unroll
    for (int i = 0; i < 2 * WIDE; i++) {
      const int run = i / 2, paired = run < PAIRED;
      const int row = (paired ? (group & 6) + (run & 1) : group) + 8 * (i & 1), column = 32 * (paired ? (run & ~1) + odd : run) + first;
      const uint4* address = (const uint4*)(a + row * a_stride + column);
      words[run][i & 1] = AHEAD ? fr_load_once(address) : *address;
    }
    if constexpr (AHEAD) ${dialect.waitForLast}
#pragma unroll
    for (int i = 0; i < WIDE; i++) {
      if (group < ROWS) words[i][2] = *(const uint4*)(b + group * b_stride + 32 * i + first);
      if (ROWS > 8 && group + 8 < ROWS) words[i][3] = *(const uint4*)(b + (group + 8) * b_stride + 32 * i + first);
    }
#pragma unroll
    for (int i = 0; i < PAIRED; i++) {
      uint4 &low = words[i & ~1][i & 1], &high = words[i | 1][i & 1];
      fr_trade(low.x, high.x, odd); fr_trade(low.y, high.y, odd); fr_trade(low.z, high.z, odd); fr_trade(low.w, high.w, odd);
    }
#pragma unroll
    for (int i = 0; i < TERMS / 16; i++) {
      unsigned left[4], right[4];
      if (i < 2 * WIDE) {
#pragma unroll
        for (int j = 0; j < 2; j++) {
          const uint4 x = words[i / 2][j], y = words[i / 2][2 + j];
          left[j] = i & 1 ? x.z : x.x; left[2 + j] = i & 1 ? x.w : x.y;
          right[2 * j] = i & 1 ? y.z : y.x; right[2 * j + 1] = i & 1 ? y.w : y.y;
        }
      } else {
        unsigned rows[4];
        fr_fragment<SHARED, false>(left, a + 16 * i, a_stride, a_off, lane);
        if (ROWS == 16) fr_fragment<SHARED, false>(rows, b + 16 * i, b_stride, b_off, lane);
#pragma unroll
        for (int j = 0; j < 4 && ROWS < 16; j++) {
          const int row = group + (j & 1) * 8;
          rows[j] = row < ROWS ? *(const unsigned*)(b + row * b_stride + 16 * i + first / 4 + (j & 2) * 4) : 0u;
        }
        right[0] = rows[0]; right[1] = rows[2]; right[2] = rows[1]; right[3] = rows[3];
      }
      ${multiply}
    }
    return;
  }
`;
  return `template <bool SHARED, int TERMS, int ROWS, bool AHEAD, class I> ${INLINE} void fr_mma_rows_${dtype}(
    float (&acc)[8], const unsigned short* a, I a_stride, unsigned a_off, const unsigned short* b, I b_stride, unsigned b_off, int lane) {
${multiply ? fast : ''}  if constexpr (AHEAD) ${dialect.waitForLast}
${EACH_ELEMENT}
#pragma unroll 1
    for (int k = 0; k < TERMS && column < ROWS; k++) {
      acc[i] = fmaf(fr_from_${dtype}(a[row * a_stride + k]), fr_from_${dtype}(b[column * b_stride + k]), acc[i]);
    }
  }
}`;
}

function store(dtype: DType): string {
  return `template <class I> ${INLINE} void fr_store_tile_${dtype}(float (&acc)[8], ${DTYPES[dtype].c}* tile, I stride, int lane) {
${EACH_ELEMENT}
    tile[row * stride + column] = ${encode(dtype, 'acc[i]')};
  }
}`;
}

/** Each function is listed after those that it calls. */
export function warpTiles(dialect: Dialect): Record<string, string> {
  const each = (name: string, define: (dtype: DType) => string): Record<string, string> =>
    Object.fromEntries(MMA_DTYPES.map((dtype) => [`${name}_${dtype}`, define(dtype)]));
  return {
    fr_fragment: fragment(dialect),
    ...each('fr_mma', (dtype) => mma(dialect, dtype)),
    fr_load_once: `${INLINE} uint4 fr_load_once(const uint4* address) { ${dialect.loadOnce} }`,
    fr_trade: `${INLINE} void fr_trade(unsigned& low, unsigned& high, bool odd) {
  const unsigned value = odd ? low : high, mask = 4, theirs = ${dialect.butterfly};
  low = odd ? theirs : low; high = odd ? high : theirs;
}`,
    ...each('fr_mma_rows', (dtype) => mmaRows(dialect, dtype)),
    fr_store_tile_f32: store('f32'),
    ...each('fr_store_tile', store),
  };
}
