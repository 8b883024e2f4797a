// Works out which of a kernel's variables need their idle lanes kept, and which are the same in every lane.

import { getOrInsert } from '../../../base/containers/memoise.js';
import { PER_THREAD } from '../../../kernel/analysis/uniformity.js';
import type { Expression, Statement } from '../../../kernel/ir.js';
import { bodiesOf, someExpression } from '../../../kernel/walk.js';

export class Variables {
  readonly #assignments = new Map<number, { readonly value: Expression; readonly branch: readonly Statement[] }[]>();
  readonly #varying = new Set<number>();

  constructor(body: readonly Statement[]) {
    this.#collect(body, body);
    for (let known = -1; known < this.#varying.size; ) {
      known = this.#varying.size;
      for (const [id, all] of this.#assignments) {
        if (this.isMasked(id) || all.some(({ value }) => !this.isUniform(value))) this.#varying.add(id);
      }
    }
  }

  isConstant(id: number): boolean {
    return this.#assignments.get(id)?.length === 1;
  }

  /** It is assigned in different branches, so a lane that is idle in one may hold a value from another. */
  isMasked(id: number): boolean {
    const all = this.#assignments.get(id) ?? [];
    return all.some(({ branch }) => branch !== all[0].branch);
  }

  /** In all four lanes, idle or not. */
  isUniform(expression: Expression): boolean {
    return !someExpression(
      expression,
      (part) =>
        part.kind === 'load' ||
        (part.kind === 'variable' && this.#varying.has(part.id)) ||
        (part.kind === 'geometry' && PER_THREAD.has(part.name)),
    );
  }

  #collect(body: readonly Statement[], branch: readonly Statement[]): void {
    for (const statement of body) {
      if (statement.kind === 'assign')
        getOrInsert(this.#assignments, statement.target, () => []).push({ value: statement.value, branch });
      for (const inner of bodiesOf(statement)) this.#collect(inner, statement.kind === 'if' ? inner : branch);
    }
  }
}
