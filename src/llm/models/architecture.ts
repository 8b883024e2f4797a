// What an architecture of language model provides, and the ops that they share.

import { mapTensors, PackedMatrix, type Tensor, tensorsOf } from '../../index.js';
import type { Planner, Target } from '../weights/layout.js';
import type { Norm, Placed, Projection, Weights } from '../weights/weights.js';
import { adapted } from './adapter.js';
import type { Config, Sizes } from './config.js';
import type { Fields } from './config-fields.js';
import { gateByKernels, suitsGateKernels } from './gate-kernels.js';

/** How a config of one `model_type` is read. */
export interface Family {
  /** The classes of transformers whose weights make this model. */
  readonly classes: readonly string[];
  readonly usualStop: readonly number[];
  /** Its published configs name Python code of their own, which transformers has since taken in. */
  readonly hasOwnCode?: boolean;
  read(fields: Fields): Sizes;
}

/** What a layer gives to attention, before the rotary embedding. */
export interface Heads {
  /** The queries, the keys and the values, each [tokens, heads, headSize]. */
  readonly operands: readonly Tensor[];
  /** RMS norms for each head of the queries, and of the keys. */
  readonly norms?: readonly [Norm, Norm];
}

/** Tokens are in one flat list, from any number of sequences. The hidden states are f32 [tokens, hidden]. */
export interface Architecture<Layer = unknown> extends Family {
  /** The names of its tensors start with one of these, or with none. */
  readonly prefixes: readonly string[];
  /** The prefix of its modules in a class of transformers, if that is not the first of those. */
  readonly modulePrefix?: string;
  readonly names: { readonly embedding: string; readonly finalNorm: string; readonly positions?: string };
  /** Stored tensors that it may leave unused. */
  readonly unneeded?: RegExp;
  /** Its published models have activations past the range of f16. */
  readonly overflowsF16?: boolean;
  planLayer(planner: Planner, config: Config, index: number): Layer;
  /** By default each token's row of the embedding. */
  embed?(ids: Tensor, positions: Tensor, weights: Weights, config: Config): Tensor;
  beforeAttention(x: Tensor, weights: Placed<Layer>, config: Config): Heads;
  /** The layer's output. `mixed` is attention's, as [tokens, heads × headSize]. */
  afterAttention(x: Tensor, mixed: Tensor, weights: Placed<Layer>, config: Config): Tensor;
}

export type Projections<Name extends string> = Readonly<Record<Name, Projection<Target>>>;
export type Norms<Name extends string> = Readonly<Record<Name, Norm<Target>>>;

const as = (x: Tensor, dtype: Tensor['dtype']): Tensor => (x.dtype === dtype ? x : x.cast(dtype));

/** Each token's row of the embedding, in f32. */
export const embedded = (ids: Tensor, { embedding }: Weights): Tensor =>
  (embedding as Pick<PackedMatrix, 'gather'>).gather(ids).cast('f32');

/** The result has the dtype of the weights, unless `dtype` is given. */
export function linear(x: Tensor, projection: Projection, dtype?: 'f32'): Tensor {
  const { weight, bias, outputs, adapter } = projection;
  const result = adapter
    ? as(adapted(as(x, weight.dtype), projection, adapter), dtype ?? weight.dtype)
    : weight instanceof PackedMatrix
      ? as(weight.multiply(x, { bias }), dtype ?? weight.dtype)
      : as(x, weight.dtype).matmul(weight.transpose(), { bias, dtype });
  return outputs < weight.shape[0] ? result.slice(-1, 0, outputs) : result;
}

/**
 * A layer norm if there is a shift, and otherwise an RMS norm, of `x` plus any `change`. Eagerly too, it is one kernel with its
 * cast to `dtype`.
 */
export function normalise(
  x: Tensor,
  { scale, shift }: Norm,
  { epsilon }: Config,
  dtype = x.dtype,
  change?: Tensor,
): Tensor {
  const compute = (x: Tensor, scale: Tensor, ...rest: Tensor[]): Tensor => {
    const sum = change ? x.add(rest[rest.length - 1]) : x;
    return as(shift ? sum.layerNorm({ scale, shift: rest[0], epsilon }) : sum.rmsNorm({ scale, epsilon }), dtype);
  };
  const detail = `${epsilon} ${dtype} ${!!shift}`;
  return x.applyFused({ name: 'norm', detail, compute }, scale, ...[shift, change].filter((one) => one !== undefined));
}

/** The tree with these in place of its tensors, in order. */
export function withTensors<Tree>(tree: Tree, tensors: readonly Tensor[]): Tree {
  let next = 0;
  return mapTensors(tree, () => tensors[next++]);
}

/**
 * Around a matmul in fp8, its rows are rounded and its sums are scaled. If all of `projections` are such, `compute` runs as one eager
 * op, so that this work joins the norms, gates and residuals beside it. `operands` is a tree of all its tensors, with the rows first.
 */
export function aroundFp8<Operands extends readonly [Tensor, ...unknown[]]>(
  name: string,
  projections: readonly Projection[],
  { epsilon, activation }: Config,
  operands: Operands,
  compute: (operands: Operands) => Tensor,
): Tensor {
  const rounds = ({ weight }: Projection): boolean =>
    weight instanceof PackedMatrix && weight.roundsRows(operands[0].shape[0]);
  if (!projections.every(rounds)) return compute(operands);
  const [first, ...rest] = tensorsOf(operands);
  const detail = JSON.stringify([epsilon, activation, mapTensors(operands, () => 0 as never)]);
  const traced = (...given: Tensor[]): Tensor => compute(withTensors(operands, given));
  return first.applyFused({ name, detail, compute: traced }, ...rest);
}

/** A norm, and a projection of its result. */
export function project(x: Tensor, norm: Norm, projection: Projection, config: Config): Tensor {
  return aroundFp8('project', [projection], config, [x, norm, projection] as const, ([x, norm, projection]) =>
    linear(normalise(x, norm, config, projection.weight.dtype), projection),
  );
}

export function activate(x: Tensor, { activation }: Pick<Config, 'activation'>): Tensor {
  return activation === 'silu' ? x.silu() : x.gelu(activation === 'geluTanh' ? { approximate: 'tanh' } : {});
}

/** Each even column, activated, times the odd one after it. */
export function gate(x: Tensor, config: Pick<Config, 'activation'>): Tensor {
  if (x.isTracked && suitsGateKernels(x, config.activation)) return gateByKernels(x, config.activation);
  const compute = (x: Tensor): Tensor =>
    activate(x.slice(-1, 0, undefined, 2), config).mul(x.slice(-1, 1, undefined, 2));
  return x.applyFused({ name: 'gate', detail: config.activation, compute });
}

/** Splits one projection of them all into the queries, the keys and the values. */
export function splitHeads(qkv: Tensor, { heads, kvHeads, headSize }: Config): Tensor[] {
  return qkv.reshape([qkv.shape[0], -1, headSize]).split([heads, kvHeads, kvHeads], 1);
}
