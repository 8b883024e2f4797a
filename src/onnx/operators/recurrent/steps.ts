// Runs a recurrence over time, as a loop on the device.

import { stack, type Tensor, tensorScatter, whileLoop } from '../../../index.js';
import { axesFrom, zeroPadded } from '../operands.js';
import { padded } from '../shapes.js';

/** A turn of a loop costs more launches than a step does, so each turn takes this many steps. */
const STEPS_PER_TURN = 4;

/** Gives the next state from one time's slice of each input. It may capture only tensors whose lengths are fixed. */
export type Step = (slices: Tensor[], state: Tensor[]) => Tensor[];

interface Recurrence {
  /** The first part of the state after each step. */
  readonly history: Tensor;
  readonly state: Tensor[];
}

/** Steps for which `isReal` is false leave the state as it is. */
function unrolled(inputs: Tensor[], initial: Tensor[], step: Step, isReal?: (time: number) => Tensor): Recurrence {
  let state = initial;
  const states = axesFrom(0, inputs[0].shape[0]).map((time) => {
    const slices = inputs.map((x) => x.select(0, time));
    state = step(slices, state).map((after, i) => isReal?.(time).where(after, state[i]) ?? after);
    return state[0];
  });
  return { history: stack(states), state };
}

function looped(inputs: Tensor[], initial: Tensor[], step: Step, end: Tensor): Recurrence {
  const [{ device, dtype, shape }, [steps]] = [initial[0], inputs[0].shape];
  const turns = Math.ceil(steps / STEPS_PER_TURN);
  const runs = inputs.map((x) => {
    const widths = x.shape.map((_, axis) => [0, axis === 0 ? turns * STEPS_PER_TURN - steps : 0]);
    return padded(x, widths).reshape([turns, STEPS_PER_TURN, ...x.shape.slice(1)]);
  });
  const written = device.zeros([1, turns * STEPS_PER_TURN, ...shape], dtype);
  const turn = ([start, ...before]: Tensor[]): Tensor[] => {
    const run = runs.map((x) => x.gather(start.div(STEPS_PER_TURN, { rounding: 'floor' })));
    const { history, state } = unrolled(run, before, step, (time) => start.add(time).lt(end));
    tensorScatter(written, history.unsqueeze(0), start.reshape([1]), { axis: 1 });
    return [start.add(STEPS_PER_TURN), ...state];
  };
  const [, ...state] =
    turns > 0 ? whileLoop(([start]) => start.lt(end), turn, [device.zeros([], 'i32'), ...initial]) : [end, ...initial];
  return { history: written.squeeze(0), state };
}

/** The inputs have time as their first axis. A loop needs fixed shapes, so it works on the padded tensors. */
export function recur(inputs: readonly Tensor[], initial: readonly Tensor[], step: Step): Recurrence {
  const [{ device, lengths }, [steps]] = [initial[0], inputs[0].lengths];
  const [wholes, first] = [inputs.map(zeroPadded), initial.map(zeroPadded)];
  const isShort = !steps.varies && steps.most > 0 && steps.most <= STEPS_PER_TURN;
  const { history, state } = isShort
    ? unrolled(wholes, first, step)
    : looped(wholes, first, step, device.full([], steps, 'i32'));
  return { history: history.cutTo([steps, ...lengths]), state: state.map((x, i) => x.cutTo(initial[i].lengths)) };
}
