// The small C functions that printed kernels call. A kernel includes only those it uses.

import { DTYPES, type DType, NARROW_FLOATS } from '../../../base/dtype.js';
import { cooperation } from './cooperation.js';
import { type Dialect, INLINE } from './dialect.js';
import { tileSupport } from './tiles/support.js';
import { warpTiles } from './warp-tiles.js';
import { wordSupport } from './words.js';

const GENERIC = `template <class T> ${INLINE}`;
/** `T` is an integer type, and `U` its unsigned twin, in which overflow is defined. */
const INTEGER = `template <class T, class U> ${INLINE} T`;
const ARRAY = 'template <class T, class I, class N, class F>';

function extreme(name: 'min' | 'max', instruction: string | undefined): string {
  const body = (suffix: string): string => `return a != a || b != b ? a + b : f${name}${suffix}(a, b);`;
  return `${GENERIC} T fr_${name}(T a, T b) { return a ${name === 'min' ? '<' : '>'} b ? a : b; }
${INLINE} float fr_${name}(float a, float b) { ${instruction ?? body('f')} }
${INLINE} double fr_${name}(double a, double b) { ${body('')} }`;
}

/** There is no instruction for this on floats. `B` is the unsigned type of the same width. */
function atomicExtreme(name: 'min' | 'max'): string {
  return `template <class B, class T> ${INLINE} T fr_atomic_${name}(T* address, T value) {
  union { T real; B bits; } old, next;
  old.bits = *(volatile B*)address;
  for (;;) {
    next.real = fr_${name}(old.real, value);
    B seen = atomicCAS((B*)address, old.bits, next.bits);
    if (seen == old.bits) return old.real;
    old.bits = seen;
  }
}`;
}

function conversions(dtype: DType, dialect: Dialect): [name: string, text: string][] {
  const { c, codec } = DTYPES[dtype];
  const { encodeC, decodeC } = { ...codec, ...dialect.codecs?.[dtype] };
  return [
    [`fr_to_${dtype}`, `${INLINE} ${c} fr_to_${dtype}(float x) { ${encodeC} }`],
    [`fr_from_${dtype}`, `${INLINE} float fr_from_${dtype}(${c} h) { ${decodeC} }`],
  ];
}

