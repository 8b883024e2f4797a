// Kernels written in CUDA or HIP C, with their accesses declared by hand.

import { DTYPES, type DType, isDType, widened } from '../base/dtype.js';
import { describe } from '../base/errors.js';
import type { Parameter, Program } from './ir.js';
import { Kernel, type Schema } from './kernel.js';

/** 'overwrite' promises that every element is written and none is read, and so clears a fault. */
export type RawAccess = 'read' | 'write' | 'readwrite' | 'overwrite';

type ArrayNames<S extends Schema> = { [Name in keyof S]: S[Name] extends DType ? never : Name }[keyof S];

export interface RawOptions<S extends Schema> {
  /** What the kernel does to each array. The runtime orders commands by this, and no GPU checks that it is true. */
  accesses: Record<ArrayNames<S>, RawAccess>;
  /** The `extern "C" __global__` function to launch. It can be left out if there is only one. */
  name?: string;
  /** Defined as macros. */
  constants?: Readonly<Record<string, number | boolean>>;
  maxRegisters?: number;
  /** Turns off the CPU device's check for races between its threads. */
  allowRaces?: boolean;
}

export interface RawProgram extends Program {
  /** Its parameters are the schema's, in order, with each array as a plain pointer. */
  readonly raw: string;
  readonly allowRaces: boolean;
}

const IDENTIFIER = /^[A-Za-z_]\w*$/;
const LONGEST_SOURCE = 1 << 24;
const ACCESSES: readonly unknown[] = ['read', 'write', 'readwrite', 'overwrite'];

export function isRaw(program: object): program is RawProgram {
  return 'raw' in program;
}

/** The size of each of a raw kernel's C parameters, as its schema has them. */
export function parameterBytesOf({ params }: Program): number[] {
  return params.map(({ array, dtype }) => (array ? 8 : DTYPES[widened(dtype)].bytes));
}

function parameterOf(name: string, type: string, access: unknown): Parameter {
  const array = type.endsWith('[]');
  const dtype = array ? type.slice(0, -2) : type;
  if (!isDType(dtype)) {
    throw new TypeError(
      `Argument ${name} has the type ${describe(type)}. Use one of ${Object.keys(DTYPES).join(', ')}, with [] for an array.`,
    );
  }
  if (array ? !ACCESSES.includes(access) : access !== undefined) {
    throw new TypeError(
      array
        ? `rawKernel needs accesses.${name}: 'read', 'write', 'readwrite' or 'overwrite', not ${describe(access)}.`
        : `Argument ${name} is a scalar, so it has no access to declare.`,
    );
  }
  const reads = access === 'read' || access === 'readwrite';
  return {
    name,
    dtype,
    array,
    reads,
    writes: array && access !== 'read',
    accumulates: false,
    whole: access === 'overwrite' ? 'always' : 'no',
  };
}

function entryOf(source: string, name: string | undefined): string {
  const code = source.replace(/\/\/.*|\/\*[\s\S]*?\*\//g, ' ').replace(/__launch_bounds__\s*\([^)]*\)/g, ' ');
  const names = name === undefined ? [...code.matchAll(/__global__\s+void\s+(\w+)/g)].map((match) => match[1]) : [name];
  if (names.length === 1 && IDENTIFIER.test(names[0])) return names[0];
  const found = names.length === 0 ? 'none' : names.map(describe).join(', ');
  throw new TypeError(
    `rawKernel needs the name of one extern "C" __global__ function, and found ${found}. Give { name }.`,
  );
}

function macroOf([name, value]: [string, unknown]): string {
  if (IDENTIFIER.test(name) && (typeof value === 'boolean' || Number.isFinite(value)))
    return `#define ${name} (${value})\n`;
  throw new TypeError(
    `The constant ${describe(name)} needs a C identifier as its name, and a finite number or a boolean as its value.`,
  );
}

class RawKernel<S extends Schema> extends Kernel<S> {
  override readonly constants: NonNullable<RawOptions<S>['constants']>;
  readonly #source: string;
  readonly #options: RawOptions<S>;

  constructor(schema: S, program: RawProgram, source: string, options: RawOptions<S>) {
    super(schema, program);
    this.constants = Object.freeze({ ...options.constants });
    this.#source = source;
    this.#options = options;
  }

  override with(constants: Kernel['constants']): Kernel<S> {
    // The base class checks the names.
    super.with(constants);
    const merged = { ...this.constants, ...constants } as RawOptions<S>['constants'];
    return rawKernel(this.schema, this.#source, { ...this.#options, constants: merged });
  }

  override source(): string {
    return (this.program as RawProgram).raw;
  }
}

/** A kernel in the device's own C, compiled by NVRTC or hiprtc with no headers. On a GPU it has no bounds checks. */
export function rawKernel<const S extends Schema>(schema: S, source: string, options: RawOptions<S>): Kernel<S> {
  if (typeof source !== 'string' || source.length > LONGEST_SOURCE) {
    throw new TypeError(
      `rawKernel takes a schema, then up to ${LONGEST_SOURCE} characters of source, not ${describe(source)}.`,
    );
  }
  const accesses: Record<string, unknown> = options?.accesses ?? {};
  const unknown = Object.keys(accesses).find((name) => !Object.hasOwn(schema, name));
  if (unknown !== undefined) throw new TypeError(`accesses names ${unknown}, which is not in the schema.`);
  const params = Object.entries(schema).map(([name, type]) => parameterOf(name, String(type), accesses[name]));
  const { constants = {}, maxRegisters } = options ?? {};
  if (maxRegisters !== undefined && !(Number.isInteger(maxRegisters) && maxRegisters >= 16 && maxRegisters <= 255)) {
    throw new RangeError(`maxRegisters is from 16 to 255, not ${describe(maxRegisters)}.`);
  }
  const entry = entryOf(source, options?.name);
  const program: RawProgram = {
    name: entry,
    entry,
    params,
    raw: `${Object.entries(constants).map(macroOf).join('')}#line 1\n${source}`,
    maxRegisters,
    allowRaces: options?.allowRaces === true,
    needsBlocks: true,
    dynamicShared: true,
    cooperative: false,
    children: false,
    sites: [],
    origins: [],
    prints: [],
    arrays: [],
    variables: [],
    body: [],
  };
  return new RawKernel(schema, program, source, { ...options });
}
