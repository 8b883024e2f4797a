// The value of an expression in one thread of a launch, as far as it follows from sizes and scalars alone.

import { DTYPES } from '../../base/dtype.js';
import type { Triple } from '../abi.js';
import {
  type Axis,
  type Expression,
  type Geometry,
  isReal,
  type Operation,
  type Operator,
  type Program,
} from '../ir.js';
import type { LaunchSizes } from './operations.js';

/** Booleans are 0 and 1. */
export type Known = number | undefined;

export interface Thread {
  readonly program: Program;
  readonly launch: LaunchSizes;
  readonly block: Triple;
  readonly local: Triple;
  readonly variables: Known[];
}

/** The operators that sizes and bounds are computed with. Any other gives an unknown value. */
const OPERATORS: Partial<Record<Operator, (a: number, b: number) => number | boolean>> = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  rem: (a, b) => a % b,
  quot: (a, b) => Math.trunc(a / b),
  floorDiv: (a, b) => Math.floor(a / b),
  ceilDiv: (a, b) => Math.ceil(a / b),
  neg: (a) => -a,
  abs: Math.abs,
  min: Math.min,
  max: Math.max,
  floor: Math.floor,
  ceil: Math.ceil,
  trunc: Math.trunc,
  bitAnd: (a, b) => a & b,
  bitOr: (a, b) => a | b,
  bitXor: (a, b) => a ^ b,
  shl: (a, b) => a * 2 ** b,
  shr: (a, b) => Math.floor(a / 2 ** b),
  lt: (a, b) => a < b,
  le: (a, b) => a <= b,
  eq: (a, b) => a === b,
  ne: (a, b) => a !== b,
  not: (a) => !a,
  cast: (a) => a,
};

function placeOf(name: Geometry, axis: Axis, { launch, block, local }: Thread): number {
  const inBlock = local[0] + launch.block[0] * (local[1] + launch.block[1] * local[2]);
  switch (name) {
    case 'global':
      return block[axis] * launch.block[axis] + local[axis];
    case 'local':
      return local[axis];
    case 'block':
      return block[axis];
    case 'blockSize':
      return launch.block[axis];
    case 'lane':
      return inBlock % launch.warpSize;
    case 'warp':
      return Math.floor(inBlock / launch.warpSize);
    case 'warpSize':
      return launch.warpSize;
    default:
      return launch[name][axis];
  }
}

function resultOf({ operator, operands, type }: Operation, thread: Thread): Known {
  const a = evaluate(operands[0], thread);
  if (operator === 'select') return a === undefined ? a : evaluate(operands[a ? 1 : 2], thread);
  const b = operands.length > 1 ? evaluate(operands[1], thread) : 0;
  if (operator === 'and' || operator === 'or') {
    const decisive = Number(operator === 'or');
    return a === decisive || b === decisive ? decisive : a === undefined ? a : b;
  }
  if (a === undefined || b === undefined) return undefined;
  const value = Number(OPERATORS[operator]?.(a, b));
  if (Number.isNaN(value)) return undefined;
  if (isReal(type)) return value;
  if (type === 'bool') return Number(value !== 0);
  // A value that would wrap is taken to be a hash and not a loop bound, so it is left unknown.
  const [least, most] = type === 'i32' || type === 'u32' ? DTYPES[type].bounds : [-(2 ** 53), 2 ** 53];
  return value >= least && value < most ? Math.trunc(value) : undefined;
}

export function evaluate(expression: Expression, thread: Thread): Known {
  switch (expression.kind) {
    case 'constant':
      return Number(expression.value);
    case 'variable':
      return thread.variables[expression.id];
    case 'parameter':
      return thread.launch.args[expression.id];
    case 'geometry':
      return placeOf(expression.name, expression.axis, thread);
    case 'length': {
      const array = thread.program.arrays[expression.array];
      return array.space === 'global'
        ? thread.launch.args[array.lengthParameter ?? array.parameter]
        : array.length || undefined;
    }
    case 'operation':
      return resultOf(expression, thread);
    default:
      return undefined;
  }
}
