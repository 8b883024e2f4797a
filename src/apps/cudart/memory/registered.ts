// Kernels work on a copy of registered memory, since the original is private to the program.

import { type ProcessMemory, unlessUnmapped } from '../host/process-memory.js';
import type { Allocation } from './allocation.js';

const CHUNK = 4096;

/** Each copy as it was when it last agreed with the program's memory. */
const agreed = new WeakMap<Allocation, Buffer>();

/** Writes what kernels have changed to the program, and then takes in what the program has changed. */
export function exchangeRegistered(memory: ProcessMemory, allocation: Allocation): void {
  if (!allocation.exists) return;
  unlessUnmapped(() => {
    const copy = allocation.view();
    const before = agreed.get(allocation);
    const current = memory.read(allocation.base, allocation.bytes);
    for (let start = 0; before && start < copy.length; start += CHUNK) {
      const end = Math.min(start + CHUNK, copy.length);
      if (before.compare(copy, start, end, start, end) === 0) continue;
      let [first, last] = [end, start];
      for (let at = start; at < end; at++) {
        if (copy[at] === before[at]) continue;
        current[at] = copy[at];
        first = Math.min(first, at);
        last = at;
      }
      memory.write(allocation.base + first, current.subarray(first, last + 1));
    }
    copy.set(current);
    agreed.set(allocation, current);
  });
}
