// The shapes of arrays in files.

export function sizeOf(shape: readonly number[]): number {
  // Zero times an overflow would be NaN.
  return shape.includes(0) ? 0 : shape.reduce((product, size) => product * size, 1);
}

export function isCounts(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((item) => Number.isSafeInteger(item) && item >= 0);
}
