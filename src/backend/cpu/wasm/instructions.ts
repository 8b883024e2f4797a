// WebAssembly's instructions, as functions from the code of their operands to code.

import { type Code, signed, unsigned } from './encoding.js';

/** A number stands for an i32 constant. */
export type Operand = Code | number;

export function codeOf(operand: Operand): Code {
  return typeof operand === 'number' ? [0x41, signed(operand | 0)] : operand;
}

const simd = (opcode: number): Code => [0xfd, unsigned(opcode)];

function op(opcode: number | Code): (...operands: Operand[]) => Code {
  return (...operands) => [operands.map(codeOf), opcode];
}

/** Alignment is only a hint, so none is claimed. An offset is in bytes, and never negative. */
const place = (offset: number): Code => [0, unsigned(offset)];

function load(opcode: number | Code): (address: Operand, offset?: number) => Code {
  return (address, offset = 0) => [codeOf(address), opcode, place(offset)];
}

function store(opcode: number | Code, ...lane: number[]): (address: Operand, value: Code, offset?: number) => Code {
  return (address, value, offset = 0) => [codeOf(address), value, opcode, place(offset), lane];
}

/** Picks lanes, each `16 / lanes.length` bytes wide, from the two vectors laid end to end. */
function shuffle(a: Code, b: Code, lanes: readonly number[]): Code {
  const width = 16 / lanes.length;
  return [a, b, simd(0x0d), lanes.map((lane) => Array.from({ length: width }, (_, byte) => lane * width + byte))];
}

export const i32 = {
  load: load(0x28),
  load16U: load(0x2f),
  store: store(0x36),
  eq: op(0x46),
  ne: op(0x47),
  ltU: op(0x49),
  add: op(0x6a),
  mul: op(0x6c),
  and: op(0x71),
  shrU: op(0x76),
} as const;

export const v128 = {
  /** The same 32 bits in each quarter. */
  repeat: (word: number): Code => [simd(0x0c), [...new Uint8Array(new Uint32Array(4).fill(word).buffer)]],
  load: load(simd(0x00)),
  load32Splat: load(simd(0x09)),
  load64Splat: load(simd(0x0a)),
  load32Zero: load(simd(0x5c)),
  load64Zero: load(simd(0x5d)),
  store: store(simd(0x0b)),
  /** These three store the first lane. */
  store16: store(simd(0x59), 0),
  store32: store(simd(0x5a), 0),
  store64: store(simd(0x5b), 0),
  shuffle,
  and: op(simd(0x4e)),
  or: op(simd(0x50)),
  /** The first operand's bits where the third has ones, else the second's. */
  bitselect: op(simd(0x52)),
} as const;

export const i16x8 = {
  eq: op(simd(0x2d)),
  narrowU: op(simd(0x86)),
  shl: op(simd(0x8b)),
  shrS: op(simd(0x8c)),
} as const;

export const i32x4 = {
  splat: op(simd(0x11)),
  replaceFirst: op([simd(0x1c), 0]),
  ltU: op(simd(0x3a)),
  shrU: op(simd(0xad)),
  add: op(simd(0xae)),
  maxS: op(simd(0xb8)),
} as const;

export const f32x4 = {
  ne: op(simd(0x42)),
  abs: op(simd(0xe0)),
  add: op(simd(0xe4)),
  mul: op(simd(0xe6)),
  /** Relaxed SIMD, which not every engine has. */
  madd: op(simd(0x105)),
} as const;

export const f64x2 = {
  add: op(simd(0xf0)),
  mul: op(simd(0xf2)),
  madd: op(simd(0x107)),
} as const;
