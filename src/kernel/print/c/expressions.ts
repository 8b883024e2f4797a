// Prints expressions as C with no undefined behaviour. Each is safe to use as an operand, and has exactly its type.

import { DTYPES, type DType, isNarrowFloat } from '../../../base/dtype.js';
import {
  type Access,
  type Constant,
  type Expression,
  isDynamic,
  isReal,
  isSmall,
  isWordFunction,
  type Operation,
  PROVED,
  type Program,
  safeName,
  type Type,
} from '../../ir.js';

const INFIX: Readonly<Record<string, string>> = {
  ...{ add: '+', sub: '-', mul: '*', div: '/', bitAnd: '&', bitOr: '|', bitXor: '^' },
  ...{ lt: '<', le: '<=', eq: '==', ne: '!=', and: '&&', or: '||' },
};

type Sized = Exclude<Type, 'index'>;

export function decode(dtype: DType, stored: string): string {
  if (dtype === 'bool') return `(${stored} != 0)`;
  if (isNarrowFloat(dtype)) return `fr_from_${dtype}(${stored})`;
  return isSmall(dtype) ? `(int)${stored}` : stored;
}

export function encode(dtype: DType, value: string): string {
  if (isNarrowFloat(dtype)) return `fr_to_${dtype}(${value})`;
  return dtype === 'bool' || isSmall(dtype) ? `(${DTYPES[dtype].c})${value}` : value;
}

function real(value: number, type: 'f32' | 'f64'): string {
  const rounded = type === 'f32' ? Math.fround(value) : value;
  const sign = rounded < 0 || Object.is(rounded, -0) ? '-' : '';
  let text = String(Math.abs(rounded));
  if (Number.isFinite(rounded)) text += `${/[.e]/.test(text) ? '' : '.0'}${type === 'f32' ? 'f' : ''}`;
  else text = `(${DTYPES[type].c})__uint_as_float(${Number.isNaN(rounded) ? '0x7fc00000u' : '0x7f800000u'})`;
  return sign ? `(-${text})` : text;
}

function constant({ value }: Constant, type: Sized): string {
  if (type === 'bool') return value ? 'true' : 'false';
  if (isReal(type)) return real(Number(value), type);
  const whole = BigInt(value);
  const suffix = { i32: '', u32: 'u', i64: 'll', u64: 'ull' }[type];
  // The most negative value has no literal.
  if (whole === -(2n ** 31n) || whole === -(2n ** 63n)) return `(${whole + 1n}${suffix} - 1)`;
  return whole < 0n ? `(${whole}${suffix})` : `${whole}${suffix}`;
}

export class CExpressions {
  readonly #program: Program;
  readonly #wide: boolean;
  /** The names of the thread's coordinates that were printed, and so must be defined. */
  readonly geometry = new Set<string>();

  constructor(program: Program, wide: boolean) {
    this.#program = program;
    this.#wide = wide;
  }

