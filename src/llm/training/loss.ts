// The logits and the loss of whole sequences. The loss takes a few thousand tokens at a time, and finds the gradient of their
// logits at once, so no more logits than theirs are ever in memory.

import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { concat, customOp, scope, type Tensor, tensorsOf } from '../../index.js';
import { withTensors } from '../models/architecture.js';
import type { Network } from '../models/network.js';
import { fenced, gradientsFor } from '../models/recompute.js';
import { inPrecision, type SequenceOptions, sequenceStates } from './sequences.js';

export interface LossOptions extends SequenceOptions {
  /**
   * i32, of the tokens' shape: the token that should follow each one, or a negative number where there is no loss. By default it is the
   * next token of the same document.
   */
  readonly targets?: Tensor;
  /** 'mean', the default, is over the tokens that have a target. */
  readonly reduction?: 'mean' | 'sum';
}

const SEQUENCE_OPTIONS = ['positions', 'recompute', 'precision'];
/** The most logits at once, and the bytes of the device's memory that there must be for each. */
const CHUNK = { logits: 2 ** 28, bytesEach: 64 } as const;

function check({ config }: Network, call: string, tokens: Tensor, options: LossOptions): void {
  const shown = (value: Tensor): string => (value?.shape ? String(value) : describe(value));
  if (tokens?.dtype !== 'i32' || tokens.shape?.length !== 2 || tokens.size === 0)
    throw new TypeError(`${call} takes a tensor of i32 tokens of shape [rows, n], not ${shown(tokens)}.`);
  const { positions, targets, precision, reduction = 'mean' } = options;
  for (const [name, value] of Object.entries({ positions, targets })) {
    if (value === undefined || (value?.dtype === 'i32' && `${value.shape}` === `${tokens.shape}`)) continue;
    throw new TypeError(`${call}: ${name} must be i32 of shape [${tokens.shape.join(', ')}], not ${shown(value)}.`);
  }
  if (!positions && tokens.shape[1] > config.context)
    throw new RangeError(`${call}: ${tokens.shape[1]} tokens do not fit the model's context of ${config.context}.`);
  if (precision !== undefined && !['f32', 'f16', 'bf16'].includes(precision))
    throw new RangeError(`${call}: precision is "f32", "f16" or "bf16", not ${describe(precision)}.`);
  if (reduction !== 'mean' && reduction !== 'sum')
    throw new RangeError(`${call}: reduction is "mean" or "sum", not ${describe(reduction)}.`);
}

export function sequenceLogits(network: Network, tokens: Tensor, options: SequenceOptions = {}): Tensor {
  checkOptions(options, SEQUENCE_OPTIONS, 'logits');
  check(network, 'logits', tokens, options);
  const { finalNorm, head } = network.weights;
  return scope(() =>
    network
      .logitsAfter(sequenceStates(network, tokens, options), { finalNorm, head: inPrecision(head, options.precision) })
      .reshape([...tokens.shape, -1]),
  );
}

/** The sum of the losses. Its gradient is found with it, where the fuser can write that over the logits. */
const summedEntropy = customOp<[logits: Tensor, targets: Tensor]>({
  name: 'crossEntropy',
  forward(logits, targets) {
    const counts = targets.ge(0).unsqueeze(1);
    const chosen = targets.maximum(0).oneHot(logits.shape[1], 'bool');
    const slopes = logits.softmax().sub(chosen.cast('f32'));
    return [counts.where(logits.rowEntropies(chosen), 0).sum(), counts.where(slopes, 0)];
  },
  gradient: (grad, { saved: [slopes] }) => [slopes.mul(grad)],
});

interface Head {
  /** `tensors` are some rows of the hidden states, and then the weights. */
  lossOf(tensors: Tensor[], targets: Tensor): Tensor;
  readonly rowsAtOnce: number;
  /** Whether a gradient is being found for the states, and for each weight. */
  readonly needed: readonly boolean[];
}

const summedInChunks = customOp<[head: Head, targets: Tensor, states: Tensor, ...weights: Tensor[]]>({
  name: 'the loss',
  forward({ lossOf, rowsAtOnce, needed }, targets, states, ...weights) {
    const [losses, forStates]: Tensor[][] = [[], []];
    let forWeights: (Tensor | undefined)[] = [];
    for (let first = 0; first < targets.size; first += rowsAtOnce) {
      const some = (all: Tensor): Tensor => all.slice(0, first, first + rowsAtOnce);
      const [loss, [forSome, ...sums]] = scope((): ReturnType<typeof gradientsFor> => {
        const tensors = [first > 0 ? fenced(some(states)) : some(states), ...weights];
        const ofSome = (tensors: Tensor[]): Tensor => lossOf(tensors, some(targets));
        if (!needed.includes(true)) return [ofSome(tensors), []];
        const [loss, [forSome, ...parts]] = gradientsFor(ofSome, tensors, needed);
        return [
          loss,
          [forSome, ...parts.map((part, i) => (part && forWeights[i] ? fenced(part.add(forWeights[i])) : part))],
        ];
      });
      losses.push(loss);
      if (forSome) forStates.push(forSome);
      for (const sum of forWeights) sum?.free();
      forWeights = sums;
    }
    const gradients = [forStates.length > 1 ? concat(forStates) : forStates[0], ...forWeights];
    return [losses.reduce((sum, loss) => sum.add(loss)), ...gradients.filter((one) => one !== undefined)];
  },
  gradient(grad, { inputs: [{ needed }], saved }) {
    let next = 0;
    return [undefined, undefined, ...needed.map((is) => (is ? saved[next++].mul(grad) : undefined))];
  },
});

function nextTokens(tokens: Tensor, positions: Tensor | undefined): Tensor {
  const following = (x: Tensor, value: number): Tensor => x.slice(1, 1).pad([[0, 1]], { value });
  const next = following(tokens, -1);
  return positions ? following(positions, 0).gt(0).where(next, -1) : next;
}

export function sequenceLoss(network: Network, tokens: Tensor, options: LossOptions = {}): Tensor {
  checkOptions(options, [...SEQUENCE_OPTIONS, 'targets', 'reduction'], 'loss');
  check(network, 'loss', tokens, options);
  const { finalNorm, head } = network.weights;
  const most = Math.min(CHUNK.logits, tokens.device.info.memoryBytes / CHUNK.bytesEach) / network.config.vocabulary;
  return scope(() => {
    const targets = (options.targets ?? nextTokens(tokens, options.positions)).reshape([-1]);
    const operands = [sequenceStates(network, tokens, options), finalNorm, head] as const;
    const lossOf: Head['lossOf'] = (tensors, targets) => {
      const [states, finalNorm, head] = withTensors(operands, tensors);
      const logits = network.logitsAfter(states, { finalNorm, head: inPrecision(head, options.precision) });
      return summedEntropy(logits, targets);
    };
    const [states, ...weights] = tensorsOf(operands);
    const needed = [states, ...weights].map((tensor) => tensor.isTracked);
    const rowsAtOnce = 2 ** Math.max(0, Math.floor(Math.log2(most)));
    const sum = summedInChunks({ lossOf, rowsAtOnce, needed }, targets, states, ...weights);
    return options.reduction === 'sum' ? sum : sum.div(targets.ge(0).sum().maximum(1));
  });
}
