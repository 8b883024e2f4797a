// Prints expressions as JavaScript that V8 keeps in machine types. Each is safe to use as an operand.

import { DTYPES, type DType, isNarrowFloat } from '../../../base/dtype.js';
import {
  type Access,
  type Expression,
  isLong,
  isReal,
  isWordFunction,
  type Operation,
  PROVED,
  type Program,
  type Type,
} from '../../ir.js';
import { ASYNC_COPY, ORIGIN_SHIFT } from '../../monitor.js';

const INFIX: Readonly<Record<string, string>> = {
  ...{ add: '+', sub: '-', mul: '*', div: '/', rem: '%', bitAnd: '&', bitOr: '|', bitXor: '^' },
  ...{ lt: '<', le: '<=', eq: '===', ne: '!==', and: '&&', or: '||' },
};

const ROUNDING: Readonly<Record<string, readonly [name: string, toward: number]>> = {
  quot: ['Math.trunc', 0],
  floorDiv: ['Math.floor', -1],
  ceilDiv: ['Math.ceil', 1],
};

/** Their results are as exact as their operands, so an f32 needs no rounding. */
const EXACT: ReadonlySet<string> = new Set(['abs', 'sign', 'min', 'max', 'floor', 'ceil', 'trunc', 'round']);

/** Where variables and local arrays are kept. */
export interface Layout {
  /** Those that outlive one loop over a block's threads, and so have a slot for each thread. */
  readonly variables: ReadonlySet<number>;
  readonly arrays: ReadonlySet<number>;
  /** Local arrays whose subscripts are all constants. Each element is a variable, which V8 can keep in a register. */
  readonly scattered: ReadonlySet<number>;
}

export function decode(dtype: DType | Type, stored: string): string {
  if (dtype === 'bool') return `(${stored} !== 0)`;
  return dtype !== 'index' && isNarrowFloat(dtype) ? `from_${dtype}(${stored})` : stored;
}

/** Typed arrays wrap small integers themselves. */
export function encode(dtype: DType | Type, value: string): string {
  if (dtype === 'bool') return `(${value} ? 1 : 0)`;
  return dtype !== 'index' && isNarrowFloat(dtype) ? `to_${dtype}(${value})` : value;
}

/** Brings any number, or any bigint for the 64-bit types, into an element type's range. */
export function wrap(dtype: DType, value: string): string {
  const forms: Partial<Record<DType, string>> = {
    i8: `(${value} << 24 >> 24)`,
    u8: `(${value} & 255)`,
    i16: `(${value} << 16 >> 16)`,
    u16: `(${value} & 65535)`,
    i32: `(${value} | 0)`,
    u32: `(${value} >>> 0)`,
    i64: `BigInt.asIntN(64, ${value})`,
    u64: `BigInt.asUintN(64, ${value})`,
    f64: value,
    bool: `(${value} != 0)`,
  };
  return forms[dtype] ?? `Math.fround(${value})`;
}

export function zero(type: Type): string {
  return type === 'bool' ? 'false' : isLong(type) ? '0n' : '0';
}

/**
 * An access as JavaScript. The subscript is evaluated by whichever of `check.test`, `first` and `element` is printed
 * first.
 */
export interface PrintedAccess {
  readonly element: string;
  /** Unless it is proved in range, the test to make first and the call to make if that fails. */
  readonly check?: { readonly test: string; readonly fail: string };
  /** In a monitored kernel, a call of this method of the array's monitor, to make before `element` is used. */
  readonly tell?: (method: string, ...rest: string[]) => string;
  readonly first?: string;
}

export class JsExpressions {
  /** The kernel tells a monitor what it does. */
  readonly monitored: boolean;
  /** The accesses being printed are those of a `t.copy`. */
  copying = false;
  readonly #program: Program;
  readonly #wide: boolean;
  readonly #layout: Layout;
  /** Each checked subscript has a variable of its own, so that each keeps one machine type. */
  subscripts = 0;

  constructor(program: Program, wide: boolean, layout: Layout, monitored: boolean) {
    this.monitored = monitored;
    this.#program = program;
    this.#wide = wide;
    this.#layout = layout;
  }

