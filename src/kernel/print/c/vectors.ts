// The C for t.load and t.store: wide accesses, with neighbouring loads gathered under one test.

import { DTYPES, isNarrowFloat } from '../../../base/dtype.js';
import type { Variant } from '../../abi.js';
import { type Operation, PROVED, type Program, type Statement, type Vector } from '../../ir.js';
import { eachAccess, eachExpression, expressionsOf, someExpression } from '../../walk.js';
import { type CExpressions, decode, encode } from './expressions.js';

const WORDS: Readonly<Record<number, string>> = { 2: 'unsigned short', 4: 'unsigned', 8: 'uint2', 16: 'uint4' };
const LONGEST_RUN = 16;

export interface PrintedVector {
  /** What must hold for the wide form. */
  readonly tests: readonly string[];
  readonly first: readonly string[];
  readonly second: readonly string[];
  /**
   * If set, the load's wide and narrow forms rejoin before `second`. `declaration` comes first, and `repack` ends the
   * narrow form.
   */
  readonly joined?: { readonly declaration: string; readonly repack: readonly string[] };
}

/** The access uses the widest word that evenly divides the vector's bytes. */
function measure(
  { array, body, paired }: Vector,
  { arrays }: Program,
): { count: number; bytes: number; wordBytes: number } {
  const count = body.length * (paired ? 2 : 1);
  const { bytes } = DTYPES[arrays[array].dtype];
  return { count, bytes, wordBytes: Math.min(16, (count & -count) * bytes) };
}

export function isWide(vector: Vector, program: Program): boolean {
  const { bytes, wordBytes } = measure(vector, program);
  return (vector.to ? wordBytes === 16 : wordBytes > bytes) && program.arrays[vector.array].space !== 'local';
}

/**
 * The run of wide loads from `start` on, with the arithmetic between them, that can all be issued first. A load under
 * its own test is also unpacked there, so the next load would not start until it had arrived.
 */
export function loadRun(body: readonly Statement[], start: number, program: Program): Statement[] {
  const used = new Set<number>();
  let end = start;
  for (let at = start, loads = 0; at < body.length && loads < LONGEST_RUN; at++) {
    const it = body[at];
    if (it.kind === 'vector' && it.direction !== 'store' && isWide(it, program)) {
      if (expressionsOf(it).some((index) => someExpression(index, ({ kind }) => kind === 'load'))) break;
      eachExpression([it], (part) => part.kind === 'variable' && used.add(part.id));
      end = at + 1;
      loads++;
    } else if (loads === 0 || it.kind !== 'assign' || used.has(it.target)) break;
    else if (someExpression(it.value, ({ kind }) => kind === 'load')) break;
  }
  return body.slice(start, end);
}

export function printVector(
  vector: Vector,
  pack: string,
  program: Program,
  { aligned }: Variant,
  c: CExpressions,
): PrintedVector {
  const { dtype, space } = program.arrays[vector.array];
  const { count, bytes, wordBytes } = measure(vector, program);
  const [array, index, length] = [c.array(vector.array), c.print(vector.index), c.length(vector.array)];
  const tests: string[] = [];
  let proved = true;
  eachAccess(vector.body, (access) => {
    proved &&= access.site === PROVED;
  });
  if (!proved) tests.push(`fr_inside(${index}, ${length})`, `${length} - ${index} >= ${count}`);
  if (space === 'global' && !aligned) {
    tests.push(`(unsigned long long)(${array} + ${index}) % ${wordBytes} == 0`);
  } else if (vector.multiple * bytes < wordBytes) {
    tests.push(`(${index} & ${wordBytes / bytes - 1}) == 0`);
  }

  const word = WORDS[wordBytes];
  const each = (times: number, print: (at: number) => string): string[] =>
    Array.from({ length: times }, (_, at) => print(at));
  const words = (count * bytes) / wordBytes;
  const local = c.array(vector.local);
  if (vector.to) {
    const [to, room] = [c.print(vector.to), c.length(vector.local)];
    tests.push(`fr_inside(${to}, ${room})`, `${room} - ${to} >= ${count}`, `(${to} & ${16 / bytes - 1}) == 0`);
    const start = (at: number): string =>
      `fr_start_copy(${local} + ${to} + ${(16 * at) / bytes}, ${array} + ${index} + ${(16 * at) / bytes});`;
    return { tests, first: each(words, start), second: [] };
  }
  const declaration = `union { ${word} words[${words}]; ${DTYPES[dtype].c} items[${count}]; } ${pack};`;
  if (vector.direction === 'store') {
    return {
      tests,
      first: [declaration, ...each(count, (at) => `${pack}.items[${at}] = ${encode(dtype, `${local}[${at}]`)};`)],
      second: each(words, (at) => `((${word}*)(${array} + ${index}))[${at}] = ${pack}.words[${at}];`),
    };
  }
  if (vector.paired || vector.streamed) {
    const isSum = vector.index.kind === 'operation' && vector.index.operator === 'add' && proved;
    const terms = isSum ? (vector.index as Operation).operands.map((term) => c.print(term)) : [index];
    const address = (at: number): string => `(const ${word}*)(${[array, ...terms].join(' + ')}) + ${at}`;
    const once = vector.streamed && wordBytes === 16;
    return {
      tests,
      first: [
        `union { ${word} words[${words}]; unsigned items[${vector.body.length}]; } ${pack};`,
        ...each(words, (at) => `${pack}.words[${at}] = ${once ? 'fr_load_once' : '*'}(${address(at)});`),
      ],
      second: each(vector.body.length, (at) => `${local}[${at}] = ${pack}.items[${at}];`),
    };
  }
  const stored = program.arrays[vector.local].dtype;
  const loads = each(words, (at) => `${pack}.words[${at}] = ((const ${word}*)(${array} + ${index}))[${at}];`);
  if (isNarrowFloat(dtype) && bytes === 2 && stored === 'f32') {
    // 16-bit values that stay packed in pairs until they are used take half the registers, and nothing waits for them
    // at the end of the test.
    const half = (at: number): string => `(unsigned short)(${pack}.pairs[${at >> 1}] >> ${16 * (at & 1)})`;
    const pair = (at: number): string =>
      `${encode(dtype, `${local}[${2 * at}]`)} | (unsigned)${encode(dtype, `${local}[${2 * at + 1}]`)} << 16`;
    return {
      tests,
      first: loads,
      second: each(count, (at) => `${local}[${at}] = ${decode(dtype, half(at))};`),
      joined: {
        declaration: `union { ${word} words[${words}]; unsigned pairs[${count / 2}]; } ${pack};`,
        repack: each(count / 2, (at) => `${pack}.pairs[${at}] = ${pair(at)};`),
      },
    };
  }
  return {
    tests,
    first: [declaration, ...loads],
    second: each(count, (at) => `${local}[${at}] = ${encode(stored, decode(dtype, `${pack}.items[${at}]`))};`),
  };
}
