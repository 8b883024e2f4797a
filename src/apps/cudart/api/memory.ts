// Allocation of device, pinned, managed and registered memory, and what a program can ask about it.

import { roundUp } from '../../../base/numbers.js';
import { CudaError, requireValid } from '../errors.js';
import { DEVICE_BYTES } from '../memory/address-space.js';
import type { Allocation, MemoryKind } from '../memory/allocation.js';
import { type Call, type Functions, ignore } from './call.js';

const PITCH_UNIT = 512;
const MEMORY_TYPES = { pinned: 1, registered: 1, device: 2, managed: 3 } as const;
const NO_DEVICE = -2;
const CPU_DEVICE = -1;

function allocate(call: Call, out: number, kind: MemoryKind, bytes: number, flags = 0): void {
  const { runtime, thread, origin, memory } = call;
  runtime.captures.forbidUnsafe(thread, origin);
  memory.setWord(out, 0);
  if (bytes === 0) return;
  memory.setWord(
    out,
    runtime.allocator.allocate({ kind, maker: 'plain', bytes, device: thread.device, origin, flags }).base,
  );
}

async function free({ runtime, thread, origin }: Call, address: number, by: string): Promise<void> {
  if (address === 0) return;
  runtime.captures.forbidUnsafe(thread, origin);
  await runtime.allocator.free(runtime.allocator.toFree(address, by), origin);
}

function hostMemory({ runtime }: Call, address: number): Allocation {
  const found = runtime.space.holding(address);
  requireValid(found?.owned && found.kind !== 'device', `0x${address.toString(16)} is not pinned memory`);
  return found;
}

/** Advice is kept for a whole allocation, by `cudaMemRangeAttribute`. */
const advice = new WeakMap<Allocation, Map<number, number[]>>();

function adviceOf({ runtime }: Call, address: number, bytes: number): Map<number, number[]> {
  const found = runtime.space.holding(address);
  const isManaged = found?.owned && found.kind === 'managed' && found.holds(address, bytes);
  requireValid(found && isManaged, `${bytes} bytes at 0x${address.toString(16)} are not managed memory`);
  const known = advice.get(found) ?? new Map<number, number[]>([[1, [0]]]);
  advice.set(found, known);
  return known;
}

/** The device of a `cudaMemLocation`. */
const located = (type: number, id: number): number => (type === 1 ? id : CPU_DEVICE);

/** Each odd `cudaMemoryAdvise` sets an attribute, and the next unsets it. */
function advise(call: Call, address: number, bytes: number, what: number, device: number): void {
  requireValid(what >= 1 && what <= 6, `${what} is not a cudaMemoryAdvise`);
  const known = adviceOf(call, address, bytes);
  const [attribute, sets] = [Math.ceil(what / 2), what % 2 === 1];
  const others = attribute === 3 ? (known.get(3) ?? []).filter((one) => one !== device) : [];
  known.set(attribute, attribute === 1 ? [Number(sets)] : sets ? [...others, device] : others);
}

function prefetch(
  call: Call,
  address: number,
  bytes: number,
  device: number,
  stream: number,
): Promise<void> | undefined {
  adviceOf(call, address, bytes).set(4, [device === CPU_DEVICE ? device : call.device(device)]);
  return call.submit(call.stream(stream), { type: 'empty' });
}

function rangeAttribute(
  call: Call,
  out: number,
  size: number,
  attribute: number,
  address: number,
  bytes: number,
): void {
  requireValid(
    attribute >= 1 && attribute <= 8 && size % 4 === 0 && size <= 4096,
    'the attribute or its size is wrong',
  );
  // From 5 on, a type and an id describe the preferred location, and then the last prefetch's.
  const values = adviceOf(call, address, bytes).get(attribute < 5 ? attribute : attribute < 7 ? 2 : 4) ?? [];
  const type = values.length === 0 ? 0 : values[0] === CPU_DEVICE ? 2 : 1;
  const shown = attribute === 5 || attribute === 7 ? [type] : values;
  call.memory.setInt(out, ...Array.from({ length: size / 4 }, (_, index) => shown[index] ?? NO_DEVICE));
}

const adviseAt: Functions[string] = [
  'ppil',
  (call, address, bytes, what, type, id) => advise(call, address, bytes, what, located(type, id)),
];
const prefetchTo: Functions[string] = [
  'pplus',
  (call, address, bytes, type, id, _flags, stream) => prefetch(call, address, bytes, located(type, id), stream),
];

