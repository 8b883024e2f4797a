// Attention and its gradient as graphs of cuDNN's operations. cuDNN picks its fused kernels by matching these exact
// patterns, so steps that look redundant, and the order of operands, must stay.

import { DTYPES } from '../../../base/dtype.js';
import type { Attention, HeadStrides } from '../../../command/library-calls.js';
import { Data, Pointwise, Reduce } from '../cudnn.js';
import { dense, Operations, scalar, type Tensor, transposed } from './operations.js';

/** Before this release, a gradient whose keys do not fill whole tiles is wrong unless it is given each row's lengths. */
const PARTIAL_TILES_FROM = 91501;
const TILE_KEYS = 128;

/** The call's arrays of its own dtype, in the order of its `strides`. */
function arraysOf(call: Attention): Tensor[] {
  const { rows, heads, kvHeads, queries, keys, size, valueSize } = call;
  const [q, k, v, out] = [
    [rows, heads, queries, size],
    [rows, kvHeads, keys, size],
    [rows, kvHeads, keys, valueSize],
    [rows, heads, queries, valueSize],
  ];
  const firstResult = readsOf(call);
  const accesses =
    call.pass === 'forward' ? [0, 1, 2, firstResult] : [0, 1, 2, 3, 5, firstResult, firstResult + 1, firstResult + 2];
  return [q, k, v, out, out, q, k, v]
    .slice(0, accesses.length)
    .map((shape, i) => arrayOf(DTYPES[call.dtype].cudnn as number, shape, call.strides[i], accesses[i]));
}

function readsOf({ pass, mask }: Attention): number {
  return (pass === 'forward' ? 3 : 6) + (mask ? 1 : 0);
}

/** An axis of one element may come with any stride, and cuDNN wants a plausible one. */
function arrayOf(type: number, shape: readonly number[], given: HeadStrides, access: number): Tensor {
  const extent = Math.max(shape[3], ...given.map((stride, i) => (shape[i] > 1 ? stride * shape[i] : 0)));
  return {
    type,
    shape,
    strides: [...given.map((stride, i) => (shape[i] > 1 ? stride : extent)), 1],
    place: { access },
  };
}

function logSumExpOf({ rows, heads, queries }: Attention, access: number): Tensor {
  return { ...dense([rows, heads, queries, 1]), place: { access } };
}

function inScratch(shape: readonly number[], type = Data.FLOAT, fill?: number): Tensor {
  return { ...dense(shape, type), place: { scratchBytes: shape.reduce((a, b) => a * b, 4), fill } };
}

/** Each row's numbers of queries and of keys, where cuDNN has to be told them. */
type Lengths = readonly [queries?: Tensor, keys?: Tensor];

function keepWhere(graph: Operations, scores: Tensor, keep: Tensor): Tensor {
  return graph.map(Pointwise.BINARY_SELECT, [scores, scalar(Number.NEGATIVE_INFINITY), keep]);
}

function test(graph: Operations, mode: Pointwise, a: Tensor, b: Tensor): Tensor {
  return graph.map(mode, [a, b], dense(a.shape, Data.BOOLEAN), Data.BOOLEAN);
}

/** The products of queries and keys, scaled and with the mask added. */
function scoresOf(graph: Operations, call: Attention, products: Tensor, scale: Tensor): Tensor {
  const scores = graph.map(Pointwise.MUL, [products, scale]);
  if (call.mask === undefined) return scores;
  const { dtype, strides } = call.mask;
  const shape = scores.shape.map((length, i) => (strides[i] === 0 ? 1 : length));
  return graph.map(Pointwise.ADD, [scores, arrayOf(DTYPES[dtype].cudnn as number, shape, strides, readsOf(call) - 1)]);
}

/** Hides what lies past each row's lengths. */
function clipped(graph: Operations, scores: Tensor, lengths: Lengths): Tensor {
  if (lengths.length === 0) return scores;
  const [query, key] = lengths.map((length, i) =>
    test(graph, Pointwise.CMP_LT, graph.positions(scores, 2 + i, Data.INT32), length as Tensor),
  );
  return keepWhere(graph, scores, test(graph, Pointwise.LOGICAL_AND, query, key));
}

