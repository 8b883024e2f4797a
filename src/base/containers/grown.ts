// Grows a typed array that is filled from the front.

/** A new array of `length` elements, which starts with those of `array`. */
export function grown<T extends Int32Array | Float64Array>(array: T, length: number): T {
  const larger = new (array.constructor as new (length: number) => T)(length);
  larger.set(array);
  return larger;
}
