// The nodes of hand-built graphs: adding them, and reading and changing their parameters.

import { requireValid, Unsupported } from '../errors.js';
import type { GraphNode } from '../graphs/graph.js';
import { setWord, wordAt } from '../host/connection.js';
import { checkTransfer } from '../work/transfers.js';
import type { CopyWork, FillWork, Pitched, Work } from '../work/work.js';
import type { Call, Functions } from './call.js';
import { copy1D, copy3D, symbolCopy } from './copies.js';
import { graphOf, instanceOf, nodeOf, nodesAt, withEdgeData } from './graphs.js';
import { kernelWork, tripleAt } from './kernels.js';
import { poolDevice, reserveInGraph } from './pools.js';
import { ATTRIBUTE_BYTES } from './streams.js';

/** By `cudaGraphNodeType`. */
const TYPES = ['kernel', 'copy', 'fill', 'host', 'child', 'empty', 'wait', 'record', '', '', 'alloc', 'free'];
/** In `cudaMemAllocNodeParams`, the size and then the address. */
const ALLOC_SIZE = 104;
/** Where the parameters start in a `cudaGraphNodeParams`, and again in a `cudaMemcpyNodeParams`. */
const HEAD_BYTES = 16;
const COOPERATIVE = 2;

type Reader = (call: Call, ...args: number[]) => Work;

function checked(call: Call, work: CopyWork | FillWork): Work {
  checkTransfer(call.runtime, work, call.origin);
  return work;
}

const readKernel: Reader = (call, address) => {
  const struct = call.memory.read(address, 56);
  if (wordAt(struct, 48) !== 0) throw new Unsupported("A kernel node's `extra` is not supported.");
  const [blocks, block] = [tripleAt(struct, 8), tripleAt(struct, 20)];
  const shape = { blocks, block, sharedBytes: struct.readUInt32LE(32), cooperative: false };
  return kernelWork(call, wordAt(struct, 0), shape, wordAt(struct, 40));
};

const readCopy: Reader = (call, address) => checked(call, copy3D(call, address));

const readFill: Reader = (call, address) => {
  const struct = call.memory.read(address, 40);
  const [value, elementBytes, height] = [struct.readUInt32LE(16), struct.readUInt32LE(20), wordAt(struct, 32)];
  requireValid([1, 2, 4].includes(elementBytes), `an element of ${elementBytes} bytes cannot be filled`);
  const to = { address: wordAt(struct, 0), pitch: wordAt(struct, 8), rows: height };
  const extent = { width: wordAt(struct, 24) * elementBytes, height, depth: 1 };
  return checked(call, { type: 'fill', to, extent, value, elementBytes });
};

const readHost: Reader = ({ memory }, struct) => {
  const [address, data] = memory.words(struct, 2);
  requireValid(address !== 0, 'the function is null');
  return { type: 'host', address, args: [data] };
};

const readAlloc: Reader = (call, struct) => {
  const allocation = reserveInGraph(call, poolDevice(call, struct), call.memory.word(struct + ALLOC_SIZE));
  call.memory.setWord(struct + ALLOC_SIZE + 8, allocation.base);
  return { type: 'alloc', allocation };
};

const readFree: Reader = ({ runtime }, address) => {
  const allocation = runtime.allocator.toFree(address, 'cudaFree');
  requireValid(allocation.maker === 'graph', 'a graph can free only what a graph allocates');
  return { type: 'free', allocation };
};

const readChild: Reader = (call, graph) => ({ type: 'child', graph: graphOf(call, graph).clone() });
const readWait: Reader = (call, event) => ({ type: 'wait', event: call.event(event) });
const readRecord: Reader = (call, event) => ({ type: 'record', event: call.event(event) });
const readEmpty: Reader = () => ({ type: 'empty' });