  sized(type: Type): Sized {
    return type === 'index' ? (this.#wide ? 'i64' : 'i32') : type;
  }

  type(type: Type): string {
    return type === 'bool' ? 'bool' : DTYPES[this.sized(type)].c;
  }

  variable(id: number): string {
    const { name } = this.#program.variables[id];
    return name ? `v${id}_${safeName(name)}` : `v${id}`;
  }

  parameter(id: number): string {
    return `p${id}_${safeName(this.#program.params[id].name)}`;
  }

  array(id: number): string {
    const info = this.#program.arrays[id];
    return info.space === 'global' ? this.parameter(info.parameter) : `a${id}_${safeName(info.name)}`;
  }

  length(id: number): string {
    const info = this.#program.arrays[id];
    if (isDynamic(info)) return `${this.#wide ? '(long long)' : ''}shared_length`;
    if (info.space !== 'global') return String(info.length);
    if (info.lengthParameter === undefined) return `${this.#wide ? '' : '(int)'}length${info.parameter}`;
    return `${this.#wide ? '(long long)' : ''}${this.parameter(info.lengthParameter)}`;
  }

  /** The arguments of `fr_check`. */
  check({ array, index, site }: Access): string {
    return `${this.print(index)}, ${this.length(array)}, ${site}u, fault`;
  }

  element({ array, index }: Access): string {
    return `${this.array(array)}[${this.print(index)}]`;
  }

  print(expression: Expression): string {
    switch (expression.kind) {
      case 'constant':
        return constant(expression, this.sized(expression.type));
      case 'variable':
        return this.variable(expression.id);
      case 'parameter': {
        const name = this.parameter(expression.id);
        return isReal(expression.type) ? name : decode(this.#program.params[expression.id].dtype, name);
      }
      case 'geometry': {
        const name = `${expression.name}_${'xyz'[expression.axis]}`;
        this.geometry.add(name);
        return name;
      }
      case 'length':
        return this.length(expression.array);
      case 'load': {
        const { access } = expression;
        const stored =
          access.site === PROVED ? this.element(access) : `fr_load(${this.array(access.array)}, ${this.check(access)})`;
        return decode(this.#program.arrays[access.array].dtype, stored);
      }
      case 'narrow': {
        const { dtype, bits } = expression;
        const operand = this.print(expression.operand);
        return decode(dtype, bits ? `(${DTYPES[dtype].c})${operand}` : encode(dtype, operand));
      }
      case 'operation':
        return this.#operation(expression);
    }
  }

  #operation(operation: Operation): string {
    const { operator } = operation;
    const type = this.sized(operation.type);
    const from = this.sized(operation.operands[0].type);
    const operands = operation.operands.map((operand) => this.print(operand));
    const [a, b, c] = operands;
    switch (operator) {
      case 'select':
        return `(${a} ? ${b} : ${c})`;
      case 'not':
        return `!${a}`;
      case 'cast':
        if (from === type) return a;
        return isReal(from) && !isReal(type) ? `fr_to_${type}(${a})` : `(${DTYPES[type].c})${a}`;
      case 'bitcast':
        if (type === 'f32') return `__uint_as_float((unsigned)${a})`;
        if (type === 'f64') return `__longlong_as_double((long long)${a})`;
        return `(${DTYPES[type].c})${from === 'f32' ? '__float_as_uint' : '__double_as_longlong'}(${a})`;
      case 'fastExp':
        return type === 'f32' ? `fr_fastExp(${a})` : `exp(${a})`;
      case 'fastExp2':
        return type === 'f32' ? `fr_fastExp2(${a})` : `exp2(${a})`;
      case 'min':
      case 'max':
      case 'sign':
      case 'round':
      case 'pow':
        return `fr_${operator}(${operands.join(', ')})`;
    }
    if (isWordFunction(operator)) return `fr_${operator}(${operands.join(', ')})`;
    if (type !== 'bool' && !isReal(type)) return integer(operation, type, a, b);
    if (Object.hasOwn(INFIX, operator)) return `(${a} ${INFIX[operator]} ${b})`;
    if (operator === 'neg') return `(-${a})`;
    const name = operator === 'rem' ? 'fmod' : operator === 'abs' ? 'fabs' : operator;
    return `${name}${type === 'f32' ? 'f' : ''}(${operands.join(', ')})`;
  }
}

function integer({ operator, plain }: Operation, type: 'i32' | 'u32' | 'i64' | 'u64', a: string, b: string): string {
  const bits = type.endsWith('32') ? 32 : 64;
  const signed = type.startsWith('i');
  const [T, U] = [DTYPES[type].c, DTYPES[`u${bits}`].c];
  const unsigned = (symbol: string): string =>
    signed ? `(${T})((${U})${a} ${symbol} (${U})${b})` : `(${a} ${symbol} ${b})`;
  switch (operator) {
    case 'add':
    case 'sub':
    case 'mul':
      return plain ? `(${a} ${INFIX[operator]} ${b})` : unsigned(INFIX[operator]);
    case 'neg':
      return `(${T})((${U})0 - (${U})${a})`;
    case 'abs':
      return signed ? `fr_abs<${T}, ${U}>(${a})` : a;
    case 'shl':
      return `(${T})((${U})${a} << (${b} & ${bits - 1}))`;
    case 'shr':
      return `(${a} >> (${b} & ${bits - 1}))`;
    case 'clz':
      return `(int)__clz(${a})`;
    case 'popCount':
      return `(int)__popc(${a})`;
    case 'mulHi':
      return `__umulhi(${a}, ${b})`;
    case 'quot':
    case 'floorDiv':
    case 'ceilDiv':
    case 'rem':
      if (plain && operator !== 'ceilDiv') return unsigned(operator === 'rem' ? '%' : '/');
      if (signed) return `fr_${operator}<${T}, ${U}>(${a}, ${b})`;
      return `fr_unsigned_${operator === 'floorDiv' ? 'quot' : operator}(${a}, ${b})`;
    default:
      return `(${a} ${INFIX[operator]} ${b})`;
  }
}
