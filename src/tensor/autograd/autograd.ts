// Reverse-mode gradients.

import { isFloat } from '../../base/dtype.js';
import { describe } from '../../base/errors.js';
import { showShape } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { mapTree, OPAQUE, refusePromise } from '../../runtime/tree.js';
import { full } from '../create.js';
import { currentTrace } from '../dispatch.js';
import { FieldGuard } from '../field-guard.js';
import { originsOf } from '../hidden-copy.js';
import { floating } from '../promotion.js';
import { withLengths } from '../ranges/padded.js';
import { tracing } from '../ranges/range.js';
import { sameNumbers } from '../strides.js';
import { Tensor } from '../tensor.js';
import { type Entry, Tape, tapes, tensorsIn, withTape } from './tape.js';

/** Undoes broadcasting and promotion. */
export function fit(grad: Tensor, operand: Tensor): Tensor {
  const [shape, dtype] = [operand.shape, floating(operand.dtype)];
  const extra = grad.shape.length - shape.length;
  const axes = grad.shape
    .map((_, axis) => axis)
    .filter((axis) => axis < extra || shape[axis - extra] !== grad.shape[axis]);
  const summed = sameNumbers(grad.shape, shape) ? grad : grad.sum(axes).reshape(shape);
  return summed.dtype === dtype ? summed : summed.cast(dtype);
}

function checkUnchanged(entry: Entry): void {
  const { versions } = entry;
  if (versions === undefined || tensorsIn(entry).every(({ storage }, i) => storage.version === versions[i])) return;
  throw new Error(
    `The gradient of ${entry.name} needs a tensor that has since been written in place. ` +
      'Write to it after valueAndGrad returns, or by assign, which keeps the old value.',
  );
}

/** Runs the backward pass. Returns the gradient of each tracked tensor that no entry produced, by identity. */
function backward(tape: Tape, loss: Tensor): Map<number, Tensor> {
  tape.meet(loss);
  const grads = new Map([[loss.identity, full(loss.stream, loss.shape, 1, floating(loss.dtype))]]);
  for (let entry = tape.entries.at(-1); entry; entry = tape.entries.at(-1)) {
    const { gradient, operands, result, identity, sources } = entry;
    const grad = grads.get(identity);
    grads.delete(identity);
    if (grad) checkUnchanged(entry);
    const wanted = typeof gradient === 'function' ? operands : operands.slice(0, gradient.inputs);
    const needed = wanted.map((_, index) => sources[index] !== undefined);
    const parts =
      grad && typeof gradient !== 'function' ? scope(() => gradient.all(grad, operands, result, needed)) : [];
    for (const [index, operand] of wanted.entries()) {
      const source = sources[index];
      if (grad === undefined || source === undefined) continue;
      const before = grads.get(source);
      const after = scope(() => {
        const part = typeof gradient === 'function' ? gradient(grad, index, operands, result) : parts[index];
        const fitted = part && fit(part, operand as Tensor);
        return fitted && before ? before.add(fitted) : (fitted ?? before)?.twin();
      });
      before?.free();
      if (after) grads.set(source, after);
    }
    for (const part of [grad, ...parts]) part?.free();
    for (const tensor of tensorsIn(entry)) tensor.free();
    tape.entries.pop();
  }
  return grads;
}

function lossOf(value: unknown): Tensor {
  const loss = Array.isArray(value) ? value[0] : value;
  if (!(loss instanceof Tensor)) {
    throw new TypeError(
      `valueAndGrad's function must return a tensor, or an array that starts with one, not ${describe(loss)}.`,
    );
  }
  if (loss.size !== 1 || !isFloat(loss.dtype)) {
    throw new RangeError(
      `valueAndGrad needs one float as the loss, but got ${loss.dtype} of shape ${showShape(loss.shape)}. Take its sum() or mean().`,
    );
  }
  loss.check(loss.storage.context, 'The loss');
  return loss;
}

/** Marks where a tensor was in the first argument when the call began. */
class Place {
  readonly [OPAQUE] = true;
  /** The handle that the function gets, whose gradient is this place's. */
  readonly handle: Tensor;

