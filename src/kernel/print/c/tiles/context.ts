// What the parts of the tile printer share.

import type { Program, Statement } from '../../../ir.js';
import type { CExpressions } from '../expressions.js';
import type { TilePlan } from './plan.js';

export interface TileContext {
  readonly program: Program;
  readonly plan: TilePlan;
  readonly c: CExpressions;
}

export const UNROLL = '#pragma unroll';

export function printed(...lines: string[]): Statement {
  return { kind: 'tiled', operation: 'printed', lines, body: [] };
}

function indented(lines: readonly string[]): string[] {
  return lines.map((line) => `  ${line}`);
}

export function braced(head: string, lines: readonly string[]): string[] {
  return [head ? `${head} {` : '{', ...indented(lines), '}'];
}

/** A loop that is unrolled, so that its counter can subscript registers. */
export function unrolled(counter: string, count: number, lines: readonly string[]): string[] {
  return [UNROLL, ...braced(`for (int ${counter} = 0; ${counter} < ${count}; ${counter}++)`, lines)];
}

export function times<T>(count: number, make: (at: number) => T): T[] {
  return Array.from({ length: count }, (_, at) => make(at));
}

/** The operands `%first` and on of an `asm`, as a vector. */
export function placeholders(first: number, count: number): string {
  return `{${times(count, (at) => `%${first + at}`).join(', ')}}`;
}

/**
 * The subscript of a sum's register `at`, in the order of the tensor cores' instructions, counted from the group of 8
 * columns `group`. A thread has `across` elements in each row, and `band` is the number of the 16 rows.
 */
export function sumAt(across: number, at: number, group = '0'): string {
  return `${2 * across} * band + 2 * (${group}) + ${(at & 2 ? across : 0) + 2 * (at >> 2) + (at & 1)}`;
}

/** The four words of a 16-bit left operand in registers, for the terms from 16 × `step`. */
export function wordsAt(name: string, terms: number): string[] {
  return times(4, (at) => `${name}_words[${terms / 4} * band + 2 * step + ${(at & 1 ? terms / 8 : 0) + (at >> 1)}]`);
}
