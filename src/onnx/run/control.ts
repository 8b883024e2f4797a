// If and Loop where the host decides, by running their subgraphs in turn: into a trace, or as graphs of their own.

import { scope, stack } from '../../index.js';
import type { Graph, NodeProto } from '../graph.js';
import { dtypeOfCode, Known, tensorOf, type Value } from '../values.js';
import { inNode } from './evaluate.js';
import { type Frame, release, retained } from './frame.js';
import type { Work } from './turns.js';
import type { Weights } from './weights.js';

export interface Host {
  readonly weights: Weights;
  /** Outside a trace, the caller owns the results' handles. */
  run(graph: Graph, inputs: readonly Value[], outer: Frame): Work<Value[]>;
  known(value: Value): Work<Known>;
}

export const isControl = ({ type }: NodeProto): boolean => type === 'If' || type === 'Loop';

export const branchOf = (node: NodeProto, holds: boolean): Graph =>
  node.attributes.get(holds ? 'then_branch' : 'else_branch') as Graph;

export const bodyOf = (node: NodeProto): Graph => node.attributes.get('body') as Graph;

export const scalar = (dtype: 'i64' | 'bool', value: number): Known => new Known(dtype, [], [value]);

function* single(host: Host, node: NodeProto, value: Value): Work<Known['elements'][number]> {
  const { elements } = yield* host.known(value);
  if (elements.length === 1) return elements[0];
  throw inNode(node, new RangeError(`A condition or a count must have one element, not ${elements.length}.`));
}

function stacked({ device }: Weights, rows: readonly Value[], body: Graph, output: number): Value {
  if (rows.length > 0) return scope(() => stack(rows.map((row) => tensorOf(device, row as Known))));
  const { elemType = 1, shape } = body.outputTypes[output]?.tensor ?? {};
  return new Known(dtypeOfCode(elemType), [0, ...(shape?.dim ?? []).map(({ value = 0 }) => value)], []);
}

/** Its last result is the number of iterations. */
function* loop(host: Host, node: NodeProto, frame: Frame): Work<Value[]> {
  const [limit, condition, ...initial] = node.inputs.map((name) => frame.get(name));
  const body = bodyOf(node);
  const drop = frame.traced ? (): void => {} : release;
  const trips = limit === undefined ? Infinity : Number(yield* single(host, node, limit));
  let going = condition === undefined || Boolean(yield* single(host, node, condition));
  let state = (initial as Value[]).map((value) => (frame.traced ? value : retained(value)));
  const rows = body.outputs.slice(1 + state.length).map((): Value[] => []);
  try {
    let count = 0;
    for (; going && count < trips; count++) {
      const [next, ...results] = yield* host.run(body, [scalar('i64', count), scalar('bool', 1), ...state], frame);
      state.forEach(drop);
      state = results.splice(0, state.length);
      for (const [i, row] of results.entries()) rows[i].push(row);
      try {
        if (condition !== undefined) going = Boolean(yield* single(host, node, next));
      } finally {
        drop(next);
      }
      yield;
    }
    const scans = rows.map((list, i) => stacked(host.weights, list, body, 1 + state.length + i));
    return [...state.splice(0), ...scans, scalar('i64', count)];
  } finally {
    for (const value of [...state, ...rows.flat()]) drop(value);
  }
}

/** Sets the node's outputs in the frame. */
export function* controlOnHost(host: Host, node: NodeProto, frame: Frame): Work<void> {
  const results =
    node.type === 'Loop'
      ? yield* loop(host, node, frame)
      : yield* host.run(
          branchOf(node, Boolean(yield* single(host, node, frame.get(node.inputs[0]) as Value))),
          [],
          frame,
        );
  for (const [i, result] of results.entries()) frame.adopt(node.outputs[i] ?? '', result);
}
