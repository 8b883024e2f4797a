// Works out how a kernel uses each of its arguments.

import type { Code, Parameter, Program, Statement } from '../ir.js';
import { eachExpression, eachStatement, exitsFrom } from '../walk.js';

/** The arrays whose element `t.global.x` is stored on every path through `body`. */
function storedByThread(body: readonly Statement[]): Set<number> {
  const stored = new Set<number>();
  for (const statement of body) {
    if (statement.kind === 'store') {
      const { array, index } = statement.access;
      if (index.kind === 'geometry' && index.name === 'global' && index.axis === 0) stored.add(array);
    } else if (statement.kind === 'block') {
      for (const array of storedByThread(statement.body)) stored.add(array);
    } else if (statement.kind === 'if') {
      const otherwise = storedByThread(statement.no);
      for (const array of storedByThread(statement.yes)) if (otherwise.has(array)) stored.add(array);
    }
    if (exitsFrom(statement).size > 0) break;
  }
  return stored;
}

/**
 * The arguments of streamed tiles and words, and those that are the left operand of `mmaTransposed`. They are most likely weights, which are
 * read only once.
 */
export function streamedArrays({ arrays, body }: Code): number[] {
  const found = new Set<number>();
  eachStatement(body, (it) => {
    if (it.kind === 'mma' && it.transposed) found.add(it.places[0].array);
    if (it.kind === 'vector' && it.streamed) found.add(it.array);
    if (it.kind === 'tiled' && it.operation === 'load' && it.streamed) found.add(it.from);
  });
  return [...found].filter((array) => arrays[array].space === 'global');
}

export function inferAccesses(
  { arrays, body }: Code,
  declared: readonly Pick<Parameter, 'name' | 'dtype' | 'array'>[],
  whole: readonly string[],
  children: readonly Program[],
): Parameter[] {
  const [read, written, accumulated] = [new Set<number>(), new Set<number>(), new Set<number>()];
  eachExpression(body, (expression) => expression.kind === 'load' && read.add(expression.access.array));
  eachStatement(body, (statement) => {
    if (statement.kind === 'mma') for (const { array } of statement.places) read.add(array);
    if (statement.kind === 'storeTile') written.add(statement.places[0].array);
    if (statement.kind === 'launch') {
      for (const [at, array] of statement.args.entries()) {
        if (typeof array !== 'number') continue;
        const { reads, writes, accumulates } = children[statement.kernel].params[at];
        if (reads) read.add(array);
        if (writes) written.add(array);
        if (accumulates) accumulated.add(array);
      }
    }
    if (statement.kind !== 'store' && statement.kind !== 'atomic') return;
    const { array } = statement.access;
    const operator = statement.kind === 'atomic' ? statement.operator : statement.accumulates ? 'add' : 'store';
    (operator === 'load' ? read : written).add(array);
    if (operator !== 'load' && operator !== 'store') {
      read.add(array);
      accumulated.add(array);
    }
  });
  const byThread = storedByThread(body);
  return declared.map((parameter, at): Parameter => {
    const id = arrays.findIndex((array) => array.space === 'global' && array.parameter === at);
    const reads = read.has(id);
    return {
      ...parameter,
      reads,
      writes: written.has(id),
      accumulates: accumulated.has(id),
      whole: whole.includes(parameter.name) ? 'always' : byThread.has(id) && !reads ? 'byThread' : 'no',
    };
  });
}
