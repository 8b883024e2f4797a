// Each elementwise operator in the kernel language.

import { DTYPES, type DType, isFloat } from '../../base/dtype.js';
import { FLOAT_FUNCTIONS } from '../../kernel/ir.js';

/** Where an operator that needs more than one expression puts the rest. */
export interface Statements {
  /** Names a value. */
  bind(expression: string): string;
  add(statement: string): void;
}

type Printer = (args: readonly string[], dtype: DType, body: Statements, label?: string) => string;

/** The constants of GELU's approximation by tanh. */
export const GELU = { slope: Math.sqrt(2 / Math.PI), cubic: 0.044715 } as const;

/** Past this, the gates of SiLU and GELU are exactly 0 or 1, even in f64. */
export const SATURATED = 1000;

/** The value that an activation's gate multiplies. It is kept finite, so that a gate of zero gives zero and not NaN. */
const gated = (value: string): string => `Math.max(${value}, ${-SATURATED})`;

/** The operators that are the function of the same name in a kernel's `Math`. */
const MATH = [...FLOAT_FUNCTIONS, 'abs', 'sign', 'floor', 'ceil', 'trunc', 'atan2'] as const;

/** The operands are the two words of a seed, the element's position, and the number of earlier draws. */
const draw =
  (method: string): Printer =>
  ([low, high, position, draws]) =>
    `t.random({ low: ${low}, high: ${high} }, ${position}, ${draws}).${method}()`;

/** One over a positive number, within a few ulp. A GPU's exact division takes several times the instructions. */
const roughReciprocal = (value: string, { bind }: Statements): string => {
  const root = bind(`t.rsqrt(${value})`);
  return bind(`${root} * ${root}`);
};

const roughSigmoid = (value: string, body: Statements): string => roughReciprocal(`1 + t.fastExp(-(${value}))`, body);

/** A polynomial for the binary logarithm of the normal distribution's tail, highest power first. It is a weighted minimax fit. */
const LOG_TAIL = [2.60642501e-5, -0.000703942263, 0.00785781164, -0.0530622378, -0.45902732, -1.15112364, -1];

/** A value's distance from zero, and the chance that a normal one lies beyond that, within 3e-7. From 14 on it is exactly zero. */
function roughTail(value: string, { bind }: Statements): { distance: string; tail: string } {
  const distance = bind(`Math.min(Math.abs(${value}), 14)`);
  const exponent = LOG_TAIL.map(String).reduce((sum, coefficient) => `(${sum}) * ${distance} + ${coefficient}`);
  return { distance, tail: bind(`t.fastExp2(${exponent})`) };
}

const infix =
  (symbol: string): Printer =>
  ([a, b]) =>
    `${a} ${symbol} ${b}`;
const call =
  (name: string): Printer =>
  (args) =>
    `${name}(${args.join(', ')})`;

/** A check's message, as a literal. */
const textOf = (message: string, label: string | undefined): string =>
  JSON.stringify(label === undefined ? message : `in ${label}, ${message}`);

/** Gives its first operand, which must be from zero up to its second. A third is the row of the batch. */
const checked =
  (message: string): Printer =>
  (args, _, body, label) => {
    const [index, bound] = args;
    body.add(`t.assert(${index} >= 0 && ${index} < ${bound}, ${textOf(message, label)}, ${args.join(', ')});`);
    return index;
  };

/** Gives its first operand, provided that its second is true. */
const provided =
  (messageFor: (dtype: DType) => string): Printer =>
  ([value, condition], dtype, body, label) => {
    body.add(`t.assert(${condition}, ${textOf(messageFor(dtype), label)});`);
    return value;
  };

const power: Printer = ([a, b], dtype, body) => {
  // JavaScript's 1 ** NaN and (-1) ** Infinity are NaN, where C's and NumPy's are 1.
  const general = `${a} === 1 || (${a} === -1 && Math.abs(${b}) === Infinity) ? 1 : Math.pow(${a}, ${b})`;
  // A square and its gradient are common, and the general power takes a GPU longer than its memory does.
  if (isFloat(dtype)) return `${b} === 2 ? ${a} * ${a} : ${b} === 1 ? ${a} : ${general}`;
  const state = body.bind(`[t.${dtype}(1), ${a}, ${b}]`);
  body.add(
    `for (; ${state}[2] > 0; ${state}[2] >>= 1) { if ((${state}[2] & 1) !== 0) ${state}[0] *= ${state}[1]; ${state}[1] *= ${state}[1]; }`,
  );
  return `${b} >= 0 || ${a} === 1 ? ${state}[0] : ${a} + 1 === 0 ? ((${b} & 1) === 0 ? 1 : ${a}) : 0`;
};

