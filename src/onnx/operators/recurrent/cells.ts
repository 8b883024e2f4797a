// RNN, GRU and LSTM. The inputs of all times are projected in one matmul, and both directions share each step's.

import { concat, stack, type Tensor } from '../../../index.js';
import type { Node, Operator } from '../../node.js';
import { hardSigmoid, softsign } from '../elementwise.js';
import { reverseSequences } from '../indexing.js';
import {
  asType,
  choiceOf,
  expectCount,
  expectLengths,
  expectRank,
  flag,
  type Operators,
  placesAlong,
  wide,
} from '../operands.js';
import { dequantised } from '../quantised/linear.js';
import { recur } from './steps.js';

type Activation = (x: Tensor) => Tensor;

/** Each with the defaults of the alpha and the beta that it takes, if it takes them. */
const ACTIVATIONS = new Map<string, [(x: Tensor, alpha: number, beta: number) => Tensor, ...number[]]>([
  ['relu', [(x) => x.relu()]],
  ['tanh', [(x) => x.tanh()]],
  ['sigmoid', [(x) => x.sigmoid()]],
  ['softsign', [softsign]],
  ['softplus', [(x) => x.softplus()]],
  ['leakyrelu', [(x, alpha) => x.leakyRelu(alpha), 0.01]],
  ['thresholdedrelu', [(x, alpha) => x.gt(alpha).where(x, 0), 1]],
  ['elu', [(x, alpha) => x.elu(alpha), 1]],
  ['affine', [(x, alpha, beta) => x.mul(alpha).add(beta), 1, 0]],
  ['scaledtanh', [(x, alpha, beta) => x.mul(beta).tanh().mul(alpha), 1, 1]],
  ['hardsigmoid', [hardSigmoid, 0.2, 0.5]],
]);

/** One for each of the cell's roles, over tensors whose first axis is the direction. */
function activationsOf(node: Node, usual: readonly string[], directions: number): Activation[] {
  const given = node.strings('activations', Array(directions).fill(usual).flat());
  // RNN's default lists two even for one direction.
  const names = expectCount(given.slice(0, directions * usual.length), 'activations', directions * usual.length);
  const lists = [node.floats('activation_alpha', []), node.floats('activation_beta', [])];
  const all = names.map((name) => {
    const [apply, ...defaults] = ACTIVATIONS.get(name.toLowerCase()) ?? [];
    if (!apply) throw new RangeError(`${JSON.stringify(name)} is not an activation.`);
    const [alpha, beta] = defaults.map((fallback, i) => lists[i].shift() ?? fallback);
    return { key: `${name} ${alpha} ${beta}`, apply: (x: Tensor) => apply(x, alpha, beta) };
  });
  return usual.map((_, role) => {
    const [first, second = first] = all.filter((_, i) => i % usual.length === role);
    return first.key === second.key
      ? first.apply
      : (x) => concat([first.apply(x.slice(0, 0, 1)), second.apply(x.slice(0, 1))]);
  });
}

/** What a step of a cell works with. Its tensors are [directions, batch, gates × hidden]. */
interface Layer {
  readonly node: Node;
  readonly activations: readonly Activation[];
  /** The state times the recurrent weights of these gates, plus their bias. */
  project(state: Tensor, firstGate?: number, endGate?: number): Tensor;
  clip(x: Tensor): Tensor;
}

interface Cell {
  readonly gates: number;
  readonly states: number;
  readonly activations: readonly string[];
  stepOf(layer: Layer): (input: Tensor, state: Tensor[]) => Tensor[];
}

const RNN: Cell = {
  gates: 1,
  states: 1,
  activations: ['Tanh'],
  stepOf:
    ({ activations: [f], project, clip }) =>
    (input, [hidden]) => [f(clip(input.add(project(hidden))))],
};

const GRU: Cell = {
  gates: 3,
  states: 1,
  activations: ['Sigmoid', 'Tanh'],
  stepOf:
    ({ node, activations: [f, g], project, clip }) =>
    (input, [hidden]) => {
      const isLinear = flag(node, 'linear_before_reset');
      const [own, recurrent] = [
        input.split(3, 2),
        isLinear ? project(hidden).split(3, 2) : project(hidden, 0, 2).split(2, 2),
      ];
      const [update, reset] = [0, 1].map((gate) => f(clip(own[gate].add(recurrent[gate]))));
      const candidate = g(clip(own[2].add(isLinear ? reset.mul(recurrent[2]) : project(reset.mul(hidden), 2))));
      return [candidate.add(update.mul(hidden.sub(candidate)))];
    },
};

