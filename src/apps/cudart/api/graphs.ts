// Captures, the shape of graphs, and their launches.

import { writeFileSync } from 'node:fs';
import { CudaError, requireValid } from '../errors.js';
import { Graph, GraphNode, Instance } from '../graphs/graph.js';
import { launchGraph } from '../graphs/replay.js';
import type { Call, Definition, Functions } from './call.js';

const SET_DEPENDENCIES = 1;
const EDGE_DATA_BYTES = 8;
/** Of `cudaGraphExecUpdateResult`. */
const UPDATE = { topologyChanged: 2, typeChanged: 3 };

export const graphOf = ({ runtime }: Call, handle: number): Graph => runtime.handles.get(Graph, handle, 'InvalidValue');
export const nodeOf = ({ runtime }: Call, handle: number): GraphNode =>
  runtime.handles.get(GraphNode, handle, 'InvalidValue');
export const instanceOf = ({ runtime }: Call, handle: number): Instance =>
  runtime.handles.get(Instance, handle, 'InvalidValue');
export const nodesAt = (call: Call, list: number, count: number): GraphNode[] =>
  call.memory.words(list, count).map((handle) => nodeOf(call, handle));

/**
 * Version 13 added a parameter for the data of edges, at `index`, which version 12 has only under another name.
 * `run` gets 0 for it in the old form.
 */
export function withEdgeData(name: string, index: number, [signature, run]: Definition, suffix = '_v2'): Functions {
  const older = signature.slice(0, index) + signature.slice(index + 1);
  return {
    [name]: [signature, run],
    [name + suffix]: [signature, run],
    [`${name}@12`]: [older, (call, ...args) => run(call, ...args.toSpliced(index, 0, 0))],
  };
}

/** Fills each list that is not null, as far as the count at `countAt` allows, and sets that count. */
function giveLists(call: Call, countAt: number, lists: [number, GraphNode[]][], edgeData = 0): void {
  const { memory, runtime } = call;
  const [[first, { length }]] = lists;
  const room = first === 0 ? length : memory.word(countAt);
  requireValid(room <= 2 ** 24, `${room} is too many for a list`);
  for (const [address, nodes] of lists) {
    if (address === 0) continue;
    memory.setWords(
      address,
      Array.from({ length: room }, (_, i) => (i < length ? runtime.handles.of(nodes[i]) : 0)),
    );
  }
  if (edgeData) memory.write(edgeData, new Uint8Array(EDGE_DATA_BYTES * Math.min(room, length)));
  memory.setWord(countAt, Math.min(room, length));
}

function changeEdges(adds: boolean): Definition {
  return [
    'ppppp',
    (call, handle, froms, tos, _data, count) => {
      const { nodes } = graphOf(call, handle);
      const targets = nodesAt(call, tos, count);
      for (const [index, from] of nodesAt(call, froms, count).entries()) {
        const { dependencies } = targets[index];
        requireValid(nodes.has(from) && nodes.has(targets[index]), 'a node is in another graph');
        requireValid(dependencies.has(from) !== adds, `the edge ${adds ? 'is there already' : 'is not there'}`);
        dependencies[adds ? 'add' : 'delete'](from);
      }
    },
  ];
}

function captureInfo(call: Call, handle: number, status: number, ...outs: number[]): void {
  const { memory, runtime, origin } = call;
  const [id, graph, list, edgeData, count] = outs;
  const stream = call.stream(handle);
  if (runtime.captures.blocking(stream)) throw new CudaError('StreamCaptureImplicit', 'a blocking stream is capturing');
  const { capture } = stream;
  memory.setInt(status, capture ? (capture.invalid ? 2 : 1) : 0);
  if (!capture) return;
  const nodes = (capture.frontiers.get(stream) ?? []).map((node) => BigInt(runtime.handles.of(node)));
  if (id) memory.setWord(id, capture.id);
  if (graph) call.give(graph, capture.graph);
  if (list) memory.setWord(list, runtime.lend(new Uint8Array(BigUint64Array.from(nodes).buffer), origin));
  if (edgeData) memory.setWord(edgeData, runtime.lend(new Uint8Array(EDGE_DATA_BYTES * nodes.length), origin));
  if (count) memory.setWord(count, nodes.length);
}

