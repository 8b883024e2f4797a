// Records the ops that depend on parameters, for a gradient. Tapes are ambient, which is safe as they are synchronous.

import { isFloat } from '../base/dtype.js';
import { type Access, Mode } from '../command/command.js';
import { unscoped } from '../runtime/array.js';
import type { Allocation } from '../runtime/memory.js';
import { watchers } from '../runtime/recording.js';
import type { Gradient, Operand } from './primitive.js';
import type { Tensor } from './tensor.js';

/** Finds the gradients of the first operands at once. `needed` says which are wanted, and the operands past those are only kept. */
export interface Joint {
  readonly inputs: number;
  all(
    grad: Tensor,
    operands: readonly Operand[],
    result: Tensor,
    needed: readonly boolean[],
  ): readonly (Tensor | undefined)[];
}

export interface Entry {
  readonly name: string;
  readonly gradient: Gradient | Joint;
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
  readonly #memory = new WeakSet<Allocation>();
  /** Memory that a command with no gradient made from tracked tensors, and that command's name. */
  readonly #opaque = new WeakMap<Allocation, string>();

  track(tensor: Tensor): void {
    this.tracked.add(tensor.identity);
    this.#memory.add(tensor.storage.allocation);
  }

  /** Sees a command that the program enqueues by hand. */
  command(name: string, accesses: readonly Access<Allocation>[]): void {
    const written = accesses.filter(({ mode }) => mode & Mode.Write).map(({ memory }) => memory);
    if (written.some((memory) => this.#memory.has(memory) && !this.#opaque.has(memory))) {
      throw new Error(
        `A gradient is being found for a tensor that ${name} would overwrite. Give it a new buffer to write to.`,
      );
    }
    if (
      accesses.some(({ memory, mode }) => mode & Mode.Read && (this.#memory.has(memory) || this.#opaque.has(memory)))
    ) {
      for (const memory of written) this.#opaque.set(memory, name);
    }
  }

  /** If such a command made this operand, adds an entry that throws when a gradient reaches it. */
  meet(operand: Operand): void {
    if (typeof operand !== 'object' || this.tracks(operand) || operand.detached || !isFloat(operand.dtype)) return;
    const name = this.#opaque.get(operand.storage.allocation);
    if (name === undefined) return;
    const gradient = (): never => {
      throw new Error(
        `The loss depends on the parameters through ${name}, which has no gradient. Use tensor ops there.`,
      );
    };
    this.add(name, gradient, [operand], operand);
  }

  add(name: string, gradient: Gradient | Joint, given: readonly Operand[], made: Tensor): void {
    const operands = unscoped(() => given.map((operand) => (typeof operand === 'object' ? operand.twin() : operand)));
    const result = unscoped(() => made.twin());
    const versions = tensorsIn({ operands, result }).map(({ storage }) => storage.version);
    this.entries.push({ name, gradient, operands, result, versions });
    this.track(made);
  }

  tracks(operand: Operand): boolean {
    return typeof operand === 'object' && this.tracked.has(operand.identity);
  }
}

/** Outermost first. */
export const tapes: Tape[] = [];

export function recordOp(
  name: string,
  gradient: Gradient | Joint | undefined,
  given: readonly Operand[],
  made: Tensor,
): void {
  if (gradient === undefined || !isFloat(made.dtype)) return;
  for (const tape of tapes) {
    for (const operand of given) tape.meet(operand);
    if (given.some((operand) => tape.tracks(operand))) tape.add(name, gradient, given, made);
  }
}

export function withTape<T>(tape: Tape, body: () => T): T {
  tapes.push(tape);
  watchers.command = (name, accesses) => {
    for (const one of tapes) one.command(name, accesses);
  };
  try {
    return body();
  } finally {
    tapes.pop();
    if (tapes.length === 0) watchers.command = undefined;
  }
}

/** Runs `body` as if no gradient were being found. */
export function withoutTapes<T>(body: () => T): T {
  const [held, { command }] = [tapes.splice(0), watchers];
  watchers.command = undefined;
  try {
    return body();
  } finally {
    tapes.push(...held);
    watchers.command = command;
  }
}
