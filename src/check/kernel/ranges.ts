// A set of integers, as sorted ranges.

/** Alternately the start of a range and its end, which is not in it. */
export type Bounds = readonly number[];

/** How many of the sorted `values` are at most `value`. */
export function countUpTo(values: readonly number[], value: number): number {
  let low = 0;
  let high = values.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The part of the set from `start` up to `end`. */
export function within(bounds: Bounds, start: number, end: number): number[] {
  if (start >= end) return [];
  const [first, last] = [countUpTo(bounds, start), countUpTo(bounds, end - 1)];
  const part = bounds.slice(first, last);
  if (first % 2 === 1) part.unshift(start);
  if (last % 2 === 1) part.push(end);
  return part;
}

/** Adds a range that starts at or after the end of the last. */
export function append(bounds: number[], start: number, end: number): void {
  if (bounds.at(-1) === start) bounds[bounds.length - 1] = end;
  else bounds.push(start, end);
}

export class Ranges {
  #bounds: number[] = [];

  get empty(): boolean {
    return this.#bounds.length === 0;
  }

  within(start: number, end: number): number[] {
    return within(this.#bounds, start, end);
  }

  /** Makes `inner` the part of the set from `start` up to `end`. */
  replace(start: number, end: number, inner: Bounds): void {
    if (start >= end) return;
    const bounds = this.#bounds;
    const [first, last] = [countUpTo(bounds, start - 1), countUpTo(bounds, end)];
    // A bound is needed at each seam where one side is in the set and the other is not.
    const middle = inner.filter((bound) => bound !== start && bound !== end);
    if ((first % 2 === 1) !== (inner[0] === start)) middle.unshift(start);
    if ((last % 2 === 1) !== (inner.at(-1) === end)) middle.push(end);
    if (middle.length <= 2) bounds.splice(first, last - first, ...middle);
    else this.#bounds = bounds.slice(0, first).concat(middle, bounds.slice(last));
  }
}
