// A chain of steps, and what its latest step comes after.

import { type Clock, join, tickOf, withTick, ZERO } from './clock.js';

/** One step. Its own tick is kept out of its clocks, so that a step with no new edge copies nothing. */
export interface Moment {
  readonly id: number;
  readonly tick: number;
  /** What it follows by explicit edges alone. */
  readonly explicit: Clock;
  /** What it follows by edges of both kinds. */
  readonly all: Clock;
}

export type Edge = 'explicit' | 'implicit';
export type Relation = 'ordered' | 'lucky' | 'unordered';

/** How step `tick` of timeline `id` stands to the later step `now`. */
export function relation(id: number, tick: number, now: Moment): Relation {
  if (id === now.id || tickOf(now.explicit, id) >= tick) return 'ordered';
  return tickOf(now.all, id) >= tick ? 'lucky' : 'unordered';
}

function including(clock: Clock, { id, tick }: Moment, itsClock: Clock): Clock {
  return tickOf(clock, id) >= tick ? clock : withTick(join(clock, itsClock), id, tick);
}

export class Timeline implements Moment {
  readonly id: number;
  tick = 0;
  explicit: Clock = ZERO;
  all: Clock = ZERO;

  constructor(id: number) {
    this.id = id;
  }

  follow(earlier: Moment, edge: Edge): void {
    if (earlier.id === this.id) return;
    // Until an implicit edge turns up, the two clocks are one object.
    const alike = edge === 'explicit' && this.all === this.explicit && earlier.all === earlier.explicit;
    if (edge === 'explicit') this.explicit = including(this.explicit, earlier, earlier.explicit);
    this.all = alike ? this.explicit : including(this.all, earlier, earlier.all);
  }

  snapshot(): Moment {
    return { id: this.id, tick: this.tick, explicit: this.explicit, all: this.all };
  }
}