  constructor(handle: Tensor) {
    this.handle = handle;
  }
}

/** Puts the parameters on the tape. Gives the tree for the function, and the same with a `Place` for each tensor. */
function watch(tape: Tape, params: unknown): { watched: unknown; places: unknown } {
  const handles: Tensor[] = [];
  const watched = mapTree(params, {
    leaf(leaf, owned) {
      if (!(leaf instanceof Tensor)) return leaf;
      // An instance of a class may reach its tensors in ways that a copy would miss, so it is passed as itself.
      const handle = owned || leaf.detached ? leaf : leaf.on(leaf.stream);
      handles.push(handle);
      if (leaf.detached || !isFloat(leaf.dtype)) return handle;
      tracing.range?.noteParameter(handle);
      tape.parameters.add(handle.padded);
      currentTrace()?.differentiated.add(leaf.storage.allocation);
      return handle;
    },
  });
  let next = 0;
  const places = mapTree(params, { leaf: (leaf) => (leaf instanceof Tensor ? new Place(handles[next++]) : leaf) });
  return { watched, places };
}

/** The other arguments are constants, even where one is a parameter too. */
function asConstants(tape: Tape, rest: unknown[]): unknown[] {
  const { parameters } = tape;
  const isShared = (leaf: unknown): leaf is Tensor =>
    leaf instanceof Tensor &&
    !tape.tracks(leaf) &&
    (parameters.overlapping(leaf.padded).length > 0 || parameters.isCopied(leaf.padded));
  return mapTree(rest, { leaf: (leaf) => (isShared(leaf) ? leaf.apart() : leaf), isLeaf: () => true }) as unknown[];
}

function gradientsAt(places: unknown, grads: Map<number, Tensor>): unknown {
  const given = new Set<unknown>();
  return mapTree(places, {
    leaf(leaf) {
      if (!(leaf instanceof Place)) return leaf;
      const { stream, shape, identity, detached } = leaf.handle.padded;
      const { lengths, varies } = leaf.handle;
      const dtype = floating(leaf.handle.dtype);
      if (detached) return full(stream, [], 0, dtype).broadcastTo(lengths).detach();
      const grad = grads.get(identity) ?? full(stream, shape, 0, dtype);
      // A weight that layers share gets its whole gradient once.
      grads.delete(identity);
      // Each gradient has memory of its own, so that it can be changed in place or given to a kernel.
      const own =
        grad.contiguous && !given.has(grad.storage) && originsOf(grad.storage).length === 0 ? grad : grad.copy();
      given.add(own.storage);
      return varies ? withLengths(own, lengths) : own;
    },
  });
}

/**
 * Makes a function that gives `fn`'s value and its gradient for the first argument: a tensor, or any nesting of arrays
 * and objects with tensors in it. `fn` returns the loss, or an array that starts with it.
 */
export function valueAndGrad<Params, Rest extends unknown[], Result extends Tensor | readonly [Tensor, ...unknown[]]>(
  fn: (params: Params, ...rest: Rest) => Result,
): (params: Params, ...rest: Rest) => [value: Result, grads: Params] {
  if (typeof fn !== 'function') throw new TypeError(`valueAndGrad takes a function, not ${describe(fn)}.`);
  return (params, ...rest) =>
    scope(() => {
      const tape = new Tape();
      const { watched, places } = watch(tape, params);
      if (tape.tracked.size === 0) {
        throw new TypeError(
          `valueAndGrad's first argument has no float tensor to find a gradient for: it is ${describe(params)}.`,
        );
      }
      try {
        const args = [watched, ...asConstants(tape, rest)] as [Params, ...Rest];
        const guard = new FieldGuard(args, [params, ...rest]);
        const value = withTape(tape, () => fn(...args));
        refusePromise(value, 'valueAndGrad');
        guard.check("valueAndGrad's function");
        tape.parameters.refuseAmbiguity(tapes);
        return [value, gradientsAt(places, backward(tape, lossOf(value))) as Params];
      } finally {
        for (const tensor of tape.entries.flatMap(tensorsIn)) tensor.free();
      }
    });
}
