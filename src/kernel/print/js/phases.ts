// Splits a kernel at its barriers and shuffles into phases, each a loop over the threads of a block.

import {
  type ArrayInfo,
  type Collective,
  type Expression,
  isLong,
  PROVED,
  type Program,
  type Statement,
} from '../../ir.js';
import { LIMITS } from '../../limits.js';
import { eachAccess, eachExpression, eachStatement, synchronises } from '../../walk.js';
import type { Layout } from './expressions.js';

/**
 * A thread that exits to a label outside its phase sleeps until the `wake` step for that label. This is the only
 * masking: branches and loops that contain a barrier or a shuffle are rewritten as such exits.
 */
export type Step =
  | { readonly kind: 'phase'; readonly body: Statement[] }
  | { readonly kind: 'wake'; readonly label: number }
  | Collective
  /** These steps only inform the race check, since the phases on either side already run one after the other. */
  | { readonly kind: 'barrier' | 'warpBarrier' }
  | { readonly kind: 'converge'; readonly origin: number }
  /** Lets the other blocks catch up. */
  | { readonly kind: 'yield' }
  /** Repeats while any thread is awake. */
  | { readonly kind: 'repeat'; readonly steps: Step[] };

export function splitIntoPhases(program: Program): { steps: Step[]; layout: Layout } {
  const phases: Statement[][] = [];
  const collected: number[] = [];
  // The front end's labels are positive, and 0 means awake.
  let labels = 0;

  const exitUnless = (test: Expression, label: number): Statement => ({
    kind: 'if',
    test,
    yes: [],
    no: [{ kind: 'exit', label }],
  });
  const open = (steps: Step[]): Statement[] => {
    const body: Statement[] = [];
    phases.push(body);
    steps.push({ kind: 'phase', body });
    return body;
  };
  const split = (body: readonly Statement[], steps: Step[]): Step[] => {
    for (const statement of body) {
      if (!synchronises([statement])) {
        const last = steps.at(-1);
        (last?.kind === 'phase' ? last.body : open(steps)).push(statement);
      } else if (statement.kind === 'tiled') {
        split(statement.body, steps);
      } else if (statement.kind === 'barrier' && statement.internal) {
        open(steps);
      } else if (statement.kind === 'block') {
        split(statement.body, steps).push({ kind: 'wake', label: statement.label });
      } else if (statement.kind === 'loop') {
        const label = --labels;
        steps.push({ kind: 'repeat', steps: split([exitUnless(statement.test, label), ...statement.body], []) });
        steps.push({ kind: 'wake', label });
      } else if (statement.kind === 'if') {
        const [otherwise, end] = [--labels, --labels];
        const skip: Statement[] = statement.no.length > 0 ? [{ kind: 'exit', label: end }] : [];
        split([exitUnless(statement.test, otherwise), ...statement.yes, ...skip], steps).push({
          kind: 'wake',
          label: otherwise,
        });
        if (skip.length > 0) split(statement.no, steps).push({ kind: 'wake', label: end });
      } else if (statement.kind === 'shuffle') {
        steps.push({ kind: 'converge', origin: statement.origin });
        open(steps).push(statement);
      } else if (statement.kind === 'collective') {
        const { scope, origin } = statement;
        steps.push(scope === 'block' ? { kind: 'barrier' } : { kind: 'converge', origin }, statement);
        collected.push(statement.source, statement.target);
      } else if (statement.kind === 'gridBarrier') {
        steps.push({ kind: 'yield' });
        open(steps).push(statement);
      } else if ('tile' in statement) {
        steps.push({ kind: 'converge', origin: statement.places[0].origin }, { kind: 'warpBarrier' });
        open(steps).push(statement);
        steps.push({ kind: 'warpBarrier' });
      } else if (statement.kind === 'warpBarrier') {
        steps.push({ kind: 'converge', origin: statement.origin }, { kind: 'warpBarrier' });
      } else steps.push({ kind: 'barrier' });
    }
    return steps;
  };
  // The race check dates the loads of tiles to before this barrier.
  const steps = split(program.body, program.tiling ? [{ kind: 'barrier' }] : []);
  return { steps, layout: layOut(program, phases, collected) };
}

/**
 * A variable that only one phase uses is also initialised there, so it need not outlive one iteration of that phase's
 * loop.
 */
function layOut(program: Program, phases: readonly Statement[][], collected: readonly number[]): Layout {
  const track = (): { crossing: Set<number>; note(id: number, phase: number): void } => {
    const firstPhase = new Map<number, number>();
    const crossing = new Set<number>();
    const note = (id: number, phase: number): void => {
      if (!firstPhase.has(id)) firstPhase.set(id, phase);
      else if (firstPhase.get(id) !== phase) crossing.add(id);
    };
    return { crossing, note };
  };
  const [variables, arrays] = [track(), track()];
  for (const [phase, body] of phases.entries()) {
    eachExpression(body, (it) => it.kind === 'variable' && variables.note(it.id, phase));
    eachAccess(body, ({ array }) => program.arrays[array].space === 'local' && arrays.note(array, phase));
    eachStatement(body, (it) => {
      if ('target' in it) variables.note(it.target, phase);
      if (it.kind === 'shuffle') variables.crossing.add(it.source);
      if ('tile' in it) arrays.note(it.tile, phase);
      if (it.kind === 'mma' && it.held) for (const { array } of it.places) arrays.crossing.add(array);
      if (it.kind === 'zero') arrays.note(it.array, phase);
    });
  }
  const scattered = scatterable(program, arrays.crossing);
  return { variables: new Set([...variables.crossing, ...collected]), arrays: arrays.crossing, scattered };
}

/** Narrow types are left out, since it is their typed arrays that wrap them. */
function scatterable({ arrays, body }: Program, crossing: ReadonlySet<number>): Set<number> {
  const suits = (array: ArrayInfo): boolean =>
    array.space === 'local' && array.length <= LIMITS.vectorElements && /^[fiu]32$|^f64$/.test(array.dtype);
  const found = new Set(arrays.flatMap((array, id) => (suits(array) && !crossing.has(id) ? id : [])));
  eachAccess(
    body,
    ({ array, index, site }) =>
      (site === PROVED && index.kind === 'constant' && !isLong(index.type)) || found.delete(array),
  );
  eachStatement(body, (it) => 'tile' in it && found.delete(it.tile));
  return found;
}
