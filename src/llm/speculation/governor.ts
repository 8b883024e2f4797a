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
 * The acceptance rate is that of about this many of the latest drafted tokens. A lookup's changes with each passage. A trial after
 * plain steps starts by forgetting all but a few.
 */
const REMEMBERED = { model: 96, lookup: 16, atTrial: 6 } as const;
/** Trials of other widths may take this share of the time. */
const TRIAL_SHARE = 0.02;
/** Catching up counts as at most this many of the widest steps, since it may have waited for a compile. */
const MOST_CHARGED = 16;
/** Another width must be this much faster to take over. */
const MARGIN = 1.04;

/** What is known of the steps of one number of rows. */
interface Crowd {
  /** By width, the one that ran longest ago first. */
  readonly timesMs: Map<number, number[]>;
  best: number;
  trial: { readonly width: number; steps: number } | undefined;
  /** The time that trials may still lose. */
  creditMs: number;
}

/** A width that has not run is taken to lie on the line between the narrowest and the widest. */
function costOf({ timesMs }: Crowd, width: number): number {
  const of = (own: number): number => Math.min(...(timesMs.get(own) as number[]));
  return timesMs.get(width)?.length === SAMPLES
    ? of(width)
    : of(1) + ((of(WIDEST) - of(1)) * (width - 1)) / (WIDEST - 1);
}

const isMeasured = ({ timesMs }: Crowd): boolean =>
  [1, WIDEST].every((width) => timesMs.get(width)?.length === SAMPLES);

export class Governor {
  readonly #crowds = new Map<number, Crowd>();
  readonly #remembered: number;
  #accepted = 1;
  #judged = 2;

  constructor(draft: 'model' | 'lookup') {
    this.#remembered = REMEMBERED[draft];
  }

  /** `share` is that of the rows which can speculate. */
  choose(rows: number, share: number): number {
    const crowd = this.#crowdOf(rows);
    if (!isMeasured(crowd)) return crowd.timesMs.get(WIDEST)?.length === SAMPLES ? 1 : WIDEST;
    if (crowd.trial) return crowd.trial.width;
    const speedOf = (width: number): number => (1 + share * (this.#tokensOf(width) - 1)) / costOf(crowd, width);
    const fastest = WIDTHS.reduce((best, width) => (speedOf(width) > speedOf(best) ? width : best));
    if (speedOf(fastest) > MARGIN * speedOf(crowd.best)) crowd.best = fastest;
    // Trials have a price even if they lose nothing, so that they stay rare.
    const priceMs = costOf(crowd, WIDEST);
    if (crowd.creditMs < priceMs) return crowd.best;
    const width = [...crowd.timesMs.keys()].find((other) => other !== crowd.best) as number;
    crowd.trial = { width, steps: SAMPLES };
    crowd.creditMs -= priceMs;
    if (crowd.best === 1) this.#remember(REMEMBERED.atTrial);
    return width;
  }

  /** Notes what a step took on the device. */
  timed(rows: number, width: number, ms: number): void {
    const crowd = this.#crowdOf(rows);
    const { timesMs, best, trial } = crowd;
    const times = [...(timesMs.get(width) ?? []), ms].slice(-SAMPLES);
    timesMs.delete(width);
    timesMs.set(width, times);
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
    this.#remember(this.#remembered);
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
    const fresh = (): Crowd => ({ timesMs: new Map(), best: 1, trial: undefined, creditMs: 0 });
    return getOrInsert(this.#crowds, Math.ceil(Math.log2(rows)), fresh);
  }
}
