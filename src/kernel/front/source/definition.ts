// What a kernel is compiled from, and the checks on everything in it but the text.

import { isDType } from '../../../base/dtype.js';
import type { Program, Promises, Tuning } from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { type Parameters, readSchema } from '../../schema.js';
import type { Constants, Helpers, Schema } from '../../thread.js';
import type { Caller } from './locate.js';

type Helper = Helpers[string] | { readonly text: string };

export interface Definition {
  readonly name: string;
  readonly schema: Schema;
  readonly text: string;
  /** A function cannot be sent to another thread, so there each helper is its text. */
  readonly helpers?: Readonly<Record<string, Helper>>;
  readonly constants?: Constants;
  readonly kernels?: Readonly<Record<string, Program>>;
  readonly tuning?: Tuning;
  readonly allowRaces?: boolean;
  readonly promises?: Promises;
  readonly whole?: readonly string[];
  /** If given, the kernel may write no other array. */
  readonly writes?: readonly string[];
  readonly callers?: readonly Caller[];
}

export function textOf(helper: Helper): string {
  return typeof helper === 'function' ? Function.prototype.toString.call(helper) : helper.text;
}

function show(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value);
  return value !== null && ['object', 'function'].includes(typeof value) ? `of type ${typeof value}` : String(value);
}

export function checkDefinition(definition: Definition): Parameters {
  const { name, schema, helpers = {}, constants = {}, promises = {}, whole = [] } = definition;
  if (typeof name !== 'string') throw new TypeError(`A kernel's name must be a string, but it is ${show(name)}.`);
  const wrong = (problem: string): TypeError => new TypeError(`Kernel ${JSON.stringify(name)}: ${problem}`);

  if (typeof schema !== 'object' || schema === null || Array.isArray(schema)) {
    throw wrong(`The schema is ${show(schema)}. Pass an object such as { a: 'f32', x: 'f32[]' }.`);
  }
  const parameters = readSchema(schema, wrong);

  for (const [key, helper] of Object.entries(helpers)) {
    if (typeof helper !== 'function' && !definition.writes)
      throw wrong(`Helper ${key} is ${show(helper)}. Pass values in constants.`);
    if (Object.hasOwn(constants, key)) throw wrong(`${key} is both a helper and a constant. Rename one.`);
  }
  for (const key of Object.keys(definition.kernels ?? {})) {
    if (Object.hasOwn(helpers, key) || Object.hasOwn(constants, key)) {
      throw wrong(`${key} is both a kernel and a helper or constant. Rename one.`);
    }
  }
  for (const [key, value] of Object.entries(constants)) {
    if ((value === null || !['number', 'boolean', 'bigint', 'object'].includes(typeof value)) && !isDType(value)) {
      throw wrong(
        `Constant ${key} is ${show(value)}. Use a number, a boolean, a bigint, the name of a dtype, or an array or object of those.`,
      );
    }
  }

  if (!['undefined', 'boolean'].includes(typeof definition.allowRaces)) {
    throw wrong(`allowRaces is ${show(definition.allowRaces)}. Use true or false.`);
  }
  const { maxThreads, minBlocks, maxRegisters } = definition.tuning ?? {};
  for (const [key, value, least, most] of [
    ['maxThreads', maxThreads, 1, LIMITS.blockThreads],
    ['minBlocks', minBlocks, 1, 32],
    ['maxRegisters', maxRegisters, 16, LIMITS.registers],
  ] as const) {
    if (value !== undefined && !(Number.isInteger(value) && value >= least && value <= most)) {
      throw wrong(`${key} is ${show(value)}. Use a whole number from ${least} to ${most}.`);
    }
  }
  if (minBlocks !== undefined && maxThreads === undefined) {
    throw wrong('minBlocks means nothing without the size of a block. Give maxThreads too.');
  }

  const { lengths = {}, block, blocks, threads } = promises;
  for (const [key, count] of [...Object.entries({ block, blocks, threads }), ...Object.entries(lengths)]) {
    if (count !== undefined && !(Number.isSafeInteger(count) && count >= 0)) {
      throw wrong(`The size promised for ${key} is ${show(count)}. Use a whole number.`);
    }
  }
  if (block === 0 || (block ?? 0) > LIMITS.blockThreads) {
    throw wrong(`The promised block has ${block} threads. Use 1 to ${LIMITS.blockThreads}.`);
  }
  for (const key of [...Object.keys(lengths), ...whole]) {
    if (!parameters.declared.some((it) => it.array && it.name === key))
      throw wrong(`${key} is not an array of the schema.`);
  }
  return parameters;
}
