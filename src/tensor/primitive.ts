// A primitive is one entry: what it computes, in symbolic values, and its gradient, in tensor ops.

import type { Plan } from './eager.js';
import type { Tuning } from './fusion/tuning.js';
import type { Tensor } from './tensor.js';
import type { Value } from './value.js';

export type Operand = Tensor | number | bigint;

/** The gradient for operand `index`, from that of the result. It may be broadcast, and of any float type. */
export type Gradient = (
  grad: Tensor,
  index: number,
  operands: readonly Operand[],
  result: Tensor,
) => Tensor | undefined;

/** The gradient of a sum or a copy. A tape knows that this one reads no values, and keeps none for it. */
export const PASS_ON: Gradient = (grad) => grad;

export interface Target {
  readonly tuning: Tuning;
  /** Inside compile, where neighbouring ops can fuse. */
  readonly fusing: boolean;
}

export interface Primitive {
  readonly name: string;
  /** Tells apart primitives of one name, such as sums over different axes. */
  readonly detail?: string;
  /** Throws if the operands do not suit it. */
  build(operands: readonly Value[], target: Target): Value;
  readonly gradient?: Gradient;
  /** Its last eager plan, which the next call most likely wants too. */
  recent?: Plan;
}
