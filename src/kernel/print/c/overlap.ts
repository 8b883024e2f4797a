// Programmatic dependent launch: where a kernel that starts early must wait for the one before it.

import type { Access, Program, Statement } from '../../ir.js';
import { bodiesOf, expressionsOf, someExpression, someStatement } from '../../walk.js';

export const LET_NEXT_START = 'asm volatile("griddepcontrol.launch_dependents;");';
export const WAIT_FOR_LAST = 'asm volatile("griddepcontrol.wait;" ::: "memory");';

/** An `mmaTransposed` of a streamed array does its own wait, after it has started to load that array. */
function waitsInside(statement: Statement, { streamed = [] }: Program): boolean {
  return statement.kind === 'mma' && statement.transposed !== undefined && streamed.includes(statement.places[0].array);
}

/** Whether the statement itself, without those inside it, reaches outside its block. */
export function touchesMemory(statement: Statement, program: Program): boolean {
  const isGlobal = ({ array }: { array: number }): boolean => program.arrays[array].space === 'global';
  if (['print', 'launch', 'gridBarrier', 'clock'].includes(statement.kind)) return true;
  if ('access' in statement && isGlobal(statement.access)) return true;
  const isUnsettled = (access: Access): boolean => isGlobal(access) && !program.streamed?.includes(access.array);
  if ('places' in statement && !waitsInside(statement, program) && statement.places.some(isGlobal)) return true;
  return expressionsOf(statement).some((it) =>
    someExpression(it, (part) => part.kind === 'load' && isUnsettled(part.access)),
  );
}

export function mustWaitBefore(statement: Statement, program: Program): boolean {
  // A branch that streams words waits after it has started to load them. A loop would wait in every turn.
  const loadsFirst = (it: Statement): boolean =>
    waitsInside(it, program) || (statement.kind !== 'loop' && it.kind === 'vector' && it.streamed === true);
  const later = bodiesOf(statement).some((body) => someStatement(body, loadsFirst));
  return later ? touchesMemory(statement, program) : someStatement([statement], (it) => touchesMemory(it, program));
}
