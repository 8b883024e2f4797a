// What the translation of one instruction works with: its modifiers, its operands as words, and the statements so far.
//
// A word is a JavaScript expression of a signed 32-bit integer, and a predicate is one that is truthy or not. The bits of
// a word above a narrower type are arbitrary in a register, and are extended when it is read. In printed code `m` is
// the machine and `t` the lane, `x0` to `x3` are scratch, and `high[0]` has the high word of a helper's result.

import type { Packing } from '../layout.js';
import type { Instruction, Named, Operand } from '../syntax/body.js';
import type { Routine, Variable } from '../syntax/declarations.js';
import { B32, bitsOf, TYPES, type Type, wordsIn } from '../syntax/values.js';
import { UnsupportedPtx } from '../types.js';
import type { Unit } from './kernel.js';
import type { Registers } from './registers.js';
import { specialRegister } from './specials.js';

export type Words = readonly string[];

/** What the instructions of one function share. */
export interface Frame {
  readonly routine: Routine;
  readonly registers: Registers;
  /** Its local variables, and the parameters whose address it takes. */
  readonly locals: Packing;
  /** A kernel's parameters. */
  readonly parameters: Packing;
  readonly mentions: ReadonlyMap<Named | undefined, number>;
  yields: boolean;
}

export const constant = (value: number): string => (value < 0 ? `(${value})` : `${value}`);

/** The value of a word that is a constant. */
export function constantIn(word: string): number | undefined {
  return /^\(?-?\d+\)?$/.test(word) ? Number(word.replace(/[()]/g, '')) : undefined;
}

/** Makes the bits above a narrow type what its sign asks for. */
export function extended(word: string, { kind, bits }: Type): string {
  if (bits >= 32 || kind === 'p') return word;
  return kind === 's' ? `(${word} << ${32 - bits} >> ${32 - bits})` : `(${word} & ${2 ** bits - 1})`;
}

export class Writer {
  readonly unit: Unit;
  readonly frame: Frame;
  readonly instruction: Instruction;
  /** The opcode without its modifiers. */
  readonly name: string;
  readonly #modifiers: string[];
  readonly #statements: string[] = [];
  #site: number | undefined;

