// The C for 16×16 tensor-core tiles, in the fragment layouts of PTX's mma.m16n8k16.
// Lane 4g + t holds, in acc[i], row g + 8 * (i >> 1 & 1) and column 2t + (i & 1) + 8 * (i >> 2).

import { type Dialect, INLINE } from './dialect.js';
import { C_TYPES, encode } from './expressions.js';

const EACH_ELEMENT = `#pragma unroll
  for (int i = 0; i < 8; i++) {
    int row = (lane >> 2) + (i & 2) * 4, column = (lane & 3) * 2 + (i & 1) + (i & 4) * 2;`;

/**
 * Loads the four 8×8 quarters of an operand, down and then across. A word holds two neighbours along the summed
 * axis: in a row of the left operand, and in a column of the `RIGHT` one.
 */
function fragment({ loadMatrices }: Dialect): string {
  return `template <bool SHARED, bool RIGHT, class I>
${INLINE} void fr_fragment(unsigned (&words)[4], const unsigned short* tile, I stride, int lane) {
  unsigned misaligned = (unsigned)(unsigned long long)tile | (unsigned)stride * 2u;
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

function mma(dialect: Dialect, dtype: 'f16' | 'bf16'): string {
  const instructions = dialect.mma(dtype);
  const body = instructions
    ? `  unsigned left[4], right[4];
  fr_fragment<A_SHARED, false>(left, a, a_stride, lane);
  fr_fragment<B_SHARED, true>(right, b, b_stride, lane);
  ${instructions.join('\n  ')}`
    : `${EACH_ELEMENT}
    for (int k = 0; k < 16; k++) {
      acc[i] = fmaf(fr_from_${dtype}(a[row * a_stride + k]), fr_from_${dtype}(b[k * b_stride + column]), acc[i]);
    }
  }`;
  return `template <bool A_SHARED, bool B_SHARED, class I> ${INLINE} void fr_mma_${dtype}(
    float (&acc)[8], const unsigned short* a, I a_stride, const unsigned short* b, I b_stride, int lane) {
${body}
}`;
}

function store(dtype: 'f32' | 'f16' | 'bf16'): string {
  return `template <class I> ${INLINE} void fr_store_tile_${dtype}(float (&acc)[8], ${C_TYPES[dtype]}* tile, I stride, int lane) {
${EACH_ELEMENT}
    tile[row * stride + column] = ${encode(dtype, 'acc[i]')};
  }
}`;
}

/** Each comes after those that it calls. */
export function tiles(dialect: Dialect): Record<string, string> {
  return {
    fr_fragment: fragment(dialect),
    fr_mma_f16: mma(dialect, 'f16'),
    fr_mma_bf16: mma(dialect, 'bf16'),
    fr_store_tile_f32: store('f32'),
    fr_store_tile_f16: store('f16'),
    fr_store_tile_bf16: store('bf16'),
  };
}
