// Follows values back through the variables and local arrays that hold them, whatever the order of the statements.

import type { Expression, Statement } from '../../ir.js';
import { eachStatement } from '../../walk.js';
import type { Noted } from './notes.js';

/** A variable or a local array, as the variable's number or the bitwise complement of the array's. */
export type Holder = number;

export type Test = (value: Noted) => boolean;

export function holderWritten(statement: Statement): Holder | undefined {
  if (statement.kind === 'assign') return statement.target;
  return statement.kind === 'store' ? ~statement.access.array : undefined;
}

/** The operands that become the result. A conditional's test does not. */
export function inputsOf(value: Expression): readonly Expression[] {
  if (value.kind !== 'operation') return [];
  return value.operator === 'select' ? value.operands.slice(1) : value.operands;
}

export class Flow {
  /** What is put in each holder that is followed. */
  readonly writes = new Map<Holder, Expression[]>();
  /** The result of a shuffle or a reduction has its source's type, so the two count as one holder. */
  readonly sources = new Map<Holder, Holder>();

  constructor(body: readonly Statement[], follows: (holder: Holder) => boolean) {
    eachStatement(body, (statement) => {
      if ('source' in statement) this.sources.set(statement.target, statement.source);
      const holder = holderWritten(statement);
      if (holder === undefined || !('value' in statement) || !follows(holder)) return;
      if (!this.writes.has(holder)) this.writes.set(holder, []);
      this.writes.get(holder)?.push(statement.value);
    });
  }

  /** The holder that the value reads, if that is followed. */
  holderRead(value: Expression): Holder | undefined {
    if (value.kind !== 'variable' && value.kind !== 'load') return undefined;
    const holder = value.kind === 'load' ? ~value.access.array : (this.sources.get(value.id) ?? value.id);
    return this.writes.has(holder) ? holder : undefined;
  }

  /**
   * Makes a test of whether a value can come from a node for which `starts` holds, through holders and through
   * operations for which `passes` holds.
   */
  tracing(starts: Test, passes: Test): Test {
    const reached = new Set<Holder | undefined>();
    const comes = (value: Noted): boolean =>
      starts(value) || (passes(value) && (reached.has(this.holderRead(value)) || inputsOf(value).some(comes)));
    for (let before = -1; before < reached.size; ) {
      before = reached.size;
      for (const [holder, values] of this.writes) if (!reached.has(holder) && values.some(comes)) reached.add(holder);
    }
    return comes;
  }
}
