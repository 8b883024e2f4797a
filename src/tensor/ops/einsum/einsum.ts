// Einstein summation, lowered to views, sums and batched matmuls, from which it gets its gradient.

import { Lru } from '../../../base/containers/lru.js';
import { getOrInsert } from '../../../base/containers/memoise.js';
import { accumulatorOf, type DType, isFloat } from '../../../base/dtype.js';
import { describe } from '../../../base/errors.js';
import { checkOptions } from '../../../base/options.js';
import { sizeOf } from '../../../base/shape.js';
import { scope } from '../../../runtime/api/array.js';
import { arange } from '../../create.js';
import { layoutOf } from '../../layout.js';
import { checkWider, narrowedTotal } from '../../primitives/totals.js';
import { join, numeric } from '../../promotion.js';
import { einsumPadded } from '../../ranges/einsum.js';
import type { Shape } from '../../strides.js';
import { Tensor } from '../../tensor.js';
import type { MatmulOptions } from '../matmul.js';
import { type Equation, type Label, parseEquation } from './equation.js';
import { type Contraction, contractionOrder } from './order.js';

export type EinsumOptions = Pick<MatmulOptions, 'precision' | 'dtype'>;

/** A tensor with a different label for each axis. */
interface Term {
  readonly tensor: Tensor;
  readonly labels: readonly Label[];
}

interface Plan extends Equation {
  /** The labels that each operand brings to the contractions. Its others are summed first. */
  readonly needed: readonly (readonly Label[])[];
  readonly steps: readonly Contraction[];
  /** Whether a label that is summed appears in just one operand. This depends on the equation alone, as the result's type must. */
  readonly sumsAlone: boolean;
  /** Whether any operand is summed first, which broadcasting also brings about. */
  readonly sumsFirst: boolean;
}

const plans = new Lru<string, Plan>(256);

function planOf(text: string, shapes: readonly Shape[]): Plan {
  const equation = parseEquation(text, shapes);
  // An operand is constant along an axis of length one, so dropping that axis is all that broadcasting needs.
  const varying = equation.inputs.map((labels, i) => [...new Set(labels.filter((_, axis) => shapes[i][axis] !== 1))]);
  const needed = varying.map((labels, i) =>
    labels.filter(
      (label) => equation.output.includes(label) || varying.some((other, j) => j !== i && other.includes(label)),
    ),
  );
  const { inputs, output } = equation;
  const isAlone = (label: Label): boolean => inputs.filter((labels) => labels.includes(label)).length === 1;
  return {
    ...equation,
    needed,
    steps: contractionOrder(needed, equation),
    sumsAlone: inputs.flat().some((label) => !output.includes(label) && isAlone(label)),
    sumsFirst: varying.some((labels, i) => labels.length > needed[i].length),
  };
}

/** A view of the elements whose indices along two axes are equal, without the later axis. */
function diagonal(x: Tensor, first: number, second: number): Tensor {
  const { shape, strides } = x.layout;
  const along = strides.with(first, strides[first] + strides[second]);
  return x.viewAs('einsum', layoutOf(x.dtype, shape.toSpliced(second, 1), along.toSpliced(second, 1)), (grad) => {
    const [i, j] = [first, second].map((axis) =>
      arange(grad.stream, shape[axis]).reshape(shape.map((size, other) => (other === axis ? size : 1))),
    );
    return i.eq(j).where(grad.unsqueeze(second), 0);
  });
}

/** Drops an operand's axes of length one, takes its diagonals, and sums over the labels that nothing else has. */
function prepare(operand: Tensor, given: readonly Label[], needed: readonly Label[], dtype: DType): Term {
  let labels = given.filter((_, axis) => operand.shape[axis] !== 1);
  let tensor = labels.length < given.length ? operand.squeeze() : operand;
  for (let axis = labels.length - 1; axis > 0; axis--) {
    const first = labels.indexOf(labels[axis]);
    if (first < axis) [tensor, labels] = [diagonal(tensor, first, axis), labels.toSpliced(axis, 1)];
  }
  if (tensor.dtype !== dtype) tensor = tensor.cast(dtype);
  const summed = labels.flatMap((label, axis) => (needed.includes(label) ? [] : axis));
  return { tensor: summed.length > 0 ? tensor.sum(summed, { dtype }) : tensor, labels: needed };
}

/** The term with its axes in this order. Labels that it lacks are skipped. */
function ordered({ tensor, labels }: Term, order: readonly Label[]): Tensor {
  const axes = order.map((label) => labels.indexOf(label)).filter((axis) => axis >= 0);
  return axes.every((axis, i) => axis === i) ? tensor : tensor.permute(axes);
}

function shaped(x: Tensor, shape: Shape): Tensor {
  return `${x.shape}` === `${shape}` ? x : x.reshape(shape);
}

/** A term's labels from the slowest in memory to the fastest. Axes that are merged in this order seldom need a copy. */
function inMemoryOrder({ tensor, labels }: Term): Label[] {
  const strideOf = (label: Label): number => tensor.layout.strides[labels.indexOf(label)];
  return labels.toSorted((a, b) => strideOf(b) - strideOf(a));
}

