// The C for words that hold pairs of 16-bit floats. A card that lacks an instruction gets the same result from plain arithmetic.

import { type DType, MMA_DTYPES } from '../../../base/dtype.js';
import { type Dialect, INLINE } from './dialect.js';

const THREE = 'unsigned a, unsigned b, unsigned c';

const half = (dtype: DType, word: string, upper: number | string): string =>
  `fr_from_${dtype}((unsigned short)(${word} >> 16 * ${upper}))`;

function mmaWords(dialect: Dialect, dtype: DType): string {
  const both = dialect.mma(dtype);
  const body = both
    ? both.slice(0, both.length / 2).join('\n  ')
    : `for (int i = 0; i < 4; i++) for (int q = 0; q < 4; q++) for (int j = 0; j < 2; j++) {
    const unsigned a = fr_shuffle(left[2 * j + i / 2], (lane & 28) + q, lane, 32);
    const unsigned b = fr_shuffle(right[j], 8 * (lane & 3) + 4 * (i & 1) + q, lane, 32);
    acc[i] += ${half(dtype, 'a', 0)} * ${half(dtype, 'b', 0)} + ${half(dtype, 'a', 1)} * ${half(dtype, 'b', 1)};
  }`;
  return `${INLINE} void fr_mma_words_${dtype}(float (&acc)[4], const unsigned (&left)[4], const unsigned (&right)[2], int lane) {
  ${body}
}`;
}

function pairs(dialect: Dialect, dtype: DType): [name: string, text: string][] {
  const own = dialect.pairs?.(dtype);
  const rounded = (bits: string): string => `(unsigned)fr_to_${dtype}(__uint_as_float(${bits}))`;
  const fma = (upper: number): string =>
    `(unsigned)fr_to_${dtype}(fmaf(${['a', 'b', 'c'].map((word) => half(dtype, word, upper)).join(', ')}))`;
  const define = (name: string, parameters: string, body: string): [string, string] => [
    `${name}_${dtype}`,
    `${INLINE} unsigned ${name}_${dtype}(${parameters}) { ${body} }`,
  ];
  return [
    define('fr_pair', 'unsigned a, unsigned b', own?.round ?? `return ${rounded('a')} | ${rounded('b')} << 16;`),
    define('fr_pairFma', THREE, own?.fma ?? `return ${fma(0)} | ${fma(1)} << 16;`),
    [`fr_mma_words_${dtype}`, mmaWords(dialect, dtype)],
  ];
}

export function wordSupport(dialect: Dialect): Record<string, string> {
  const picked =
    'unsigned r = 0; for (int i = 0; i < 4; i++) { unsigned at = c >> 4 * i & 7; ' +
    'r |= ((at < 4 ? a : b) >> 8 * (at & 3) & 255) << 8 * i; } return r;';
  return {
    fr_andOr: `${INLINE} unsigned fr_andOr(${THREE}) { ${dialect.andOr ?? 'return (a & b) | c;'} }`,
    fr_pickBytes: `${INLINE} unsigned fr_pickBytes(${THREE}) { ${dialect.pickBytes ?? picked} }`,
    ...Object.fromEntries(MMA_DTYPES.flatMap((dtype) => pairs(dialect, dtype))),
  };
}
