// Recognises attention in its exported pieces while a graph is traced, when shapes and scales are known. The pieces are
// traced as usual, each with a note of what it is. The last matmul then becomes one `attention`, and the fuser drops the rest.

import { isFloat } from '../../base/dtype.js';
import type { Length } from '../../base/length.js';
import type { Tensor } from '../../index.js';
import type { Node } from '../node.js';
import { isTensor, type Value } from '../values.js';
import { attendByHeads } from './heads.js';

/** Adding a number as low as this to a score gives that number, so adding it is the same as replacing the score. */
const SWAMPING = -1e30;
const LARGEST_HEAD = 256;

/** A tensor that is `base` times `factor`, perhaps with its rows and heads merged into one axis. */
interface Operand {
  readonly base: Tensor;
  readonly factor: number;
}

/** q × kᵀ × scale + mask, or the softmax of that, or where that is NaN. */
interface Scores {
  readonly stage: 'scores' | 'weights' | 'isNaN';
  readonly q: Tensor;
  readonly transposedK: Tensor;
  readonly scale: number;
  /** The lengths before the last two, as `mask` broadcasts over them. */
  readonly batch: readonly Length[];
  readonly mask?: Tensor;
  /** For `isNaN`, the weights that it tested. */
  readonly tested?: Scores;
}

const operands = new WeakMap<object, Operand>();
const pieces = new WeakMap<object, Scores>();

/** Unlike `equals`, it pins no length that only happens to equal a fixed one. */
const sameLengths = (a: readonly Length[], b: readonly Length[]): boolean =>
  a.length === b.length && a.every((length, axis) => length.varies === b[axis].varies && length.equals(b[axis]));

const operandOf = (x: Tensor): Operand => operands.get(x) ?? { base: x, factor: 1 };

function pieceAt(node: Node, input: number, stage: Scores['stage']): Scores | undefined {
  const piece = node.has(input) ? pieces.get(node.value(input) ?? node) : undefined;
  return piece?.stage === stage ? piece : undefined;
}

function scalarAt(node: Node, input: number): number | undefined {
  const elements = node.known(input)?.elements;
  return elements?.length === 1 && typeof elements[0] === 'number' ? elements[0] : undefined;
}

const isHeads = (x: Value): x is Tensor => isTensor(x) && isFloat(x.dtype) && [3, 4].includes(x.shape.length);
const fits = ({ lengths }: Tensor, axis: number): boolean => {
  const { varies, most } = lengths.at(axis) as Length;
  return !varies && most > 0 && most <= LARGEST_HEAD;
};
const keepsShape = (node: Node, input: number, result: Tensor): boolean =>
  sameLengths(node.lengths(input), result.lengths);

function withMask(scores: Scores, added: Tensor, result: Tensor): Scores | undefined {
  const batch = result.lengths.slice(0, -2);
  if (scores.mask && !sameLengths(batch, scores.batch)) return undefined;
  return { ...scores, batch, mask: scores.mask?.add(added) ?? added };
}

function scaled(node: Node, result: Tensor, input: number, factor: number | undefined): Scores | undefined {
  const x = node.value(input);
  if (factor === undefined || !Number.isFinite(factor) || !isHeads(x) || !keepsShape(node, input, result)) return;
  operands.set(result, { base: operandOf(x).base, factor: operandOf(x).factor * factor });
  const scores = pieceAt(node, input, 'scores');
  return scores && !scores.mask ? { ...scores, scale: scores.scale * factor } : undefined;
}

