// The state of one pass over a kernel: what names mean, and the statements made so far.

import type { AnyNode, Node } from 'acorn';
import type { ArrayInfo, Expression, Operation, Print, Program, Statement, Type, Variable } from '../ir.js';
import { LIMITS } from '../limits.js';
import { someExpression } from '../walk.js';
import type { Declaration, Scopes } from './source/scopes.js';
import { type Place, Refusal, refuse, type Source, TOO_DEEP } from './source/source.js';
import { TileDraft } from './tiles/draft.js';
import type { Holder } from './types/flow.js';
import { alike, isLoose, noted } from './types/notes.js';
import type { Inferred, Slot, Slots } from './types/slots.js';
import { among, convert, hazardsAmong, literal, passesOn, quotientOf } from './types/types.js';
import type { Column } from './values/columns.js';

export interface Routine {
  readonly source: Source;
  readonly scopes: Scopes;
}

export interface BuiltinCall {
  readonly builder: Builder;
  readonly node: Node;
  readonly place: Place;
  readonly args: readonly Meaning[];
  scalar(at: number): Expression;
}

export interface Builtin {
  readonly kind: 'builtin';
  readonly least: number;
  readonly most: number;
  /** Lowers each of its arguments, in place of the usual rules. */
  readonly lowerArgument?: (builder: Builder, node: AnyNode) => Meaning;
  /** For a method, the value that it belongs to. */
  readonly self?: Meaning;
  lower(call: BuiltinCall): Meaning;
}

export interface Helper {
  readonly kind: 'helper';
  /** Lowers the helper's body in place of this call. */
  inline(builder: Builder, call: Node, args: readonly Meaning[], wantsResult: boolean): Meaning;
}

export interface Namespace {
  readonly kind: 'namespace';
  readonly name: string;
  readonly members: ReadonlyMap<string, Meaning>;
}

/** An object, a list that is not a vector, or a random generator. values/structs.ts says how its fields are kept. */
export interface Struct {
  readonly kind: 'struct';
  readonly form: 'object' | 'list' | 'generator';
  readonly fields: Map<string, Meaning | Cell>;
  /** Where the types of its fields are inferred. */
  readonly inferred: Inferred;
  readonly key: object;
  /** It is an argument, so its fields cannot be assigned. */
  readonly frozen?: boolean;
}

/** A list or an object in a constant: the one at position `at` of its column. `place` has the subscript that chose it. */
export interface Table {
  readonly kind: 'table';
  readonly column: Column;
  readonly at: Expression;
  readonly place?: Place;
}

/** What a piece of source text denotes at compile time. Only an `Expression` exists at run time. */
export type Meaning =
  | Expression
  | Builtin
  | Namespace
  | Struct
  | Table
  | { readonly kind: 'array'; readonly id: number }
  /** `id` is the target of the call that made it. */
  | { readonly kind: 'view'; readonly id: number; readonly array: number; readonly rank: number }
  | { readonly kind: 'kernel'; readonly program: Program }
  | { readonly kind: 'string'; readonly value: string }
  | Helper
  | { readonly kind: 'nothing' };

export const NOTHING: Meaning = { kind: 'nothing' };

export function builtin(count: number, lower: Builtin['lower'], most = count): Builtin {
  return { kind: 'builtin', least: count, most, lower };
}

/** A call of a builtin that the compiler itself makes. */
export function callOf(builder: Builder, node: Node, args: readonly Meaning[]): BuiltinCall {
  return { builder, node, place: builder.place(node), args, scalar: (at) => asScalar(args[at]) };
}

export function isScalar(meaning: Meaning): meaning is Expression {
  return 'type' in meaning;
}

export function describe(meaning: Meaning): string {
  if (isScalar(meaning)) return `a value of type ${meaning.type}`;
  if (meaning.kind === 'namespace') return meaning.name;
  if (meaning.kind === 'struct')
    return { object: 'an object', list: 'a list', generator: 'a random generator' }[meaning.form];
  if (meaning.kind === 'table') return `the constant ${meaning.column.name}`;
  const names = {
    array: 'an array',
    view: 'a view',
    kernel: 'a kernel',
    string: 'a string',
    helper: 'a function',
    builtin: 'a function',
  };
  return meaning.kind === 'nothing' ? 'undefined' : names[meaning.kind];
}

export function asScalar(meaning: Meaning): Expression {
  if (isScalar(meaning)) return meaning;
  const hint =
    meaning.kind === 'array'
      ? ' Take an element, as in x[i]. For a vector of booleans, use t.all, t.any or t.select.'
      : '';
  return refuse(`Expected a number or a boolean, but this is ${describe(meaning)}.${hint}`);
}

/** A variable that is assigned more than once. */
export interface Cell {
  readonly kind: 'cell';
  readonly id: number;
  readonly slot: Slot;
}

/** An array whose element type is inferred. */
export interface Literal {
  readonly slot: Slot;
  readonly values: readonly Expression[];
  /** Where its elements came from: `[a, b]`, another vector, or arithmetic on vectors. */
  readonly origin: 'written' | 'copied' | 'computed';
}

