// Memory in the heap for the length of one call: a workspace, and copies of host memory, which WebAssembly cannot reach.

import { formatBytes } from '../../base/errors.js';
import type { Memory } from './executor.js';
import type { Heap } from './heap.js';
import { LINE_BYTES } from './matmul/layout.js';

const inLines = (bytes: number): number => Math.ceil(bytes / LINE_BYTES) * LINE_BYTES;

/** `run` gets the workspace's address. */
export function* withWorkspace(
  heap: Heap,
  what: string,
  bytes: number,
  run: (address: number) => Generator<void>,
): Generator<void> {
  if (bytes === 0) return yield* run(0);
  const address = heap.allocate(inLines(bytes));
  if (address === undefined) throw new Error(`${what} needs ${formatBytes(bytes)} on the device, which is full`);
  try {
    yield* run(address);
  } finally {
    heap.free(address, inLines(bytes));
  }
}

/** `spans` are so many operands, and then results. `run` gets their addresses in the heap. */
export function runInHeap(
  heap: Heap,
  what: string,
  spans: readonly Memory[],
  operands: number,
  run: (addresses: readonly number[]) => Generator<void>,
): Generator<void> {
  if (spans.every(({ inHeap }) => inHeap)) return run(spans.map(({ address }) => address));
  const starts = [0];
  for (const [i, { inHeap, bytes }] of spans.entries()) starts.push(starts[i] + (inHeap ? 0 : inLines(bytes)));
  return withWorkspace(heap, `${what} of host memory`, starts[spans.length], function* (first) {
    const copy = (i: number): Uint8Array => new Uint8Array(heap.buffer, first + starts[i], spans[i].bytes);
    const original = (i: number): Uint8Array => new Uint8Array(spans[i].buffer, spans[i].address, spans[i].bytes);
    for (let i = 0; i < operands; i++) if (!spans[i].inHeap) copy(i).set(original(i));
    yield* run(spans.map(({ inHeap, address }, i) => (inHeap ? address : first + starts[i])));
    for (let i = operands; i < spans.length; i++) if (!spans[i].inHeap) original(i).set(copy(i));
  });
}
