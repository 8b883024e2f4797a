// Proves subscripts in range and arithmetic free of overflow, in one pass for each width of index.

import {
  type Access,
  type Code,
  type Expression,
  isDynamic,
  isReal,
  type Loop,
  type Operation,
  PROVED,
  type Promises,
  type Statement,
  type Vector,
} from '../ir.js';
import type { Box } from '../tiles.js';
import { assignments, expressionsOf, someExpression } from '../walk.js';
import { Facts, type Value } from './facts.js';
import { fits, geometryRange, hull, type Interval, largestSize, rangeOf, resultRange, UNKNOWN } from './intervals.js';

/** No vector access needs more alignment than this many elements. */
const LARGEST_MULTIPLE = 16;
const DIVISIONS: ReadonlySet<string> = new Set(['quot', 'floorDiv', 'ceilDiv', 'rem']);

/** An IR node can be visited more than once, and a fact about it is proved only if it held at every visit. */
interface Findings {
  readonly inRange: Map<Access, boolean>;
  readonly plain: Map<Operation, boolean>;
  readonly multiples: Map<Vector | Box, number>;
  readonly turns: Map<Loop, number>;
}

export function proveRanges(code: Code, promises: Promises): void {
  const findings: Findings = { inRange: new Map(), plain: new Map(), multiples: new Map(), turns: new Map() };
  const { block = 1, blocks = 1, threads = block * blocks, lengths = {} } = promises;
  const alwaysWide = Math.max(threads, ...Object.values(lengths)) > largestSize(false);
  for (const wide of alwaysWide ? [true] : [false, true]) new Prover(code, promises, wide, findings).run(code.body);
  for (const [access, proved] of findings.inRange) if (proved) access.site = PROVED;
  for (const [operation, proved] of findings.plain) if (proved) operation.plain = true;
  for (const [vector, multiple] of findings.multiples) vector.multiple = multiple;
  for (const [loop, turns] of findings.turns) if (Number.isFinite(turns)) loop.turns = turns;
}

function leaves(body: readonly Statement[]): boolean {
  return body.at(-1)?.kind === 'exit';
}

function multipleOf(operator: string, [a, b]: readonly Value[]): number {
  if (operator === 'mul') return Math.min(LARGEST_MULTIPLE, a.multiple * b.multiple);
  if (operator === 'shl' && b.range[0] >= 0 && b.range[1] < 32) {
    return Math.min(LARGEST_MULTIPLE, a.multiple * 2 ** b.range[0]);
  }
  if (operator === 'bitAnd') return Math.max(a.multiple, b.multiple);
  return ['add', 'sub', 'rem', 'min', 'max'].includes(operator) ? Math.min(a.multiple, b.multiple) : 1;
}

class Prover {
  readonly #facts = new Facts();
  readonly #code: Code;
  readonly #promises: Promises;
  readonly #wide: boolean;
  readonly #findings: Findings;

  constructor(code: Code, promises: Promises, wide: boolean, findings: Findings) {
    this.#code = code;
    this.#promises = promises;
    this.#wide = wide;
    this.#findings = findings;
  }

