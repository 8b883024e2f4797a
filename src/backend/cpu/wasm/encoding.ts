// WebAssembly's binary format: code as nested bytes, and a module of functions over the device's heap.

import { HEAP_PAGES } from '../heap.js';

/** Bytes, nested so that joining copies nothing. An expression leaves one value on the stack, and a statement none. */
export type Code = readonly (number | Code)[];

export const VALUE_TYPES = { i32: 0x7f, i64: 0x7e, f32: 0x7d, f64: 0x7c, v128: 0x7b } as const;
export type ValueType = keyof typeof VALUE_TYPES;

/** An exported function, which returns nothing. */
export interface Procedure {
  readonly name: string;
  readonly params: readonly ValueType[];
  readonly locals: readonly ValueType[];
  readonly body: Code;
}

export function unsigned(value: number): Code {
  return value < 0x80 ? [value] : [(value & 0x7f) | 0x80, unsigned(value >>> 7)];
}

export function signed(value: number): Code {
  return value >= -0x40 && value < 0x40 ? [value & 0x7f] : [(value & 0x7f) | 0x80, signed(value >> 7)];
}

function flatten(code: Code, into: number[] = []): number[] {
  for (const part of code) {
    if (typeof part === 'number') into.push(part);
    else flatten(part, into);
  }
  return into;
}

const list = (items: Code): Code => [unsigned(items.length), items];
const sized = (code: Code): Code => list(flatten(code));
const text = (value: string): Code => list([...Buffer.from(value)]);

const HEADER = [0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
const SECTIONS = { types: 1, imports: 2, functions: 3, exports: 7, code: 10 } as const;
const [FUNCTION_TYPE, FUNCTION, MEMORY, SHARED_LIMITS, END] = [0x60, 0x00, 0x02, 0x03, 0x0b];

function section(name: keyof typeof SECTIONS, entries: readonly Code[]): Code {
  return [SECTIONS[name], sized(list(entries))];
}

/** The module imports its memory as `device.heap`. */
export function encodeModule(procedures: readonly Procedure[]): Uint8Array {
  const types = procedures.map(({ params }) => [FUNCTION_TYPE, list(params.map((type) => VALUE_TYPES[type])), 0]);
  const heap = [text('device'), text('heap'), MEMORY, SHARED_LIMITS, 0, unsigned(HEAP_PAGES)];
  const functions = procedures.map((_, index) => unsigned(index));
  const exports = procedures.map(({ name }, index) => [text(name), FUNCTION, unsigned(index)]);
  const bodies = procedures.map(({ locals, body }) =>
    sized([list(locals.map((type) => [1, VALUE_TYPES[type]])), body, END]),
  );
  return Uint8Array.from(
    flatten([
      HEADER,
      section('types', types),
      section('imports', [heap]),
      section('functions', functions),
      section('exports', exports),
      section('code', bodies),
    ]),
  );
}