const RULES: Readonly<Record<string, (node: Node, result: Tensor) => Scores | undefined>> = {
  MatMul(node, result) {
    const [a, b] = [node.value(0), node.value(1)];
    if (!isHeads(a) || !isHeads(b) || a.shape.length !== b.shape.length || !fits(a, -1)) return undefined;
    if (!sameLengths(a.lengths.slice(0, -2), b.lengths.slice(0, -2))) return undefined;
    const [q, k] = [a, b].map(operandOf);
    const batch = result.lengths.slice(0, -2);
    return { stage: 'scores', q: q.base, transposedK: k.base, scale: q.factor * k.factor, batch };
  },

  Mul: (node, result) => scaled(node, result, 0, scalarAt(node, 1)) ?? scaled(node, result, 1, scalarAt(node, 0)),
  Div: (node, result) => scaled(node, result, 0, 1 / (scalarAt(node, 1) ?? Number.NaN)),

  Add(node, result) {
    const input = pieceAt(node, 0, 'scores') ? 0 : 1;
    const scores = pieceAt(node, input, 'scores');
    return scores && keepsShape(node, input, result) ? withMask(scores, node.tensor(1 - input), result) : undefined;
  },

  Max(node, result) {
    const [scores, least] = [pieceAt(node, 0, 'scores'), node.inputCount === 2 ? scalarAt(node, 1) : undefined];
    if (!scores?.mask || least === undefined || !(least <= SWAMPING)) return undefined;
    return keepsShape(node, 0, result) ? { ...scores, mask: scores.mask.maximum(least) } : undefined;
  },

  Where(node, result) {
    // A query that sees no key has NaN weights, which PyTorch replaces with zeros, as `attention` does.
    const weights = pieceAt(node, 2, 'weights');
    if (weights) return pieceAt(node, 0, 'isNaN')?.tested === weights && scalarAt(node, 1) === 0 ? weights : undefined;
    const input = pieceAt(node, 1, 'scores') ? 1 : 2;
    const [scores, fill] = [pieceAt(node, input, 'scores'), scalarAt(node, 3 - input)];
    if (!scores || fill === undefined || !(fill <= SWAMPING) || !keepsShape(node, input, result)) return undefined;
    const batch = result.lengths.slice(0, -2);
    if (scores.mask && !sameLengths(batch, scores.batch)) return undefined;
    const kept = scores.mask ?? node.device.zeros([], result.dtype);
    const condition = node.tensor(0);
    return { ...scores, batch, mask: input === 1 ? condition.where(kept, fill) : condition.where(fill, kept) };
  },

  Softmax(node, result) {
    const scores = pieceAt(node, 0, 'scores');
    const axis = node.int('axis', node.opset < 13 ? 1 : -1);
    return scores && (axis === -1 || axis === result.shape.length - 1) ? { ...scores, stage: 'weights' } : undefined;
  },

  IsNaN(node) {
    const tested = pieceAt(node, 0, 'weights');
    return tested && { ...tested, stage: 'isNaN', tested };
  },

  Cast: (node, result) =>
    isFloat(result.dtype) ? (pieceAt(node, 0, 'scores') ?? pieceAt(node, 0, 'weights')) : undefined,

  Reshape(node, result) {
    const x = node.value(0);
    if (!isHeads(x) || !isHeads(result)) return undefined;
    const piece = pieceAt(node, 0, 'scores') ?? pieceAt(node, 0, 'weights');
    const merges = x.shape.length > result.shape.length;
    if (!(piece || merges) || !sameLengths(x.lengths.slice(-2), result.lengths.slice(-2))) return undefined;
    if (merges) operands.set(result, operandOf(x));
    return piece;
  },

  Transpose(node, result) {
    const operand = operands.get(node.value(0) ?? node);
    const swaps = `${node.ints('perm', [])}` === (result.shape.length === 3 ? '0,2,1' : '0,1,3,2');
    if (operand && swaps) operands.set(result, { ...operand, base: operand.base.transpose() });
    return undefined;
  },
};

/** Notes what a node's first result is, if it may be a piece of attention. */
export function followAttention(node: Node, result: Value | undefined): void {
  if (!Object.hasOwn(RULES, node.type) || !isTensor(result) || result === node.value(0)) return;
  const piece = RULES[node.type](node, result);
  if (piece && isHeads(result.dtype === 'bool' ? piece.q : result)) pieces.set(result, piece);
}

/** The node's result, if it is the matmul that ends an attention. */
export function fusedAttention(node: Node): Tensor | undefined {
  const weights = node.type === 'MatMul' ? pieceAt(node, 0, 'weights') : undefined;
  const values = weights && node.value(1);
  if (!weights || !values || !isHeads(values) || !fits(values, -1) || values.dtype !== weights.q.dtype)
    return undefined;
  const lengths = node.lengths(0);
  if (!sameLengths(lengths.slice(0, -1).with(-1, lengths.at(-1) as Length), values.lengths.slice(0, -1))) return;
  if (lengths.some(({ most }) => most === 0)) return undefined;
  const { base, factor } = operandOf(values);
  const { q, transposedK, scale, mask } = weights;
  // With its rows and heads merged, each head is a row of its own, unless an operand shows how they part.
  const merged = weights.batch.length === 1;
  const batch = !merged ? weights.batch : mask || q.shape.length === 3 ? [weights.batch[0], 1] : q.lengths.slice(0, 2);
  const [query, key, value] = [q, transposedK.transpose(), factor === 1 ? base : values].map((x) =>
    x.reshape([...batch, ...x.lengths.slice(-2)]),
  );
  const byHeads = merged && mask?.shape.length === 3 ? mask.unsqueeze(1) : mask;
  const output = attendByHeads(node, query, key, value, { scale, mask: byHeads });
  return output.reshape(lengths.with(-1, values.lengths.at(-1) as Length));
}
