// Collects the code for four neighbouring threads, one in each lane of a vector.

import { getOrInsert } from '../../../base/containers/memoise.js';
import type { Code } from '../wasm/encoding.js';
import { i32, i32x4, type Operand, v128 } from '../wasm/instructions.js';
import { type Declare, type Local, set, when } from '../wasm/procedure.js';
import { FRAME } from './frame.js';

export const LANES = 4;
export const ALL_LANES = (1 << LANES) - 1;

/** An integer vector whose lane `i` is `base + i * step`, so that one scalar describes all four lanes. */
export interface Affine {
  readonly base: Code;
  readonly step: 0 | 1;
  /** If present, the formula is valid only when this evaluates to 1. */
  readonly holds?: Code;
}

/** A bool is all ones or all zeros. */
export interface Value {
  readonly vector: Code;
  /** An f64 has its last two lanes here. */
  readonly high?: Code;
  readonly affine?: Affine;
}

/** The lanes whose threads are on the path being printed. */
export interface Mask {
  readonly vector: Code;
  readonly bits: Code;
}

/** The kernel has something that vector code lacks, so it stays JavaScript. */
export class Inexpressible extends Error {}

/** Limits the number of locals, since compile time grows faster than linearly with it. */
const MOST_LOCALS = 8000;

export const bitsOf = (value: number): number => new Uint32Array(Float32Array.of(value).buffer)[0];

export class Writer {
  readonly frame: Code;
  /** Runs once, before any block. */
  readonly prologue: Code[] = [];
  readonly local: Declare;
  readonly #constants = new Map<string, Code>();
  #slots = 0;
  #code: Code[] = [];

  constructor(frame: Code, local: Declare) {
    this.frame = frame;
    this.local = (type) => {
      const made = local(type);
      if (made.index > MOST_LOCALS) throw new Inexpressible('so long a kernel');
      return made;
    };
  }

  add(...statements: Code[]): void {
    this.#code.push(statements);
  }

  /** What `write` adds, kept apart to go inside a branch or a loop. */
  capture(write: () => void): Code {
    const outer = this.#code;
    const inner: Code[] = [];
    this.#code = inner;
    write();
    this.#code = outer;
    return inner;
  }

  /** Adds a branch that runs what `write` adds only if `condition` is not zero. */
  when(condition: Code, write: () => void): void {
    this.add(when(condition, this.capture(write)));
  }

  vector(value: Code): Local {
    return this.#bind('v128', value, this.#code);
  }

  scalar(value: Operand): Local {
    return this.#bind('i32', value, this.#code);
  }

  /** Computed once for the whole call. */
  invariant(type: 'i32' | 'v128', value: Operand): Local {
    return this.#bind(type, value, this.prologue);
  }

  /**
   * Like `invariant`, but keeps the i32 in the frame, since V8 would otherwise move its computation back into the
   * loops.
   */
  opaque(value: Code): Code {
    const offset = this.#slot();
    this.prologue.push(i32.store(this.frame, value, offset));
    return i32.load(this.frame, offset);
  }

  mask(lanes: Code): Mask {
    const vector = this.vector(lanes);
    return { vector, bits: this.scalar(i32x4.bitmask(vector)) };
  }

  /** Constants are loaded from the frame, since V8 builds a literal vector anew in several instructions at each use. */
  words(words: readonly number[]): Code {
    return getOrInsert(this.#constants, String(words), () => {
      const offset = this.#slot();
      this.prologue.push(v128.store(this.frame, v128.words(words), offset));
      return v128.load(this.frame, offset);
    });
  }

  integer(value: number): Code {
    return this.words([value, value, value, value]);
  }

  real(value: number): Code {
    return this.integer(bitsOf(value));
  }

  /** Expands an affine value into its four lanes. */
  spread({ base, step }: Affine): Code {
    return step === 0 ? i32x4.splat(base) : i32x4.add(i32x4.splat(base), this.words([0, 1, 2, 3]));
  }

  #slot(): number {
    return 4 * FRAME.constants + 16 * this.#slots++;
  }

  #bind(type: 'i32' | 'v128', value: Operand, into: Code[]): Local {
    const local = this.local(type);
    into.push(set(local, value));
    return local;
  }
}
