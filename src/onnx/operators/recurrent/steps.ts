// Runs a recurrence over time, as a loop on the device.

import { stack, type Tensor, tensorScatter, whileLoop } from '../../../index.js';
import { zeroPadded } from '../operands.js';

/** A loop costs more than a step does, so this many are written out. */
const MOST_UNROLLED = 4;

/** Gives the next state from one time's slice of each input. It may capture only tensors whose lengths are fixed. */
export type Step = (slices: Tensor[], state: Tensor[]) => Tensor[];

/**
 * The inputs have time as their first axis. It gives the last state, and the first part of the state after each step. A loop
 * needs fixed shapes, so it works on the padded tensors, and stops at the true length.
 */
export function recur(
  inputs: readonly Tensor[],
  initial: readonly Tensor[],
  step: Step,
): { history: Tensor; state: Tensor[] } {
  const [{ device, dtype, lengths }, [steps]] = [initial[0], inputs[0].lengths];
  const wholes = inputs.map(zeroPadded);
  let state = initial.map(zeroPadded);
  let history: Tensor;
  if (!steps.varies && steps.most > 0 && steps.most <= MOST_UNROLLED) {
    const states = Array.from({ length: steps.most }, (_, time) => {
      state = step(
        wholes.map((x) => x.select(0, time)),
        state,
      );
      return state[0];
    });
    history = stack(states);
  } else {
    const written = device.zeros([1, steps.most, ...state[0].shape], dtype);
    const end = device.full([], steps, 'i32');
    const turn = ([time, ...before]: Tensor[]): Tensor[] => {
      const after = step(
        wholes.map((x) => x.gather(time)),
        before,
      );
      tensorScatter(written, after[0].reshape([1, 1, ...after[0].shape]), time.reshape([1]), { axis: 1 });
      return [time.add(1), ...after];
    };
    if (steps.most > 0) state = whileLoop(([time]) => time.lt(end), turn, [device.zeros([], 'i32'), ...state]).slice(1);
    history = written.squeeze(0);
  }
  return { history: history.cutTo([steps, ...lengths]), state: state.map((x, i) => x.cutTo(initial[i].lengths)) };
}
