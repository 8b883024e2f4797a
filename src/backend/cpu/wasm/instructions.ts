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
  load8U: load(0x2d),
  load16U: load(0x2f),
  store: store(0x36),
  store8: store(0x3a),
  store16: store(0x3b),
  /** The first operand if the third is not zero, else the second. */
  select: op(0x1b),
  eq: op(0x46),
  ne: op(0x47),
  ltU: op(0x49),
  add: op(0x6a),
  mul: op(0x6c),
  and: op(0x71),
  shrU: op(0x76),
  gtS: op(0x4a),
  ctz: op(0x68),
  sub: op(0x6b),
  divU: op(0x6e),
  shl: op(0x74),
} as const;

export const v128 = {
  /** The same 32 bits in each quarter. */
  repeat: (word: number): Code => [simd(0x0c), [...new Uint8Array(new Uint32Array(4).fill(word).buffer)]],
  words: (words: readonly number[]): Code => [simd(0x0c), [...new Uint8Array(Uint32Array.from(words).buffer)]],
  load: load(simd(0x00)),
  load8x8S: load(simd(0x01)),
  load16Splat: load(simd(0x08)),
  load16x4U: load(simd(0x04)),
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
  not: op(simd(0x4d)),
  andNot: op(simd(0x4f)),
  xor: op(simd(0x51)),
  anyTrue: op(simd(0x53)),
  /** The first operand's bits where the third has ones, else the second's. */
  bitselect: op(simd(0x52)),
} as const;

export const i16x8 = {
  eq: op(simd(0x2d)),
  narrowU: op(simd(0x86)),
  extendLowU: op(simd(0x89)),
  shl: op(simd(0x8b)),
  shrS: op(simd(0x8c)),
  shrU: op(simd(0x8d)),
  sub: op(simd(0x91)),
  mul: op(simd(0x95)),
} as const;

export const i32x4 = {
  splat: op(simd(0x11)),

  ltU: op(simd(0x3a)),
  shrU: op(simd(0xad)),
  add: op(simd(0xae)),
  maxS: op(simd(0xb8)),
  eq: op(simd(0x37)),
  ne: op(simd(0x38)),
  ltS: op(simd(0x39)),
  leS: op(simd(0x3d)),
  leU: op(simd(0x3e)),
  abs: op(simd(0xa0)),
  neg: op(simd(0xa1)),
  bitmask: op(simd(0xa4)),
  extendLowS: op(simd(0xa7)),
  extendHighS: op(simd(0xa8)),
  extendLowU: op(simd(0xa9)),
  shl: op(simd(0xab)),
  shrS: op(simd(0xac)),
  sub: op(simd(0xb1)),
  mul: op(simd(0xb5)),
  minS: op(simd(0xb6)),
  minU: op(simd(0xb7)),
  maxU: op(simd(0xb9)),
  fromF32S: op(simd(0xf8)),
  fromF32U: op(simd(0xf9)),
  fromF64S: op(simd(0xfc)),
  extract: (vector: Code, lane: number): Code => [vector, simd(0x1b), lane],
  replace: (vector: Code, lane: number, value: Code): Code => [vector, value, simd(0x1c), lane],
} as const;

export const f32x4 = {
  ne: op(simd(0x42)),
  abs: op(simd(0xe0)),
  add: op(simd(0xe4)),
  mul: op(simd(0xe6)),
  eq: op(simd(0x41)),
  lt: op(simd(0x43)),
  le: op(simd(0x45)),
  demote: op(simd(0x5e)),
  ceil: op(simd(0x67)),
  floor: op(simd(0x68)),
  trunc: op(simd(0x69)),
  neg: op(simd(0xe1)),
  sqrt: op(simd(0xe3)),
  sub: op(simd(0xe5)),
  div: op(simd(0xe7)),
  min: op(simd(0xe8)),
  max: op(simd(0xe9)),
  fromI32S: op(simd(0xfa)),
  fromI32U: op(simd(0xfb)),
  /** The second operand if it is less, else the first, NaN or not. */
  pmin: op(simd(0xea)),
  /** The second operand if it is greater, else the first. */
  pmax: op(simd(0xeb)),
  /** Relaxed SIMD, which not every engine has. */
  madd: op(simd(0x105)),
} as const;

export const f64x2 = {
  add: op(simd(0xf0)),
  mul: op(simd(0xf2)),
  promoteLow: op(simd(0x5f)),
  ceil: op(simd(0x74)),
  floor: op(simd(0x75)),
  trunc: op(simd(0x7a)),
  sub: op(simd(0xf1)),
  div: op(simd(0xf3)),
  fromLowI32S: op(simd(0xfe)),
  eq: op(simd(0x47)),
  lt: op(simd(0x49)),
  abs: op(simd(0xec)),
  pmin: op(simd(0xf6)),
  pmax: op(simd(0xf7)),
  madd: op(simd(0x107)),
} as const;

export const i64x2 = { shl: op(simd(0xcb)) } as const;

export const memory = {
  /** Takes the target, the source and the number of bytes. */
  copy: op([0xfc, 0x0a, 0, 0]),
  /** Takes the target, the byte and the number of bytes. */
  fill: op([0xfc, 0x0b, 0]),
} as const;