/** Each function is listed after those that it calls. */
function definitions(dialect: Dialect): Record<string, string> {
  const saturate = (to: 'i32' | 'u32' | 'i64' | 'u64'): string =>
    `${INLINE} ${DTYPES[to].c} fr_to_${to}(float x) { return x != x ? 0 : ${dialect.truncate('f32', to, 'x')}; }
${INLINE} ${DTYPES[to].c} fr_to_${to}(double x) { return x != x ? 0 : ${dialect.truncate('f64', to, 'x')}; }`;
  return {
    ...Object.fromEntries(NARROW_FLOATS.flatMap((dtype) => conversions(dtype, dialect))),
    fr_to_i32: saturate('i32'),
    fr_to_u32: saturate('u32'),
    fr_to_i64: saturate('i64'),
    fr_to_u64: saturate('u64'),
    fr_min: extreme('min', dialect.minF32),
    fr_max: extreme('max', dialect.maxF32),
    fr_fastExp2: `${INLINE} float fr_fastExp2(float x) { ${dialect.fastExp2 ?? 'return exp2f(x);'} }`,
    fr_fastExp: `${INLINE} float fr_fastExp(float x) { return ${dialect.fastExp2 ? `fr_fastExp2(x * ${Math.LOG2E}f)` : '__expf(x)'}; }`,
    fr_sign: `${GENERIC} T fr_sign(T x) { return x > (T)0 ? (T)1 : x < (T)0 ? (T)-1 : x; }`,
    fr_round: `${GENERIC} T fr_round(T x) { T up = ceil(x); return up - (T)0.5 > x ? up - (T)1 : up; }`,
    // JavaScript, unlike C, gives NaN for 1 to the power of NaN or of an infinity.
    fr_pow: `${GENERIC} T fr_pow(T a, T b) { return fabs(a) == (T)1 && b - b != (T)0 ? b - b : pow(a, b); }`,
    fr_abs: `${INTEGER} fr_abs(T a) { return a < 0 ? (T)((U)0 - (U)a) : a; }`,
    fr_quot: `${INTEGER} fr_quot(T a, T b) { return b == 0 ? 0 : b == -1 ? (T)((U)0 - (U)a) : a / b; }`,
    fr_rem: `${INTEGER} fr_rem(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; }`,
    fr_floorDiv: `${INTEGER} fr_floorDiv(T a, T b) {
  T r = fr_rem<T, U>(a, b);
  return fr_quot<T, U>(a, b) - (r != 0 && (r < 0) != (b < 0));
}`,
    fr_ceilDiv: `${INTEGER} fr_ceilDiv(T a, T b) {
  T r = fr_rem<T, U>(a, b);
  return fr_quot<T, U>(a, b) + (r != 0 && (r < 0) == (b < 0));
}`,
    fr_unsigned_quot: `${GENERIC} T fr_unsigned_quot(T a, T b) { return b == 0 ? 0 : a / b; }`,
    fr_unsigned_rem: `${GENERIC} T fr_unsigned_rem(T a, T b) { return b == 0 ? 0 : a % b; }`,
    fr_unsigned_ceilDiv: `${GENERIC} T fr_unsigned_ceilDiv(T a, T b) { return b == 0 ? 0 : a / b + (a % b != 0); }`,
    fr_inside: `template <class I, class N> ${INLINE} bool fr_inside(I i, N n) {
  return sizeof(I) == 4 && sizeof(N) == 4 ? (unsigned)i < (unsigned)n : (unsigned long long)i < (unsigned long long)n;
}`,
    // This uses selects and no branch, so that the compiler can still batch the loads around a check.
    fr_check: `template <class I, class N, class F> ${INLINE} bool fr_check(I i, N n, unsigned site, F& fault) {
  bool inside = fr_inside(i, n), first = !inside & (fault.site == ~0u);
  fault.index = first ? (decltype(fault.index))i : fault.index;
  fault.site = first ? site : fault.site;
  return inside;
}`,
    fr_load: `${ARRAY} ${INLINE} T fr_load(const T* array, I i, N n, unsigned site, F& fault) {
  return fr_check(i, n, site, fault) ? array[i] : (T)0;
}`,
    fr_store: `${ARRAY} ${INLINE} void fr_store(T* array, I i, N n, unsigned site, F& fault, T value) {
  if (fr_check(i, n, site, fault)) array[i] = value;
}`,
    fr_shuffle: `${GENERIC} T fr_shuffle(T value, int wanted, int lane, int lanes) {
  int from = (unsigned)wanted < (unsigned)lanes ? wanted : lane;
  return ${dialect.shuffle};
}`,
    fr_start_copy: `${INLINE} void fr_start_copy(void* to, const void* from) { ${dialect.startCopy} }`,
    fr_finish_copies: `${INLINE} void fr_finish_copies() { ${dialect.finishCopies} }`,
    fr_atomic_min: atomicExtreme('min'),
    fr_atomic_max: atomicExtreme('max'),
    fr_clock: `${INLINE} long long fr_clock() { ${dialect.nanoseconds} }`,
    fr_shared_bytes: `${INLINE} unsigned fr_shared_bytes() { ${dialect.dynamicSharedBytes} }`,
    ...cooperation(dialect),
    ...warpTiles(dialect),
    ...wordSupport(dialect),
    ...tileSupport(dialect),
  };
}

/** The definitions that `code` needs. Names made from the user's never start with `fr_`. */
export function supportFor(code: string, dialect: Dialect): string[] {
  const calls = (text: string): string[] => text.match(/\bfr_\w+/g) ?? [];
  const needed = new Set(calls(code));
  const included: string[] = [];
  for (const [name, text] of Object.entries(definitions(dialect)).reverse()) {
    if (!needed.has(name)) continue;
    for (const called of calls(text)) needed.add(called);
    included.unshift(text);
  }
  return included;
}
