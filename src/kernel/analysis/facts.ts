// What is known about a kernel's values at one point in it, with an undo log for going back to an earlier point.

import type { Operator } from '../ir.js';
import type { Interval } from './intervals.js';

/** A value number. Expressions that must be equal share one, so what a guard proves about one holds for the others. */
export interface Value {
  readonly id: number;
  range: Interval;
  /** Values that this one is less than. */
  below: readonly Value[];
  /** A power of two that divides it. Wrapping keeps that true. */
  multiple: number;
  /** Absent for operations on floats, whose comparisons say nothing that is tracked. */
  readonly operator?: Operator;
  readonly operands: readonly Value[];
}

export class Facts {
  readonly #variables: (Value | undefined)[] = [];
  readonly #named = new Map<string, Value>();
  readonly #trail: (() => void)[] = [];
  #count = 0;

  fresh(range: Interval, multiple = 1, operator?: Operator, operands: readonly Value[] = []): Value {
    return { id: this.#count++, range, below: [], multiple, operator, operands };
  }

  /** `range` must hold everywhere, since the value outlives any rewind. */
  named(key: string, range: Interval, operator?: Operator, operands?: readonly Value[]): Value {
    const value = this.#named.get(key) ?? this.fresh(range, 1, operator, operands);
    this.#named.set(key, value);
    return value;
  }

  get(variable: number): Value | undefined {
    return this.#variables[variable];
  }

  set(variable: number, value: Value): void {
    const before = this.#variables[variable];
    this.#trail.push(() => {
      this.#variables[variable] = before;
    });
    this.#variables[variable] = value;
  }

  narrow(value: Value, [least, most]: Interval, multiple = 1, above?: Value): void {
    const { range, below, multiple: known } = value;
    if (least <= range[0] && most >= range[1] && multiple <= known && !above) return;
    this.#trail.push(() => Object.assign(value, { range, below, multiple: known }));
    const step = Math.max(known, multiple);
    value.multiple = step;
    value.range = [
      Math.ceil(Math.max(least, range[0]) / step) * step,
      Math.floor(Math.min(most, range[1]) / step) * step,
    ];
    if (above) value.below = [...below, above];
  }

  mark(): number {
    return this.#trail.length;
  }

  rewind(mark: number): void {
    while (this.#trail.length > mark) this.#trail.pop()?.();
  }

  /** Records what follows from a boolean having the value `truth`. */
  assume({ operator, operands }: Value, truth: boolean): void {
    const [a, b] = operands;
    if (operator === 'not') this.assume(a, !truth);
    else if (operator === (truth ? 'and' : 'or')) for (const operand of operands) this.assume(operand, truth);
    else if (operator === 'lt' || operator === 'le') {
      if (truth) this.order(a, b, operator === 'lt');
      else this.order(b, a, operator === 'le');
    } else if (operator === (truth ? 'eq' : 'ne')) {
      this.order(a, b, false);
      this.order(b, a, false);
    }
  }

  /** Learns that `low` is less than `high`, or if not `strict`, no greater. */
  order(low: Value, high: Value, strict: boolean): void {
    const gap = strict ? 1 : 0;
    this.narrow(low, [-Infinity, high.range[1] - gap], 1, strict ? high : undefined);
    this.narrow(high, [low.range[0] + gap, Infinity]);
    if (!strict || high.operator !== 'min') return;
    for (const operand of high.operands) this.narrow(low, low.range, 1, operand);
  }
}