const LSTM: Cell = {
  gates: 4,
  states: 2,
  activations: ['Sigmoid', 'Tanh', 'Tanh'],
  stepOf({ node, activations: [f, g, h], project, clip }) {
    const peepholes = node.has(7) ? wide(node.tensor(7)).unsqueeze(1).split(3, 2) : undefined;
    return (input, [hidden, cell]) => {
      const sums = input.add(project(hidden)).split(4, 2);
      const gate = (i: number, seen: Tensor): Tensor =>
        f(clip(peepholes ? sums[i].add(peepholes[i].mul(seen)) : sums[i]));
      const admit = gate(0, cell);
      const keep = flag(node, 'input_forget') ? admit.neg().add(1) : gate(2, cell);
      const next = keep.mul(cell).add(admit.mul(g(clip(sums[3]))));
      return [gate(1, next).mul(h(next)), next];
    };
  },
};

/** `weightOf` gives W or R, by its input, as [directions, gates × hidden, inputs]. */
function recurrent(cell: Cell, weightOf = (node: Node, input: number): Tensor => node.tensor(input)): Operator {
  return (node) => {
    const { device, precision } = node;
    const direction = choiceOf(node, 'direction', ['forward', 'reverse', 'bidirectional']);
    const backwards = direction === 'bidirectional' ? [false, true] : [direction === 'reverse'];
    const relaid = (x: Tensor): Tensor => (flag(node, 'layout') ? x.transpose(0, 1) : x);
    const x = relaid(expectRank(node.tensor(0), 'X', 3));
    const [[steps, batch, features], directions] = [x.lengths, backwards.length];
    const [w, r] = [1, 2].map((input) => expectRank(weightOf(node, input), input === 1 ? 'W' : 'R', 3));
    const [hidden, width] = [r.shape[2], cell.gates * r.shape[2]];
    expectLengths(w, 'W', [directions, width, features]);
    expectLengths(r, 'R', [directions, width, hidden]);
    const biases = node.has(3) ? expectLengths(node.tensor(3), 'B', [directions, 2 * width]).split(2, 1) : undefined;
    const counts = node.optional(4);

    /** Puts each direction's part of [time, batch, directions, …] in the order of its steps, or back. */
    const inStepOrder = (y: Tensor): Tensor[] =>
      backwards.map((isBackward, i) => {
        const part = y.select(2, i);
        return !isBackward ? part : counts ? reverseSequences(part, counts) : part.flip(0);
      });
    const projected = x.matmul(w.flatten(0, 1).transpose(), { precision, bias: biases?.[0].flatten() });
    const inputs = stack(inStepOrder(projected.reshape([steps, batch, directions, width])), 1);
    const active = counts && placesAlong(node, steps, 0, 3).lt(device.arange(steps.add(1)).gather(counts).unsqueeze(1));
    const initial = [5, 6].slice(0, cell.states).map((input) => {
      const lengths = [directions, batch, hidden];
      const given = node.has(input) ? relaid(node.tensor(input)) : device.zeros(lengths, x.dtype);
      return wide(expectLengths(given, 'The initial state', lengths));
    });
    const limit = node.float('clip', Infinity);
    const step = cell.stepOf({
      node,
      activations: activationsOf(node, cell.activations, directions),
      clip: (sum) => (limit < Infinity ? sum.clamp(-limit, limit) : sum),
      project(state, firstGate = 0, endGate = cell.gates) {
        const gates = (y: Tensor): Tensor => y.slice(1, firstGate * hidden, endGate * hidden);
        const product = wide(asType(state, r.dtype).matmul(gates(r).transpose(), { precision }));
        return biases ? product.add(gates(biases[1]).unsqueeze(1)) : product;
      },
    });
    const { history, state } = recur(active ? [inputs, active] : [inputs], initial, ([input, isActive], before) =>
      step(wide(input), before).map((after, i) => (isActive ? isActive.where(after, before[i]) : after)),
    );
    const outputs = stack(inStepOrder((active?.unsqueeze(1).where(history, 0) ?? history).transpose(1, 2)), 1);
    // A sequence with no steps ends in zeros, whatever its initial state.
    const last = state.map((one) => relaid(counts?.gt(0).unsqueeze(1).where(one, 0) ?? one));
    return [flag(node, 'layout') ? outputs.permute([2, 0, 1, 3]) : outputs, ...last].map((y) => asType(y, x.dtype));
  };
}

/** The weights are [directions, inputs, gates × hidden], with a scale for each direction, or for each of its outputs too. */
function quantisedWeight(node: Node, input: number): Tensor {
  const first = 6 + 2 * input;
  return node.once(`weight ${input}`, [input, first, first + 1], () => {
    const [scale, zero] = [first, first + 1].map((i) => node.tensor(i).reshape([node.lengths(i)[0], -1, 1]));
    return dequantised(node.tensor(input).transpose(), scale, zero);
  });
}

export const CELLS: Operators = {
  RNN: recurrent(RNN),
  GRU: recurrent(GRU),
  LSTM: recurrent(LSTM),
  'com.microsoft.DynamicQuantizeLSTM': recurrent(LSTM, quantisedWeight),
};
