// Vector clocks that take constant time to advance and to join. A launch may have a fence in each of a million threads
// but query few of their clocks. So a clock is only a node in a graph that records how it was made, and it is evaluated
// when it is queried.

import { grown } from '../../base/containers/grown.js';
import { type Clock, join, TICKS, tickOf, withTicks, ZERO } from '../engine/clock.js';

/** A node's number. */
export type LazyClock = number;
export const EMPTY: LazyClock = 0;

/**
 * A node is the join of two earlier nodes, or an earlier node with one more tick. `VISIT` is the number of the last
 * walk that reached it.
 */
const LEFT = 0;
const RIGHT_OR_TIMELINE = 1;
const TICK = 2;
const VISIT = 3;
const NODE_WORDS = 4;
/** Stored in `VISIT` once the node has been evaluated. */
const RESOLVED = -1;

/** A thread mostly queries what it has just acquired, so the answer is usually within this many nodes. */
const NEARBY_NODES = 12;

export class LazyClocks {
  #nodes = new Int32Array(64 * NODE_WORDS);
  #top = NODE_WORDS;
  #visits = 0;
  readonly #nearby = new Int32Array(2 * NEARBY_NODES + 1);
  readonly #resolved = new Map<LazyClock, Clock>([[EMPTY, ZERO]]);

  constructor() {
    this.#nodes[EMPTY + VISIT] = RESOLVED;
  }

  get words(): number {
    return this.#top;
  }

  join(a: LazyClock, b: LazyClock): LazyClock {
    if (a === b || a === EMPTY) return b;
    return b === EMPTY ? a : this.#add(a, b, 0);
  }

  /** `tick` is above zero. */
  advanced(clock: LazyClock, timeline: number, tick: number): LazyClock {
    return this.#add(clock, timeline, tick);
  }

  /** Whether the clock is past `tick` on any of three timelines. */
  isPast(clock: LazyClock, tick: number, a: number, b: number, c: number): boolean {
    const nodes = this.#nodes;
    if (nodes[clock + VISIT] !== RESOLVED) {
      const nearby = this.#nearby;
      nearby[0] = clock;
      for (let i = 0, end = 1; i < end && i < NEARBY_NODES; i++) {
        const node = nearby[i];
        const second = nodes[node + RIGHT_OR_TIMELINE];
        if (node === EMPTY) continue;
        if (nodes[node + TICK] === 0) nearby[end++] = second;
        else if (nodes[node + TICK] > tick && (second === a || second === b || second === c)) return true;
        nearby[end++] = nodes[node + LEFT];
      }
    }
    const resolved = this.#resolve(clock, true);
    return tickOf(resolved, a) > tick || tickOf(resolved, b) > tick || tickOf(resolved, c) > tick;
  }

  #add(left: LazyClock, second: number, tick: number): LazyClock {
    if (this.#top === this.#nodes.length) this.#nodes = grown(this.#nodes, 2 * this.#top);
    const node = this.#top;
    this.#top += NODE_WORDS;
    this.#nodes[node + LEFT] = left;
    this.#nodes[node + RIGHT_OR_TIMELINE] = second;
    this.#nodes[node + TICK] = tick;
    return node;
  }

  /**
   * With `sharing`, a node that an earlier walk also reached is evaluated and cached, so that it is not walked again.
   */
  #resolve(root: LazyClock, sharing: boolean): Clock {
    const nodes = this.#nodes;
    if (nodes[root + VISIT] === RESOLVED) return this.#resolved.get(root) as Clock;
    const visit = ++this.#visits;
    const parts = new Set<LazyClock>();
    const groups = new Map<number, number[]>();
    for (const pending = [root]; pending.length > 0; ) {
      const node = pending.pop() as LazyClock;
      const last = nodes[node + VISIT];
      if (last === visit || node === EMPTY) continue;
      if (last === RESOLVED || (sharing && last !== 0 && node !== root)) {
        parts.add(node);
        continue;
      }
      nodes[node + VISIT] = visit;
      pending.push(nodes[node + LEFT]);
      const second = nodes[node + RIGHT_OR_TIMELINE];
      const tick = nodes[node + TICK];
      if (tick === 0) {
        pending.push(second);
        continue;
      }
      const slot = second % TICKS;
      let ticks = groups.get(second - slot);
      if (ticks === undefined) {
        ticks = ZERO.ticks.slice();
        groups.set(second - slot, ticks);
      }
      ticks[slot] = Math.max(ticks[slot], tick);
    }
    let clock = ZERO;
    // Oldest first, since a later part may be made of an earlier one.
    for (const part of [...parts].sort((a, b) => a - b)) clock = join(clock, this.#resolve(part, false));
    for (const [first, ticks] of groups) clock = withTicks(clock, first, ticks);
    nodes[root + VISIT] = RESOLVED;
    this.#resolved.set(root, clock);
    return clock;
  }
}
