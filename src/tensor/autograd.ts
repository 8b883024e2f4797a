// Reverse-mode gradients.

import { isFloat } from '../base/dtype.js';
import { describe } from '../base/errors.js';
import { showShape } from '../base/shape.js';
import { scope } from '../runtime/array.js';
import { mapTree, refusePromise } from '../runtime/tree.js';
import { full } from './create.js';
import { sameNumbers } from './strides.js';
import { type Entry, Tape, tensorsIn, withTape } from './tape.js';
import { Tensor } from './tensor.js';

/** Undoes broadcasting and promotion. */
function fit(grad: Tensor, { shape, dtype }: Tensor): Tensor {
  const extra = grad.shape.length - shape.length;
  const axes = grad.shape
    .map((_, axis) => axis)
    .filter((axis) => axis < extra || shape[axis - extra] !== grad.shape[axis]);
  const summed = sameNumbers(grad.shape, shape) ? grad : grad.sum(axes).reshape(shape);
  return summed.dtype === dtype ? summed : summed.cast(dtype);
}

function checkUnchanged(entry: Entry): void {
  if (tensorsIn(entry).every(({ storage }, i) => storage.version === entry.versions[i])) return;
  throw new Error(
    `The gradient of ${entry.name} needs a tensor that has since been written in place. ` +
      'Assign after valueAndGrad returns, or use a copy().',
  );
}

/** The gradient for each tensor that the tape tracks and that no entry made. */
function backward(tape: Tape, loss: Tensor): Map<number, Tensor> {
  tape.meet(loss);
  const grads = new Map([[loss.identity, full(loss.stream, loss.shape, 1, loss.dtype)]]);
  for (let entry = tape.entries.at(-1); entry; entry = tape.entries.at(-1)) {
    const { gradient, operands, result } = entry;
    const grad = grads.get(result.identity);
    grads.delete(result.identity);
    if (grad) checkUnchanged(entry);
    const wanted = typeof gradient === 'function' ? operands : operands.slice(0, gradient.inputs);
    const needed = wanted.map((operand) => tape.tracks(operand));
    const parts =
      grad && typeof gradient !== 'function' ? scope(() => gradient.all(grad, operands, result, needed)) : [];
    for (const [index, operand] of wanted.entries()) {
      if (grad === undefined || typeof operand !== 'object' || !needed[index]) continue;
      const before = grads.get(operand.identity);
      const after = scope(() => {
        const part = typeof gradient === 'function' ? gradient(grad, index, operands, result) : parts[index];
        const fitted = part && fit(part, operand);
        return fitted && before ? before.add(fitted) : (fitted ?? before)?.twin();
      });
      before?.free();
      if (after) grads.set(operand.identity, after);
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
      const leaves: Tensor[] = [];
      const watched = mapTree(params, {
        // An instance of a class may reach its tensors in ways that a copy would miss, so it is passed as itself.
        leaf(leaf, owned) {
          if (!(leaf instanceof Tensor) || leaf.detached) return leaf;
          const watch = owned ? leaf : leaf.on(leaf.stream);
          if (isFloat(watch.dtype)) tape.track(watch);
          leaves.push(watch);
          return watch;
        },
      });
      if (tape.tracked.size === 0) {
        throw new TypeError(
          `valueAndGrad's first argument has no float tensor to find a gradient for: it is ${describe(params)}.`,
        );
      }
      try {
        const value = withTape(tape, () => fn(watched as Params, ...rest));
        refusePromise(value, 'valueAndGrad');
        const grads = backward(tape, lossOf(value));
        const given = new Set<unknown>();
        let next = 0;
        const tree = mapTree(params, {
          leaf(leaf) {
            if (!(leaf instanceof Tensor)) return leaf;
            if (leaf.detached) return full(leaf.stream, [], 0, leaf.dtype).broadcastTo(leaf.shape).detach();
            const { identity } = leaves[next++];
            const grad = grads.get(identity) ?? full(leaf.stream, leaf.shape, 0, leaf.dtype);
            // A weight that layers share gets its whole gradient once.
            grads.delete(identity);
            // Each gradient has memory of its own, so that it can be changed in place or given to a kernel.
            const own = grad.contiguous && !given.has(grad.storage) ? grad : grad.copy();
            given.add(own.storage);
            return own;
          },
        });
        return [value, tree as Params];
      } finally {
        for (const tensor of tape.entries.flatMap(tensorsIn)) tensor.free();
      }
    });
}
