// Attention and its gradient as graphs of cuDNN's operations. cuDNN picks its fused kernels by matching these exact
// patterns, so steps that look redundant, and the order of operands, must stay.

import { DTYPES } from '../../../base/dtype.js';
import type { Attention, HeadStrides } from '../../../command/library-calls.js';
import { Data, Pointwise, Reduce } from '../cudnn.js';
import { dense, Operations, scalar, type Tensor, transposed } from './operations.js';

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

function inScratch(shape: readonly number[]): Tensor {
  return { ...dense(shape), place: { scratchBytes: shape.reduce((a, b) => a * b, 4) } };
}

function keepWhere(graph: Operations, scores: Tensor, keep: Tensor): Tensor {
  return graph.map(Pointwise.BINARY_SELECT, [scores, scalar(Number.NEGATIVE_INFINITY), keep]);
}

/** The scaled scores, after the mask. */
function scoresOf(graph: Operations, call: Attention, q: Tensor, keysAcross: Tensor, scale: Tensor): Tensor {
  const scores = graph.map(Pointwise.MUL, [graph.matmul(q, keysAcross), scale]);
  if (call.mask === undefined) return scores;
  const { dtype, strides } = call.mask;
  const shape = scores.shape.map((length, i) => (strides[i] === 0 ? 1 : length));
  const mask = arrayOf(DTYPES[dtype].cudnn as number, shape, strides, readsOf(call) - 1);
  return graph.map(Pointwise.ADD, [scores, mask]);
}

/** Hides the keys that are after each query, or before its window. */
function banded(graph: Operations, { causal, queries, keys }: Attention, scores: Tensor): Tensor {
  if (causal === undefined) return scores;
  const { offset, window } = causal;
  const compare = (mode: Pointwise, a: Tensor, b: Tensor): Tensor =>
    graph.map(mode, [a, b], dense(a.shape, Data.BOOLEAN), Data.BOOLEAN);
  const shift = (mode: Pointwise, x: Tensor, by: number): Tensor =>
    graph.map(mode, [x, scalar(by, Data.INT32)], dense(x.shape, Data.INT32), Data.INT32);
  const [query, key] = [2, 3].map((axis) => graph.positions(scores, axis));
  // cuDNN knows two diagonals: the one from the first key, and the one that ends at the last.
  const last = offset === 0 ? query : shift(Pointwise.SUB, shift(Pointwise.ADD, query, keys), queries);
  const past = keepWhere(graph, scores, compare(Pointwise.CMP_GE, last, key));
  if (window === undefined) return past;
  const [row, column] = [2, 3].map((axis) => graph.positions(past, axis));
  return keepWhere(
    graph,
    past,
    compare(Pointwise.CMP_GT, graph.map(Pointwise.ADD, [column, scalar(window - offset)]), row),
  );
}

function forward(graph: Operations, call: Attention): void {
  const [q, k, v, out] = arraysOf(call);
  const scores = banded(graph, call, scoresOf(graph, call, q, transposed(k), scalar(call.scale)));
  const highest = graph.reduce(Reduce.MAX, scores);
  const powers = graph.map(Pointwise.EXP, [graph.map(Pointwise.SUB, [scores, highest])]);
  const sums = graph.reduce(Reduce.ADD, powers);
  graph.map(Pointwise.ADD, [highest, graph.map(Pointwise.LOG, [sums])], logSumExpOf(call, readsOf(call) + 1));
  graph.matmul(graph.map(Pointwise.DIV, [powers, sums], dense(scores.shape, q.type)), v, out);
}

function gradient(graph: Operations, call: Attention): void {
  const [q, k, v, out, dOut, dq, dk, dv] = arraysOf(call);
  const [scale, keysAcross] = [scalar(call.scale), transposed(k)];
  /** Sums over the queries, and over the query heads that share a key head. */
  const gather = (byQuery: Tensor, x: Tensor, result: Tensor): void => {
    const byKey = graph.transpose(byQuery, q.type);
    if (call.heads === call.kvHeads) graph.matmul(byKey, x, result);
    else graph.reduce(Reduce.ADD, graph.matmul(byKey, x, dense(result.shape.with(1, call.heads), q.type)), result);
  };

  const sums = graph.reduce(Reduce.ADD, graph.map(Pointwise.MUL, [dOut, out]));
  const dots = graph.map(Pointwise.MUL, [sums, scalar(1)], inScratch(sums.shape));
  const logs = graph.map(Pointwise.SUB, [scoresOf(graph, call, q, keysAcross, scale), logSumExpOf(call, 4)]);
  const weights = graph.map(Pointwise.EXP, [banded(graph, call, logs)]);
  gather(weights, dOut, dv);
  const dWeights = graph.map(Pointwise.SUB, [graph.matmul(dOut, transposed(v)), dots]);
  const dScores = graph.map(Pointwise.MUL, [graph.map(Pointwise.MUL, [dWeights, weights]), scale]);
  gather(dScores, q, dk);
  graph.map(Pointwise.IDENTITY, [graph.matmul(dScores, graph.transpose(keysAcross), inScratch(dq.shape))], dq);
}

export function operationsOf(call: Attention): Operations {
  const graph = new Operations();
  (call.pass === 'forward' ? forward : gradient)(graph, call);
  return graph;
}