/** Reads a `cudaGraphNodeParams`. */
const readAny: Reader = (call, address) => {
  const type = call.memory.int(address);
  const at = address + HEAD_BYTES;
  const direct = { 0: readKernel, 2: readFill, 3: readHost, 5: readEmpty, 10: readAlloc }[type];
  const byValue = { 4: readChild, 6: readWait, 7: readRecord, 11: readFree }[type];
  if (TYPES[type] === 'copy') return readCopy(call, at + HEAD_BYTES);
  if (direct) return direct(call, at);
  if (byValue) return byValue(call, call.memory.word(at));
  throw new Unsupported('Conditional nodes and external semaphores are not supported.');
};

function add(call: Call, out: number, graph: number, list: number, count: number, work: Work): void {
  call.give(out, graphOf(call, graph).add(work, call.origin, nodesAt(call, list, count)));
}

function replace({ origin }: Call, node: GraphNode, work: Work): void {
  const old = node.work;
  requireValid(old.type === work.type, 'it is a node of another type');
  node.work = old.type === 'kernel' && work.type === 'kernel' ? { ...work, cooperative: old.cooperative } : work;
  node.origin = origin;
}

function instanceNode(call: Call, instance: number, node: number): GraphNode {
  const found = instanceOf(call, instance).graph.clones.get(nodeOf(call, node));
  requireValid(found, 'the node was not in the graph when that was instantiated');
  return found;
}

function adder(signature: string, read: Reader): Functions[string] {
  return [
    `pppp${signature}`,
    (call, out, graph, list, count, ...args) => add(call, out, graph, list, count, read(call, ...args)),
  ];
}

/** `cudaGraphNAME` and `cudaGraphExecNAME`. */
function setters(name: string, signature: string, read: Reader): Functions {
  return {
    [`cudaGraph${name}`]: [
      `p${signature}`,
      (call, node, ...args) => replace(call, nodeOf(call, node), read(call, ...args)),
    ],
    [`cudaGraphExec${name}`]: [
      `pp${signature}`,
      (call, instance, node, ...args) => replace(call, instanceNode(call, instance, node), read(call, ...args)),
    ],
  };
}

function family(noun: string, form: string, signature: string, read: Reader, setter = 'SetParams'): Functions {
  return {
    [`cudaGraphAdd${noun}Node${form}`]: adder(signature, read),
    ...setters(`${noun}Node${setter}${form}`, signature, read),
  };
}

/** A function that writes the words which `wordsOf` gives for a node of this type. */
function getter<T extends Work['type']>(
  type: T,
  wordsOf: (call: Call, work: Work & { type: T }) => number[],
): Functions[string] {
  return [
    'pp',
    (call, node, out) => {
      const { work } = nodeOf(call, node);
      requireValid(work.type === type, 'it is a node of another type');
      call.memory.setWords(out, wordsOf(call, work as Work & { type: T }));
    },
  ];
}

const sideWords = ({ address, pitch, rows }: Pitched): number[] => [0, 0, 0, 0, address, pitch, pitch, rows];

function getKernel({ memory, runtime, origin }: Call, { work }: GraphNode, out: number): void {
  requireValid(work.type === 'kernel', 'it is a node of another type');
  const { parameters } = work.kernel.ptx;
  const values = runtime.lend(work.parameters, origin);
  const pointers = Buffer.alloc(8 * parameters.length);
  for (const [index, { offset }] of parameters.entries()) setWord(pointers, 8 * index, values + offset);
  memory.setWords(out, [work.kernel.stub, 0, 0, 0, 0, runtime.lend(pointers, origin), 0]);
  memory.setInt(out + 8, ...work.blocks, ...work.block, work.sharedBytes);
}

function getFill({ memory }: Call, { work }: GraphNode, out: number): void {
  requireValid(work.type === 'fill', 'it is a node of another type');
  const { to, extent, value, elementBytes } = work;
  memory.setWords(out, [to.address, to.pitch, 0, extent.width / elementBytes, extent.height]);
  memory.setInt(out + 16, value, elementBytes);
}

