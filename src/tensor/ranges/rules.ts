// Routes ops on tensors whose lengths vary to their rules. Each rule gets its result from ordinary ops on the padded
// tensors, so fusion, gradients and back ends know nothing of ranges.

import '../ops/convolution.js';
import '../ops/indexing.js';
import '../ops/matmul.js';
import '../ops/norms.js';
import '../ops/ordering.js';
import '../ops/pooling.js';
import '../ops/reductions.js';
import '../ops/shape.js';
import { isFloat } from '../../base/dtype.js';
import { Length, type Lengths } from '../../base/length.js';
import { scope } from '../../runtime/api/array.js';
import type { Stream } from '../../runtime/api/stream.js';
import type { Operand, Primitive } from '../primitive.js';
import { CASTS, ELEMENTWISE, WHERE } from '../primitives/elementwise.js';
import { addMethods, applyOn, paddedOps, Tensor } from '../tensor.js';
import { INDEXING } from './indexing.js';
import { filled, neutral } from './masks.js';
import { aligned, fromLast, withLengths, withLengthsOf } from './padded.js';
import { PRODUCTS } from './products.js';
import { type Range, tracing } from './range.js';
import { REARRANGING } from './rearranging.js';
import { REDUCTIONS } from './reductions.js';

type Method = (this: Tensor, ...args: unknown[]) => unknown;
type Rule = (x: Tensor, ...args: never[]) => unknown;

const POINTWISE = new Set<Primitive>([...Object.values(ELEMENTWISE), ...Object.values(CASTS), WHERE]);
/** Of integers, these fault at a division by zero. */
const DIVIDING = new Set<Primitive>([ELEMENTWISE.quotient, ELEMENTWISE.floorDiv, ELEMENTWISE.mod, ELEMENTWISE.pow]);
/** These leave each element in its place, and look at no other. */
const KEEPING_PLACES = ['copy', 'on', 'detach', 'twin', 'apart', 'reciprocal'];

paddedOps.apply = (stream: Stream, primitive: Primitive, operands: readonly Operand[]): Tensor => {
  const given = operands.filter((operand) => operand instanceof Tensor);
  const range = tracing.range as Range | undefined;
  // A padded tensor that has outlived its trace gets the usual message.
  if (range === undefined) for (const x of given) x.check(stream.context, `An operand of ${primitive.name}`);
  if (!POINTWISE.has(primitive)) range?.pin(given.flatMap(({ lengths }) => lengths));
  return scope(() => {
    const { tensors, lengths } = aligned(given, (x) => fromLast(x.lengths.length));
    const wholes = tensors.map((x) => (DIVIDING.has(primitive) && !isFloat(x.dtype) ? filled(x, 1) : x.padded));
    const result = applyOn(
      stream,
      primitive,
      operands.map((operand) => (operand instanceof Tensor ? (wholes.shift() as Tensor) : operand)),
    );
    return withLengths(
      result,
      fromLast(lengths.size).map((label) => lengths.get(label) as Length),
    );
  });
};

/** What `freshet/nn` needs to give its own kernels padded tensors. */
class PaddingOps {
  /** @internal `padded`, with zeros in the padding of these axes, and wherever else a gradient needs them. */
  zeroed(this: Tensor, axes: readonly number[]): Tensor {
    return neutral(this, 0, axes);
  }

  /** @internal The start of each axis, as a view whose lengths may vary. */
  cutTo(this: Tensor, lengths: Lengths): Tensor {
    return withLengths(this, lengths);
  }
}

declare module '../tensor.js' {
  interface Tensor extends PaddingOps {}
}

addMethods(PaddingOps);

function isVarying(value: unknown): boolean {
  return Array.isArray(value)
    ? value.some(isVarying)
    : (value instanceof Tensor || value instanceof Length) && value.varies;
}

function route(name: string, rule: Rule): void {
  const usual = Reflect.get(Tensor.prototype, name) as Method;
  // As a method of an object it gets its name, which stack traces show.
  const { [name]: value } = {
    [name](this: Tensor, ...args: unknown[]): unknown {
      if (tracing.range === undefined || !(this.varies || isVarying(args))) return usual.apply(this, args);
      return scope(() => rule(this, ...(args as never[])));
    },
  };
  Object.defineProperty(Tensor.prototype, name, { value });
}

for (const [name, rule] of Object.entries({ ...REARRANGING, ...REDUCTIONS, ...INDEXING, ...PRODUCTS }))
  route(name, rule);
for (const name of KEEPING_PLACES) {
  route(name, (x, ...args) => withLengthsOf(x, Reflect.apply(Reflect.get(x, name), x.padded, args)));
}