/** Nodes are paired in the order in which they were added. */
function update(call: Call, handle: number, graph: number, info: number): void {
  const olds = [...instanceOf(call, handle).graph.nodes];
  const news = [...graphOf(call, graph).clone().nodes];
  const places = new Map([...olds.entries(), ...news.entries()].map(([index, node]) => [node, index]));
  const shapeOf = (nodes: GraphNode[]): string =>
    JSON.stringify(nodes.map(({ dependencies }) => [...dependencies].map((node) => places.get(node))));
  let result = shapeOf(olds) === shapeOf(news) ? 0 : UPDATE.topologyChanged;
  if (result === 0 && olds.some(({ work }, index) => work.type !== news[index].work.type)) result = UPDATE.typeChanged;
  if (info) call.memory.setWords(info, [result, 0, 0]);
  if (result !== 0) throw new CudaError('GraphExecUpdateFailure', 'the graphs differ in their nodes or edges');
  for (const [index, { work, origin }] of news.entries()) Object.assign(olds[index], { work, origin });
}

function printDot(call: Call, handle: number, path: number): void {
  const places = new Map([...graphOf(call, handle).nodes].map((node, index) => [node, index]));
  const lines = [...places].flatMap(([{ work, dependencies }, index]) => [
    `  n${index} [label=${JSON.stringify(work.type === 'kernel' ? work.kernel.name : work.type)}];`,
    ...[...dependencies].map((node) => `  n${places.get(node)} -> n${index};`),
  ]);
  const file = call.memory.text(path);
  try {
    const folder = file.startsWith('/') ? '' : `/proc/${call.runtime.space.arena.pid}/cwd/`;
    writeFileSync(folder + file, `digraph dot {\n${lines.join('\n')}\n}\n`);
  } catch {
    throw new CudaError('InvalidValue', `${file} cannot be written`);
  }
}

const instantiate = (call: Call, out: number, graph: number, flags: number): void =>
  call.give(out, new Instance(graphOf(call, graph), flags));

