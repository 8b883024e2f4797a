// Runs an architecture over whole sequences with no cache, in ops that have gradients. A row may hold several documents.

import { concat, customOp, PackedMatrix, scope, stack, type Tensor } from '../../index.js';
import { attention } from '../../nn/index.js';
import type { Rotation } from '../models/append.js';
import { embedded, normalise } from '../models/architecture.js';
import { architectureOf, type Config } from '../models/config.js';
import type { Network } from '../models/network.js';
import { recomputed } from '../models/recompute.js';
import type { Projection, WeightDType } from '../weights/weights.js';

export interface SequenceOptions {
  /**
   * i32, of the tokens' shape: each token's place in its document, from 0. A token attends only to its own document. By default each row
   * is one document.
   */
  readonly positions?: Tensor;
  /** Keeps only each layer's input for the gradient, and computes the rest again. */
  readonly recompute?: boolean;
  /** The dtype of the matmuls, for a model whose weights are kept in f32. By default the model's. */
  readonly precision?: WeightDType;
}

/** Element i of a head turns with element i + pairs. Each half is broadcast to both, so that it all fuses as elementwise work. */
function turn(x: Tensor, cos: Tensor, sin: Tensor): Tensor {
  const [[tokens, heads, size], pairs] = [x.shape, cos.shape[1]];
  const [first, second] = [0, pairs].map((from) => x.slice(2, from, from + pairs).unsqueeze(2));
  const [ofFirst, ofSecond] = [stack([cos, sin], 1), stack([sin.neg(), cos], 1)].map((table) => table.unsqueeze(1));
  const turned = first.mul(ofFirst).add(second.mul(ofSecond)).cast(x.dtype).reshape([tokens, heads, -1]);
  return 2 * pairs < size ? concat([turned, x.slice(2, 2 * pairs)], 2) : turned;
}

const rotate = customOp<[x: Tensor, cos: Tensor, sin: Tensor]>({
  name: 'the rotary embedding',
  forward: turn,
  gradient: (grad, { inputs: [, cos, sin] }) => [turn(grad, cos, sin.neg())],
});

export function inPrecision(projection: Projection, precision: WeightDType | undefined): Projection {
  const { weight } = projection;
  if (precision === undefined || weight instanceof PackedMatrix || weight.dtype === precision) return projection;
  return { ...projection, weight: weight.cast(precision) };
}

/** What one layer reads. */
type Operands = readonly [x: Tensor, weights: object, rotation: Rotation | undefined, mask: Tensor | undefined];

function throughLayer(
  [x, given, rotation, mask]: Operands,
  config: Config,
  { rows, window, precision }: { rows: number; window?: number; precision?: WeightDType },
): Tensor {
  const architecture = architectureOf(config);
  const weights = Object.fromEntries(
    Object.entries(given).map(([key, part]) => [key, 'weight' in part ? inPrecision(part, precision) : part]),
  );
  const { operands, norms } = architecture.beforeAttention(x, weights, config);
  const [q, k, v] = operands.map((heads, i) => {
    const normalised = norms?.[i] ? normalise(heads, norms[i], config) : heads;
    // A view of the values would keep the whole projection in memory until the gradient.
    const turned = rotation && (i < 2 ? rotate(normalised, rotation.cos, rotation.sin) : normalised.copy());
    return (turned ?? normalised).reshape([rows, x.shape[0] / rows, -1]);
  });
  const mixed = attention(q, k, v, { heads: config.heads, causal: true, mask, window, scale: config.attentionScale });
  return architecture.afterAttention(x, mixed.reshape([x.shape[0], -1]), weights, config);
}

/**
 * The hidden state of every token, before the final norm, as [rows × length, hidden]. A model of bf16 weights keeps these in bf16, as
 * transformers does, since the gradient reads each layer's again. Any other keeps them in f32.
 */
export function sequenceStates(network: Network, tokens: Tensor, options: SequenceOptions): Tensor {
  const { config, weights } = network;
  const [{ device }, [rows, length]] = [tokens, tokens.shape];
  const { precision = weights.dtype } = options;
  const dtype = weights.dtype === 'bf16' && precision === 'bf16' ? 'bf16' : 'f32';
  const asResidual = (x: Tensor): Tensor => (x.dtype === dtype ? x : x.cast(dtype));
  return scope(() => {
    const places = device.arange(length).cast('i32');
    const positions = options.positions ?? places.broadcastTo(tokens.shape);
    const starts = places.sub(positions);
    const mask = options.positions && places.ge(starts.unsqueeze(2)).unsqueeze(1);
    // Only LongRoPE reads the length of each token's document.
    const totals = config.attention[0].rope?.long ? starts.unsqueeze(1).eq(starts.unsqueeze(2)).sum(2) : positions;
    const [ids, flatPositions, flatTotals] = [tokens, positions, totals].map((each) => each.reshape([-1]));
    const rotations = network.rotationsAt({ positions: flatPositions, totals: flatTotals });
    let x = asResidual(architectureOf(config).embed?.(ids, flatPositions, weights, config) ?? embedded(ids, weights));
    for (const [index, layer] of weights.layers.entries()) {
      const { rope, window } = config.attention[index];
      const operands: Operands = [x, layer as object, rope && rotations.get(rope), mask];
      const compute = (operands: Operands): Tensor =>
        asResidual(throughLayer(operands, config, { rows, window, precision }));
      x = scope(() => (options.recompute ? recomputed(operands, compute) : compute(operands)));
      operands[0].free();
    }
    return x;
  });
}
