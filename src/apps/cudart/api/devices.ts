// Devices, versions and errors.

import { CudaError, describeCode, requireValid } from '../errors.js';
import { DeviceState, type Runtime } from '../runtime.js';
import { type Call, type Functions, ignore } from './call.js';
import { attributeOf, propertiesOf } from './properties.js';

export const HIGHEST_PRIORITY = -5;
const MAP_HOST = 8;

const stateOf = ({ runtime, thread }: Call): DeviceState => runtime.devices[thread.device];
const versionOf = ({ version }: Call): number => (version === 12 ? 12_090 : 13_000);

const lent = new WeakMap<Runtime, Map<string, number>>();

function addressOf({ runtime, origin }: Call, text: string): number {
  const texts = lent.get(runtime) ?? new Map<string, number>();
  const address = texts.get(text) ?? runtime.lend(Buffer.from(`${text}\0`), origin);
  lent.set(runtime, texts.set(text, address));
  return address;
}

function limitsWith(call: Call, limit: number): number[] {
  const { limits } = stateOf(call);
  if (limits[limit] === undefined) throw new CudaError('UnsupportedLimit', `${limit} is not a cudaLimit`);
  return limits;
}

function synchronize({ runtime, thread, origin }: Call): Promise<void> {
  runtime.captures.forbidDeviceWait(thread.device, origin);
  return runtime.streams.synchronizeDevice(thread.device, origin);
}

async function reset({ runtime, thread, origin }: Call): Promise<void> {
  const { device } = thread;
  await runtime.streams.synchronizeDevice(device, origin);
  runtime.allocator.reset(device, origin);
  runtime.modules.reset(device);
  runtime.devices[device] = new DeviceState(device);
  runtime.failures.reset();
  runtime.scheduler.abandoning = false;
  thread.lastError.code = 0;
}

function getProperties(call: Call, out: number, device: number): void {
  call.memory.write(out, propertiesOf(call.device(device), call.runtime.modules.architecture, call.version));
}

function getLastError({ runtime, thread }: Call): number {
  const code = runtime.failures.look(thread.lastError);
  thread.lastError.code = 0;
  return code;
}

export const DEVICES: Functions = {
  cudaGetLastError: ['', getLastError, 'always'],
  cudaPeekAtLastError: ['', ({ runtime, thread }) => runtime.failures.look(thread.lastError), 'always'],
  cudaGetErrorName: ['i', (call, code) => addressOf(call, describeCode(code)[0]), 'always'],
  cudaGetErrorString: ['i', (call, code) => addressOf(call, describeCode(code)[1]), 'always'],
  cudaDriverGetVersion: ['p', (call, out) => call.memory.setInt(out, versionOf(call)), 'always'],
  cudaRuntimeGetVersion: ['p', (call, out) => call.memory.setInt(out, versionOf(call)), 'always'],
  cudaGetDeviceCount: ['p', ({ memory, runtime }, out) => memory.setInt(out, runtime.devices.length), 'always'],
  cudaGetDevice: ['p', ({ memory, thread }, out) => memory.setInt(out, thread.device), 'always'],
  cudaSetDevice: [
    'i',
    (call, device) => {
      call.thread.device = call.device(device);
    },
    'always',
  ],
  cudaInitDevice: ['i', (call, device) => void call.device(device)],
  cudaChooseDevice: ['p', ({ memory }, out) => memory.setInt(out, 0)],
  cudaSetValidDevices: ['', ignore],
  cudaGetDeviceProperties: ['pi', getProperties, 'always'],
  cudaGetDeviceProperties_v2: ['pi', getProperties, 'always'],
  cudaDeviceGetAttribute: [
    'pii',
    (call, out, attribute, device) =>
      call.memory.setInt(out, attributeOf(call.device(device), call.runtime.modules.architecture, attribute)),
    'always',
  ],
  cudaDeviceGetPCIBusId: [
    'pii',
    (call, out, length, device) => {
      const id = `0000:${(call.device(device) + 1).toString(16).padStart(2, '0')}:00.0`;
      requireValid(length > 0, 'there is no room for the id');
      call.memory.write(out, Buffer.from(`${id.slice(0, length - 1)}\0`));
    },
  ],
  cudaDeviceGetByPCIBusId: [
    'pp',
    (call, out, id) =>
      call.memory.setInt(out, call.device(Number.parseInt(call.memory.text(id).split(':').at(-2) ?? '', 16) - 1)),
  ],
  cudaDeviceSynchronize: ['', synchronize],
  cudaThreadSynchronize: ['', synchronize],
  cudaDeviceReset: ['', reset, 'always'],
  cudaThreadExit: ['', reset, 'always'],
  cudaSetDeviceFlags: [
    'u',
    (call, flags) => {
      requireValid(flags < 256, `${flags} is not a set of device flags`);
      stateOf(call).flags = flags;
    },
  ],
  cudaGetDeviceFlags: ['p', (call, out) => call.memory.setInt(out, stateOf(call).flags | MAP_HOST)],
  cudaDeviceSetLimit: [
    'ip',
    (call, limit, value) => {
      limitsWith(call, limit)[limit] = value;
    },
  ],
  cudaDeviceGetLimit: ['pi', (call, out, limit) => call.memory.setWord(out, limitsWith(call, limit)[limit])],
  cudaDeviceSetCacheConfig: [
    'i',
    (call, config) => {
      stateOf(call).cacheConfig = config;
    },
  ],
  cudaDeviceGetCacheConfig: ['p', (call, out) => call.memory.setInt(out, stateOf(call).cacheConfig)],
  cudaDeviceSetSharedMemConfig: ['', ignore],
  cudaDeviceGetSharedMemConfig: ['p', ({ memory }, out) => memory.setInt(out, 1)],
  cudaDeviceGetStreamPriorityRange: [
    'pp',
    ({ memory }, least, greatest) => {
      if (least) memory.setInt(least, 0);
      if (greatest) memory.setInt(greatest, HIGHEST_PRIORITY);
    },
  ],
  cudaDeviceCanAccessPeer: [
    'pii',
    (call, out, device, peer) => call.memory.setInt(out, Number(call.device(device) !== call.device(peer))),
  ],
  cudaDeviceGetP2PAttribute: [
    'piii',
    (call, out, attribute, from, to) => {
      if (call.device(from) === call.device(to)) throw new CudaError('InvalidDevice', 'the devices are the same');
      // 2 is access and 3 is atomics. The others are a rank and features that the devices lack.
      call.memory.setInt(out, Number(attribute === 2 || attribute === 3));
    },
  ],
  cudaDeviceEnablePeerAccess: [
    'iu',
    (call, peer, flags) => {
      const { peers } = stateOf(call);
      requireValid(flags === 0, 'the flags must be 0');
      if (call.device(peer) === call.thread.device) throw new CudaError('InvalidDevice', 'it is the current device');
      if (peers.has(peer)) throw new CudaError('PeerAccessAlreadyEnabled', `device ${peer} is already a peer`);
      peers.add(peer);
    },
  ],
  cudaDeviceDisablePeerAccess: [
    'i',
    (call, peer) => {
      if (!stateOf(call).peers.delete(call.device(peer))) {
        throw new CudaError('PeerAccessNotEnabled', `device ${peer} is not a peer`);
      }
    },
  ],
  cudaCtxResetPersistingL2Cache: ['', ignore],
  cudaProfilerStart: ['', ignore],
  cudaProfilerStop: ['', ignore],
};
