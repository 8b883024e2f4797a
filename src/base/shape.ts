// The shapes of arrays.

export function sizeOf(shape: readonly number[]): number {
  let size = 1;
  for (let axis = 0; axis < shape.length; axis++) {
    // Zero times an overflow would be NaN.
    if (shape[axis] === 0) return 0;
    size *= shape[axis];
  }
  return size;
}

export function showShape(shape: readonly number[]): string {
  return `[${shape.join(', ')}]`;
}

/** Whether it is an array of whole numbers, zero or more. */
export function isCounts(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((item) => Number.isSafeInteger(item) && item >= 0);
}