  assign(id: number, value: string): string {
    if (!this.#layout.variables.has(id)) return `v${id} = ${value};`;
    return `v${id}[thread] = ${encode(this.#program.variables[id].type, value)};`;
  }

  length(array: number): string {
    const info = this.#program.arrays[array];
    return info.space === 'global' || info.dynamic ? `n${array}` : String(info.length);
  }

  isScattered(array: number): boolean {
    return this.#layout.scattered.has(array);
  }

  slot(array: number, index: string): string {
    if (this.isScattered(array)) return `a${array}_${index}`;
    return this.#layout.arrays.has(array)
      ? `a${array}[thread * ${this.length(array)} + ${index}]`
      : `a${array}[${index}]`;
  }

  /** `me` is the thread's actor at origin 0. */
  actor(origin: number): string {
    return `me + ${(origin << ORIGIN_SHIFT) + (this.copying ? ASYNC_COPY : 0)}`;
  }

  tell(array: number, origin: number, index: string, method: string, ...rest: string[]): string {
    return `m${array}?.${method}(${[index, this.actor(origin), ...rest].join(', ')})`;
  }

  access({ array, index, site, origin }: Access): PrintedAccess {
    const number = isLong(index.type)
      ? (this.#small(index) ?? `Number(BigInt.asIntN(64, ${this.print(index)}))`)
      : this.print(index);
    const told = this.monitored && origin !== undefined;
    if (site === PROVED && !told) return { element: this.slot(array, number) };
    const name = /^\w+$/.test(number) ? number : `k${this.subscripts++}`;
    const first = name === number ? name : `(${name} = ${number})`;
    const element = this.slot(array, name);
    const tell = told
      ? (method: string, ...rest: string[]): string => this.tell(array, origin, name, method, ...rest)
      : undefined;
    if (site === PROVED) return { element, tell, first };
    const length = this.length(array);
    const test = `${first} >= 0 && ${name} < ${length}`;
    return { element, tell, check: { test, fail: `fault(launch, ${site}, ${name}, ${length}, thread, block)` } };
  }

  print(expression: Expression): string {
    switch (expression.kind) {
      case 'constant': {
        const { type, value } = expression;
        if (type === 'bool') return String(value);
        const number = type === 'f32' ? Math.fround(Number(value)) : value;
        const text = isLong(type) ? `${number}n` : isReal(type) && Object.is(number, -0) ? '-0' : String(number);
        return text.startsWith('-') ? `(${text})` : text;
      }
      case 'variable': {
        const { id, type } = expression;
        return this.#layout.variables.has(id) ? decode(type, `v${id}[thread]`) : `v${id}`;
      }
      case 'parameter':
        return `p${expression.id}`;
      case 'geometry':
        return `${expression.name}_${'xyz'[expression.axis]}`;
      case 'length':
        return this.length(expression.array);
      case 'load': {
        const { element, check, tell, first } = this.access(expression.access);
        const loaded = decode(this.#program.arrays[expression.access.array].dtype, element);
        const early = tell && this.#program.origins[expression.access.origin as number].early;
        const value = tell ? `(${first ? `${first}, ` : ''}${tell(early ? 'readEarly' : 'read')}, ${loaded})` : loaded;
        return check ? `(${check.test} ? ${value} : (${check.fail}, ${zero(expression.type)}))` : value;
      }
      case 'narrow': {
        const { dtype, bits } = expression;
        const operand = this.print(expression.operand);
        if (expression.type === 'i32') return wrap(dtype, operand);
        return decode(dtype, bits ? `(${operand} & ${2 ** (8 * DTYPES[dtype].bytes) - 1})` : encode(dtype, operand));
      }
      case 'operation':
        return this.#operation(expression);
    }
  }

  /**
   * A 64-bit integer as an exact double, if it is obviously small. Such values come from mixing u32 with signed types.
   */
  #small(expression: Expression): string | undefined {
    if (expression.type !== 'i64') return undefined;
    if (expression.kind === 'constant') {
      return Number.isSafeInteger(Number(expression.value)) ? `(${expression.value})` : undefined;
    }
    if (expression.kind !== 'operation') return undefined;
    const { operator, operands } = expression;
    if (operator === 'cast')
      return ['i32', 'u32', 'index'].includes(operands[0].type) ? this.print(operands[0]) : undefined;
    if (!['rem', 'min', 'max'].includes(operator) && !Object.hasOwn(ROUNDING, operator)) return undefined;
    const pair = this.#smallPair(operands);
    return pair && inDoubles(operator, ...pair);
  }

  /** Looks no deeper than a cast, so that a failed attempt prints nothing twice. */
  #smallPair(operands: readonly Expression[]): [string, string] | undefined {
    const simple = (it: Expression): boolean =>
      it.type === 'i64' &&
      (it.kind === 'constant'
        ? Number.isSafeInteger(Number(it.value))
        : it.kind === 'operation' && it.operator === 'cast' && ['i32', 'u32', 'index'].includes(it.operands[0].type));
    return operands.length === 2 && operands.every(simple)
      ? (operands.map((it) => this.#small(it)) as [string, string])
      : undefined;
  }

  #cast(operand: Expression, type: Type): string {
    const from = operand.type;
    const to = type === 'index' && !this.#wide ? 'i32' : type;
    if (operand.kind === 'parameter' && from === 'i64' && type === 'index') return `index${operand.id}`;
    const small = isLong(to) ? undefined : this.#small(operand);
    const value = small ?? this.print(operand);
    if (isLong(from) && small === undefined) {
      if (isLong(to)) return wrap(to, value);
      if (isReal(to)) return `${to === 'f32' ? 'longToF32' : 'Number'}(${value})`;
      return `Number(BigInt.as${to === 'u32' ? 'Uint' : 'Int'}N(${to === 'index' ? 64 : 32}, ${value}))`;
    }
    if (isReal(from) && !isReal(to)) return to === 'index' ? `Number(to_i64(${value}))` : `to_${to}(${value})`;
    const number = from === 'bool' ? `(${value} ? 1 : 0)` : value;
    if (isLong(to)) return wrap(to, `BigInt(${number})`);
    return to === 'index' ? number : wrap(to, number);
  }

  #operation(operation: Operation): string {
    const { operator, type } = operation;
    const [first] = operation.operands;
    if (operator === 'cast') return this.#cast(first, type);
    const small = type === 'bool' ? this.#smallPair(operation.operands) : undefined;
    const operands = small ?? operation.operands.map((operand) => this.print(operand));
    const [a, b, c] = operands;
    if (operator === 'select') return `(${a} ? ${b} : ${c})`;
    if (operator === 'bitcast') return `(views.${first.type}[0] = ${a}, views.${type}[0])`;
    if (isWordFunction(operator)) return `${operator}(${operands.join(', ')})`;
    if (type === 'bool') return operator === 'not' ? `(!${a})` : `(${a} ${INFIX[operator]} ${b})`;
    return this.arithmetic(operator, type, operands);
  }

  arithmetic(operator: string, type: Exclude<Type, 'bool'>, operands: readonly string[]): string {
    const [a, b] = operands;
    if (isReal(type)) return real(operator, type, operands);
    if (isLong(type)) return wrap(type, long(operator, a, b));
    if (type !== 'index' || !this.#wide) return short(operator, type === 'u32' ? 'u32' : 'i32', a, b);
    if (!/^(bit|sh)/.test(operator)) return inDoubles(operator, a, b);
    return `Number(${wrap('i64', long(operator, `BigInt(${a})`, operator.startsWith('sh') ? b : `BigInt(${b})`))})`;
  }
}

function real(operator: string, type: 'f32' | 'f64', operands: readonly string[]): string {
  const [a, b, c] = operands;
  if (operator === 'neg') return `(-${a})`;
  let value = `${operator === 'erf' || operator === 'fma' ? '' : 'Math.'}${operator}(${operands.join(', ')})`;
  if (Object.hasOwn(INFIX, operator)) value = `(${a} ${INFIX[operator]} ${b})`;
  if (operator === 'fastExp2') value = `2 ** ${a}`;
  if (operator === 'fastExp') value = `Math.exp(${a})`;
  if (operator === 'rsqrt') value = `(1 / Math.sqrt(${a}))`;
  // The product of two f32 is exact in a double.
  if (operator === 'fma' && type === 'f32') value = `(${a} * ${b} + ${c})`;
  return EXACT.has(operator) ? value : wrap(type, value);
}

/** Integers that are exact as doubles. Adding zero turns -0 into 0. */
function inDoubles(operator: string, a: string, b?: string): string {
  if (Object.hasOwn(ROUNDING, operator)) return `finite(${ROUNDING[operator][0]}(${a} / ${b}))`;
  if (operator === 'rem') return `finite(${a} % ${b})`;
  if (operator === 'neg') return `(0 - ${a})`;
  if (Object.hasOwn(INFIX, operator)) return `(${a} ${INFIX[operator]} ${b}${operator === 'mul' ? ' + 0' : ''})`;
  return `Math.${operator}(${b === undefined ? a : `${a}, ${b}`})`;
}

/** Wrapping turns the infinity or NaN of a division by zero into 0. */
function short(operator: string, type: 'i32' | 'u32', a: string, b?: string): string {
  switch (operator) {
    case 'mul':
      return type === 'i32' ? `Math.imul(${a}, ${b})` : wrap(type, `Math.imul(${a}, ${b})`);
    case 'quot':
      return wrap(type, `(${a} / ${b})`);
    case 'floorDiv':
    case 'ceilDiv':
      return wrap(type, `${ROUNDING[operator][0]}(${a} / ${b})`);
    case 'shl':
      return wrap(type, `(${a} << ${b})`);
    case 'shr':
      return `(${a} ${type === 'u32' ? '>>>' : '>>'} ${b})`;
    case 'clz':
      return `Math.clz32(${a})`;
    case 'popCount':
      return `popCount(${a})`;
    case 'mulHi':
      return wrap(type, `mulHi(${a}, ${b})`);
    case 'rem':
      return wrap(type, `(${a} % ${b})`);
    default:
      return wrap(type, inDoubles(operator, a, b));
  }
}

function long(operator: string, a: string, b?: string): string {
  if (Object.hasOwn(ROUNDING, operator)) return `divideLong(${a}, ${b}, ${ROUNDING[operator][1]})`;
  if (operator === 'neg') return `-${a}`;
  if (operator === 'shl' || operator === 'shr') return `${a} ${operator === 'shl' ? '<<' : '>>'} BigInt(${b} & 63)`;
  if (operator !== 'rem' && Object.hasOwn(INFIX, operator)) return `${a} ${INFIX[operator]} ${b}`;
  return `${operator}Long(${b === undefined ? a : `${a}, ${b}`})`;
}
