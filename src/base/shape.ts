// The shapes of arrays.

export function sizeOf(shape: readonly number[]): number {
  // Zero times an overflow would be NaN.
  return shape.includes(0) ? 0 : shape.reduce((size, length) => size * length, 1);
}

export function showShape(shape: readonly number[]): string {
  return `[${shape.join(', ')}]`;
}

/** Whether it is an array of whole numbers, zero or more. */
export function isCounts(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((item) => Number.isSafeInteger(item) && item >= 0);
}