export interface Label {
  readonly id: number;
  used: boolean;
}

export interface JumpTarget {
  readonly names: readonly string[];
  readonly end: Label;
  /** Only loops have one. */
  readonly next?: Label;
}

/** One inlined call, or the kernel itself. */
export interface Frame extends Routine {
  readonly caller?: Frame;
  readonly inferred: Inferred;
  readonly args: readonly Meaning[];
  readonly bindings: Map<Declaration, Meaning | Cell>;
  readonly jumps: JumpTarget[];
  readonly end: Label;
  readonly wantsResult: boolean;
  result?: Cell | Meaning;
}

/** A statement that copies part of a value where JavaScript would share the whole, or that assigns a field. */
export interface Alias {
  readonly source?: Holder;
  readonly place: Place;
  /** How many structs of the value are around the part. */
  readonly depth: number;
  readonly toField?: boolean;
}

const ZERO = convert(literal(0), 'i32');

export class Builder {
  readonly globals: ReadonlyMap<string, Meaning>;
  readonly arrays: ArrayInfo[] = [];
  readonly variables: Variable[] = [];
  readonly sites: {
    readonly place: Place;
    readonly array?: number;
    readonly name?: string;
    readonly message?: string;
  }[] = [];
  readonly barriers = new Map<Statement, Place>();
  readonly origins: { readonly place: Place; readonly array?: number; readonly early?: boolean }[] = [];
  readonly tiles = new TileDraft();
  /** The arrays that were written as `[a, b]`, whose element types are inferred. */
  readonly literals = new Map<number, Literal>();
  /** The kernels that are launched. */
  readonly children: Program[] = [];
  /** The local arrays and structs that belong to assigned fields, or to reassigned names, with the call that declares the name. */
  readonly reassigned = new Map<number | Struct, Frame | 'field'>();
  /** The arrays and structs that an unfinished expression has already taken as operands. */
  readonly operands: (number | Struct)[] = [];
  readonly aliases = new Map<Statement, Alias>();
  /** The shape of each item of an array: a row of a matrix, or a vector or a matrix of an argument. */
  readonly itemShapes = new Map<number, readonly number[]>();
  /** The arrays that hold columns of constants. */
  readonly tables = new Map<Column, number>();
  /** The stores that the program wrote as assignments to an element. */
  readonly elementWrites = new Set<Statement>();
  /** The variables and vectors that are updated by arithmetic in f32, and so stay f32 whatever they started from. */
  readonly accumulators = new Set<Holder>();
  readonly slots: Slots;
  readonly prints: Print[] = [];
  /** Whether the shared memory of block reductions and scans has been counted. */
  hasScratch = false;
  readonly bytes = { shared: 0, local: 0 };
  body: Statement[] = [];
  frame!: Frame;
  /** Whether any product of two i32 has been made. */
  hasProduct = false;
  readonly #cells = new Set<number>();
  #labels = 0;
  #depth = 0;
  #nodes = 0;
  /** The start of the node that is being lowered. */
  #start = 0;

  constructor(globals: ReadonlyMap<string, Meaning>, slots: Slots) {
    this.globals = globals;
    this.slots = slots;
  }

  place(node: Node): Place {
    return { source: this.frame.source, start: node.start };
  }