export const GRAPH_NODES: Functions = {
  ...family('Kernel', '', 'p', readKernel),
  ...family('Memcpy', '', 'p', readCopy),
  ...family('Memcpy', '1D', 'pppi', (call, to, from, bytes, kind) => checked(call, copy1D(to, from, bytes, kind))),
  ...family('Memcpy', 'ToSymbol', 'ppppi', (call, ...args) => checked(call, symbolCopy(call, true, args))),
  ...family('Memcpy', 'FromSymbol', 'ppppi', (call, ...args) => checked(call, symbolCopy(call, false, args))),
  ...family('Memset', '', 'p', readFill),
  ...family('Host', '', 'p', readHost),
  ...family('ChildGraph', '', 'p', readChild),
  ...family('EventRecord', '', 'p', readRecord, 'SetEvent'),
  ...family('EventWait', '', 'p', readWait, 'SetEvent'),
  ...setters('NodeSetParams', 'p', readAny),
  ...withEdgeData('cudaGraphAddNode', 3, [
    'pppppp',
    (call, out, graph, list, _data, count, parameters) => add(call, out, graph, list, count, readAny(call, parameters)),
  ]),
  cudaGraphAddEmptyNode: adder('', readEmpty),
  cudaGraphAddMemAllocNode: adder('p', readAlloc),
  cudaGraphAddMemFreeNode: adder('p', readFree),
  cudaGraphNodeGetType: [
    'pp',
    (call, node, out) => call.memory.setInt(out, TYPES.indexOf(nodeOf(call, node).work.type)),
  ],
  cudaGraphKernelNodeGetParams: ['pp', (call, node, out) => getKernel(call, nodeOf(call, node), out)],
  cudaGraphMemsetNodeGetParams: ['pp', (call, node, out) => getFill(call, nodeOf(call, node), out)],
  cudaGraphMemcpyNodeGetParams: getter('copy', (_, { from, to, extent: { width, height, depth }, kind }) => [
    ...[from, to].flatMap(sideWords),
    ...[width, height, depth, kind],
  ]),
  cudaGraphHostNodeGetParams: getter('host', (_, { address, args }) => [address, args[0]]),
  cudaGraphChildGraphNodeGetGraph: getter('child', ({ runtime }, { graph }) => [runtime.handles.of(graph)]),
  cudaGraphEventRecordNodeGetEvent: getter('record', ({ runtime }, { event }) => [runtime.handles.of(event)]),
  cudaGraphEventWaitNodeGetEvent: getter('wait', ({ runtime }, { event }) => [runtime.handles.of(event)]),
  cudaGraphMemFreeNodeGetParams: getter('free', (_, { allocation }) => [allocation.base]),
  cudaGraphMemAllocNodeGetParams: getter('alloc', (_, { allocation: { device, bytes, base } }) => {
    const properties = [1, 1 + device * 2 ** 32];
    return [...properties, ...new Array(ALLOC_SIZE / 8 - properties.length).fill(0), bytes, base];
  }),
  cudaGraphKernelNodeSetAttribute: [
    'pip',
    (call, handle, id, value) => {
      const node = nodeOf(call, handle);
      requireValid(node.work.type === 'kernel', 'it is a node of another type');
      node.attributes.set(id, call.memory.read(value, ATTRIBUTE_BYTES));
      if (id === COOPERATIVE) node.work = { ...node.work, cooperative: call.memory.int(value) !== 0 };
    },
  ],
  cudaGraphKernelNodeGetAttribute: [
    'pip',
    (call, node, id, out) =>
      call.memory.write(out, nodeOf(call, node).attributes.get(id) ?? new Uint8Array(ATTRIBUTE_BYTES)),
  ],
  cudaGraphNodeSetEnabled: [
    'ppu',
    (call, instance, node, enabled) => {
      instanceNode(call, instance, node).enabled = enabled !== 0;
    },
  ],
  cudaGraphNodeGetEnabled: [
    'ppp',
    (call, instance, node, out) => call.memory.setInt(out, Number(instanceNode(call, instance, node).enabled)),
  ],
};
