// Chooses how many tokens a step checks for each row, from how long such steps take on the device and how often drafted tokens are
// accepted. A width of 1 is a plain step. The choice changes only the speed, and never a token.

import { getOrInsert } from '../../base/containers/memoise.js';

/** A step of width w checks a row's newest token and w − 1 drafted ones. */
export const WIDTHS = [1, 2, 3, 5] as const;
export const WIDEST = 5;
/** With more rows, a step no longer only streams the weights, and each width of each crowd would need kernels of its own. */
export const MOST_ROWS = 8;

/** A width's time is the least of this many of its latest steps, which leaves out those that waited for a compile. */
const SAMPLES = 3;
/**
 * The acceptance rate is that of about this many of the latest drafted tokens. A lookup's changes with each passage. A model's trial
 * after plain steps starts by forgetting all but a few.
 */
const REMEMBERED = { model: 96, lookup: 16, atTrial: 6 } as const;
/**
 * Plain steps show a lookup's acceptance rate for nothing. Where wide steps are dear, none is spent on a measurement or a trial until
 * that rate is this high.
 */
const PROMISING = 0.6;
/** Trials of other widths may take this share of the time. */
const TRIAL_SHARE = 0.02;
/** Catching up counts as at most this many of the widest steps, since it may have waited for a compile. */
const MOST_CHARGED = 16;
/** Another width must be this much faster to take over. */
const MARGIN = 1.04;

interface Timing {
  /** Of the width's latest steps. */
  readonly timesMs: readonly number[];
  /** By what factor the steps of other widths have changed since, as when a device warms up or another program ends. */
  drift: number;
}

/** What is known of the steps of one number of rows. */
interface Crowd {
  /** By width, the one that ran longest ago first. */
  readonly timings: Map<number, Timing>;
  /** How many steps in a row have had the latest width. */
  streak: number;
  best: number;
  trial: { readonly width: number; steps: number } | undefined;
  /** The time that trials may still lose. */
  creditMs: number;
}

const hasRun = ({ timings }: Crowd, width: number): boolean => timings.get(width)?.timesMs.length === SAMPLES;
const isMeasured = (crowd: Crowd): boolean => hasRun(crowd, 1) && hasRun(crowd, WIDEST);

/**
 * A width that has not run is taken to lie on the line between the narrowest and the widest. Drift only lowers a cost: one that is too
 * low gets its width chosen and so is corrected, but one that is too high would stay until a trial.
 */
function costOf(crowd: Crowd, width: number): number {
  const of = (own: number): number => {
    const { timesMs, drift } = crowd.timings.get(own) as Timing;
    return Math.min(...timesMs) * Math.min(1, drift);
  };
  return hasRun(crowd, width) ? of(width) : of(1) + ((of(WIDEST) - of(1)) * (width - 1)) / (WIDEST - 1);
}

function noteTime(crowd: Crowd, width: number, ms: number): void {
  const { timings } = crowd;
  const before = timings.get(width)?.timesMs ?? [];
  const timesMs = [...before, ms].slice(-SAMPLES);
  crowd.streak = [...timings.keys()].at(-1) === width ? crowd.streak + 1 : 1;
  timings.delete(width);
  const beforeMs = Math.min(...before);
  const change = crowd.streak > SAMPLES && beforeMs > 0 ? Math.min(...timesMs) / beforeMs : 1;
  for (const other of timings.values()) other.drift *= change;
  timings.set(width, { timesMs, drift: 1 });
}

export class Governor {
  readonly #crowds = new Map<number, Crowd>();
  readonly #draft: 'model' | 'lookup';
  readonly #leastRate: number;
  #accepted = 1;
  #judged = 2;

  /** A GPU is `parallel`: it checks a few tokens in about the time of one. */
  constructor(draft: 'model' | 'lookup', parallel: boolean) {
    this.#draft = draft;
    this.#leastRate = draft === 'lookup' && !parallel ? PROMISING : 0;
    if (this.#leastRate > 0) [this.#accepted, this.#judged] = [0, 4];
  }

  /** `share` is that of the rows which can speculate. */
  choose(rows: number, share: number): number {
    const crowd = this.#crowdOf(rows);
    const mayPay = this.#accepted >= this.#leastRate * this.#judged;
    if (!isMeasured(crowd)) return mayPay && !hasRun(crowd, WIDEST) ? WIDEST : 1;
    if (crowd.trial) return crowd.trial.width;
    const speedOf = (width: number): number => (1 + share * (this.#tokensOf(width) - 1)) / costOf(crowd, width);
    const fastest = WIDTHS.reduce((best, width) => (speedOf(width) > speedOf(best) ? width : best));
    if (speedOf(fastest) > MARGIN * speedOf(crowd.best)) crowd.best = fastest;
    // Trials have a price even if they lose nothing, so that they stay rare.
    const priceMs = costOf(crowd, WIDEST);
    if (crowd.creditMs < priceMs || (crowd.best === 1 && !mayPay)) return crowd.best;
    const width = [...crowd.timings.keys()].find((other) => other !== crowd.best) as number;
    crowd.trial = { width, steps: SAMPLES };
    // Credit that went unused for long must not buy a run of trials.
    crowd.creditMs = 0;
    if (crowd.best === 1 && this.#draft === 'model') this.#remember(REMEMBERED.atTrial);
    return width;
  }

  /** Notes what a step took on the device. */
  timed(rows: number, width: number, ms: number): void {
    const crowd = this.#crowdOf(rows);
    const { best, trial } = crowd;
    noteTime(crowd, width, ms);
    if (trial?.width === width && --trial.steps === 0) crowd.trial = undefined;
    if (!isMeasured(crowd)) return;
    const costMs = costOf(crowd, width);
    const lostMs = costMs - (costOf(crowd, best) * this.#tokensOf(width)) / this.#tokensOf(best);
    crowd.creditMs += TRIAL_SHARE * costMs - Math.max(0, lostMs);
  }

  /** Notes what a draft model took to catch up. If that is only for a trial, the next one comes later. */
  caughtUp(rows: number, ms: number): void {
    const crowd = this.#crowdOf(rows);
    if (isMeasured(crowd)) crowd.creditMs -= Math.min(ms, crowd.best === 1 ? MOST_CHARGED * costOf(crowd, WIDEST) : 0);
  }

  /** Notes how many of a row's drafted tokens a step accepted. Those after the first that it rejected say nothing. */
  judged(drafted: number, accepted: number): void {
    this.#accepted += accepted;
    this.#judged += Math.min(drafted, accepted + 1);
    this.#remember(REMEMBERED[this.#draft]);
  }

  /** The tokens that a row is expected to get from a step. */
  #tokensOf(width: number): number {
    let tokens = 1;
    for (let drafted = 1; drafted < width; drafted++) tokens += (this.#accepted / this.#judged) ** drafted;
    return tokens;
  }

  #remember(count: number): void {
    const scale = Math.min(1, count / this.#judged);
    this.#accepted *= scale;
    this.#judged *= scale;
  }

  #crowdOf(rows: number): Crowd {
    const fresh = (): Crowd => ({ timings: new Map(), streak: 0, best: 1, trial: undefined, creditMs: 0 });
    return getOrInsert(this.#crowds, Math.ceil(Math.log2(rows)), fresh);
  }
}