export const GRAPHS: Functions = {
  cudaStreamBeginCapture: [
    'si',
    (call, stream, mode) =>
      call.runtime.captures.begin(call.stream(stream), new Graph(), [], mode, call.thread, call.origin),
  ],
  cudaStreamBeginCaptureToGraph: [
    'sppppi',
    (call, stream, graph, list, _data, count, mode) => {
      const after = nodesAt(call, list, count);
      call.runtime.captures.begin(call.stream(stream), graphOf(call, graph), after, mode, call.thread, call.origin);
    },
  ],
  cudaStreamEndCapture: [
    'sp',
    (call, stream, out) => {
      if (out) call.memory.setWord(out, 0);
      const graph = call.runtime.captures.end(call.stream(stream), call.thread, call.origin);
      if (out) call.give(out, graph);
    },
  ],
  cudaStreamIsCapturing: ['sp', captureInfo],
  ...withEdgeData('cudaStreamGetCaptureInfo', 5, ['spppppp', captureInfo], '_v3'),
  'cudaStreamGetCaptureInfo@12': ['spp', captureInfo],
  cudaStreamGetCaptureInfo_v2: [
    'sppppp',
    (call, stream, status, ...outs) => captureInfo(call, stream, status, ...outs.toSpliced(3, 0, 0)),
  ],
  ...withEdgeData('cudaStreamUpdateCaptureDependencies', 2, [
    'spppu',
    (call, handle, list, _data, count, flags) => {
      const stream = call.stream(handle);
      const frontiers = stream.capture?.frontiers;
      if (!frontiers) throw new CudaError('IllegalState', 'the stream is not capturing');
      const kept = flags & SET_DEPENDENCIES ? [] : (frontiers.get(stream) ?? []);
      frontiers.set(stream, [...new Set([...kept, ...nodesAt(call, list, count)])]);
    },
  ]),
  cudaThreadExchangeStreamCaptureMode: [
    'p',
    ({ memory, thread }, mode) => {
      const wanted = memory.int(mode);
      memory.setInt(mode, thread.captureMode);
      thread.captureMode = wanted;
    },
  ],
  cudaGraphCreate: ['p', (call, out) => call.give(out, new Graph())],
  cudaGraphClone: ['pp', (call, out, graph) => call.give(out, graphOf(call, graph).clone())],
  // Its nodes keep their handles, by which an instance's nodes are still named.
  cudaGraphDestroy: ['p', (call, graph) => call.runtime.handles.delete(graphOf(call, graph))],
  cudaGraphDestroyNode: [
    'p',
    (call, handle) => {
      const node = nodeOf(call, handle);
      node.graph.remove(node);
      call.runtime.handles.delete(node);
    },
  ],
  cudaGraphNodeFindInClone: [
    'ppp',
    (call, out, node, clone) => {
      const found = graphOf(call, clone).clones.get(nodeOf(call, node));
      requireValid(found, 'the graph has no clone of the node');
      call.give(out, found);
    },
  ],
  cudaGraphGetNodes: [
    'ppp',
    (call, graph, list, count) => giveLists(call, count, [[list, [...graphOf(call, graph).nodes]]]),
  ],
  cudaGraphGetRootNodes: [
    'ppp',
    (call, graph, list, count) =>
      giveLists(call, count, [
        [list, [...graphOf(call, graph).nodes].filter(({ dependencies }) => dependencies.size === 0)],
      ]),
  ],
  ...withEdgeData('cudaGraphGetEdges', 3, [
    'ppppp',
    (call, graph, froms, tos, data, count) => {
      const edges = [...graphOf(call, graph).nodes].flatMap((to) => [...to.dependencies].map((from) => [from, to]));
      giveLists(
        call,
        count,
        [
          [froms, edges.map(([from]) => from)],
          [tos, edges.map(([, to]) => to)],
        ],
        data,
      );
    },
  ]),
  ...withEdgeData('cudaGraphNodeGetDependencies', 2, [
    'pppp',
    (call, node, list, data, count) => giveLists(call, count, [[list, [...nodeOf(call, node).dependencies]]], data),
  ]),
  ...withEdgeData('cudaGraphNodeGetDependentNodes', 2, [
    'pppp',
    (call, handle, list, data, count) => {
      const node = nodeOf(call, handle);
      giveLists(
        call,
        count,
        [[list, [...node.graph.nodes].filter(({ dependencies }) => dependencies.has(node))]],
        data,
      );
    },
  ]),
  ...withEdgeData('cudaGraphAddDependencies', 3, changeEdges(true)),
  ...withEdgeData('cudaGraphRemoveDependencies', 3, changeEdges(false)),
  cudaGraphDebugDotPrint: ['pp', printDot],
  cudaGraphInstantiate: ['ppu', instantiate],
  cudaGraphInstantiateWithFlags: ['ppu', instantiate],
  cudaGraphInstantiateWithParams: [
    'pps',
    (call, out, graph, parameters) => {
      instantiate(call, out, graph, call.memory.int(parameters));
      call.memory.setWords(parameters + 16, [0, 0]);
    },
  ],
  cudaGraphExecGetFlags: ['pp', (call, instance, out) => call.memory.setWord(out, instanceOf(call, instance).flags)],
  cudaGraphExecUpdate: ['ppp', update],
  cudaGraphExecDestroy: ['p', (call, instance) => call.runtime.handles.delete(instanceOf(call, instance))],
  cudaGraphUpload: ['ps', (call, instance) => instanceOf(call, instance)],
  cudaGraphLaunch: [
    'ps',
    (call, handle, streamHandle) => {
      const { runtime, origin } = call;
      const [instance, stream] = [instanceOf(call, handle), call.stream(streamHandle)];
      if (runtime.captures.on(stream, origin))
        return call.submit(stream, { type: 'child', graph: instance.graph.clone() });
      launchGraph(runtime, stream, instance, origin);
      return runtime.scheduler.room();
    },
  ],
};
