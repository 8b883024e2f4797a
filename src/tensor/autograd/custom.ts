// Ops with a gradient of their own, such as kernels.

import { describe } from '../../base/errors.js';
import { Length } from '../../base/length.js';
import { showShape } from '../../base/shape.js';
import { scope } from '../../runtime/api/array.js';
import { refusePromise } from '../../runtime/tree.js';
import { overPadding, wholeOf } from '../ranges/gradients.js';
import { withLengths } from '../ranges/padded.js';
import { broadcastsTo } from '../strides.js';
import { Tensor } from '../tensor.js';
import { isWithin } from './regions.js';
import { type Joint, reads, recordOp, type Tape, tapes, withoutTapes } from './tape.js';

export interface Forwarded<Inputs> {
  readonly inputs: Inputs;
  readonly output: Tensor;
  /** What `forward` returned after its output. */
  readonly saved: readonly Tensor[];
  /** For each input, whether its gradient will be used. */
  readonly needed: readonly boolean[];
}

export interface CustomOp<Inputs extends unknown[]> {
  /** For errors. */
  readonly name?: string;
  /** Gives the output, or an array of that and further tensors for `gradient`. It may launch kernels. */
  forward(...inputs: Inputs): Tensor | readonly [Tensor, ...Tensor[]];
  /** From the output's gradient, which is contiguous, gives one for each input, or undefined where there is none. */
  gradient(grad: Tensor, forwarded: Forwarded<Inputs>): readonly (Tensor | undefined)[];
}

/** Returns a new handle on the same memory, which no tape tracks. */
function anew({ stream, storage, offset, layout, detachment }: Tensor): Tensor {
  return new Tensor(stream, storage, offset, layout, undefined, detachment);
}

/**
 * Runs `forward` without recording it on any tape. Also returns the tapes whose parameters it read other than through
 * `inputs`.
 */
function runForward<T>(forward: () => T, inputs: readonly Tensor[]): { made: T; bypassed: Set<Tape> } {
  const bypassed = new Set<Tape>();
  const [watching, outer] = [[...tapes], reads.watch];
  if (watching.length === 0) return { made: forward(), bypassed };
  reads.watch = (storage, tensor) => {
    outer?.(storage, tensor);
    const isInput = inputs.some((input) =>
      tensor ? input.detachment === tensor.detachment && isWithin(tensor, input) : input.storage === storage,
    );
    if (!isInput) for (const tape of watching) if (tape.reaches(storage, tensor)) bypassed.add(tape);
  };
  try {
    return { made: withoutTapes(forward), bypassed };
  } finally {
    reads.watch = outer;
  }
}

function jointOf<Inputs extends unknown[]>(op: CustomOp<Inputs>, name: string, given: Inputs): Joint {
  return {
    inputs: given.length,
    all(grad, operands, output, needed) {
      const inputs = given.map((input, i) => (input instanceof Tensor ? operands[i] : input)) as Inputs;
      const saved = operands.slice(given.length) as Tensor[];
      const parts = op.gradient(grad.contiguous ? grad : grad.copy(), { inputs, output, saved, needed });
      if (!Array.isArray(parts) || parts.length > given.length) {
        throw new TypeError(
          `The gradient of ${name} must return an array, with an entry for each of its ${given.length} inputs, not ${describe(parts)}.`,
        );
      }
      return parts.map((part, i) => {
        if (part === undefined || !needed[i]) return undefined;
        const { shape } = operands[i] as Tensor;
        if (part instanceof Tensor && broadcastsTo(shape, part.shape)) return part.twin();
        const shown = part instanceof Tensor ? `one of shape ${showShape(part.shape)}` : describe(part);
        throw new RangeError(
          `Input ${i} of ${name} has the shape ${showShape(shape)}, but its gradient gave ${shown}.`,
        );
      });
    },
  };
}

/** Makes a function that `valueAndGrad` differentiates by `gradient`, instead of looking inside. It frees its temporaries. */
export function customOp<Inputs extends unknown[]>(op: CustomOp<Inputs>): (...inputs: Inputs) => Tensor {
  if (typeof op?.forward !== 'function' || typeof op.gradient !== 'function') {
    throw new TypeError('customOp takes an object with the functions forward and gradient.');
  }
  const onWholes = recorded(op);
  return (...inputs) => {
    if (!inputs.some((input) => (input instanceof Tensor || input instanceof Length) && input.varies)) {
      return onWholes(...inputs);
    }
    const results: (readonly Length[])[] = [];
    const padded = recorded(overPadding(op, inputs, results));
    return scope(() => withLengths(padded(...(inputs.map(wholeOf) as Inputs)), results[0]));
  };
}

function recorded<Inputs extends unknown[]>(op: CustomOp<Inputs>): (...inputs: Inputs) => Tensor {
  const { name = 'a custom op' } = op;
  const noGradient = (): never => {
    throw new Error(`What ${name} saved has no gradient, so its gradient cannot be differentiated again.`);
  };
  return (...inputs) =>
    scope(() => {
      const tensors = inputs.filter((input) => input instanceof Tensor);
      const { made, bypassed } = runForward(() => op.forward(...inputs), tensors);
      refusePromise(made, name);
      const results: unknown[] = Array.isArray(made) ? made : [made];
      if (results.length === 0 || !results.every((result) => result instanceof Tensor)) {
        throw new TypeError(
          `The forward function of ${name} must return a tensor or an array of them, not ${describe(made)}. A buffer has asTensor().`,
        );
      }
      const [output, ...saved] = results.map(anew);
      const operands = inputs.map((input) => (input instanceof Tensor ? input : 0));
      for (const tensor of saved) recordOp(name, noGradient, operands, tensor);
      recordOp(name, jointOf(op, name, inputs), [...operands, ...saved], output);
      for (const tape of bypassed) {
        tape.refuse(
          output,
          `a tensor that ${name} captures, so its gradient is unknown. Pass it as an input of its own, or detach() it`,
        );
      }
      return output;
    });
}
