// Records the ops that depend on parameters, for a gradient. Tapes are ambient, which is safe as they are synchronous.

import { isFloat } from '../base/dtype.js';
import { unscoped } from '../runtime/array.js';
import type { Gradient, Operand } from './primitive.js';
import type { Tensor } from './tensor.js';

export interface Entry {
  readonly name: string;
  readonly gradient: Gradient;
  /** The tape's own handles, so that the function may free its own. */
  readonly operands: readonly Operand[];
  readonly result: Tensor;
  /** Of the operands and then the result, to catch a write in place. */
  readonly versions: readonly number[];
}

export function tensorsIn({ operands, result }: Pick<Entry, 'operands' | 'result'>): Tensor[] {
  return [...operands, result].filter((operand) => typeof operand === 'object');
}

export class Tape {
  readonly entries: Entry[] = [];
  /** The identities of the tensors that depend on a parameter. */
  readonly tracked = new Set<number>();

  tracks(operand: Operand): operand is Tensor {
    return typeof operand === 'object' && this.tracked.has(operand.identity);
  }
}

/** Outermost first. */
export const tapes: Tape[] = [];

export function recordOp(name: string, gradient: Gradient | undefined, given: readonly Operand[], made: Tensor): void {
  if (gradient === undefined || !isFloat(made.dtype)) return;
  for (const tape of tapes) {
    if (!given.some((operand) => tape.tracks(operand))) continue;
    const operands = unscoped(() => given.map((operand) => (typeof operand === 'object' ? operand.twin() : operand)));
    const result = unscoped(() => made.twin());
    const versions = tensorsIn({ operands, result }).map(({ storage }) => storage.version);
    tape.entries.push({ name, gradient, operands, result, versions });
    tape.tracked.add(made.identity);
  }
}
