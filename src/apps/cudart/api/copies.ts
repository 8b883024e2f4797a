// Copies and fills, in one, two and three dimensions.

import { CudaError, requireValid, Unsupported } from '../errors.js';
import { checkTransfer, enqueueCopy } from '../work/transfers.js';
import { type CopyWork, type Extent, type FillWork, flat, oneRow, type Pitched } from '../work/work.js';
import type { Call, Functions } from './call.js';

const DEFAULT_KIND = 4;
const DEVICE_TO_DEVICE = 3;

export function copy1D(to: number, from: number, bytes: number, kind: number): CopyWork {
  return { type: 'copy', to: flat(to, bytes), from: flat(from, bytes), extent: oneRow(bytes), kind };
}

/** `args` are the symbol and the other address in the call's order, and then the size, the offset and the kind. */
export function symbolCopy({ runtime, thread, origin }: Call, toSymbol: boolean, args: readonly number[]): CopyWork {
  const [to, from, bytes, offset, kind] = args;
  const { base } = runtime.modules.symbol(toSymbol ? to : from, thread.device, origin);
  if (kind === 0 || kind === (toSymbol ? 2 : 1)) {
    throw new CudaError('InvalidMemcpyDirection', 'a symbol is on the device');
  }
  return toSymbol ? copy1D(base + offset, from, bytes, kind) : copy1D(to, base + offset, bytes, kind);
}

/** Reads a `cudaMemcpy3DParms`, or a `cudaMemcpy3DPeerParms`, which has a device after each side and no kind. */
export function copy3D({ memory }: Call, address: number, peer = false): CopyWork {
  const sideWords = peer ? 9 : 8;
  const words = memory.words(address, 2 * sideWords + 3);
  const sideAt = (first: number): Pitched => {
    const [array, x, y, z, start, pitch, , rows] = words.slice(first);
    if (array !== 0) throw new Unsupported('CUDA arrays are not supported.');
    return { address: start + (z * rows + y) * pitch + x, pitch, rows };
  };
  const [width, height, depth] = words.slice(2 * sideWords);
  const kind = peer ? DEVICE_TO_DEVICE : memory.int(address + 8 * words.length);
  return { type: 'copy', from: sideAt(0), to: sideAt(sideWords), extent: { width, height, depth }, kind };
}

function copy2D([to, toPitch, from, fromPitch, width, height, kind]: readonly number[]): CopyWork {
  const side = (address: number, pitch: number): Pitched => ({ address, pitch, rows: height });
  if (width > Math.min(toPitch, fromPitch)) throw new CudaError('InvalidPitchValue', 'a row is wider than a pitch');
  return {
    type: 'copy',
    to: side(to, toPitch),
    from: side(from, fromPitch),
    extent: { width, height, depth: 1 },
    kind,
  };
}

function fillOf(to: Pitched, value: number, extent: Extent): FillWork {
  return { type: 'fill', to, extent, value, elementBytes: 1 };
}

/** With no stream, the call is the synchronous one. */
async function transfer(call: Call, work: CopyWork | FillWork, handle?: number): Promise<void> {
  const { runtime, origin } = call;
  const stream = call.stream(handle ?? 0);
  checkTransfer(runtime, work, origin);
  if (handle === undefined && work.type === 'copy') runtime.captures.forbidStreamWait(stream, origin);
  if (runtime.captures.store(stream, work, origin)) return;
  const ends = (work.type === 'copy' ? [work.to, work.from] : [work.to]).map(({ address }) =>
    runtime.space.nearest(address),
  );
  const isStale = work.extent.width > 0 && ends.some((allocation) => allocation?.owned === false);
  // A synchronous copy between devices comes after the earlier work of both, and before their later work.
  const devices = new Set(ends.map((allocation) => (allocation?.kind === 'device' ? allocation.device : -1)));
  const isPeer = handle === undefined && devices.size > 1 && !devices.has(-1);
  const peers = isPeer ? [...devices].map((device) => runtime.streams.legacy(device)) : [];
  for (const peer of peers) runtime.streams.order(peer, stream, origin);
  if (work.type === 'copy') await enqueueCopy(runtime, stream, work, handle === undefined ? 'sync' : 'async', origin);
  else await call.submit(stream, work);
  for (const peer of peers) runtime.streams.order(stream, peer, origin);
  // `cudaMemset` returns early only for device memory.
  const fillsHost = work.type === 'fill' && ends[0] !== undefined && ends[0].kind !== 'device';
  if (fillsHost && handle === undefined) await runtime.streams.synchronize(stream, origin);
  if (isStale) throw new CudaError('InvalidValue', 'the memory has been freed', { reported: true });
  await runtime.scheduler.room();
}

/** A function and its `Async` twin, which has a stream as its last parameter. */
function pair(name: string, signature: string, workOf: (call: Call, args: number[]) => CopyWork | FillWork): Functions {
  return {
    [name]: [signature, (call, ...args) => transfer(call, workOf(call, args))],
    [`${name}Async`]: [`${signature}s`, (call, ...args) => transfer(call, workOf(call, args), args.at(-1))],
  };
}

async function copyBatch(
  call: Call,
  tos: number,
  froms: number,
  sizes: number,
  count: number,
  stream: number,
): Promise<void> {
  requireValid(call.stream(stream).kind !== 'legacy', 'a batch cannot go on the legacy stream');
  const [to, from, bytes] = [tos, froms, sizes].map((list) => call.memory.words(list, count));
  for (let i = 0; i < count; i++) await transfer(call, copy1D(to[i], from[i], bytes[i], DEFAULT_KIND), stream);
}

function peerCopy(call: Call, [to, toDevice, from, fromDevice, bytes]: readonly number[]): CopyWork {
  for (const device of [toDevice, fromDevice]) call.device(device);
  return copy1D(to, from, bytes, DEVICE_TO_DEVICE);
}

export const COPIES: Functions = {
  ...pair('cudaMemcpy', 'pppi', (_, [to, from, bytes, kind]) => copy1D(to, from, bytes, kind)),
  ...pair('cudaMemcpy2D', 'ppppppi', (_, args) => copy2D(args)),
  ...pair('cudaMemcpy3D', 'p', (call, [parameters]) => copy3D(call, parameters)),
  ...pair('cudaMemcpy3DPeer', 'p', (call, [parameters]) => copy3D(call, parameters, true)),
  ...pair('cudaMemcpyPeer', 'pipip', peerCopy),
  ...pair('cudaMemcpyToSymbol', 'ppppi', (call, args) => symbolCopy(call, true, args)),
  ...pair('cudaMemcpyFromSymbol', 'ppppi', (call, args) => symbolCopy(call, false, args)),
  ...pair('cudaMemset', 'pip', (_, [to, value, bytes]) => fillOf(flat(to, bytes), value, oneRow(bytes))),
  ...pair('cudaMemset2D', 'ppipp', (_, [address, pitch, value, width, height]) =>
    fillOf({ address, pitch, rows: height }, value, { width, height, depth: 1 }),
  ),
  ...pair('cudaMemset3D', 'pppippp', (_, [address, pitch, rows, value, width, height, depth]) =>
    fillOf({ address, pitch, rows }, value, { width, height, depth }),
  ),
  cudaMemcpyBatchAsync: [
    'ppppppps',
    (call, to, from, sizes, count, ...rest) => copyBatch(call, to, from, sizes, count, rest[3]),
  ],
  'cudaMemcpyBatchAsync@12': [
    'pppppppps',
    (call, to, from, sizes, count, ...rest) => copyBatch(call, to, from, sizes, count, rest[4]),
  ],
};
