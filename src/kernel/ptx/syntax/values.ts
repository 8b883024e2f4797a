// PTX's types and literals.

import type { Tokens } from './tokens.js';

export interface Type {
  readonly name: string;
  /** Untyped bits, unsigned, signed, float or predicate. */
  readonly kind: 'b' | 'u' | 's' | 'f' | 'p';
  readonly bits: number;
}

const OTHER_FLOATS = { f16: 16, bf16: 16, f16x2: 32, bf16x2: 32, tf32: 32, f32: 32, f64: 64, e4m3x2: 16, e5m2x2: 16 };

export const TYPES: ReadonlyMap<string, Type> = new Map(
  [
    ...(['b', 'u', 's'] as const).flatMap((kind) => [8, 16, 32, 64].map((bits) => ({ name: kind + bits, kind, bits }))),
    ...Object.entries(OTHER_FLOATS).map(([name, bits]): Type => ({ name, kind: 'f', bits })),
    { name: 'b128', kind: 'b', bits: 128 } as const,
    { name: 'pred', kind: 'p', bits: 1 } as const,
  ].map((type) => [type.name, type]),
);

export const typeNamed = (name: string): Type => TYPES.get(name) as Type;
export const [B16, B32, B64, U32, S32, F32, PRED] = ['b16', 'b32', 'b64', 'u32', 's32', 'f32', 'pred'].map(typeNamed);

export const wordsIn = (bytes: number): number => Math.ceil(bytes / 4);

/** An integer, or the bits of a float of the width that it was written in. */
export interface Literal {
  readonly kind: 'literal';
  readonly value: bigint;
  readonly float?: 32 | 64;
}

const scratch = new DataView(new ArrayBuffer(8));

function bitsOfFloat(value: number, bits: number): bigint {
  if (bits === 64) scratch.setFloat64(0, value);
  else scratch.setFloat32(0, value);
  return bits === 64 ? scratch.getBigUint64(0) : BigInt(scratch.getUint32(0));
}

export function startsLiteral(tokens: Tokens): boolean {
  return /^[-\d]/.test(tokens.next);
}

export function parseLiteral(tokens: Tokens): Literal {
  const negative = tokens.accept('-');
  const hex = /^0(?:[fF]([\da-fA-F]{8})|[dD]([\da-fA-F]{16}))$/.exec(tokens.next);
  if (!hex && !tokens.next.includes('.')) return { kind: 'literal', value: tokens.integer() * (negative ? -1n : 1n) };
  const text = tokens.take();
  const float = hex?.[1] ? 32 : 64;
  const value = hex ? BigInt(`0x${text.slice(2)}`) : bitsOfFloat(Number(text), 64);
  return { kind: 'literal', value: negative ? value ^ (1n << BigInt(float - 1)) : value, float };
}

/** A float that is used as one of the other width is converted. */
export function bitsOf({ value, float }: Literal, type: Type): bigint {
  if (float === undefined || float === type.bits || (type.name !== 'f32' && type.name !== 'f64')) return value;
  if (float === 64) scratch.setBigUint64(0, value);
  else scratch.setUint32(0, Number(value));
  return bitsOfFloat(float === 64 ? scratch.getFloat64(0) : scratch.getFloat32(0), type.bits);
}
