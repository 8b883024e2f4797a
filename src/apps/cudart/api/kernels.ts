// Registration of modules, launches, and what a program can ask about a kernel.

import { roundUp } from '../../../base/numbers.js';
import type { Triple } from '../../../kernel/abi.js';
import { CudaError, requireValid, Unsupported } from '../errors.js';
import { wordAt } from '../host/connection.js';
import type { Kernel } from '../modules/modules.js';
import type { KernelWork } from '../work/work.js';
import { type Call, type Functions, ignore } from './call.js';
import { LIMITS } from './properties.js';

const MAX_DYNAMIC_SHARED = 8;
const CARVEOUT = 9;
const REGISTERS = 32;
/** `cudaLaunchAttribute`: its size, and the ids that change what a launch does. */
const LAUNCH_ATTRIBUTE = { bytes: 72, cooperative: 2, cluster: 4, events: [7, 12] };

export interface Shape {
  readonly blocks: Triple;
  readonly block: Triple;
  readonly sharedBytes: number;
  readonly cooperative: boolean;
}

const kernelOf = ({ runtime, origin }: Call, stub: number): Kernel => runtime.modules.kernelAt(stub, origin);
const product = ([x, y, z]: Triple): number => x * y * z;
const mostThreads = ({ ptx }: Kernel): number => Math.min(ptx.maxThreads ?? Infinity, LIMITS.threadsPerBlock);
const mostDynamicBytes = ({ attributes, ptx }: Kernel): number =>
  attributes.get(MAX_DYNAMIC_SHARED) ?? LIMITS.sharedBytes - ptx.sharedBytes;

export function tripleAt(struct: Buffer, offset: number): Triple {
  return [struct.readUInt32LE(offset), struct.readUInt32LE(offset + 4), struct.readUInt32LE(offset + 8)];
}

function blocksPerMultiprocessor(kernel: Kernel, threads: number, dynamicBytes: number): number {
  if (threads > mostThreads(kernel) || dynamicBytes > mostDynamicBytes(kernel)) return 0;
  return Math.min(
    LIMITS.blocksPerMultiprocessor,
    Math.floor(LIMITS.threadsPerMultiprocessor / roundUp(threads, 32)),
    Math.floor(LIMITS.multiprocessorSharedBytes / (kernel.ptx.sharedBytes + dynamicBytes)),
  );
}

function checkShape(kernel: Kernel, { blocks, block, sharedBytes, cooperative }: Shape): void {
  const fits = (sizes: Triple, limits: readonly number[]): boolean => sizes.every((n, i) => n > 0 && n <= limits[i]);
  const launch = `"${kernel.name}" is launched with [${blocks}] blocks of [${block}] threads`;
  if (!fits(blocks, LIMITS.blocks) || !fits(block, LIMITS.block) || product(block) > LIMITS.threadsPerBlock) {
    throw new CudaError('InvalidConfiguration', `${launch}. No size may be 0, and a block has 1024 threads at most`);
  }
  const required = kernel.ptx.requiredBlock ?? block;
  requireValid(product(block) <= mostThreads(kernel) && `${required}` === `${block}`, `${launch}, against its bounds`);
  requireValid(
    sharedBytes <= mostDynamicBytes(kernel),
    `"${kernel.name}" is given ${sharedBytes} bytes of dynamic shared memory, and may have ${mostDynamicBytes(kernel)}`,
  );
  const resident = LIMITS.multiprocessors * blocksPerMultiprocessor(kernel, product(block), sharedBytes);
  if (cooperative && product(blocks) > resident) {
    throw new CudaError('CooperativeLaunchTooLarge', `${launch}, and only ${resident} can be resident`);
  }
}

/** `args` is the address of the pointers to the arguments, which are copied now. */
export function kernelWork(call: Call, stub: number, shape: Shape, args: number): KernelWork {
  const kernel = kernelOf(call, stub);
  checkShape(kernel, shape);
  const parameters = Buffer.alloc(kernel.ptx.parameterBytes);
  for (const [index, pointer] of call.memory.words(args, kernel.ptx.parameters.length).entries()) {
    const { offset, bytes } = kernel.ptx.parameters[index];
    call.memory.readInto(pointer, parameters.subarray(offset, offset + bytes));
  }
  return { type: 'kernel', kernel, ...shape, parameters };
}

const launcher = (cooperative: boolean): Functions[string] => [
  'pddpps',
  (call, stub, x, y, z, width, height, depth, args, sharedBytes, stream) => {
    const shape: Shape = { blocks: [x, y, z], block: [width, height, depth], sharedBytes, cooperative };
    return call.submit(call.stream(stream), kernelWork(call, stub, shape, args));
  },
];