/** Has the sign of the divisor. */
const modulo: Printer = ([a, b], _, { bind }) => {
  const rest = bind(`${a} % ${b}`);
  return `(${rest} !== 0 && ${rest} < 0 !== ${b} < 0 ? ${rest} + ${b} : ${rest})`;
};

/** For floats, the rounded quotient can be the next whole number, so this starts from the exact remainder, as Python does. */
const floorDivision: Printer = ([a, b], dtype, { bind }) => {
  if (!isFloat(dtype)) return `Math.floor(${a} / ${b})`;
  const rest = bind(`${a} % ${b}`);
  const truncated = bind(`Math.round((${a} - ${rest}) / ${b})`);
  const floored = bind(`${rest} !== 0 && ${rest} < 0 !== ${b} < 0 ? ${truncated} - 1 : ${truncated}`);
  // A zero has the sign of the real quotient.
  return `${b} === 0 ? ${a} / ${b} : ${floored} === 0 ? (${a} / ${b}) * 0 : ${floored}`;
};

/** A kernel takes a shift's count modulo the width. Here a count that is out of range shifts every bit out, as in NumPy. */
const shift =
  (symbol: '<<' | '>>'): Printer =>
  ([a, count], dtype) => {
    const { bytes, kind } = DTYPES[dtype];
    const emptied = symbol === '>>' && kind === 'int' ? `${a} >> ${8 * bytes - 1}` : '0';
    return `${count} >= 0 && ${count} < ${8 * bytes} ? ${a} ${symbol} ${count} : ${emptied}`;
  };

