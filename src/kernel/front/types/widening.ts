// Moves part of a lowered kernel to a wider type: from a use that needs it, back through every variable that feeds it.

import type { DType } from '../../../base/dtype.js';
import type { ArrayInfo, Expression, Operation, Statement, Type, Variable } from '../../ir.js';
import { mapOperands, type Rewrite, rewriteExpressions } from '../../walk.js';
import { type Flow, type Holder, holderWritten, inputsOf, type Test } from './flow.js';
import { convert } from './types.js';

export interface Draft {
  readonly arrays: ArrayInfo[];
  readonly variables: Variable[];
  readonly body: Statement[];
}

export interface Rules {
  readonly narrow: Type;
  readonly wide: Type;
  /** Whether an operation or a read is widened with what it comes from. Otherwise only its result is converted. */
  readonly passes: Test;
  /** Whether this node itself, whatever its operands, can differ between the two types. */
  readonly loses: Test;
}

/** Gives the new form of an operation that takes wide operands, which it makes with `widen`; or nothing for any other. */
type Use = (operation: Operation, widen: (value: Expression) => Expression) => Expression | undefined;

export class Widening {
  /** Whether a value can differ in the wide type. */
  readonly isLossy: Test;
  readonly #flow: Flow;
  readonly #rules: Rules;
  readonly #wide = new Set<Holder | undefined>();

  constructor(flow: Flow, rules: Rules) {
    this.#flow = flow;
    this.#rules = rules;
    this.isLossy = flow.tracing(rules.loses, rules.passes);
  }

  /** Whether the value passes on what is in a holder that `need` has marked. */
  readsWide(value: Expression): boolean {
    return this.#wide.has(this.#flow.holderRead(value)) && this.#rules.passes(value);
  }

  /** Marks the holders that must be wide for these values to be. */
  need(values: readonly Expression[]): void {
    const pending = [...values];
    for (let value = pending.pop(); value; value = pending.pop()) {
      if (!this.#rules.passes(value)) continue;
      pending.push(...inputsOf(value));
      const holder = this.#flow.holderRead(value);
      if (holder === undefined || this.#wide.has(holder) || !this.isLossy(value)) continue;
      this.#wide.add(holder);
      for (const written of this.#flow.writes.get(holder) ?? []) pending.push(written);
    }
  }

  /** Retypes the marked holders. Other reads of them are narrowed again, unless the owner `takesWide`. */
  apply({ arrays, variables, body }: Draft, use: Use, takesWide: (owner: object) => boolean = () => false): void {
    const { narrow, wide, passes } = this.#rules;
    const operand: Rewrite = (value, owner) => (takesWide(owner) && this.isLossy(value) ? widen : rewrite)(value);
    const wideRead = (value: Expression) =>
      ({ ...mapOperands(value, operand), type: wide, loose: false }) as Expression;
    const rewrite = (value: Expression): Expression => {
      if (value.kind === 'operation') return use(value, widen) ?? mapOperands(value, operand);
      const retyped = value.type === narrow && this.#wide.has(this.#flow.holderRead(value));
      return retyped ? convert(wideRead(value), narrow) : mapOperands(value, operand);
    };
    const widen = (value: Expression): Expression => {
      if (this.readsWide(value)) return wideRead(value);
      if (value.kind !== 'operation' || !passes(value)) return convert(rewrite(value), wide);
      const { operator, operands } = value;
      if (operator === 'cast')
        return operands[0].type === narrow ? widen(operands[0]) : convert(rewrite(operands[0]), wide);
      const widened = operands.map((it) => (it.type === 'bool' ? rewrite(it) : widen(it)));
      return { kind: 'operation', type: wide, operator, operands: widened };
    };

    rewriteExpressions(body, (value, owner) =>
      this.#wide.has(holderWritten(owner as Statement)) ? widen(value) : operand(value, owner),
    );
    for (const holder of this.#wide as Set<Holder>) {
      if (holder >= 0) variables[holder].type = wide;
      else arrays[~holder] = { ...arrays[~holder], dtype: wide as DType };
    }
    for (const [target, source] of this.#flow.sources) variables[target].type = variables[source].type;
  }
}
