// A sequence of steps, with the vector clocks of what its latest step comes after.

import { type Clock, join, tickOf, withTick, ZERO } from './clock.js';

/**
 * One step's place in the order. Its own tick is kept out of its clocks, so that a step with no new edge copies
 * nothing.
 */
export interface Moment {
  readonly id: number;
  readonly tick: number;
  /** What it follows by explicit edges alone. */
  readonly explicit: Clock;
  /** What it follows by edges of both kinds. */
  readonly all: Clock;
}

/** The host has no entry in any clock, because every step follows every host step made before it. */
export const HOST = -1;

export type Edge = 'explicit' | 'implicit';
export type Relation = 'ordered' | 'lucky' | 'unordered';

/** Whether and how step `tick` of timeline `id` is ordered before the later step `now`. */
export function relation(id: number, tick: number, now: Moment): Relation {
  if (id === now.id || tickOf(now.explicit, id) >= tick) return 'ordered';
  return tickOf(now.all, id) >= tick ? 'lucky' : 'unordered';
}

export class Timeline implements Moment {
  readonly id: number;
  tick = 0;
  explicit: Clock = ZERO;
  all: Clock = ZERO;
  /** The tick at which the clocks last changed. */
  #changedAt = 0;

  constructor(id: number) {
    this.id = id;
  }

  follow(earlier: Moment, edge: Edge): void {
    if (earlier.id === this.id) return;
    // Until an implicit edge turns up, the two clocks are one object.
    const alike = edge === 'explicit' && this.all === this.explicit && earlier.all === earlier.explicit;
    const explicit = edge === 'explicit' ? this.#including(this.explicit, earlier, earlier.explicit) : this.explicit;
    this.adopt(explicit, alike ? explicit : this.#including(this.all, earlier, earlier.all));
  }

  #including(own: Clock, { id, tick }: Moment, other: Clock): Clock {
    return tickOf(own, id) >= tick ? own : withTick(this.merged(own, other), id, tick);
  }

  /**
   * A clock that has seen this timeline's last change already includes this timeline's clock, which saves a join over
   * every stream.
   */
  protected merged(own: Clock, other: Clock): Clock {
    return this.id !== HOST && tickOf(other, this.id) >= this.#changedAt ? other : join(own, other);
  }

  protected adopt(explicit: Clock, all: Clock): void {
    if (explicit !== this.explicit || all !== this.all) this.#changedAt = this.tick;
    this.explicit = explicit;
    this.all = all;
  }

  snapshot(): Moment {
    return { id: this.id, tick: this.tick, explicit: this.explicit, all: this.all };
  }
}