  constructor(unit: Unit, frame: Frame, instruction: Instruction) {
    this.unit = unit;
    this.frame = frame;
    this.instruction = instruction;
    [this.name, ...this.#modifiers] = instruction.opcode.split('.');
  }

  get operands(): readonly Operand[] {
    return this.instruction.operands;
  }

  get site(): number {
    this.#site ??= this.unit.siteOf(this.instruction);
    return this.#site;
  }

  /** Takes the first modifier that is one of these. Any that is left at the end makes the instruction unsupported. */
  take<const T extends string>(...choices: readonly T[]): T | undefined {
    return this.takeMatching((it) => choices.includes(it as T)) as T | undefined;
  }

  takeMatching(test: (modifier: string) => boolean): string | undefined {
    const at = this.#modifiers.findIndex(test);
    return at < 0 ? undefined : this.#modifiers.splice(at, 1)[0];
  }

  need<const T extends string>(...choices: readonly T[]): T {
    const choice = this.take(...choices);
    if (choice === undefined) throw this.unsupported();
    return choice;
  }

  /** Takes the first modifier that is a type. */
  type(): Type {
    const type = TYPES.get(this.takeMatching((it) => TYPES.has(it)) ?? '');
    if (type === undefined) throw this.unsupported();
    return type;
  }

  /** The name of a helper, or a call of it. */
  use(helper: object): string {
    return this.unit.use(helper);
  }

  call(helper: (...args: never[]) => unknown, ...args: readonly (string | number | boolean | Words)[]): string {
    return `${this.use(helper)}(${args.flat().join(', ')})`;
  }

  /** The words of a helper's 64-bit result. */
  call64(helper: (...args: never[]) => number, ...args: readonly (string | number | boolean | Words)[]): Words {
    return [this.call(helper, ...args), 'high[0]'];
  }

  emit(statement: string): void {
    this.#statements.push(statement);
  }

  /** Lets other threads run, if the condition holds. */
  pause(condition?: string): void {
    this.frame.yields = true;
    this.emit(condition ? `if (${condition}) yield;` : 'yield;');
  }

  named(operand: Operand | undefined): Named | undefined {
    return operand?.kind === 'name' ? this.instruction.scope.get(operand.name) : undefined;
  }

  /** The elements of a vector or a pair, or else the operand alone. */
  items(operand: Operand | undefined): readonly Operand[] {
    if (operand === undefined) throw this.unsupported('an operand is missing');
    return 'items' in operand ? operand.items : [operand];
  }

  /** Whether any other instruction mentions the register. */
  isUsed(operand: Operand): boolean {
    const named = this.named(operand);
    return named !== undefined && (this.frame.mentions.get(named) ?? 0) > 1;
  }

  read(operand: Operand | undefined, type: Type): Words {
    const count = wordsIn(type.bits / 8);
    if (operand?.kind === 'literal') {
      const bits = bitsOf(operand, type);
      const value = type.kind === 's' ? BigInt.asIntN(type.bits, bits) : BigInt.asUintN(type.bits, bits);
      return Array.from({ length: count }, (_, i) => constant(Number(BigInt.asIntN(32, value >> BigInt(32 * i)))));
    }
    if (operand?.kind === 'arguments' && operand.items.length === 1) return this.read(operand.items[0], type);
    if (operand?.kind !== 'name') throw this.unsupported('an operand is missing or of the wrong form');
    const named = this.named(operand);
    const words =
      named === undefined ? specialRegister(this, operand.name) : this.#wordsOf(named, count, operand.offset);
    if (type.kind === 'p') return [operand.negated ? `!${words[0]}` : words[0]];
    return Array.from({ length: count }, (_, i) => extended(words[i] ?? '0', type));
  }

  word(operand: Operand | undefined, type: Type = B32): string {
    return this.read(operand, type)[0];
  }

  /** The operands after the first, which is the destination. */
  sources(type: Type, count: number): Words[] {
    return Array.from({ length: count }, (_, i) => this.read(this.operands[i + 1], type));
  }

  /** Evaluates the words in order, and then sets the register. One that is wider than the type is extended. */
  write(operand: Operand | undefined, type: Type, words: Words): void {
    if (operand?.kind === 'name' && operand.name === '_') return;
    const register = this.named(operand);
    if (register?.kind !== 'register') throw this.unsupported('its destination is not a register');
    const count = wordsIn(register.type.bits / 8);
    const target = (word: number): string => this.variable(register, word, true);
    if (words.length === 1 || count === 1) {
      this.emit(`${target(0)} = ${register.type.bits > type.bits ? extended(words[0], type) : words[0]};`);
      if (count > 1) this.emit(`${target(1)} = ${type.kind === 's' ? `${target(0)} >> 31` : 0};`);
      return;
    }
    const last = words.length - 1;
    for (let i = 0; i < last; i++) this.emit(`x${i} = ${words[i]};`);
    this.emit(`${target(last)} = ${words[last]};`);
    for (let i = 0; i < last; i++) this.emit(`${target(i)} = x${i};`);
  }

  /** Writes the first operand. */
  result(type: Type, words: Words | string): void {
    this.write(this.operands[0], type, typeof words === 'string' ? [words] : words);
  }

  /** One word of a register or of a function's parameter. */
  variable(owner: Named, word: number, written: boolean): string {
    return this.frame.registers.mention(owner, word, written && this.instruction.guard === undefined);
  }

  unsupported(reason?: string): UnsupportedPtx {
    const { opcode } = this.instruction;
    return this.refusal(opcode, `The PTX instruction ${opcode} is not supported${reason ? `: ${reason}` : ''}`);
  }

  refusal(what: string, sentence: string): UnsupportedPtx {
    const { place, line } = this.instruction;
    const where = place ? `${place.file}:${place.line}` : `line ${line} of the PTX`;
    return new UnsupportedPtx(what, `${sentence}. Kernel ${this.unit.kernel.name} has it at ${where}.`);
  }

  finish(): string {
    if (this.#modifiers.length > 0) throw this.unsupported();
    return this.#statements.join(' ');
  }

  #wordsOf(named: Named, count: number, offset: number): Words {
    if (named.kind === 'label') throw this.unsupported('it takes the address of a label');
    if (named.kind === 'register') {
      const length = Math.min(count, wordsIn(named.type.bits / 8));
      const words = Array.from({ length }, (_, i) => this.variable(named, i, false));
      if (offset !== 0) throw this.unsupported('it adds to a register outside an address');
      return words;
    }
    const local = this.frame.locals.offsets.get(named as Variable);
    if (local !== undefined) return [`(frame + ${constant(local + offset)})`, '0'];
    const start =
      this.unit.layout.shared.offsets.get(named as Variable) ?? this.frame.parameters.offsets.get(named as Variable);
    const address = (start ?? this.unit.linkage.addressOf(named.name)) + offset;
    return [constant(address | 0), constant(Math.floor(address / 2 ** 32))];
  }
}