/** Hides the keys that are after each query, or before its window. */
function banded(graph: Operations, call: Attention, scores: Tensor, lengths: Lengths = []): Tensor {
  if (call.causal === undefined) return scores;
  const { offset, window } = call.causal;
  const [queries = scalar(call.queries, Data.INT32), keys = scalar(call.keys, Data.INT32)] = lengths;
  const add = (x: Tensor, y: Tensor, mode = Pointwise.ADD): Tensor =>
    graph.map(mode, [x, y], dense(x.shape, Data.INT32), Data.INT32);
  const [query, key] = [2, 3].map((axis) => graph.positions(scores, axis));
  // cuDNN knows two diagonals: the one from the first key, and the one that ends at the last.
  const last = offset === 0 ? query : add(add(query, keys), queries, Pointwise.SUB);
  const past = keepWhere(graph, scores, test(graph, Pointwise.CMP_GE, last, key));
  if (window === undefined) return past;
  const [row, column] = [2, 3].map((axis) => graph.positions(past, axis));
  const end =
    offset === 0 || lengths.length === 0
      ? graph.map(Pointwise.ADD, [column, scalar(window - offset)])
      : add(add(add(column, scalar(window, Data.INT32)), keys, Pointwise.SUB), queries);
  return keepWhere(graph, past, test(graph, Pointwise.CMP_GT, end, row));
}

function forward(graph: Operations, call: Attention): void {
  const [q, k, v, out] = arraysOf(call);
  const scores = banded(graph, call, scoresOf(graph, call, graph.matmul(q, transposed(k)), scalar(call.scale)));
  const highest = graph.reduce(Reduce.MAX, scores);
  const powers = graph.map(Pointwise.EXP, [graph.map(Pointwise.SUB, [scores, highest])]);
  const sums = graph.reduce(Reduce.ADD, powers);
  graph.map(Pointwise.ADD, [highest, graph.map(Pointwise.LOG, [sums])], logSumExpOf(call, readsOf(call) + 1));
  graph.matmul(graph.map(Pointwise.DIV, [powers, sums], dense(scores.shape, q.type)), v, out);
}

function gradient(graph: Operations, call: Attention, release: number): void {
  const [q, k, v, out, dOut, dq, dk, dv] = arraysOf(call);
  const [scale, keysAcross] = [scalar(call.scale), transposed(k)];
  const lengthOf = (length: number): Tensor => inScratch([call.rows, 1, 1, 1], Data.INT32, length);
  const needsLengths = release < PARTIAL_TILES_FROM && call.keys % TILE_KEYS !== 0;
  const lengths: Lengths = needsLengths ? [lengthOf(call.queries), lengthOf(call.keys)] : [];
  const [queries, keys] = lengths;
  /** Sums over the queries, and over the query heads that share a key head. */
  const gather = (byQuery: Tensor, x: Tensor, result: Tensor): void => {
    const grouped = call.heads !== call.kvHeads;
    const byHead = grouped ? dense(result.shape.with(1, call.heads), q.type) : result;
    graph.matmul(graph.transpose(byQuery, q.type), x, byHead, [keys, undefined, queries]);
    if (grouped) graph.reduce(Reduce.ADD, byHead, result);
  };

  const sums = graph.reduce(Reduce.ADD, graph.map(Pointwise.MUL, [dOut, out]));
  const dots = graph.map(Pointwise.MUL, [sums, scalar(1)], inScratch(sums.shape));
  const scores = scoresOf(graph, call, graph.matmul(q, keysAcross, undefined, lengths), scale);
  const logs = graph.map(Pointwise.SUB, [clipped(graph, scores, lengths), logSumExpOf(call, 4)]);
  const weights = graph.map(Pointwise.EXP, [banded(graph, call, logs, lengths)]);
  gather(weights, dOut, dv);
  const dWeights = graph.map(Pointwise.SUB, [graph.matmul(dOut, transposed(v), undefined, lengths), dots]);
  const dScores = graph.map(Pointwise.MUL, [graph.map(Pointwise.MUL, [dWeights, weights]), scale]);
  gather(dScores, q, dk);
  const wide = graph.matmul(dScores, graph.transpose(keysAcross), inScratch(dq.shape), [queries, undefined, keys]);
  graph.map(Pointwise.IDENTITY, [wide], dq);
}

/** `release` is cuDNN's. */
export function operationsOf(call: Attention, release = Number.POSITIVE_INFINITY): Operations {
  const graph = new Operations();
  (call.pass === 'forward' ? forward : gradient)(graph, call, release);
  return graph;
}
