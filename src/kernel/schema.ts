// Reads a schema. Structs, vectors and matrices in it become plain parameters, which are all that a back end sees.

import { DTYPE_NAMES, type DType, isDType, isFloat } from '../base/dtype.js';
import { describe } from '../base/errors.js';
import { sizeOf } from '../base/shape.js';
import type { Form, Parameter, Program } from './ir.js';
import { LIMITS } from './limits.js';

export type Declared = Pick<Parameter, 'name' | 'dtype' | 'array' | 'shape'>;

type StructForm = Form & { kind: 'struct' };

/** The parameters in order, and how the schema groups them. */
export interface Parameters {
  readonly declared: readonly Declared[];
  readonly form: StructForm;
}

const TYPE = /^(\w+?)((?:x[1-9]\d*){0,2})(\[\])?$/;

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null) return false;
  // An object from another realm, as under Jest, has another Object.prototype.
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function typeName({ dtype, shape = [], array }: Declared): string {
  return `${[dtype, ...shape].join('x')}${array ? '[]' : ''}`;
}

/** `wrong` makes the error for a mistake. */
export function readSchema(schema: object, wrong: (problem: string) => Error): Parameters {
  const declared: Declared[] = [];
  const add = (parameter: Declared): number => {
    if (declared.some(({ name }) => name === parameter.name)) throw wrong(`Two arguments are named ${parameter.name}.`);
    if (declared.length < LIMITS.parameters) return declared.push(parameter) - 1;
    throw wrong(`It has too many parameters, and the limit is ${LIMITS.parameters}. Pack some into an array.`);
  };
  const struct = (fields: object, prefix: string, depth: number): StructForm => {
    if (depth > LIMITS.dataDepth) throw wrong(`The schema is nested more than ${LIMITS.dataDepth} deep.`);
    return {
      kind: 'struct',
      fields: Object.entries(fields).map(([key, type]) => [key, read(prefix + key, type, depth)]),
    };
  };
  const read = (name: string, type: unknown, depth: number): Form => {
    if (isPlainObject(type)) return struct(type, `${name}.`, depth + 1);
    const [, dtype, lengths, brackets] = (typeof type === 'string' && TYPE.exec(type)) || [];
    if (Array.isArray(type)) {
      throw wrong(
        `The type of ${name} is a list. Write a vector as 'f32x3', and an array of structs as a struct of arrays, such as { position: 'f32x3[]', mass: 'f32[]' }.`,
      );
    }
    if (!isDType(dtype)) {
      throw wrong(
        `The type of ${name} is ${describe(type)}. Use one of ${DTYPE_NAMES.join(', ')}, with [] for an array.`,
      );
    }
    const array = brackets !== undefined;
    if (lengths === '') return { kind: 'plain', parameter: add({ name, dtype, array }) };
    const shape = checkShape(name, dtype, lengths.split('x').slice(1).map(Number), wrong);
    if (array) return { kind: 'plain', parameter: add({ name, dtype, array, shape }) };
    const parameters = Array.from({ length: sizeOf(shape) }, (_, at) => add({ name: `${name}[${at}]`, dtype, array }));
    return { kind: 'vector', shape, parameters };
  };
  return { declared, form: struct(schema, '', 0) };
}

function checkShape(name: string, dtype: DType, shape: number[], wrong: (problem: string) => Error): number[] {
  if (sizeOf(shape) > LIMITS.vectorElements) {
    throw wrong(
      `${name} has ${sizeOf(shape)} elements, and a vector or a matrix has at most ${LIMITS.vectorElements}.`,
    );
  }
  if (shape.length === 2 && !isFloat(dtype)) throw wrong(`${name} is a matrix, so it holds floats, not ${dtype}.`);
  return shape;
}

function isList(value: unknown): value is ArrayLike<unknown> {
  return Array.isArray(value) || (ArrayBuffer.isView(value) && 'length' in value);
}

/** A matrix is given as its rows, or as all its elements, row by row. */
function elementsOf(value: unknown, shape: readonly number[]): unknown[] | undefined {
  if (!isList(value)) return undefined;
  if (shape.length < 2 || !isList(value[0])) return value.length === sizeOf(shape) ? Array.from(value) : undefined;
  const rows = value.length === shape[0] ? Array.from(value, (row) => elementsOf(row, shape.slice(1))) : [undefined];
  return rows.includes(undefined) ? undefined : rows.flat();
}

/** A launch's arguments, by the names of the program's parameters. The launch checks each one's type. */
export function flatArguments(
  program: Pick<Program, 'name' | 'params' | 'form'>,
  args: Record<string, unknown>,
): Record<string, unknown> {
  if (program.form === undefined) return args;
  const flat: Record<string, unknown> = Object.create(null);
  const visit = (form: Form, value: unknown, name: string): void => {
    const wrong = (problem: string): TypeError =>
      new TypeError(`Argument ${name} of kernel ${program.name} ${problem}.`);
    if (value === undefined) throw wrong('is missing');
    if (form.kind === 'plain') {
      flat[program.params[form.parameter].name] = value;
    } else if (form.kind === 'vector') {
      const elements = elementsOf(value, form.shape);
      if (!elements) throw wrong(`must be an array of ${form.shape.join(' × ')} numbers, but is ${describe(value)}`);
      for (const [at, parameter] of form.parameters.entries()) flat[program.params[parameter].name] = elements[at];
    } else {
      const keys = form.fields.map(([key]) => key);
      if (typeof value !== 'object' || value === null) {
        throw wrong(`must be an object with ${keys.join(', ')}, but is ${describe(value)}`);
      }
      // A struct may be any object that has the fields, but a stray argument is most likely a misspelling.
      const extra = name === '' ? Object.keys(value).find((key) => !keys.includes(key)) : undefined;
      if (extra !== undefined) {
        throw new TypeError(`Kernel ${program.name} has no argument ${extra}. It takes: ${keys.join(', ')}.`);
      }
      for (const [key, field] of form.fields) visit(field, Reflect.get(value, key), name ? `${name}.${key}` : key);
    }
  };
  visit(program.form, args ?? {}, '');
  return flat;
}
