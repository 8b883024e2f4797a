// Recognises norms, GELU and atan2 in the pieces that exporters write them in.

import { fromF16Bits, toF16Bits } from '../../base/half.js';
import type { NodeProto } from '../graph.js';
import { Known } from '../values.js';
import { type Editor, nodeLike, type Rule } from './editor.js';

/** Constants in a file are f32 or f16, and exporters differ in their last digits. */
const isNear = (value: number | undefined, wanted: number): boolean =>
  value !== undefined && Math.abs(value / wanted - 1) < (isHalf(value) ? 5e-4 : 1e-6);

const isHalf = (value: number): boolean => fromF16Bits(toF16Bits(value)) === value;

/** A value as a number times a product of other values. */
interface Product {
  readonly coefficient: number;
  readonly factors: readonly string[];
}

/** A product has at most this many levels, which bounds the search. */
const DEEPEST = 4;

function productOf(name: string, editor: Editor, atom?: string, depth = 0, given?: NodeProto): Product {
  const coefficient = editor.scalar(name);
  if (coefficient !== undefined) return { coefficient, factors: [] };
  const part = (inner: string): Product => productOf(inner, editor, atom, depth + 1);
  const { type, inputs: [a, b] = [] } =
    given ?? editor.maker(name, 'Mul') ?? editor.maker(name, 'Div') ?? editor.maker(name, 'Pow') ?? {};
  const number = editor.scalar(b);
  if (name !== atom && depth < DEEPEST) {
    if (type === 'Mul') {
      const [x, y] = [part(a), part(b)];
      return { coefficient: x.coefficient * y.coefficient, factors: [...x.factors, ...y.factors] };
    }
    if (type === 'Div' && number) return { ...part(a), coefficient: part(a).coefficient / number };
    if (type === 'Pow' && (number === 2 || number === 3)) return { coefficient: 1, factors: Array(number).fill(a) };
  }
  return { coefficient: 1, factors: [name] };
}

/** Whether the value is `coefficient` times a power of x. */
function isTerm(name: string, editor: Editor, coefficient: number, x: string, power: number): boolean {
  const product = productOf(name, editor, x);
  return isNear(product.coefficient, coefficient) && `${product.factors}` === `${Array(power).fill(x)}`;
}

/** For a sum of a constant and another value, those two. */
function shifted(name: string, editor: Editor): [by: number, rest: string] | [] {
  const inputs = editor.maker(name, 'Add')?.inputs ?? [];
  const at = inputs.findIndex((input) => editor.scalar(input) !== undefined);
  return at < 0 ? [] : [editor.scalar(inputs[at]) as number, inputs[1 - at]];
}

/** Which approximation of GELU's gate for x this value is, if it is twice such a gate. */
function gateOf(name: string, x: string, editor: Editor): 'none' | 'tanh' | undefined {
  const [one, inner] = shifted(name, editor);
  const [erf, tanh] = [editor.maker(inner, 'Erf'), editor.maker(inner, 'Tanh')];
  if (one !== 1) return undefined;
  if (erf) return isTerm(erf.inputs[0], editor, Math.SQRT1_2, x, 1) ? 'none' : undefined;
  const { coefficient, factors = [] } = tanh ? productOf(tanh.inputs[0], editor, x) : {};
  const terms = editor.maker(factors.length === 1 ? factors[0] : undefined, 'Add')?.inputs ?? [];
  const isCubic = terms.includes(x) && terms.some((term) => isTerm(term, editor, 0.044715, x, 3));
  return isCubic && isNear(coefficient, Math.sqrt(2 / Math.PI)) ? 'tanh' : undefined;
}

export const gelu: Rule = (node, editor) => {
  if (node.type !== 'Mul') return undefined;
  const { coefficient, factors } = productOf(node.outputs[0], editor, undefined, 0, node);
  if (coefficient !== 0.5 || factors.length !== 2) return undefined;
  for (const [x, gate] of [factors, factors.toReversed()]) {
    const approximate = gateOf(gate, x, editor);
    if (approximate) return [nodeLike(node, 'Gelu', [x], { approximate })];
  }
  return undefined;
};

/** The value of which this is the mean along the last axis, kept as an axis. */
function averaged(name: string | undefined, editor: Editor): string | undefined {
  const node = editor.maker(name, 'ReduceMean');
  const given = editor.weights.get(node?.inputs[1] ?? '');
  const axes = given instanceof Known ? given.elements : node?.attributes.get('axes');
  return `${axes}` === '-1' && node?.attributes.get('keepdims') !== 0 ? node?.inputs[0] : undefined;
}

/** For √(mean(x²) + epsilon), the epsilon. */
function epsilonOf(root: string | undefined, x: string, editor: Editor): number | undefined {
  const [epsilon, mean] = shifted(editor.maker(root, 'Sqrt')?.inputs[0] ?? '', editor);
  const squares = averaged(mean, editor);
  return squares !== undefined && (epsilon as number) >= 0 && isTerm(squares, editor, 1, x, 2) ? epsilon : undefined;
}

function reciprocalOf(name: string, editor: Editor): string | undefined {
  const [one, divisor] = editor.maker(name, 'Div')?.inputs ?? [];
  return editor.scalar(one) === 1 ? divisor : editor.maker(name, 'Reciprocal')?.inputs[0];
}

/** The scale and the shift that follow stay as they are, since they fuse with it. */
export const norm: Rule = (node, editor) => {
  const [a, b] = node.inputs;
  const ways =
    node.type === 'Div'
      ? [[a, b]]
      : node.type === 'Mul'
        ? [
            [a, reciprocalOf(b, editor)],
            [b, reciprocalOf(a, editor)],
          ]
        : [];
  for (const [x, root] of ways as [string, string | undefined][]) {
    const epsilon = epsilonOf(root, x, editor);
    if (epsilon === undefined) continue;
    const [source, mean] = editor.maker(x, 'Sub')?.inputs ?? [];
    const centres = source !== undefined && averaged(mean, editor) === source;
    return [nodeLike(node, centres ? 'freshet.LayerNorm' : 'freshet.RMSNorm', [centres ? source : x], { epsilon })];
  }
  return undefined;
};

/**
 * PyTorch writes atan2 through y / x, which is NaN at the origin where atan2 is 0. A spectrum's empty bins are exactly there
 * whenever the Fourier transform's rounding errors cancel, and one NaN would spoil all of a vocoder's output.
 */
export const angle: Rule = (node, editor) => {
  if (node.type !== 'Where') return undefined;
  const [y, x] = editor.maker(editor.maker(node.inputs[2], 'Atan')?.inputs[0], 'Div')?.inputs ?? [];
  const [tested, zero] = editor.maker(node.inputs[0], 'Less')?.inputs ?? [];
  if (x === undefined || tested !== x || editor.scalar(zero) !== 0) return undefined;
  const literal = editor.fresh();
  return [{ ...node, outputs: [literal] }, nodeLike(node, 'freshet.ZeroAtOrigin', [literal, y, x])];
};
