// Tensor methods on the bits of integers.

import { isFloat } from '../../base/dtype.js';
import type { Operator } from '../fusion/operators.js';
import type { Operand, Primitive } from '../primitive.js';
import { numeric, promote } from '../promotion.js';
import { addMethods, type Tensor } from '../tensor.js';
import { cast, constant, map, type Value } from '../value.js';

/** `ofBools` computes the op on bools. Without it, they count as i32. */
function bitwise(name: Operator, ofBools?: (operands: Value[]) => Value): Primitive {
  return {
    name,
    recent: undefined,
    build(operands) {
      // Inside compile both operands may be number arguments, which alone would be promoted to f32.
      const promoted = promote(operands.every(({ weak }) => weak) ? [...operands, constant(0, 'i32')] : operands);
      if (isFloat(promoted)) {
        const types = operands.map(({ weak, node }) =>
          weak ? `${weak === 'integer' ? 'an' : 'a'} ${weak}` : node.dtype,
        );
        throw new TypeError(
          `${name} needs operands that one integer type can hold, not ${types.join(' and ')}. Use cast first.`,
        );
      }
      if (promoted === 'bool' && ofBools) return ofBools([...operands]);
      const dtype = numeric(promoted);
      return map(name, dtype, ...operands.map((operand) => cast(operand, dtype)));
    },
  };
}

const AND = bitwise('bitwiseAnd', (operands) => map('and', 'bool', ...operands));
const OR = bitwise('bitwiseOr', (operands) => map('or', 'bool', ...operands));
const XOR = bitwise('bitwiseXor', (operands) => map('ne', 'bool', ...operands));
const NOT = bitwise('bitwiseNot', ([x]) => map('eq', 'bool', x, constant(0, 'bool')));
const SHIFT_LEFT = bitwise('shiftLeft');
const SHIFT_RIGHT = bitwise('shiftRight');

export const BITWISE = [AND, OR, XOR, NOT, SHIFT_LEFT, SHIFT_RIGHT];

class BitwiseOps {
  bitwiseAnd(this: Tensor, other: Operand): Tensor {
    return this.apply(AND, other);
  }

  bitwiseOr(this: Tensor, other: Operand): Tensor {
    return this.apply(OR, other);
  }

  bitwiseXor(this: Tensor, other: Operand): Tensor {
    return this.apply(XOR, other);
  }

  bitwiseNot(this: Tensor): Tensor {
    return this.apply(NOT);
  }

  /** A count that is negative, or the type's width or more, gives 0. */
  shiftLeft(this: Tensor, count: Operand): Tensor {
    return this.apply(SHIFT_LEFT, count);
  }

  /** A signed type keeps its sign. A count that is negative, or the type's width or more, shifts every bit out. */
  shiftRight(this: Tensor, count: Operand): Tensor {
    return this.apply(SHIFT_RIGHT, count);
  }
}

declare module '../tensor.js' {
  interface Tensor extends BitwiseOps {}
}

addMethods(BitwiseOps);
