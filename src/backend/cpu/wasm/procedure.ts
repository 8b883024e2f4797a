// Builds a WebAssembly function from named parameters, locals and structured statements.

import { type Code, type Procedure, unsigned, type ValueType } from './encoding.js';
import { codeOf, i32, type Operand } from './instructions.js';

/** As code, a local is the expression that reads it. */
export type Local = Code & { readonly index: number };

/** Declares a local, which is zero when the function starts. */
export type Declare = (type: ValueType) => Local;

const [LOOP, IF, ELSE, END, BRANCH, BRANCH_IF] = [0x03, 0x04, 0x05, 0x0b, 0x0c, 0x0d];
const [GET, SET, NO_RESULT] = [0x20, 0x21, 0x40];

/** The parameters are all i32: addresses, steps and counts. */
export function procedure<const Name extends string>(
  name: string,
  params: readonly Name[],
  build: (params: Record<Name, Local>, local: Declare) => Code,
): Procedure {
  const types: ValueType[] = [];
  const local: Declare = (type) => {
    const index = types.push(type) - 1;
    return Object.assign([GET, unsigned(index)], { index });
  };
  const named = Object.fromEntries(params.map((param) => [param, local('i32')])) as Record<Name, Local>;
  const body = build(named, local);
  return { name, params: types.slice(0, params.length), locals: types.slice(params.length), body };
}

export function set(local: Local, value: Operand): Code {
  return [codeOf(value), SET, unsigned(local.index)];
}

export function advance(local: Local, step: Operand): Code {
  return set(local, i32.add(local, step));
}

export function when(condition: Code, body: Code): Code {
  return [condition, IF, NO_RESULT, body, END];
}

export function either(condition: Code, body: Code, otherwise: Code): Code {
  return [condition, IF, NO_RESULT, body, ELSE, otherwise, END];
}

/** `prepare` runs before each test of the condition. */
export function whileLoop(prepare: Code, condition: Code, body: Code): Code {
  return [LOOP, NO_RESULT, prepare, when(condition, [body, BRANCH, 1]), END];
}

/** Runs the body `count` times, which may be none. */
export function repeat(local: Declare, count: Operand, body: Code): Code {
  const left = local('i32');
  return [set(left, count), when(left, [LOOP, NO_RESULT, body, advance(left, -1), left, BRANCH_IF, 0, END])];
}

/** The same, moving an address on by `step` after each turn. It needs no counter, which spares an inner loop a register. */
export function walk(local: Declare, address: Local, step: number, count: Code, body: Code): Code {
  const end = local('i32');
  // The end wraps to zero at the top of the heap, so only equality can be tested.
  const more = i32.ne(address, end);
  return [
    set(end, i32.add(address, i32.mul(count, step))),
    when(more, [LOOP, NO_RESULT, body, advance(address, step), more, BRANCH_IF, 0, END]),
  ];
}

/** Calls `make` for each index. It unrolls loops as the module is generated. */
export function times<T>(count: number, make: (index: number) => T): T[] {
  return Array.from({ length: count }, (_, index) => make(index));
}
