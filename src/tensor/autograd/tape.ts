// Records the ops that depend on parameters, for a gradient. Tapes are ambient, which is safe as they are synchronous.

import { isFloat } from '../../base/dtype.js';
import { type Access, Mode } from '../../command/command.js';
import { type Storage, unscoped } from '../../runtime/api/array.js';
import { watchers } from '../../runtime/graph/recording.js';
import type { Allocation } from '../../runtime/memory/memory.js';
import { type Gradient, type Operand, PASS_ON } from '../primitive.js';
import type { Tensor } from '../tensor.js';
import { Parameters } from './parameters.js';
import { clearRegion, coversMemory, pickRegion, placeRegion } from './regions.js';

/**
 * A gradient function that computes the gradients of the first `inputs` operands together. `needed` says which are
 * wanted. Any later operands are only saved tensors.
 */
export interface Joint {
  readonly inputs: number;
  all(
    grad: Tensor,
    operands: readonly Operand[],
    result: Tensor,
    needed: readonly boolean[],
  ): readonly (Tensor | undefined)[];
}

/**
 * Several entries may have one `identity`, since a tensor gets a new value when its memory is assigned to. Going backwards,
 * each takes the gradient of the uses that came after it.
 */
export interface Entry {
  readonly name: string;
  readonly gradient: Gradient | Joint;
  /**
   * The tape's own handles, so that the function may free its own. An assign replaces those that it would overwrite
   * with copies.
   */
  readonly operands: Operand[];
  result: Tensor;
  /** The identity of the result. */
  readonly identity: number;
  /** The identity of each operand that depends on a parameter. */
  readonly sources: readonly (number | undefined)[];
  /**
   * The storage versions of the operands and then of the result, to detect a write in place. Undefined if the gradient
   * reads no values.
   */
  readonly versions: number[] | undefined;
}

export function tensorsIn({ operands, result }: Pick<Entry, 'operands' | 'result'>): Tensor[] {
  return [...operands, result].filter((operand) => typeof operand === 'object');
}

/** Memory as the last assign left it. */
interface Assigned {
  /** All of it, under an identity of its own. */
  readonly flat: Tensor;
  readonly version: number;
  /** The identities that stand for these contents, and not for earlier ones. */
  readonly current: Set<number>;
}

export class Tape {
  readonly entries: Entry[] = [];
  /** The identities of the tensors that depend on a parameter. */
  readonly tracked = new Set<number>();
  readonly parameters = new Parameters(this);
  /**
   * The allocations of the tracked tensors. Each maps to the result that filled it, if every other tensor in it is a
   * view of that result.
   */
  readonly #owners = new Map<Allocation, Tensor | undefined>();
  readonly #assigned = new Map<Allocation, Assigned>();
  /** Memory that a non-differentiable command computed from tracked tensors, with that command's name. */
  readonly #opaque = new WeakMap<Allocation, string>();

  /** Starts from a tensor that no entry made. */
  track(tensor: Tensor): void {
    this.tracked.add(tensor.identity);
    this.#owners.set(tensor.storage.allocation, undefined);
  }

