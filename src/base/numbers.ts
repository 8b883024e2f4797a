// Arithmetic that several layers need.

/** MurmurHash3's finaliser. A counter through it is a random sequence, and neighbouring seeds give unrelated ones. */
export function mix(word: number): number {
  let bits = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return (bits ^ (bits >>> 16)) >>> 0;
}

/** Of an even count, the upper of the middle two. */
export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

export function gcd(a: number, b: number): number {
  return b === 0 ? a : gcd(b, a % b);
}

/** A divisor, with the numbers by which a kernel divides by it: below 2³¹, x / value is mulHi(2x, magic) >>> shift. */
export function divisor(name: string, value: number): Record<string, number> {
  const shift = Math.ceil(Math.log2(Math.max(1, value)));
  const magic = Number((1n << BigInt(31 + shift)) / BigInt(Math.max(1, value)) + 1n);
  return { [name]: value, [`${name}Magic`]: magic, [`${name}Shift`]: shift };
}

export function roundUp(value: number, step: number): number {
  return Math.ceil(value / step) * step;
}
