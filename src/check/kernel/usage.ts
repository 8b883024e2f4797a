// What a kernel's text says about how much the race check must track.

import { memoiseWeakly } from '../../base/containers/memoise.js';
import type { Program } from '../../kernel/ir.js';
import { eachExpression, eachStatement } from '../../kernel/walk.js';

export interface Fences {
  /** It has a fence or a child. */
  readonly usesClocks: boolean;
  /** It or a child has a fence of a block alone. */
  readonly blockFences: boolean;
  /** It may have barriers for part of a warp. */
  readonly laneBarriers?: boolean;
}

export interface Usage extends Fences {
  /** The parameters with an access that is not atomic. */
  readonly plain: ReadonlySet<number>;
}

export const usageOf: (program: Program) => Usage = memoiseWeakly((program) => {
  let usesClocks = false;
  let blockFences = (program.kernels ?? []).some((child) => usageOf(child.program).blockFences);
  const plain = new Set<number>();
  const note = (id: number): void => {
    const array = program.arrays[id];
    if (array.space === 'global') plain.add(array.parameter);
  };
  eachExpression(program.body, (it) => it.kind === 'load' && note(it.access.array));
  eachStatement(program.body, (it) => {
    usesClocks ||= it.kind === 'fence' || it.kind === 'launch';
    blockFences ||= it.kind === 'fence' && it.scope === 'block';
    if (it.kind === 'store') note(it.access.array);
    if ('places' in it) for (const { array } of it.places) note(array);
    if (it.kind === 'launch') for (const arg of it.args) if (typeof arg === 'number') note(arg);
  });
  return { usesClocks, blockFences, plain };
});
