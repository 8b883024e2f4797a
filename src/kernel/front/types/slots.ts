// The inferred types of variables and array literals, which grow from one pass over a kernel to the next.

import type { Node } from 'acorn';
import type { Expression, Type } from '../../ir.js';
import { noted } from './notes.js';
import { isTypedReal, joinAssigned } from './types.js';

/** The type of a variable that is assigned more than once, or of an array literal's elements. */
export interface Slot {
  type: Type;
  /** No float with a declared type has been assigned to it, so if it is an f32, it is an open real. */
  open: boolean;
  /** For a struct's field: it needs storage of its own, and it is assigned a vector or a struct. */
  variable?: boolean;
  assigned?: boolean;
}

/** The slots of one inlined call. It outlives the pass. */
export class Inferred {
  readonly calls = new Map<Node, Inferred>();
  readonly #slots = new Map<object, Slot>();

  slot(key: object): Slot {
    const slot = this.#slots.get(key) ?? { type: 'bool', open: true };
    this.#slots.set(key, slot);
    return slot;
  }
}

/** Tracks whether a slot changed after code had been made for it, in which case another pass is needed. */
export class Slots {
  readonly #hazards = new Map<Slot, number>();
  #retyped = false;
  #marked = false;

  /** A `fresh` slot has not been read yet in this pass. */
  admit(slot: Slot, value: Expression, fresh: boolean): void {
    const type = joinAssigned(slot.type, value.type);
    const open = slot.open && !isTypedReal(value);
    this.#retyped ||= !fresh && (type !== slot.type || (type === 'f32' && open !== slot.open));
    slot.type = type;
    slot.open = open;
  }

  mark(slot: Slot, hazards: number, fresh: boolean): void {
    const known = this.#hazards.get(slot) ?? 0;
    if ((known | hazards) === known) return;
    this.#hazards.set(slot, known | hazards);
    this.#marked ||= !fresh;
  }

  /** Returns `value`, which reads the slot, with the slot's notes added. */
  read(slot: Slot, value: Expression): Expression {
    const [loose, hazards] = [value.type === 'f32' && slot.open, this.#hazards.get(slot)];
    const wasIndex = slot.type === 'index' && value.type === 'i64';
    return loose || hazards || wasIndex ? noted(value, { loose, hazards, wasIndex }) : value;
  }

  /** Asks for another pass, since code was made on a false assumption. */
  repeat(): void {
    this.#retyped = true;
  }

  /** Ends a pass, and returns whether its code is final. */
  settle(): boolean {
    const settled = !this.#retyped && !this.#marked;
    // Hazards depend on types, so those that were found under the old types no longer apply.
    if (this.#retyped) this.#hazards.clear();
    this.#retyped = this.#marked = false;
    return settled;
  }
}