  /** Called for a command that the program enqueues directly, such as a launch or a copy. */
  command(name: string, accesses: readonly Access<Allocation>[]): void {
    const written = accesses.filter(({ mode }) => mode & Mode.Write).map(({ memory }) => memory);
    if (
      written.some((memory) => this.#assigned.has(memory) || (this.#owners.has(memory) && !this.#opaque.has(memory)))
    ) {
      throw new Error(
        `A gradient is being found for a tensor that ${name} would overwrite. Give it a new buffer to write to.`,
      );
    }
    if (accesses.some(({ memory, mode }) => mode & Mode.Read && this.#isDependent(memory))) {
      for (const memory of written) this.#opaque.set(memory, name);
    }
  }

  /** Before an operand is used, adds an entry for any way in which it depends on the parameters through its memory. */
  meet(operand: Operand): void {
    if (typeof operand !== 'object' || operand.detached || !isFloat(operand.dtype)) return;
    const { allocation, version } = operand.storage;
    const assigned = operand.detachment === 0 ? this.#assigned.get(allocation) : undefined;
    if (assigned && assigned.version !== version) {
      this.refuse(
        operand,
        'a tensor that was assigned to and then written in another way. Write to it by assign alone',
      );
    } else if (assigned && !assigned.current.has(operand.identity)) {
      this.add('assign', (grad) => placeRegion(grad, operand), [assigned.flat], operand, false);
    } else if (!this.tracks(operand)) {
      const name = operand.detachment === 0 ? this.#opaque.get(allocation) : undefined;
      if (name === undefined) this.parameters.meet(operand);
      else this.refuse(operand, `${name}, which has no gradient. Use tensor ops there`);
    }
  }

  /** Adds an entry that throws if a gradient reaches this tensor. */
  refuse(tensor: Tensor, through: string): void {
    const gradient = (): never => {
      throw new Error(`The loss depends on the parameters through ${through}.`);
    };
    this.tracked.add(tensor.identity);
    this.add(through, gradient, [tensor], tensor, false);
  }

  add(name: string, gradient: Gradient | Joint, given: readonly Operand[], made: Tensor, readsValues: boolean): void {
    const operands = unscoped(() => given.map((operand) => (typeof operand === 'object' ? operand.twin() : operand)));
    const result = unscoped(() => made.twin());
    const { identity } = made;
    const { allocation } = made.storage;
    const sources = given.map((operand) => (this.tracks(operand) ? (operand as Tensor).identity : undefined));
    const versions = readsValues ? tensorsIn({ operands, result }).map(({ storage }) => storage.version) : undefined;
    this.entries.push({ name, gradient, operands, result, identity, sources, versions });
    this.tracked.add(identity);
    this.#assigned.get(allocation)?.current.add(identity);
    if (!this.#owners.has(allocation)) this.#owners.set(allocation, coversMemory(made) ? made : undefined);
    // A custom op that returns its input puts a second gradient on the same memory.
    else if (typeof gradient !== 'function') this.#owners.set(allocation, undefined);
  }

  tracks(operand: Operand): boolean {
    return typeof operand === 'object' && this.tracked.has(operand.identity);
  }

  /** Whether this memory, or this tensor in it, may depend on the parameters. It adds no entry. */
  reaches(storage: Storage, tensor?: Tensor): boolean {
    if (tensor === undefined) return this.#isDependent(storage.allocation);
    if (!isFloat(tensor.dtype)) return false;
    if (this.parameters.holds(storage)) return this.parameters.overlapping(tensor).length > 0;
    return this.tracks(tensor) || (tensor.detachment === 0 && this.#isDependent(storage.allocation));
  }

  /**
   * Throws if the gradient could not follow this assign. Otherwise returns a function that records it, to be called
   * once the storage's version has gone up, or undefined if the assign does not affect the gradient. `flat` is the
   * whole of the target's storage.
   */
  planAssign(target: Tensor, source: Operand, flat: Tensor): (() => void) | undefined {
    const { storage } = target;
    const { allocation } = storage;
    this.meet(source);
    if (this.parameters.holds(storage)) {
      if (!this.tracks(source) && this.parameters.overlapping(target).length === 0) return undefined;
      throw new Error(
        'assign: a gradient is being found for this tensor. Assign after valueAndGrad returns, or detach() it if it is no parameter.',
      );
    }
    this.meet(flat);
    if (!this.tracks(source) && !this.#owners.has(allocation)) return undefined;
    if (this.#owners.has(allocation) && this.#owners.get(allocation) === undefined) {
      throw new Error(
        'assign: a gradient is being found for this tensor, and cannot follow a write to it. Assign to a copy().',
      );
    }
    const before = this.#assigned.has(allocation) ? flat : this.#owners.get(allocation);
    const gradient: Gradient = (grad, index) =>
      index === 0 ? pickRegion(grad, target) : clearRegion(grad, target).reshape((before as Tensor).shape);
    return () => {
      this.#assigned.set(allocation, { flat, version: storage.version, current: new Set() });
      this.add('assign', gradient, before && !coversMemory(target) ? [source, before] : [source], flat, false);
    };
  }

  #isDependent(memory: Allocation): boolean {
    return this.#owners.has(memory) || this.#opaque.has(memory);
  }
}

/** Outermost first. */
export const tapes: Tape[] = [];

/** While a custom op's `forward` runs, this is told of the memory that it reads, and through which tensor if that is known. */
export const reads: { watch: ((storage: Storage, tensor?: Tensor) => void) | undefined } = { watch: undefined };

export function recordOp(
  name: string,
  gradient: Gradient | Joint | undefined,
  given: readonly Operand[],
  made: Tensor,
  readsValues = gradient !== PASS_ON,
): void {
  if (gradient === undefined || !isFloat(made.dtype)) return;
  for (const tape of tapes) {
    for (const operand of given) tape.meet(operand);
    if (given.some((operand) => tape.tracks(operand))) tape.add(name, gradient, given, made, readsValues);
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
