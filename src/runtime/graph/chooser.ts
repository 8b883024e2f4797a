// Chooses among equivalent variants by their times. It keeps to its choice until the evidence against that is clear.

import { median } from '../../base/numbers.js';

/** Timed calls of each variant before the first choice. The very first is not counted, since it may compile. */
const FIRST_TRIALS = 11;
/** After that, one call in this many tries another variant, and the next call times the current best for comparison. */
const LOOK_EVERY = 32;
const WINDOW = 16;
/**
 * Another variant takes over only if its median time is below `MARGIN` times the current best's, and it also wins the
 * fraction `WINS` of all pairs of samples.
 */
const MARGIN = 0.9;
const WINS = 0.82;

export class Chooser {
  best = 0;
  readonly #times: number[][];
  #calls = 0;
  #decided = false;

  constructor(variants: number) {
    this.#times = Array.from({ length: variants }, () => []);
  }

  /** The variant for this call, and whether to time it. */
  next(): { variant: number; timed: boolean } {
    const count = this.#times.length;
    const call = this.#calls++;
    if (call < FIRST_TRIALS * count) return { variant: call % count, timed: call >= count };
    if (count === 1 || call % LOOK_EVERY !== 0) return { variant: this.best, timed: call % LOOK_EVERY === 1 };
    return { variant: (this.best + 1 + ((call / LOOK_EVERY) % (count - 1))) % count, timed: true };
  }

  /** Times may come long after their calls. */
  record(variant: number, ms: number): void {
    const all = this.#times;
    if (all[variant].push(ms) > WINDOW) all[variant].shift();
    if (all.some((times) => times.length < FIRST_TRIALS - 1)) return;
    const medians = all.map(median);
    const fastest = medians.indexOf(Math.min(...medians));
    const pairs = all[fastest].flatMap((time) => all[this.best].map((other) => time < other));
    const clear = medians[fastest] < MARGIN * medians[this.best] && pairs.filter(Boolean).length >= WINS * pairs.length;
    if (clear || !this.#decided) this.best = fastest;
    this.#decided = true;
  }
}
