// Finds barriers that some threads of a block, or of a launch, might not reach.

import type { Code, Expression, Statement } from '../ir.js';
import { expressionsOf, someExpression, someStatement } from '../walk.js';

export const PER_THREAD: ReadonlySet<string> = new Set(['global', 'local', 'lane', 'warp']);

/**
 * A read of shared or global memory at a uniform subscript counts as uniform, since different values would mean a race.
 */
export function findDivergentBarrier({ arrays, body }: Code, scope: 'block' | 'grid'): Statement | undefined {
  const isBarrier = (it: Statement): boolean =>
    scope === 'grid'
      ? it.kind === 'gridBarrier'
      : it.kind === 'barrier' ||
        (it.kind === 'collective' && it.scope === 'block') ||
        (it.kind === 'tiled' && it.operation !== 'pack' && it.operation !== 'run');
  if (!someStatement(body, isBarrier)) return undefined;

  const variables = new Set<number>();
  const locals = new Set<number>();
  /** Loops that some threads leave early. */
  const loops = new Set<Statement>();
  /** The blocks at whose ends some threads are already waiting. */
  const left = new Set<number>();
  let found: Statement | undefined;

  const varies = (expression: Expression): boolean =>
    someExpression(expression, (part) => {
      if (part.kind === 'geometry') return PER_THREAD.has(part.name) || (scope === 'grid' && part.name === 'block');
      if (part.kind === 'load') {
        const { array } = part.access;
        return locals.has(array) || (scope === 'grid' && arrays[array].space === 'shared');
      }
      return part.kind === 'variable' && variables.has(part.id);
    });

  const visit = (statements: readonly Statement[], inherited: boolean): void => {
    for (const statement of statements) {
      const differs = inherited || left.size > 0 || expressionsOf(statement).some(varies);
      if (differs && isBarrier(statement)) found ??= statement;
      switch (statement.kind) {
        case 'collective':
          if (scope === 'grid' || statement.scope === 'warp' || statement.scan) variables.add(statement.target);
          break;
        case 'assign':
          if (differs) variables.add(statement.target);
          break;
        case 'store':
          if (differs && arrays[statement.access.array].space === 'local') locals.add(statement.access.array);
          break;
        case 'mma':
          locals.add(statement.tile);
          break;
        case 'exit':
          if (differs) left.add(statement.label);
          break;
        case 'if': {
          visit(statement.yes, differs);
          visit(statement.no, differs);
          break;
        }
        case 'loop':
          visit(statement.body, differs || loops.has(statement));
          if (left.size > 0) loops.add(statement);
          break;
        case 'block':
          visit(statement.body, differs);
          left.delete(statement.label);
          break;
        case 'vector':
        case 'tiled':
          visit(statement.body, differs);
          break;
        default:
          if ('target' in statement) variables.add(statement.target);
      }
    }
  };

  const learned = (): number => variables.size + locals.size + loops.size;
  for (let before = -1; before !== learned() && !found; ) {
    before = learned();
    visit(body, false);
  }
  return found;
}
