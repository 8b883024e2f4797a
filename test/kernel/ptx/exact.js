// An exact reference for floats. A value is a fraction of bigints, and rounding searches the format's bit patterns.

export const FORMATS = {
  f16: [5, 10],
  bf16: [8, 7],
  f32: [8, 23],
  f64: [11, 52],
};

function describe(format) {
  const [exponent, fraction] = FORMATS[format].map(BigInt);
  const lowest = (1n << (exponent - 1n)) - 2n + fraction;
  return { fraction, sign: 1n << (exponent + fraction), infinity: ((1n << exponent) - 1n) << fraction, lowest };
}

/** The size of a pattern with no sign, in units of the least subnormal. */
function unitsOf(bits, fraction) {
  const exponent = bits >> fraction;
  return exponent === 0n ? bits : (bits - ((exponent - 1n) << fraction)) << (exponent - 1n);
}

/** `rough` is a double that has the value's sign, and is zero, infinite or NaN just when the value is. */
export function decode(bits, format) {
  const { fraction, sign, infinity, lowest } = describe(format);
  const [size, side] = [bits & (sign - 1n), bits & sign ? -1 : 1];
  const rough = size > infinity ? Number.NaN : side * (size === infinity ? Infinity : size === 0n ? 0 : 1);
  return { rough, over: BigInt(side) * unitsOf(size, fraction), under: 1n << lowest };
}

export const whole = (value) => ({ rough: Math.sign(Number(value)), over: value, under: 1n });
export const isNaNBits = (bits, format) => Number.isNaN(decode(bits, format).rough);
export const negate = (a) => ({ rough: -a.rough, over: -a.over, under: a.under });
export const multiply = (a, b) => ({ rough: a.rough * b.rough, over: a.over * b.over, under: a.under * b.under });
export const root = (a) => ({ ...a, rough: Math.sqrt(a.rough), squared: true });

export function divide(a, b) {
  const side = b.over < 0n ? -1n : 1n;
  return { rough: a.rough / b.rough, over: side * a.over * b.under, under: side * a.under * b.over };
}

export function add(a, b, mode) {
  const over = a.over * b.under + b.over * a.under;
  const bothZero = a.rough === 0 && b.rough === 0 && Object.is(a.rough, b.rough);
  const zero = bothZero ? a.rough : mode === 'rm' ? -0 : 0;
  const rough = !Number.isFinite(a.rough + b.rough) ? a.rough + b.rough : over === 0n ? zero : over < 0n ? -1 : 1;
  return { rough, over, under: a.under * b.under };
}

/** Negative, zero or positive, or NaN if they are unordered. */
export function compare(a, b) {
  return a.rough === b.rough && Math.abs(a.rough) === Infinity ? 0 : add(a, negate(b)).rough;
}

/** The pattern for a value. `mode` is rn, rz, rm or rp. */
export function encode({ rough, over, under, squared }, format, mode = 'rn') {
  const { fraction, sign, infinity, lowest } = describe(format);
  if (Number.isNaN(rough)) return sign - 1n;
  const negative = rough < 0 || Object.is(rough, -0);
  if (Math.abs(rough) !== 1) return (negative ? sign : 0n) | (rough === 0 ? 0n : infinity);
  const target = (negative ? -over : over) << ((lowest + 1n) * (squared ? 2n : 1n));
  /** How far so many half units are above the value's size, scaled. */
  const excess = (halves) => (squared ? halves * halves : halves) * under - target;
  let low = 0n;
  for (let step = sign >> 1n; step > 0n; step >>= 1n)
    if (low + step < infinity && excess(2n * unitsOf(low + step, fraction)) <= 0n) low += step;
  const inexact = excess(2n * unitsOf(low, fraction)) !== 0n;
  const middle = excess(unitsOf(low, fraction) + unitsOf(low + 1n, fraction));
  const up = mode === 'rn' ? middle < 0n || (middle === 0n && low & 1n) : inexact && mode === (negative ? 'rm' : 'rp');
  return (negative ? sign : 0n) | (up ? low + 1n : low);
}

/** The nearest integer in that direction, for a finite value. */
export function toInteger({ over, under }, mode) {
  const rest = ((over % under) + under) % under;
  const floor = (over - rest) / under;
  const up = { rm: false, rp: true, rz: over < 0n, rn: 2n * rest + (floor & 1n) > under }[mode];
  return rest > 0n && up ? floor + 1n : floor;
}
