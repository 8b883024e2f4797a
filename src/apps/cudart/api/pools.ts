// Stream-ordered allocation, and its pools.

import { CudaError, requireValid, Unsupported } from '../errors.js';
import type { Allocation, Usage } from '../memory/allocation.js';
import { MemoryPool } from '../runtime.js';
import type { Call, Functions } from './call.js';

const RELEASE_THRESHOLD = 4;
const READ_WRITE = 3;
/** In `cudaMemPoolProps`. */
const LOCATION = 8;
const MAX_SIZE = 24;

const poolOf = ({ runtime }: Call, handle: number): MemoryPool =>
  runtime.handles.get(MemoryPool, handle, 'InvalidValue');

/** The device that a `cudaMemPoolProps` names. */
export function poolDevice(call: Call, properties: number): number {
  const { memory } = call;
  if (memory.int(properties) !== 1 || memory.int(properties + LOCATION) > 1) {
    throw new Unsupported('Pools of host or managed memory are not supported.');
  }
  return call.device(memory.int(properties + LOCATION + 4));
}

export function reserveInGraph({ runtime, origin }: Call, device: number, bytes: number): Allocation {
  const usage = runtime.devices[device].graphUsage;
  return runtime.space.reserve({ kind: 'device', maker: 'graph', bytes, device, origin, usage });
}

function allocate(
  call: Call,
  out: number,
  bytes: number,
  handle: number,
  from?: MemoryPool,
): Promise<void> | undefined {
  const { runtime, origin, memory } = call;
  const stream = call.stream(handle);
  const { device, usage, maxBytes } = from ?? runtime.devices[stream.device].pool;
  memory.setWord(out, 0);
  if (bytes === 0) return undefined;
  if (usage.bytes + bytes > maxBytes) throw new CudaError('MemoryAllocation', `the pool may hold ${maxBytes} bytes`);
  const allocation = runtime.captures.on(stream, origin)
    ? reserveInGraph(call, device, bytes)
    : runtime.space.reserve({ kind: 'device', maker: 'stream', bytes, device, origin, usage });
  memory.setWord(out, allocation.base);
  return call.submit(stream, { type: 'alloc', allocation });
}

async function free(call: Call, address: number, handle: number): Promise<void> {
  if (address === 0) return;
  const stream = call.stream(handle);
  const allocation = call.runtime.allocator.toFree(address, 'cudaFree');
  if (allocation.kind !== 'device') throw new CudaError('NotSupported', 'managed memory has no stream-ordered free');
  requireValid(!stream.capture || allocation.maker === 'graph', 'a capture can free only what a graph allocates');
  const isStale = !stream.capture && !allocation.owned;
  await call.submit(stream, { type: 'free', allocation });
  if (isStale) throw new CudaError('InvalidValue', 'it has been freed', { reported: true });
}

/** Nothing is kept in reserve, so that is the same as what is used. Attributes alternate between now and the peak. */
const measure = (usage: Usage, isPeak: boolean): number => (isPeak ? usage.peakBytes : usage.bytes);

export const POOLS: Functions = {
  cudaMallocAsync: ['pps', (call, out, bytes, stream) => allocate(call, out, bytes, stream)],
  cudaMallocFromPoolAsync: [
    'ppps',
    (call, out, bytes, pool, stream) => allocate(call, out, bytes, stream, poolOf(call, pool)),
  ],
  cudaFreeAsync: ['ps', free],
  cudaDeviceGetDefaultMemPool: [
    'pi',
    (call, out, device) => call.give(out, call.runtime.devices[call.device(device)].defaultPool),
  ],
  cudaDeviceGetMemPool: ['pi', (call, out, device) => call.give(out, call.runtime.devices[call.device(device)].pool)],
  cudaDeviceSetMemPool: [
    'ip',
    (call, device, handle) => {
      const pool = poolOf(call, handle);
      requireValid(pool.device === call.device(device), `the pool is on device ${pool.device}`);
      call.runtime.devices[device].pool = pool;
    },
  ],
  cudaMemPoolCreate: [
    'pp',
    (call, out, properties) =>
      call.give(out, new MemoryPool(poolDevice(call, properties), call.memory.word(properties + MAX_SIZE))),
  ],
  cudaMemPoolDestroy: [
    'p',
    (call, handle) => {
      const pool = poolOf(call, handle);
      const device = call.runtime.devices[pool.device];
      requireValid(pool !== device.defaultPool, "a device's default pool cannot be destroyed");
      if (device.pool === pool) device.pool = device.defaultPool;
      call.runtime.handles.delete(pool);
    },
  ],
  cudaMemPoolTrimTo: ['p', (call, pool) => poolOf(call, pool)],
  cudaMemPoolSetAttribute: [
    'pip',
    (call, handle, attribute, value) => {
      const { attributes, usage } = poolOf(call, handle);
      requireValid([1, 2, 3, 4, 6, 8].includes(attribute), `attribute ${attribute} cannot be set`);
      if (attribute > RELEASE_THRESHOLD) usage.peakBytes = usage.bytes;
      else attributes[attribute] = attribute === RELEASE_THRESHOLD ? call.memory.word(value) : call.memory.int(value);
    },
  ],
  cudaMemPoolGetAttribute: [
    'pip',
    (call, handle, attribute, out) => {
      const { attributes, usage } = poolOf(call, handle);
      requireValid(attribute >= 1 && attribute <= 8, `${attribute} is not a cudaMemPoolAttr`);
      if (attribute < RELEASE_THRESHOLD) call.memory.setInt(out, attributes[attribute]);
      else call.memory.setWord(out, attributes[attribute] ?? measure(usage, attribute % 2 === 0));
    },
  ],
  cudaMemPoolSetAccess: [
    'ppp',
    (call, handle, list, count) => {
      const { access } = poolOf(call, handle);
      for (let at = list; at < list + 12 * count; at += 12) {
        access.set(call.device(call.memory.int(at + 4)), call.memory.int(at + 8));
      }
    },
  ],
  cudaMemPoolGetAccess: [
    'ppp',
    (call, out, handle, location) => {
      const [pool, device] = [poolOf(call, handle), call.memory.int(location + 4)];
      call.memory.setInt(out, device === pool.device ? READ_WRITE : (pool.access.get(device) ?? 0));
    },
  ],
  cudaDeviceGetGraphMemAttribute: [
    'iip',
    (call, device, attribute, out) =>
      call.memory.setWord(out, measure(call.runtime.devices[call.device(device)].graphUsage, attribute % 2 === 1)),
  ],
  cudaDeviceSetGraphMemAttribute: [
    'i',
    (call, device) => {
      const { graphUsage } = call.runtime.devices[call.device(device)];
      graphUsage.peakBytes = graphUsage.bytes;
    },
  ],
};