  run(body: readonly Statement[]): void {
    const facts = this.#facts;
    for (const statement of body) {
      switch (statement.kind) {
        case 'assign':
          facts.set(statement.target, this.#evaluate(statement.value));
          break;
        case 'store':
          this.#check(statement.access);
          this.#evaluate(statement.value);
          break;
        case 'atomic':
          this.#check(statement.access);
          this.#forget([statement.target]);
          break;
        case 'vector':
          this.#noteMultiple(statement, statement.index);
          this.run(statement.body);
          break;
        case 'tiled':
          if ('box' in statement && statement.box)
            this.#noteMultiple(statement.box, statement.box.at.at(-1) as Expression);
          this.run(statement.body);
          break;
        case 'if':
          this.#branch(statement);
          break;
        case 'loop':
          this.#loop(statement);
          break;
        case 'block': {
          const mark = facts.mark();
          this.run(statement.body);
          facts.rewind(mark);
          this.#forget(assignments(statement.body).keys());
          break;
        }
        default:
          for (const expression of expressionsOf(statement)) this.#evaluate(expression);
          if ('target' in statement) this.#forget([statement.target]);
      }
    }
  }

  #noteMultiple(access: Vector | Box, index: Expression): void {
    const { multiples } = this.#findings;
    multiples.set(access, Math.min(this.#evaluate(index).multiple, multiples.get(access) ?? Infinity));
  }

  #forget(variables: Iterable<number>): void {
    for (const id of variables)
      this.#facts.set(id, this.#facts.fresh(rangeOf(this.#code.variables[id].type, this.#wide)));
  }

  #branch({ test, yes, no }: Statement & { kind: 'if' }): void {
    const facts = this.#facts;
    const condition = this.#evaluate(test);
    const mark = facts.mark();
    const follow = (body: readonly Statement[]): void => {
      facts.assume(condition, body === yes);
      this.run(body);
    };
    if (leaves(yes) || leaves(no)) {
      const [gone, staying] = leaves(yes) ? [yes, no] : [no, yes];
      follow(gone);
      facts.rewind(mark);
      follow(staying);
      return;
    }
    const changed = [...assignments([...yes, ...no]).keys()];
    const [first, second] = [yes, no].map((body) => {
      follow(body);
      const ranges = changed.map((id) => facts.get(id)?.range ?? rangeOf(this.#code.variables[id].type, this.#wide));
      facts.rewind(mark);
      return ranges;
    });
    for (const [at, id] of changed.entries()) facts.set(id, facts.fresh(hull(first[at], second[at])));
  }

  #loop(loop: Loop): void {
    const facts = this.#facts;
    const assigned = assignments(loop.body);
    const changes = (it: Expression): boolean => it.kind === 'load' || (it.kind === 'variable' && assigned.has(it.id));
    const counters = loop.body.flatMap((it) => {
      if (it.kind !== 'assign' || assigned.get(it.target) !== 1 || it.value.kind !== 'operation') return [];
      const [self, step, extra] = it.value.operands;
      const start = facts.get(it.target);
      if (!start || self.kind !== 'variable' || self.id !== it.target || isReal(self.type)) return [];
      if (!step || extra || someExpression(step, changes)) return [];
      return [{ id: it.target, update: it.value, start: { ...start }, step: { ...this.#evaluate(step) } }];
    });
    this.#forget(assigned.keys());
    const mark = facts.mark();
    facts.assume(this.#evaluate(loop.test), true);

    // By induction, a counter that moves in one direction, and cannot wrap while the test holds, stays on that side of
    // its start.
    let turns = Infinity;
    for (const { id, update, start, step } of counters) {
      const { operator, type } = update;
      const counter = facts.get(id) as Value;
      const [least, most] = rangeOf(type, this.#wide);
      const next = resultRange(operator, counter.range, step.range);
      const forward = step.range[0] >= 0;
      if (operator === 'add' || operator === 'sub') {
        facts.narrow(counter, UNKNOWN, Math.min(start.multiple, step.multiple));
        const rises = operator === 'add' && forward && fits([0, next[1]], [least, most]);
        const falls = operator === 'sub' && forward && fits([next[0], 0], [least, most]);
        if (!rises && !falls) continue;
        facts.narrow(counter, rises ? [start.range[0], Infinity] : [-Infinity, start.range[1]]);
        const span = counter.range[1] - counter.range[0];
        if (step.range[0] > 0) turns = Math.min(turns, Math.max(0, Math.floor(span / step.range[0]) + 1));
      } else if (start.range[0] >= 0 && forward) {
        if (['shr', 'quot', 'floorDiv'].includes(operator)) facts.narrow(counter, [0, start.range[1]]);
        const scaled = resultRange(operator, [0, counter.range[1]], step.range);
        if ((operator === 'mul' || operator === 'shl') && fits(scaled, [least, most]))
          facts.narrow(counter, [0, Infinity]);
      }
    }
    this.#findings.turns.set(loop, Math.max(turns, this.#findings.turns.get(loop) ?? 0));
    this.run(loop.body);
    facts.rewind(mark);
  }

  #length(array: number): Value {
    const info = this.#code.arrays[array];
    if (isDynamic(info)) return this.#facts.named(`length ${array}`, [0, largestSize(false)]);
    if (info.space !== 'global') return this.#constant(info.length);
    const { lengths = {} } = this.#promises;
    const least = Object.hasOwn(lengths, info.name) ? lengths[info.name] : 0;
    return this.#facts.named(`length ${array}`, [least, largestSize(this.#wide)]);
  }

  #constant(number: number): Value {
    const value = this.#facts.named(`${number}`, [number, number]);
    value.multiple = LARGEST_MULTIPLE;
    while (number % value.multiple !== 0) value.multiple /= 2;
    return value;
  }

  #check(access: Access): void {
    const { range, below } = this.#evaluate(access.index);
    const length = this.#length(access.array);
    const proved = range[0] >= 0 && (range[1] < length.range[0] || below.includes(length));
    this.#findings.inRange.set(access, proved && this.#findings.inRange.get(access) !== false);
  }

  #evaluate(expression: Expression): Value {
    const facts = this.#facts;
    const full = rangeOf(expression.type, this.#wide);
    switch (expression.kind) {
      case 'constant': {
        const number = Number(expression.value);
        return !isReal(expression.type) && Number.isSafeInteger(number) ? this.#constant(number) : facts.fresh(full);
      }
      case 'variable':
        return facts.get(expression.id) ?? facts.fresh(full);
      case 'parameter':
        return facts.named(`parameter ${expression.id}`, full);
      case 'geometry': {
        const { name, axis } = expression;
        return facts.named(`${name} ${axis}`, geometryRange(name, axis, this.#promises, this.#wide));
      }
      case 'length':
        return this.#length(expression.array);
      case 'load':
        this.#check(expression.access);
        return facts.fresh(rangeOf(this.#code.arrays[expression.access.array].dtype, this.#wide));
      case 'narrow':
        this.#evaluate(expression.operand);
        return facts.fresh(rangeOf(expression.dtype, this.#wide));
      case 'operation':
        return this.#operation(expression, full);
    }
  }

  /** Evaluates an operand that runs only when `condition` is `truth`. */
  #given(condition: Value, truth: boolean, operand: Expression): [Value, Interval] {
    const mark = this.#facts.mark();
    this.#facts.assume(condition, truth);
    const value = this.#evaluate(operand);
    const { range } = value;
    this.#facts.rewind(mark);
    return [value, range];
  }

  #operation(operation: Operation, full: Interval): Value {
    const facts = this.#facts;
    const { operator, type, operands } = operation;
    const a = this.#evaluate(operands[0]);
    if (operator === 'select') {
      const [[, yes], [, no]] = [this.#given(a, true, operands[1]), this.#given(a, false, operands[2])];
      return facts.fresh(hull(yes, no));
    }
    if (operator === 'and' || operator === 'or') {
      return facts.fresh(full, 1, operator, [a, this.#given(a, operator === 'and', operands[1])[0]]);
    }
    const values = [a, ...operands.slice(1).map((operand) => this.#evaluate(operand))];
    if (isReal(type) || isReal(operands[0].type)) return facts.fresh(full);
    if (type === 'bool') return facts.fresh(full, 1, operator, values);
    const widens = this.#wide && type === 'i64' && operands[0].type === 'index';
    if (operator === 'cast' && (widens || fits(a.range, full))) return a;

    const b: Value | undefined = values[1];
    const range = resultRange(operator, a.range, b?.range);
    const exact = fits(range, full);
    const divides = DIVISIONS.has(operator) && a.range[0] >= 0 && b.range[0] > 0;
    const plain = DIVISIONS.has(operator) ? divides : exact;
    this.#findings.plain.set(operation, plain && this.#findings.plain.get(operation) !== false);
    const value = facts.named(`${operator} ${type} ${a.id} ${b?.id}`, full, operator, values);
    facts.narrow(value, exact ? range : full, multipleOf(operator, values));
    if (divides && operator === 'rem') facts.order(value, b, true);
    return value;
  }
}
