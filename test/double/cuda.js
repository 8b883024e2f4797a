// The CUDA driver's functions, by their symbols and with their own parameters.

import { readFileSync } from 'node:fs';
import {
  CONDITIONAL_NODE,
  CUDA_ONLY,
  KERNEL_NODE,
  LAUNCH_ATTRIBUTE,
  LAUNCH_CONFIG,
} from '../../dist/backend/cuda/driver.js';
import { copyNodes } from './card.js';
import { addressOf, bytesAt, demand, get32, get64, listAt, put32, put64, refuseUnless, textAt } from './status.js';

const CONTEXT = 0x10;
const RELAXED = 2;
const DISABLE_TIMING = 2;

const tripleAt = (address) => [0, 4, 8].map((offset) => get32(address + offset));
const nodesIn = (nodes) =>
  nodes.flatMap((node) => [node, ...(node.bodies ?? []).flatMap((body) => nodesIn(body.nodes))]);
const shapeOf = (nodes) =>
  `${nodes.map((node) => `${node.kind} ${node.after.map((one) => nodes.indexOf(one)).join('+')}`)}`;

/** `kernelNode` is the layout of a kernel node's parameters. */
export function cudaFunctions(card, kernelNode = KERNEL_NODE) {
  const { profile, order, memory } = card;
  const attributes = {
    10: profile.warpSize,
    16: profile.processors,
    33: 1,
    34: 0,
    50: 0,
    39: profile.threadsPerProcessor,
    75: Math.floor(profile.arch / 10),
    76: profile.arch % 10,
    89: profile.concurrentManagedAccess,
    97: profile.sharedBytes,
    115: profile.pools,
  };
  /** Memory that the driver keeps for its caller to read. */
  const lend = (owner, handles) => {
    owner.lent = new BigUint64Array(new ArrayBuffer(8 * handles.length + 8));
    owner.lent.set(handles.map(BigInt));
    return addressOf(owner.lent);
  };
  const capturing = (stream) => {
    const { capture } = card.get('stream', stream);
    demand(capture, 'the stream is not capturing');
    return capture;
  };
  const begin = (stream, mode, graph) => {
    demand(mode === RELAXED, "a capture that is not relaxed would fail other threads' calls");
    card.running(stream).capture = { graph: graph ?? card.newGraph(), tail: [] };
  };
  const managed = (address, bytes) => {
    demand(memory.ranges(address, bytes) && memory.regionAt(address).kind === 'managed', 'the memory is not managed');
    demand(profile.concurrentManagedAccess, 'this card takes no advice about managed memory');
  };
  let pendingLaunches = 2048;

  return {
    cuDriverGetVersion: (result) => put32(result, profile.driver),
    cuInit: (flags) => demand(flags === 0, 'cuInit has flags'),
    cuDeviceGetCount: (result) => put32(result, 1),
    cuDeviceGet: (result, index) => put32(result, index),
    cuDeviceGetName: (result, room, _device) => bytesAt(result, room).write(`${profile.model}\0`),
    cuDeviceTotalMem_v2: (result, _device) => put64(result, profile.memoryBytes),
    cuDeviceGetAttribute(result, attribute, _device) {
      demand(attribute in attributes, `there is no attribute ${attribute}`);
      put32(result, attributes[attribute]);
    },
    cuDeviceCanAccessPeer: (result, _device, _peer) => put32(result, 0),
    cuDevicePrimaryCtxRetain: (result, _device) => put64(result, card.add('context', {}, { handle: CONTEXT })),
    cuDevicePrimaryCtxRelease_v2(_device) {
      card.remove('context', CONTEXT);
      demand(card.live.length === 0, `the context is released with these left: ${card.live.join(', ')}`);
    },
    cuCtxSetCurrent: (context) => card.get('context', context),

    cuStreamCreateWithPriority(result, flags, _priority) {
      demand(flags === 1, 'a stream would wait for the legacy one');
      put64(result, card.openStream());
    },
    cuStreamDestroy_v2: (stream) => card.running(stream) && card.remove('stream', stream),
    cuStreamQuery(stream) {
      // A caller that only polls must see the work end.
      const { length } = card.running(stream).entries;
      if (!card.isPaused()) order.finishAll();
      refuseUnless(length === 0, 'NOT_READY');
    },
    cuStreamSynchronize: (stream) => order.finishStream(card.running(stream)),
    cuStreamWaitEvent: (stream, event, _flags) => order.wait(card.running(stream), card.get('event', event)),
    cuStreamWriteValue32_v2(stream, address, value, _flags) {
      const word = memory.view(Uint32Array, address, 1);
      order.enqueue(card.running(stream), { name: 'a signal', signals: true, run: () => word.fill(value) });
    },
    cuEventCreate(result, flags) {
      const event = { timed: !(flags & DISABLE_TIMING) };
      const handle = card.add('event', event);
      event.name = `event ${handle}`;
      put64(result, handle);
    },
    cuEventDestroy_v2: (event) => card.remove('event', event),
    cuEventRecord: (event, stream) => order.record(card.running(stream), card.get('event', event)),
    cuEventSynchronize: (event) => order.finishEvent(card.get('event', event)),
    cuEventElapsedTime(result, start, end) {
      const [from, to] = [start, end].map((event) => card.get('event', event));
      demand(from.timed && to.timed && from.entry && to.entry, 'an event has no time');
      refuseUnless(from.entry.done && to.entry.done, 'NOT_READY');
      bytesAt(result, 4).writeFloatLE(to.entry.atMs - from.entry.atMs);
    },

    cuMemPoolCreate(result, _properties) {
      refuseUnless(profile.pools, 'NOT_SUPPORTED');
      put64(result, card.add('pool', {}));
    },
    cuMemPoolDestroy: (pool) => card.remove('pool', pool),
    cuMemPoolSetAttribute: (pool, _attribute, _value) => card.get('pool', pool),
    cuMemPoolGetAttribute: (pool, _attribute, result) => card.get('pool', pool) && put64(result, memory.deviceBytes),
    cuMemPoolTrimTo: (pool, _bytes) => card.get('pool', pool),
    cuMemPoolSetAccess: (pool, _access, _count) => card.get('pool', pool),
    cuMemAllocFromPoolAsync(result, bytes, pool, stream) {
      card.get('pool', pool);
      put64(result, card.allocate('pooled', bytes, card.running(stream)));
    },
    cuMemFreeAsync: (address, stream) => card.free(['pooled'], address, card.running(stream)),
    cuMemAlloc_v2: (result, bytes) => put64(result, card.allocate('plain', bytes)),
    cuMemAllocManaged(result, bytes, _flags) {
      // The double cannot see the host's loads and stores, so it refuses the memory itself.
      demand(profile.concurrentManagedAccess, 'the host would crash if it touched this memory while any kernel ran');
      put64(result, card.allocate('managed', bytes));
    },
    cuMemFree_v2: (address) => card.free(['plain', 'managed'], address),
    cuMemPrefetchAsync_v2: (address, bytes, _location, _flags, stream) =>
      card.running(stream) && managed(address, bytes),
    cuMemAdvise_v2: (address, bytes, _advice, _location) => managed(address, bytes),
    cuPointerGetAttribute(result, attribute, address) {
      const region = memory.regionAt(address);
      refuseUnless(region, 'INVALID_VALUE');
      put64(result, attribute === 11 ? region.address : region.bytes);
    },
    cuMemHostAlloc: (result, bytes, _flags) => put64(result, card.allocate('pinned', bytes)),
    cuMemFreeHost: (address) => card.free(['pinned'], address),
    cuMemHostRegister_v2: (address, bytes, _flags) => card.track(memory.register('registered', address, bytes)),
    cuMemHostUnregister: (address) => card.free(['registered'], address),
    cuMemHostGetDevicePointer_v2: (result, address, _flags) => card.get('memory', address) && put64(result, address),
    cuMemcpyAsync: (to, from, bytes, stream) => card.copy(stream, to, from, bytes),
    cuMemsetD8Async: (address, value, length, stream) => card.fill(stream, Uint8Array, address, value, length),
    cuMemsetD16Async: (address, value, length, stream) => card.fill(stream, Uint16Array, address, value, length),
    cuMemsetD32Async: (address, value, length, stream) => card.fill(stream, Uint32Array, address, value, length),
    cuMemsetD2D32Async: (address, pitch, value, length, rows, stream) =>
      card.fill(stream, Uint32Array, address, value, length, rows, pitch),

    cuModuleLoadData: (result, image) => put64(result, card.loadModule(JSON.parse(textAt(image)))),
    cuModuleUnload(module) {
      order.finishAll();
      card.remove('module', module);
    },
    cuModuleGetFunction: (result, module, entry) => put64(result, card.functionOf(module, entry)),
    cuLaunchKernel: (code, bx, by, bz, x, y, z, sharedBytes, stream, table, _extra) =>
      card.launch(code, stream, { blocks: [bx, by, bz], block: [x, y, z], sharedBytes, table }),
    cuLaunchCooperativeKernel: (code, bx, by, bz, x, y, z, sharedBytes, stream, table) =>
      card.launch(code, stream, { blocks: [bx, by, bz], block: [x, y, z], sharedBytes, table, cooperative: true }),
    cuLaunchKernelEx(config, code, table, _extra) {
      const attribute = get64(config + LAUNCH_CONFIG.attributes);
      card.launch(code, get64(config + LAUNCH_CONFIG.stream), {
        blocks: tripleAt(config + LAUNCH_CONFIG.dimensions),
        block: tripleAt(config + LAUNCH_CONFIG.dimensions + 12),
        sharedBytes: get32(config + LAUNCH_CONFIG.sharedBytes),
        table,
        early: get32(attribute + LAUNCH_ATTRIBUTE.id) === CUDA_ONLY.LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
      });
    },
    cuFuncGetAttribute(result, attribute, code) {
      const { program } = card.get('function', code);
      put32(
        result,
        { 0: (program?.tiling ? undefined : (program?.block ?? program?.maxThreads)) ?? 1024, 4: 32 }[attribute] ?? 0,
      );
    },
    cuFuncSetAttribute(code, _attribute, bytes) {
      refuseUnless(bytes <= profile.sharedBytes, 'INVALID_VALUE');
      card.get('function', code).sharedBytes = bytes;
    },
    cuTensorMapEncodeTiled(
      map,
      type,
      rank,
      address,
      sizes,
      strides,
      box,
      steps,
      _interleave,
      swizzle,
      _promotion,
      _fill,
    ) {
      const bytes = { 0: 1, 1: 2, 2: 4, 4: 8, 11: 4 }[type];
      const axes = Array.from({ length: rank }, (_, axis) => axis);
      const isSide = (axis) =>
        get32(box + 4 * axis) >= 1 && get32(box + 4 * axis) <= 256 && get32(steps + 4 * axis) === 1;
      const width = get32(box) * bytes;
      demand(map % 64 === 0 && address % 16 === 0 && rank <= 5 && axes.every(isSide), 'a tensor map is malformed');
      demand(
        width % 16 === 0 && (swizzle === 0 || width <= 16 << swizzle),
        "a tensor map's box does not suit its swizzle",
      );
      demand(
        axes.slice(1).every((axis) => get64(strides + 8 * (axis - 1)) % 16 === 0),
        "a tensor map's stride is not aligned",
      );
      const reach = (axis) => (get64(sizes + 8 * axis) - 1) * (axis > 0 ? get64(strides + 8 * (axis - 1)) : bytes);
      card.memory.ranges(
        address,
        axes.reduce((sum, axis) => sum + reach(axis), bytes),
      );
    },
    cuFuncGetParamInfo: (_code, _index, _offset, _size) => demand(false, 'the double cannot run a raw kernel'),
    cuOccupancyMaxActiveBlocksPerMultiprocessor: (result, code, threads, sharedBytes) =>
      card.get('function', code) && put32(result, card.blocksPerProcessor(threads, sharedBytes)),
    cuCtxGetLimit: (result, _limit) => put64(result, pendingLaunches),
    cuCtxSetLimit(_limit, value) {
      pendingLaunches = value;
    },

    cuLinkCreate_v2: (_count, _options, _values, result) => put64(result, card.add('link', {})),
    cuLinkAddData_v2(link, type, image, _bytes, _name, _count, _options, _values) {
      const binary = JSON.parse(textAt(image));
      demand(
        binary.relocatable && type === (binary.kind === 'ptx' ? 1 : 0),
        'the linker is given the wrong type of input',
      );
      card.get('link', link).binary = binary;
    },
    /** A device runtime that holds just a number is of that version. */
    cuLinkAddFile_v2(link, _type, path, _count, _options, _values) {
      card.get('link', link);
      refuseUnless(!(Number(readFileSync(path, 'latin1')) > profile.driver), 'INVALID_VALUE');
    },
    cuLinkComplete(link, image, size) {
      const state = card.get('link', link);
      const text = JSON.stringify({ ...state.binary, relocatable: false });
      state.image = Buffer.alloc(Buffer.byteLength(text) + 1, `${text}\0`);
      put64(image, addressOf(state.image));
      put64(size, state.image.length);
    },
    cuLinkDestroy: (link) => card.remove('link', link),

    cuStreamBeginCapture_v2: (stream, mode) => begin(stream, mode),
    cuStreamBeginCaptureToGraph: (stream, graph, _nodes, _edges, _count, mode) =>
      begin(stream, mode, card.get('graph', graph)),
    cuStreamEndCapture(stream, result) {
      put64(result, capturing(stream).graph.handle);
      card.get('stream', stream).capture = undefined;
    },
    cuStreamGetCaptureInfo_v3(stream, status, _id, graph, nodes, _edges, count) {
      const capture = capturing(stream);
      put32(status, 1);
      put64(graph, capture.graph.handle);
      put64(
        nodes,
        lend(
          capture,
          capture.tail.map(({ handle }) => handle),
        ),
      );
      put64(count, capture.tail.length);
    },
    cuStreamUpdateCaptureDependencies_v2(stream, nodes, _edges, count, flags) {
      demand(flags === 1, 'the double only replaces dependencies');
      capturing(stream).tail = [...new Set(listAt(nodes, count))].map((node) => card.get('node', node));
    },
    cuGraphConditionalHandleCreate(result, graph, context, _value, _flags) {
      card.get('context', context);
      put64(result, card.add('condition', { graph: card.get('graph', graph), value: 0 }, { owned: false }));
    },
    cuGraphAddNode_v2(result, graph, nodes, _edges, count, parameters) {
      const loops = get32(parameters + CONDITIONAL_NODE.type) === CUDA_ONLY.GRAPH_COND_TYPE_WHILE;
      demand(loops || profile.driver >= 12080, 'this driver has no switch nodes');
      const bodies = Array.from({ length: get32(parameters + CONDITIONAL_NODE.size) }, () =>
        card.newGraph({ isBody: true }),
      );
      const node = card.addNode(card.get('graph', graph), {
        kind: 'conditional',
        condition: card.get('condition', get64(parameters + CONDITIONAL_NODE.handle)),
        loops,
        bodies,
        after: listAt(nodes, count).map((one) => card.get('node', one)),
      });
      put64(
        parameters + CONDITIONAL_NODE.bodies,
        lend(
          node,
          bodies.map(({ handle }) => handle),
        ),
      );
      put64(result, node.handle);
    },
    cuGraphDestroy(handle) {
      const graph = card.get('graph', handle);
      demand(!graph.isBody, "a conditional node's body is destroyed");
      card.destroyGraph(graph);
    },
    cuGraphInstantiateWithFlags: (result, graph, _flags) =>
      put64(result, card.add('graph instance', { nodes: copyNodes(card.get('graph', graph).nodes) })),
    cuGraphLaunch: (exec, stream) =>
      order.launch(card.running(stream), copyNodes(card.get('graph instance', exec).nodes)),
    cuGraphExecDestroy: (exec) => card.remove('graph instance', exec),
    cuGraphExecUpdate_v2(exec, graph, _result) {
      const [ours, theirs] = [card.get('graph instance', exec).nodes, card.get('graph', graph).nodes];
      refuseUnless(
        shapeOf(ours) === shapeOf(theirs) && !ours.some(({ bodies }) => bodies),
        'GRAPH_EXEC_UPDATE_FAILURE',
      );
      for (const [i, node] of ours.entries()) node.op = theirs[i].op;
    },
    cuGraphExecKernelNodeSetParams_v2(exec, handle, parameters) {
      card.get('node', handle);
      const node = nodesIn(card.get('graph instance', exec).nodes).find((one) => one.handle === handle);
      demand(node?.kind.endsWith('kernel'), 'the instance has no such kernel node');
      node.op = card.kernel(get64(parameters + kernelNode.func), {
        blocks: tripleAt(parameters + kernelNode.blocks),
        block: tripleAt(parameters + kernelNode.block),
        sharedBytes: get32(parameters + kernelNode.sharedBytes),
        table: get64(parameters + kernelNode.parameters),
        early: node.op.early,
      });
    },
  };
}
