// Lets WebAssembly work on host memory, which it cannot reach, through copies in the heap.

import { formatBytes } from '../../base/errors.js';
import type { Memory } from './executor.js';
import type { Heap } from './heap.js';
import { LINE_BYTES } from './matmul/layout.js';

/** `spans` are two operands and a result. `run` gets their addresses in the heap. */
export function* runInHeap(
  heap: Heap,
  what: string,
  spans: readonly Memory[],
  run: (addresses: readonly number[]) => Generator<void>,
): Generator<void> {
  if (spans.every(({ inHeap }) => inHeap)) return yield* run(spans.map(({ address }) => address));
  const sizes = spans.map(({ inHeap, bytes }) => (inHeap ? 0 : Math.ceil(bytes / LINE_BYTES) * LINE_BYTES));
  const total = sizes[0] + sizes[1] + sizes[2];
  const start = heap.allocate(total);
  if (start === undefined) {
    throw new Error(`${what} of host memory needs ${formatBytes(total)} on the device, which is full`);
  }
  try {
    const copies = [start, start + sizes[0], start + sizes[0] + sizes[1]];
    const copy = (i: number): Uint8Array => new Uint8Array(heap.buffer, copies[i], spans[i].bytes);
    const original = (i: number): Uint8Array => new Uint8Array(spans[i].buffer, spans[i].address, spans[i].bytes);
    for (const i of [0, 1]) if (!spans[i].inHeap) copy(i).set(original(i));
    yield* run(spans.map(({ inHeap, address }, i) => (inHeap ? address : copies[i])));
    if (!spans[2].inHeap) original(2).set(copy(2));
  } finally {
    heap.free(start, total);
  }
}
