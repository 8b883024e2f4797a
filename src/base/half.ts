// Conversions between numbers and the bits of the floats of 16 and 8 bits, rounding to nearest even.

/** Doubles from 2⁵² to 2⁵³ are all integers, so adding this rounds to the nearest even integer with no branch. */
const WHOLE = 2 ** 52;

/** `2 ** n` calls the general power function, which costs several times the rest of a conversion. */
const LEAST_POWER = -120;
const POWERS = Float64Array.from({ length: 256 }, (_, at) => 2 ** (LEAST_POWER + at));

const double = new Float64Array(1);
const doubleWords = new Uint32Array(double.buffer);

/** Rounds once, straight from f64: going through f32 would round twice. Sizes from `end` on get the bits `overflow`. */
function encode(value: number, fractionBits: number, bias: number, end: number, overflow: number): number {
  const signBit = (2 * bias + 2) << fractionBits;
  if (Number.isNaN(value)) return signBit - 1;
  double[0] = value;
  const sign = (doubleWords[1] >> 31) & signBit;
  const exponent = Math.max(((doubleWords[1] >>> 20) & 0x7ff) - 1023, 1 - bias);
  if (Math.abs(value) >= end) return sign | overflow;
  // The steps include the hidden bit, so a fraction that rounds up carries into the exponent.
  const steps = (Math.abs(value) * POWERS[fractionBits - exponent - LEAST_POWER] + WHOLE - WHOLE) | 0;
  return sign | (((exponent + bias - 1) << fractionBits) + steps);
}

export function toF16Bits(value: number): number {
  return encode(value, 10, 15, 2 ** 16, 0x7c00);
}

export function toBf16Bits(value: number): number {
  return encode(value, 7, 127, 2 ** 128, 0x7f80);
}

/** This format has no infinities, so it saturates at 448. */
export function toE4m3Bits(value: number): number {
  return encode(value, 3, 7, 448, 0x7e);
}

export function toE5m2Bits(value: number): number {
  return encode(value, 2, 15, 2 ** 16, 0x7c);
}

const single = new Float32Array(1);
const singleBits = new Uint32Array(single.buffer);

export function fromF16Bits(bits: number): number {
  const rest = bits & 0x7fff;
  singleBits[0] = ((bits & 0x8000) << 16) | (rest << 13) | (rest >= 0x7c00 ? 0x7f800000 : 0);
  // Scaling corrects the exponent's bias, for subnormals too.
  return single[0] * 2 ** 112;
}

export function fromBf16Bits(bits: number): number {
  singleBits[0] = bits << 16;
  return single[0];
}

/** The fields are moved into an f16's, whose exponent has a bias that is larger by 8. */
export function fromE4m3Bits(bits: number): number {
  return (bits & 0x7f) === 0x7f ? NaN : fromF16Bits(((bits & 0x80) << 8) | ((bits & 0x7f) << 7)) * 256;
}

/** This format is the upper byte of an f16. */
export function fromE5m2Bits(bits: number): number {
  return fromF16Bits((bits & 0xff) << 8);
}
