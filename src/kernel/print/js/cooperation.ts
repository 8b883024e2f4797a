// Reductions, scans and the grid barrier on the CPU. Values combine in a GPU's order, so that floats round alike.

import type { CpuLaunch } from '../../abi.js';

type Values<T> = { [thread: number]: T };
type Combine<T> = (a: T, b: T) => T;

/** Works in place on `count` values from `start`, which are at most a warp's. */
type Pass = <T>(values: Values<T>, start: number, count: number, warpSize: number, combine: Combine<T>) => void;

const reduceWarp: Pass = (values, start, count, warpSize, combine) => {
  const end = start + count;
  for (let step = warpSize >> 1; step > 0; step >>= 1) {
    for (let at = start; at < start + step && at + step < end; at++)
      values[at] = combine(values[at], values[at + step]);
  }
  for (let at = start + 1; at < end; at++) values[at] = values[start];
};

const scanWarp: Pass = (values, start, count, _warpSize, combine) => {
  for (let step = 1; step < count; step <<= 1) {
    for (let at = start + count - 1; at >= start + step; at--) values[at] = combine(values[at - step], values[at]);
  }
};

/** Reduces or scans the values of a block's `count` threads, by warps or as a whole. */
export function collect<T>(
  source: Values<T>,
  target: Values<T>,
  count: number,
  warpSize: number,
  wholeBlock: boolean,
  scan: boolean,
  combine: Combine<T>,
): void {
  const pass = scan ? scanWarp : reduceWarp;
  const totals: T[] = [];
  for (let thread = 0; thread < count; thread++) target[thread] = source[thread];
  for (let start = 0; start < count; start += warpSize) {
    const lanes = Math.min(warpSize, count - start);
    pass(target, start, lanes, warpSize, combine);
    if (wholeBlock) totals.push(target[start + lanes - 1]);
  }
  if (!wholeBlock) return;
  pass(totals, 0, totals.length, warpSize, combine);
  for (let thread = scan ? warpSize : 0; thread < count; thread++) {
    target[thread] = scan ? combine(totals[Math.floor(thread / warpSize) - 1], target[thread]) : totals[0];
  }
}

/** Runs each block up to its next grid barrier, where it yields, and repeats until all blocks have ended. */
export function inLockstep(
  start: (block: number) => Iterator<void>,
  first: number,
  end: number,
  { monitor, shuffle }: CpuLaunch,
): void {
  let running = Array.from({ length: end - first }, (_, at) => ({ block: first + at, rest: start(first + at) }));
  while (running.length > 0) {
    const order = shuffle?.(running.length);
    if (order) running = running.map((_, turn, all) => all[order(turn)]);
    running = running.filter(({ block, rest }) => {
      monitor?.enter(block);
      return !rest.next().done;
    });
    monitor?.gridBarrier();
  }
}