  /** Runs `work` to lower `node`, and reports any `Refusal` at that node's position. */
  at<T>(node: Node, work: () => T): T {
    const { source } = this.frame;
    const outer = this.#start;
    this.#start = node.start;
    try {
      if (++this.#depth > LIMITS.nesting) refuse(TOO_DEEP);
      if (++this.#nodes > LIMITS.nodes) {
        refuse(`With its helpers inlined, the kernel has over ${LIMITS.nodes} parts. Use loops, or split it.`);
      }
      return work();
    } catch (error) {
      throw error instanceof Refusal ? source.error(node.start, error.message) : error;
    } finally {
      this.#depth--;
      this.#start = outer;
    }
  }

  emit(statement: Statement): void {
    this.body.push(statement);
    if (this.tiles.used && this.#depth > 0) {
      this.tiles.note(statement, { source: this.frame.source, start: this.#start });
    }
  }

  /** Faults at `site` if `test` holds. */
  failIf(
    test: Expression,
    site: Builder['sites'][number],
    value: Expression = ZERO,
    bound: Expression = ZERO,
    row?: Expression,
  ): void {
    if (test.kind === 'constant' && !test.value) return;
    const failure = { kind: 'fail', site: this.sites.push(site) - 1, value, bound, row } as const;
    this.emit({ kind: 'if', test, yes: [failure], no: [] });
  }

  /** Runs `work` with `body` as the place where statements go. */
  into<T>(body: Statement[], work: () => T): T {
    const outer = this.body;
    this.body = body;
    const result = work();
    this.body = outer;
    return result;
  }

  collect(work: () => void): Statement[] {
    const body: Statement[] = [];
    this.into(body, work);
    return body;
  }

  label(): Label {
    return { id: ++this.#labels, used: false };
  }

  exit(label: Label): void {
    label.used = true;
    this.emit({ kind: 'exit', label: label.id });
  }

  /** Emits what `work` makes, in a block if anything exits to `label`. */
  block(label: Label, work: () => void): void {
    const start = this.body.length;
    work();
    if (label.used) this.emit({ kind: 'block', label: label.id, body: this.body.splice(start) });
  }

  variable(type: Type, name = ''): Expression & { kind: 'variable' } {
    return { kind: 'variable', type, id: this.variables.push({ name, type }) - 1 };
  }

  /** Saves the current value of `value`, and returns an expression for it that is cheap to repeat. */
  hold(value: Expression, name = ''): Expression {
    const fixed = ['constant', 'parameter', 'geometry', 'length'].includes(value.kind);
    if (fixed || (value.kind === 'variable' && !this.#cells.has(value.id))) return value;
    const quotient = value.kind === 'operation' && quotientOf(value) && (this.holdLoosely(value) as Operation);
    const variable = this.variable(value.type, name);
    this.emit({ kind: 'assign', target: variable.id, value: quotient || value });
    if (value.kind === 'narrow') this.tiles.rounded.set(variable.id, value.dtype);
    return quotient ? noted(alike(variable, value), { quotient }) : alike(variable, value);
  }

  /**
   * Like `hold`, but an open real (see types/precision.ts) keeps its operations, so that each use can compute it in its
   * own type.
   */
  holdLoosely(value: Expression): Expression {
    if (value.kind !== 'operation' || !isLoose(value) || value.operator === 'select') return this.hold(value);
    return { ...value, operands: value.operands.map((operand) => this.holdLoosely(operand)) };
  }

  /** Runs `work`, which lowers the operands that follow `operand`. */
  after<T>(operand: Meaning, work: () => T): T {
    const taken = this.operands.length;
    this.#take(operand);
    const result = work();
    this.operands.length = taken;
    return result;
  }

  #take(operand: Meaning): void {
    if (operand.kind === 'array' || operand.kind === 'struct')
      this.operands.push(operand.kind === 'array' ? operand.id : operand);
  }

  /** Refuses to overwrite an operand of an unfinished expression. */
  checkUnused(target: Struct | (Meaning & { kind: 'array' })): void {
    if (!this.operands.includes(target.kind === 'array' ? target.id : target)) return;
    const what = target.kind === 'array' ? 'vector' : target.form;
    refuse(`This ${what} is reassigned in an expression that has already used it. Do that in a statement of its own.`);
  }

  /** Names an array for messages and printed code, if it has no name yet. */
  nameArray(value: Meaning | Cell, name: string): void {
    if (value.kind === 'array' && this.arrays[value.id].name === '')
      this.arrays[value.id] = { ...this.arrays[value.id], name };
  }

  /** Lowers operands left to right. One that a later operand's statements could change is held first. */
  inOrder(steps: readonly (() => Meaning)[]): Meaning[] {
    const ends: number[] = [];
    const taken = this.operands.length;
    const meanings = steps.map((step) => {
      const meaning = step();
      this.#take(meaning);
      ends.push(this.body.length);
      return meaning;
    });
    this.operands.length = taken;
    const total = this.body.length;
    for (let at = meanings.length - 2; at >= 0; at--) {
      const meaning = meanings[at];
      if (ends[at] === total || !isScalar(meaning)) continue;
      const holds: Statement[] = [];
      meanings[at] = this.into(holds, () => this.holdLoosely(meaning));
      this.body.splice(ends[at], 0, ...holds);
    }
    return meanings;
  }

  cell(key: object, name: string): Cell {
    const slot = this.frame.inferred.slot(key);
    const { id } = this.variable(slot.type, name);
    this.#cells.add(id);
    return { kind: 'cell', id, slot };
  }

  read({ id, slot }: Cell): Expression {
    return this.slots.read(slot, { kind: 'variable', type: slot.type, id });
  }

  /**
   * Widens the type of `cell` to hold `value`. That needs no further pass if the cell is `fresh`, which means that no
   * code has used it yet.
   */
  widen(cell: Cell, value: Expression, fresh = false): void {
    const { id, slot } = cell;
    this.slots.admit(slot, value, fresh);
    // An f32 variable is not expected to hold an integer exactly.
    if (slot.type !== 'f32' || slot.open) this.slots.mark(slot, hazardsAmong(value, slot.type), fresh);
    this.variables[id].type = slot.type;
  }

  write(cell: Cell, value: Expression, fresh = false): void {
    this.widen(cell, value, fresh);
    const readsItself = (it: Expression): boolean => it.kind === 'variable' && it.id === cell.id;
    if (value.type === 'f32' && !isLoose(value) && !passesOn(value) && someExpression(value, readsItself)) {
      this.accumulators.add(cell.id);
    }
    this.emit({ kind: 'assign', target: cell.id, value: among(value, cell.slot.type) });
  }

  /** Zeroes a variable without affecting its type. */
  clear(cell: Cell): void {
    this.write(cell, literal(false));
  }
}
