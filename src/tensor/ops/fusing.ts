// Runs a formula of several tensor ops as one eager op, so that it makes one pass over memory. The formula is traced once for each
// layout of its operands, as a primitive is built. Under `compile` its ops fuse anyway, and it is simply called.

import { DTYPES } from '../../base/dtype.js';
import type { Length } from '../../base/length.js';
import { Storage, scope } from '../../runtime/api/array.js';
import type { Stream } from '../../runtime/api/stream.js';
import { recording, recordWith } from '../../runtime/graph/recording.js';
import { fit, valueAndGrad } from '../autograd/autograd.js';
import { tapes, withoutTapes } from '../autograd/tape.js';
import { Trace } from '../compile/trace.js';
import { layoutOf } from '../layout.js';
import type { Gradient, Operand, Primitive } from '../primitive.js';
import { addMethods, Tensor } from '../tensor.js';
import { type Value, whole } from '../value.js';

interface Formula extends Pick<Primitive, 'name' | 'detail'> {
  /**
   * It may use only its operands, and ops that launch no kernel of their own. A number among its operands may arrive as a scalar
   * tensor. Any other number is written into the kernel's text, so one that comes from a shape should go through `bySize`.
   */
  compute(...operands: Tensor[]): Tensor;
}

function placeholderOf(trace: Trace, stream: Stream, { node, shape, strides, weak }: Value): Tensor {
  const layout = layoutOf(node.dtype, shape, strides, weak);
  if (node.kind === 'scalar') return new Tensor(stream, trace.number(node.parameter), 0, layout);
  const storage = Storage.allocate(stream, layout.extent * DTYPES[node.dtype].bytes);
  trace.set(storage.allocation, whole(node));
  return new Tensor(stream, storage, 0, layout);
}

function traced({ compute }: Formula, stream: Stream, operands: readonly Value[]): Value {
  const trace = new Trace(stream.context, false, false);
  let result: Value | undefined;
  const run = (): void => {
    result = trace.valueOf(compute(...operands.map((operand) => placeholderOf(trace, stream, operand))));
  };
  withoutTapes(() => recordWith(trace, () => scope(run)));
  return result as Value;
}

/** The formula's gradient is a formula too, which computes again whatever it needs of the value. */
function gradientOf({ name, detail, compute }: Formula): Gradient {
  return (grad, index, operands) => {
    const backward = (grad: Tensor, ...all: Tensor[]): Tensor =>
      valueAndGrad((x: Tensor) =>
        compute(...all.with(index, x))
          .mul(grad)
          .sum(),
      )(all[index])[1];
    return grad.applyFused({ name: `${name}Gradient`, detail: `${detail} ${index}`, compute: backward }, ...operands);
  };
}

class FusingOps {
  /** @internal The result is contiguous. Nested gradients follow the formula's own ops. */
  applyFused(this: Tensor, formula: Formula, ...others: (Operand | Length)[]): Tensor {
    if (recording.current || tapes.length > 1) return scope(() => formula.compute(this, ...(others as Tensor[])));
    const { name, detail } = formula;
    const gradient = tapes.length > 0 ? gradientOf(formula) : undefined;
    return this.apply(
      { name, detail, gradient, build: (operands) => traced(formula, this.stream, operands) },
      ...others,
    );
  }

  /** @internal A primitive's gradient from this one of its result, in the operand's own shape and type where it is fused. */
  fuseGradient(
    this: Tensor,
    primitive: Primitive,
    index: number,
    operands: readonly Operand[],
    result: Tensor,
  ): Tensor | undefined {
    const gradient = primitive.gradient as Gradient;
    if (recording.current || tapes.length > 0 || (operands[index] as Tensor).size === 0)
      return gradient(this, index, operands, result);
    const compute = (grad: Tensor, result: Tensor, ...all: Tensor[]): Tensor =>
      fit(gradient(grad, index, all, result) as Tensor, all[index]);
    return this.applyFused(
      { name: `${primitive.name}Gradient`, detail: `${primitive.detail} ${index}`, compute },
      result,
      ...operands,
    );
  }
}

declare module '../tensor.js' {
  interface Tensor extends FusingOps {}
}

addMethods(FusingOps);