function launchWithConfig(call: Call, address: number, stub: number, args: number): Promise<void> | undefined {
  const config = call.memory.read(address, 52);
  let cooperative = false;
  for (let index = 0; index < config.readUInt32LE(48); index++) {
    const attribute = call.memory.read(wordAt(config, 40) + index * LAUNCH_ATTRIBUTE.bytes, 20);
    const id = attribute.readInt32LE(0);
    if (id === LAUNCH_ATTRIBUTE.cooperative) cooperative = attribute.readInt32LE(8) !== 0;
    if (
      (id === LAUNCH_ATTRIBUTE.cluster && product(tripleAt(attribute, 8)) > 1) ||
      LAUNCH_ATTRIBUTE.events.includes(id)
    ) {
      throw new Unsupported('Launches with clusters, or with events of their own, are not supported.');
    }
  }
  const shape = {
    blocks: tripleAt(config, 0),
    block: tripleAt(config, 12),
    sharedBytes: wordAt(config, 24),
    cooperative,
  };
  return call.submit(call.stream(wordAt(config, 32)), kernelWork(call, stub, shape, args));
}

function occupancy(call: Call, out: number, stub: number, threads: number, dynamicBytes: number): void {
  requireValid(threads > 0, 'the block has no threads');
  call.memory.setInt(out, blocksPerMultiprocessor(kernelOf(call, stub), threads, dynamicBytes));
}

function setAttribute(call: Call, stub: number, attribute: number, value: number): void {
  const kernel = kernelOf(call, stub);
  const room = LIMITS.optInSharedBytes - kernel.ptx.sharedBytes;
  requireValid(attribute !== MAX_DYNAMIC_SHARED || value <= room, `only ${room} bytes of shared memory are left`);
  kernel.attributes.set(attribute, value);
}

export const KERNELS: Functions = {
  __cudaRegisterFatBinary: ['p', ({ runtime }, wrapper) => runtime.modules.register(wrapper), 'always'],
  __cudaRegisterFatBinaryEnd: ['', ignore, 'always'],
  __cudaRegisterUnifiedTable: ['', ignore, 'always'],
  __cudaRegisterHostVar: ['', ignore, 'always'],
  __cudaUnregisterFatBinary: ['p', ({ runtime }, wrapper) => runtime.modules.unregister(wrapper), 'always'],
  __cudaRegisterFunction: [
    'pppp',
    ({ runtime }, wrapper, stub, _, name) => runtime.modules.addFunction(wrapper, stub, name),
    'always',
  ],
  __cudaRegisterVar: [
    'pppp',
    ({ runtime }, wrapper, shadow, _, name) => runtime.modules.addVariable(wrapper, shadow, name),
    'always',
  ],
  __cudaRegisterManagedVar: [
    'pppp',
    ({ runtime }, wrapper, pointer, _, name) => void runtime.modules.register(wrapper).managed.push([pointer, name]),
    'always',
  ],
  __cudaInitModule: [
    'p',
    ({ runtime, thread, origin }, wrapper) => {
      runtime.modules.initialise(wrapper, thread.device, origin);
      return 1;
    },
    'always',
  ],
  __cudaLaunchKernel: launcher(false),
  cudaLaunchKernel: launcher(false),
  cudaLaunchCooperativeKernel: launcher(true),
  cudaLaunchKernelExC: ['spp', launchWithConfig],
  cudaGetKernel: ['pp', (call, out, stub) => call.memory.setWord(out, kernelOf(call, stub).stub)],
  cudaFuncGetAttributes: [
    'pp',
    (call, out, stub) => {
      const kernel = kernelOf(call, stub);
      const { ptx, architecture, attributes } = kernel;
      call.memory.setWords(out, [ptx.sharedBytes, 0, ptx.localBytes]);
      const known = [mostThreads(kernel), REGISTERS, architecture, architecture, 0, mostDynamicBytes(kernel)];
      call.memory.setInt(out + 24, ...known, attributes.get(CARVEOUT) ?? -1, 0, 0, 0, 0, 0, 0);
    },
  ],
  cudaFuncSetAttribute: ['pii', setAttribute],
  cudaKernelSetAttributeForDevice: ['pii', setAttribute],
  cudaFuncSetCacheConfig: ['p', (call, stub) => kernelOf(call, stub)],
  cudaFuncSetSharedMemConfig: ['p', (call, stub) => kernelOf(call, stub)],
  cudaFuncGetName: ['pp', (call, out, stub) => call.memory.setWord(out, kernelOf(call, stub).nameAddress)],
  cudaFuncGetParamInfo: [
    'pppp',
    (call, stub, index, offset, bytes) => {
      const parameter = kernelOf(call, stub).ptx.parameters[index];
      requireValid(parameter, `the kernel has no parameter ${index}`);
      call.memory.setWord(offset, parameter.offset);
      if (bytes) call.memory.setWord(bytes, parameter.bytes);
    },
  ],
  cudaOccupancyMaxActiveBlocksPerMultiprocessor: ['ppip', occupancy],
  cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags: ['ppip', occupancy],
  cudaOccupancyAvailableDynamicSMemPerBlock: [
    'ppi',
    (call, out, stub, blocks) => {
      const kernel = kernelOf(call, stub);
      const share = Math.floor(LIMITS.multiprocessorSharedBytes / blocks) - kernel.ptx.sharedBytes;
      call.memory.setWord(out, Math.max(0, Math.min(share, mostDynamicBytes(kernel))));
    },
  ],
};
