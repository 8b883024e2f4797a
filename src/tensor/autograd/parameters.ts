// The tensors that a gradient is found for. A function may reach one by closure as well as by its argument, or through a
// view that was made before the call, so they are known by their memory.

import { getOrInsert } from '../../base/containers/memoise.js';
import type { Storage } from '../../runtime/api/array.js';
import { originsOf } from '../hidden-copy.js';
import { type Gradient, PASS_ON } from '../primitive.js';
import type { Tensor } from '../tensor.js';
import { clearRegion, isBroadcast, mayOverlap, pickRegion, placeRegion, shareOf } from './regions.js';
import type { Tape } from './tape.js';

/** The name of the entries that link another handle to a parameter. */
const CLOSURE = 'a closure';
const AS_CONSTANT = 'If that one is a constant, detach() it';

export class Parameters {
  readonly #tape: Tape;
  /**
   * The parameters in each storage, in the order of the argument's leaves. If several share an element, the first gets
   * the gradient that arrives through a closure.
   */
  readonly #byStorage = new Map<Storage, Tensor[]>();
  /** The other handles that have been linked, by identity, with their parameters. */
  readonly #linked = new Map<number, readonly Tensor[]>();

  constructor(tape: Tape) {
    this.#tape = tape;
  }

  add(parameter: Tensor): void {
    this.#tape.track(parameter);
    getOrInsert(this.#byStorage, parameter.storage, () => []).push(parameter);
  }

  holds(storage: Storage): boolean {
    return this.#byStorage.has(storage);
  }

  /** Returns the parameters that the tensor may share elements with, and has not been detached from. */
  overlapping(tensor: Tensor): Tensor[] {
    const all = this.#byStorage.get(tensor.storage) ?? [];
    return all.filter((parameter) => parameter.detachment === tensor.detachment && mayOverlap(parameter, tensor));
  }

  /** Whether it looks like a view of a parameter, but is a hidden copy. */
  isCopied({ storage, detachment }: Tensor): boolean {
    return detachment === 0 && originsOf(storage).some(({ tensor }) => this.overlapping(tensor).length > 0);
  }

  /** Links an untracked operand to any parameters that it is a view of, so that its gradient flows to them. */
  meet(operand: Tensor): void {
    if (this.isCopied(operand)) {
      this.#tape.refuse(
        operand,
        `a reshape or slice that was copied from one before the call. Make it inside the function. ${AS_CONSTANT}`,
      );
    }
    if (!this.holds(operand.storage)) return;
    const all = this.overlapping(operand);
    const [first] = all;
    if (first === undefined) return;
    if (first.offset === operand.offset && first.layout.key === operand.layout.key) {
      this.#link(operand, [first], PASS_ON);
      return;
    }
    const share = shareOf(operand, all);
    if (share === 'none') return;
    if (share === 'some' || all.some(isBroadcast)) {
      this.#tape.refuse(
        operand,
        `a captured tensor that shares memory with one, but is not a view of it. ${AS_CONSTANT}`,
      );
      return;
    }
    this.#link(operand, all, (grad, index) =>
      pickRegion(all.slice(0, index).reduce(clearRegion, placeRegion(grad, operand)), all[index]),
    );
  }

  /**
   * In d/dx (d/dy (x + y)) at y = x, calculus keeps x and y apart, whereas a parameter counts wherever it is used. The two
   * readings differ, so a function that uses both its argument and an `outer` gradient's variable is refused.
   */
  refuseAmbiguity(outer: readonly Tape[]): void {
    for (const [identity, parameters] of this.#linked) {
      if (!outer.some((tape) => tape.tracked.has(identity) && !tape.parameters.#linked.has(identity))) continue;
      const usesArgument = this.#tape.entries.some(
        ({ name, sources }) => name !== CLOSURE && parameters.some((parameter) => sources.includes(parameter.identity)),
      );
      if (!usesArgument) continue;
      throw new Error(
        'A nested valueAndGrad uses one tensor both as its argument and by closure, so its gradient could mean two things. ' +
          'Use only the argument to count both uses, or pass a copy() to keep them apart.',
      );
    }
  }

  #link(operand: Tensor, parameters: readonly Tensor[], gradient: Gradient): void {
    this.#linked.set(operand.identity, parameters);
    this.#tape.add(CLOSURE, gradient, parameters, operand, false);
  }
}