export const MEMORY: Functions = {
  cudaMalloc: ['pp', (call, out, bytes) => allocate(call, out, 'device', bytes)],
  cudaMallocHost: ['pp', (call, out, bytes) => allocate(call, out, 'pinned', bytes)],
  cudaHostAlloc: ['ppu', (call, out, bytes, flags) => allocate(call, out, 'pinned', bytes, flags)],
  cudaMallocManaged: [
    'ppu',
    (call, out, bytes, flags) => {
      requireValid(flags === 1 || flags === 2, 'the flags must be cudaMemAttachGlobal or cudaMemAttachHost');
      allocate(call, out, 'managed', bytes, flags);
    },
  ],
  cudaMallocPitch: [
    'pppp',
    (call, out, pitch, width, height) => {
      call.memory.setWord(pitch, roundUp(width, PITCH_UNIT));
      allocate(call, out, 'device', roundUp(width, PITCH_UNIT) * height);
    },
  ],
  cudaMalloc3D: [
    'pppp',
    (call, out, width, height, depth) => {
      call.memory.setWords(out, [0, roundUp(width, PITCH_UNIT), width, height]);
      allocate(call, out, 'device', roundUp(width, PITCH_UNIT) * height * depth);
    },
  ],
  cudaFree: ['p', (call, address) => free(call, address, 'cudaFree')],
  cudaFreeHost: ['p', (call, address) => free(call, address, 'cudaFreeHost')],
  cudaHostRegister: [
    'ppu',
    ({ runtime, thread, origin, memory }, address, bytes, flags) => {
      runtime.captures.forbidUnsafe(thread, origin);
      requireValid(bytes > 0 && !runtime.space.inArena(address), "the range is empty, or is CUDA's own memory");
      for (const probe of [address, address + bytes - 1]) memory.read(probe, 1);
      if (runtime.space.registeredIn(address, bytes)) {
        throw new CudaError('HostMemoryAlreadyRegistered', 'the range overlaps one that is registered');
      }
      runtime.allocator.allocate(
        { kind: 'registered', maker: 'plain', bytes, device: thread.device, origin, flags },
        address,
      );
    },
  ],
  cudaHostUnregister: [
    'p',
    (call, address) => {
      if (call.runtime.space.registeredIn(address, 1)) return free(call, address, 'cudaHostUnregister');
      throw new CudaError('HostMemoryNotRegistered', `0x${address.toString(16)} is not registered`);
    },
  ],
  cudaHostGetDevicePointer: [
    'pp',
    (call, out, address) => {
      call.runtime.protection.expose(hostMemory(call, address));
      call.memory.setWord(out, address);
    },
  ],
  cudaHostGetFlags: ['pp', (call, out, address) => call.memory.setInt(out, hostMemory(call, address).flags)],
  cudaMemGetInfo: [
    'pp',
    ({ runtime, thread, memory }, unused, total) => {
      if (unused) memory.setWord(unused, DEVICE_BYTES - runtime.space.usageOf(thread.device).bytes);
      if (total) memory.setWord(total, DEVICE_BYTES);
    },
  ],
  cudaPointerGetAttributes: [
    'pp',
    ({ runtime, memory }, out, address) => {
      const found = runtime.space.holding(address);
      const type = found?.owned ? MEMORY_TYPES[found.kind] : 0;
      memory.setInt(out, type, found?.owned ? found.device : NO_DEVICE);
      memory.setWords(out + 8, [type === 0 ? 0 : address, type === MEMORY_TYPES.device ? 0 : address]);
    },
  ],
  cudaGetSymbolAddress: [
    'pp',
    ({ runtime, thread, origin, memory }, out, symbol) =>
      memory.setWord(out, runtime.modules.symbol(symbol, thread.device, origin).base),
  ],
  cudaGetSymbolSize: [
    'pp',
    ({ runtime, thread, origin, memory }, out, symbol) =>
      memory.setWord(out, runtime.modules.symbol(symbol, thread.device, origin).bytes),
  ],
  cudaMemAdvise: adviseAt,
  cudaMemAdvise_v2: adviseAt,
  'cudaMemAdvise@12': ['ppii', advise],
  cudaMemPrefetchAsync: prefetchTo,
  cudaMemPrefetchAsync_v2: prefetchTo,
  'cudaMemPrefetchAsync@12': ['ppis', prefetch],
  cudaMemRangeGetAttribute: ['ppipp', rangeAttribute],
  cudaMemRangeGetAttributes: [
    'pppppp',
    (call, outs, sizes, attributes, count, address, bytes) => {
      const { memory } = call;
      for (const [i, out] of memory.words(outs, count).entries()) {
        rangeAttribute(call, out, memory.word(sizes + 8 * i), memory.int(attributes + 4 * i), address, bytes);
      }
    },
  ],
  cudaStreamAttachMemAsync: ['sp', (call, stream, address) => call.stream(stream) && hostMemory(call, address)],
  cudaDeviceGraphMemTrim: ['', ignore],
};
