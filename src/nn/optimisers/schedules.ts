// Learning-rate schedules. Each maps a step, counted from 0, to a plain number, which a compiled function takes without
// being traced again.

import { checkOptions } from '../../base/options.js';
import { checkSetting } from './optimiser.js';

export type Schedule = (step: number) => number;

export interface DecayOptions {
  /** The highest rate. */
  readonly lr: number;
  /** All the steps, with the warm-up. */
  readonly steps: number;
  /** Steps over which the rate first rises in a straight line. */
  readonly warmup?: number;
  /** The rate at the end and after it: 0 by default. */
  readonly final?: number;
}

function decay(options: DecayOptions, left: (done: number) => number): Schedule {
  checkOptions(options, ['lr', 'steps', 'warmup', 'final'], 'A schedule');
  const { lr, steps, warmup = 0, final = 0 } = options;
  for (const [name, value] of Object.entries({ lr, steps, final })) checkSetting(name, value);
  checkSetting('warmup', warmup, steps + 1);
  return (step) =>
    step < warmup
      ? (lr * (step + 1)) / warmup
      : final + (lr - final) * left(step >= steps ? 1 : (step - warmup) / (steps - warmup));
}

export function linearSchedule(options: DecayOptions): Schedule {
  return decay(options, (done) => 1 - done);
}

export function cosineSchedule(options: DecayOptions): Schedule {
  return decay(options, (done) => (1 + Math.cos(Math.PI * done)) / 2);
}

/** The rate is multiplied by `factor`, 0.1 by default, after each `every` steps. */
export function stepSchedule(options: { lr: number; every: number; factor?: number }): Schedule {
  checkOptions(options, ['lr', 'every', 'factor'], 'stepSchedule');
  const { lr, every, factor = 0.1 } = options;
  for (const [name, value] of Object.entries({ lr, every, factor })) checkSetting(name, value);
  if (every < 1) throw new RangeError(`every is ${every}. Give a number of steps, 1 or more.`);
  return (step) => lr * factor ** Math.floor(step / every);
}
