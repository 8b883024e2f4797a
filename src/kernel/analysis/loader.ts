// Cuts out of a kernel the part that decides which tiles are loaded. On a GPU, extra warps run that part alone, and so
// get ahead of the arithmetic by as many stages as each load has.

import type { Code, Expression, Statement } from '../ir.js';
import type { TileLoad } from '../tiles.js';
import { bodiesOf, eachExpression, exitsFrom, expressionsOf, holdersIn, holdersOf, someExpression } from '../walk.js';
import { PER_THREAD } from './uniformity.js';

export interface Loader {
  /** Copies of the kernel's control flow, around its own loads and the statements that they depend on. */
  readonly body: Statement[];
  /** Why those cannot run ahead, if they cannot. */
  readonly obstacle?: string;
}

const COMPUTES: ReadonlySet<string> = new Set(['assign', 'store', 'zero', 'vector', 'if', 'loop', 'block', 'exit']);

export function isLoad(statement: Statement): statement is TileLoad {
  return statement.kind === 'tiled' && statement.operation === 'load';
}

/** `written` has the arguments that the kernel writes, by their numbers among its arrays. */
export function loaderOf({ arrays, body }: Code, written: ReadonlySet<number> = new Set()): Loader {
  const needed = new Set<number>();
  const kept = new Set<Statement>();
  /** Statements are visited last first. These are the blocks around one, and those of them with something kept after it. */
  const [around, labels] = [[] as number[], new Set<number>()];

  const visit = (statement: Statement): boolean => {
    if (statement.kind === 'if' || statement.kind === 'loop' || statement.kind === 'block') {
      if (statement.kind === 'block') around.push(statement.label);
      // What is kept anywhere in a loop also comes after all of it, in the next turn.
      if (statement.kind === 'loop' && kept.has(statement)) for (const label of around) labels.add(label);
      const holdsKept = bodiesOf(statement).flat().reverse().map(visit).includes(true);
      if (statement.kind === 'block') labels.delete(around.pop() as number);
      if (!holdsKept) return false;
      if (statement.kind !== 'block') for (const holder of holdersIn(statement.test, arrays)) needed.add(holder);
    } else {
      const { reads, writes } = holdersOf(statement, arrays);
      const leaves = [...exitsFrom(statement)].some((label) => labels.has(label));
      if (!isLoad(statement) && !leaves && ![...writes].some((it) => needed.has(it))) return false;
      for (const holder of reads) needed.add(holder);
    }
    kept.add(statement);
    for (const label of around) labels.add(label);
    return true;
  };
  for (let before = -1; before !== kept.size; ) {
    before = kept.size;
    body.toReversed().forEach(visit);
  }

  const cut = (statements: readonly Statement[]): Statement[] =>
    statements
      .filter((it) => kept.has(it))
      .map((it) => {
        if (it.kind === 'if') return { ...it, yes: cut(it.yes), no: cut(it.no) };
        return it.kind === 'loop' || it.kind === 'block' ? { ...it, body: cut(it.body) } : it;
      });

  let obstacle: string | undefined;
  for (const statement of kept) {
    const isOwn = (it: Expression): boolean => it.kind === 'geometry' && PER_THREAD.has(it.name);
    if (!isLoad(statement) && !COMPUTES.has(statement.kind)) obstacle ??= 'a tile, an atomic or another thread';
    if (expressionsOf(statement).some((it) => someExpression(it, isOwn))) obstacle ??= "a thread's place in its block";
    const inspect = (it: Expression): boolean => {
      if (it.kind !== 'load' || it.access.origin === undefined) return false;
      const { array } = it.access;
      if (arrays[array].space === 'shared') obstacle ??= 'shared memory';
      // The race check finds whether the elements of the tile itself were written earlier.
      else if (written.has(array) && !(isLoad(statement) && statement.from === array)) {
        obstacle ??= `${arrays[array].name}, which the kernel writes`;
      }
      return false;
    };
    if (isLoad(statement) || statement.kind === 'vector') eachExpression([statement], inspect);
    else for (const expression of expressionsOf(statement)) someExpression(expression, inspect);
  }
  return { body: cut(body), obstacle };
}