/** The result is then cast to the node's dtype. */
export const OPERATORS = {
  ...(Object.fromEntries(MATH.map((name) => [name, call(`Math.${name}`)])) as Record<(typeof MATH)[number], Printer>),
  copy: ([a]) => a,
  fromBits: ([a], dtype) => `t.bitcast(${a}, '${dtype}')`,
  add: infix('+'),
  sub: infix('-'),
  mul: infix('*'),
  div: infix('/'),
  // The chain rule's product and quotient, in which a first operand of zero wins over infinity and NaN.
  chain: ([a, b]) => `${a} === 0 ? ${a} : ${a} * ${b}`,
  chainDiv: ([a, b]) => `${a} === 0 ? ${a} : ${a} / ${b}`,
  /** A product in which a zero on either side wins. */
  absorb: ([a, b]) => `${a} === 0 || ${b} === 0 ? 0 : ${a} * ${b}`,
  pow: power,
  maximum: call('Math.max'),
  minimum: call('Math.min'),
  eq: infix('==='),
  ne: infix('!=='),
  lt: infix('<'),
  le: infix('<='),
  gt: infix('>'),
  ge: infix('>='),
  or: infix('||'),
  where: ([condition, a, b]) => `${condition} ? ${a} : ${b}`,
  neg: ([a]) => `-${a}`,
  square: ([a]) => `${a} * ${a}`,
  relu: ([a]) => `Math.max(${a}, 0)`,
  sigmoid: ([a]) => `1 / (1 + Math.exp(-${a}))`,
  silu: ([a]) => `${gated(a)} / (1 + Math.exp(-${a}))`,
  gelu: ([a]) => `0.5 * ${gated(a)} * (1 + t.erf(${a} * ${Math.SQRT1_2}))`,
  // Half of 1 + tanh(y) is the sigmoid of 2y.
  geluTanh: ([a]) => `${gated(a)} / (1 + Math.exp(${-2 * GELU.slope} * (${a} + ${GELU.cubic} * ${a} * ${a} * ${a})))`,
  // The rough operators serve values that come from 16 bits or go to them. Exact ones would cost more than the memory does.
  roughExp: call('t.fastExp'),
  roughSigmoid: ([a], _, body) => roughSigmoid(a, body),
  roughNormalCdf: ([a], _, body) => {
    const { tail } = roughTail(a, body);
    return `${a} < 0 ? ${tail} : 1 - ${tail}`;
  },
  roughSilu: ([a], _, body) => `${gated(a)} * ${roughSigmoid(a, body)}`,
  roughGelu: ([a], _, body) => {
    const { distance, tail } = roughTail(a, body);
    return `Math.max(${a}, 0) - ${distance} * ${tail}`;
  },
  roughGeluTanh: ([a], _, body) =>
    `${gated(a)} * ${roughSigmoid(`${a} * (${2 * GELU.slope} + ${2 * GELU.slope * GELU.cubic} * ${a} * ${a})`, body)}`,
  rsqrt: call('t.rsqrt'),
  normalCdf: ([a]) => `0.5 * (1 + t.erf(${a} * ${Math.SQRT1_2}))`,
  erf: call('t.erf'),
  quotient: ([a, b]) => `Math.trunc(${a} / ${b})`,
  // From `whole` on, floats have no fraction. So adding that rounds a smaller one, with halves going to the even neighbour.
  round([a], dtype, { bind }) {
    const [type, whole] = dtype === 'f64' ? ['f64', 2 ** 52] : ['f32', 2 ** 23];
    const size = bind(`Math.abs(${a})`);
    const rounded = bind(`t.${type}(t.${type}(${size}) + ${whole}) - ${whole}`);
    return `${size} < ${whole} && ${size} > 0 ? (${a} < 0 ? -${rounded} : ${rounded}) : ${a}`;
  },
  softplus: ([a]) => `Math.max(${a}, 0) + Math.log1p(Math.exp(-Math.abs(${a})))`,
  floorDiv: floorDivision,
  mod: modulo,
  and: infix('&&'),
  bitwiseAnd: infix('&'),
  bitwiseOr: infix('|'),
  bitwiseXor: infix('^'),
  bitwiseNot: ([a]) => `~${a}`,
  shiftLeft: shift('<<'),
  shiftRight: shift('>>'),
  isFinite: call('Number.isFinite'),
  /** A negative index counts from the end. */
  wrap: ([index, bound]) => `${index} < 0 ? ${index} + ${bound} : ${index}`,
  checkIndex: ([index, bound], _, body, label) => {
    const message = textOf('an index is out of range', label);
    body.add(`t.assert(${index} >= -${bound} && ${index} < ${bound}, ${message}, ${index}, ${bound});`);
    return index;
  },
  checkRow: checked('a row index is out of range'),
  checkLabel: checked('a label is not one of the classes'),
  checkBranch: checked('the index names none of the branches'),
  checkBin: checked('a value of bincount is not one of the bins'),
  checkQuantile: provided(() => 'a quantile is not from 0 to 1'),
  checkDivisor: provided(() => 'an integer is divided by zero. Replace the zeros first, as in y.eq(0).where(1, y)'),
  checkTotal: provided(
    (dtype) =>
      `an integer sum or product overflows ${dtype}. Give the op a wider dtype, as in { dtype: '${DTYPES[dtype].bytes < 8 ? 'i64' : 'f64'}' }`,
  ),
  uniform: draw('uniform'),
  word: draw('word'),
  normal: draw('normal'),
} satisfies Record<string, Printer>;

export type Operator = keyof typeof OPERATORS;

/** Whether the operator can fault. */
export function isCheck(operator: Operator): boolean {
  return operator.startsWith('check');
}

const SLOW = new Set<string>([
  ...FLOAT_FUNCTIONS,
  ...['div', 'chainDiv', 'floorDiv', 'mod', 'pow', 'rsqrt', 'atan2', 'erf', 'normalCdf'],
  ...['sigmoid', 'silu', 'gelu', 'geluTanh', 'softplus'],
]);

/** Whether the operator takes a GPU many instructions. */
export function isSlow(operator: Operator): boolean {
  return SLOW.has(operator);
}

/** Roughly how much code an operator prints, where an addition is one. */
export function costOf(operator: Operator): number {
  return ['uniform', 'normal', 'word'].includes(operator) ? 40 : 1;
}