function contract(a: Term, b: Term, kept: readonly Label[], plan: Plan, { precision }: EinsumOptions): Term {
  const shapeOf = (labels: readonly Label[]): Shape => labels.map((label) => plan.lengths.get(label) as number);
  const shared = inMemoryOrder(a.tensor.size >= b.tensor.size ? a : b).filter(
    (label) => a.labels.includes(label) && b.labels.includes(label),
  );
  const inner = shared.filter((label) => !kept.includes(label));
  if (inner.length === 0) {
    const labels =
      plan.output.length === kept.length && kept.every((label) => plan.output.includes(label)) ? plan.output : kept;
    const [x, y] = [a, b].map((term) =>
      shaped(
        ordered(term, labels),
        shapeOf(labels).map((size, axis) => (term.labels.includes(labels[axis]) ? size : 1)),
      ),
    );
    return { tensor: x.mul(y), labels };
  }
  const batch = shared.filter((label) => kept.includes(label));
  const [rows, columns] = [a, b].map((term) => inMemoryOrder(term).filter((label) => !shared.includes(label)));
  const matrices = (term: Term, down: Label[], across: Label[]): Tensor =>
    shaped(ordered(term, [...batch, ...down, ...across]), [
      ...shapeOf(batch),
      sizeOf(shapeOf(down)),
      sizeOf(shapeOf(across)),
    ]);
  const product = matrices(a, rows, inner).matmul(matrices(b, inner, columns), { precision });
  const labels = [...batch, ...rows, ...columns];
  return { tensor: shaped(product, shapeOf(labels)), labels };
}

/**
 * The type of the steps. A partial sum or product may leave a narrow type's range although the result fits it. Only a chain of
 * matmuls of floats stays narrow, for the tensor cores.
 */
function workingTypeOf(dtype: DType, { inputs, output, steps, sumsFirst }: Plan): DType {
  const sumsIntegers = !isFloat(dtype) && inputs.flat().some((label) => !output.includes(label));
  return (sumsFirst && steps.length > 0) || (sumsIntegers && steps.length > 1) ? accumulatorOf(dtype) : dtype;
}

function checkArguments(equation: unknown, args: readonly unknown[]): [Tensor[], EinsumOptions] {
  if (typeof equation !== 'string')
    throw new TypeError(`einsum takes an equation first, such as 'ij,jk->ik', not ${describe(equation)}.`);
  const last = args.at(-1);
  const hasOptions = typeof last === 'object' && last?.constructor === Object;
  const [operands, options]: [readonly unknown[], EinsumOptions] = hasOptions ? [args.slice(0, -1), last] : [args, {}];
  const odd = operands.findIndex((operand) => !(operand instanceof Tensor));
  if (odd >= 0) throw new TypeError(`einsum: operand ${odd} must be a tensor, not ${describe(operands[odd])}.`);
  checkOptions(options, ['precision', 'dtype'], 'einsum');
  if (![undefined, 'f32', 'tf32'].includes(options.precision))
    throw new RangeError(`einsum: precision is 'f32' or 'tf32', not ${describe(options.precision)}.`);
  return [operands as Tensor[], options];
}

/** Sums products over the axes that the equation's result leaves out, as NumPy's does. The result is never a view of an operand. */
export function einsum(equation: string, ...args: Tensor[] | [...Tensor[], EinsumOptions]): Tensor {
  const [operands, options] = checkArguments(equation, args);
  if (operands.some((operand) => operand.varies)) {
    return scope(() => einsumPadded(equation, operands, (wholes) => einsum(equation, ...wholes, options)));
  }
  const shapes = operands.map(({ shape }) => shape);
  const plan = getOrInsert(plans, `${shapes.length} ${shapes.join(';')} ${equation}`, () => planOf(equation, shapes));
  // One type serves every step, so that the result does not depend on the order of the contractions.
  const promoted = operands.map(({ layout, dtype }) => (layout.weak ? 'f32' : dtype)).reduce(join);
  // Narrow integers that are summed on their own give what `sum` gives.
  const usual = plan.sumsAlone && !isFloat(promoted) ? accumulatorOf(promoted) : numeric(promoted);
  const dtype = options.dtype === undefined ? usual : checkWider(options.dtype, promoted, 'einsum');
  const working = workingTypeOf(dtype, plan);
  return scope(() => {
    let terms = operands.map((operand, i) => prepare(operand, plan.inputs[i], plan.needed[i], working));
    for (const { first, second, kept } of plan.steps) {
      const others = terms.filter((_, i) => i !== first && i !== second);
      terms = [...others, contract(terms[first], terms[second], kept, plan, options)];
    }
    const shape = plan.output.map((label) => plan.lengths.get(label) as number);
    const result = shaped(ordered(terms[0], plan.output), shape);
    if (working !== dtype) return isFloat(dtype) ? result.cast(dtype) : result.apply(narrowedTotal(dtype));
    return result.storage === operands[0].storage ? result.copy() : result;
  });
}
