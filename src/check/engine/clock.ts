// Immutable vector clocks that share structure, so that a snapshot is free and a join skips what is common.

/** A trie with the ticks of 32 timelines at each node. The first 32 timelines need only the root. */
export interface Clock {
  readonly ticks: readonly number[];
  readonly children: readonly Clock[] | undefined;
}

export const TICKS = 32;
const CHILDREN = 8;

export const ZERO: Clock = { ticks: Array.from({ length: TICKS }, () => 0), children: undefined };
const NO_CHILDREN: readonly Clock[] = Array.from({ length: CHILDREN }, () => ZERO);

export function tickOf(clock: Clock, timeline: number): number {
  let node = clock;
  for (let path = (timeline / TICKS) | 0; path > 0; path = ((path - 1) / CHILDREN) | 0) {
    if (node.children === undefined) return 0;
    node = node.children[(path - 1) % CHILDREN];
  }
  return node.ticks[timeline % TICKS];
}

/** Replaces the ticks of the node numbered `path`. */
function updated(clock: Clock, path: number, update: (ticks: readonly number[]) => readonly number[]): Clock {
  if (path === 0) return { ticks: update(clock.ticks), children: clock.children };
  const children = (clock.children ?? NO_CHILDREN).slice();
  const slot = (path - 1) % CHILDREN;
  children[slot] = updated(children[slot], ((path - 1) / CHILDREN) | 0, update);
  return { ticks: clock.ticks, children };
}

export function withTick(clock: Clock, timeline: number, tick: number): Clock {
  return updated(clock, (timeline / TICKS) | 0, (ticks) => {
    const copy = ticks.slice();
    copy[timeline % TICKS] = tick;
    return copy;
  });
}

/** Joins in the ticks of `TICKS` timelines, from `first`, which is a multiple of that. */
export function withTicks(clock: Clock, first: number, ticks: readonly number[]): Clock {
  return updated(clock, first / TICKS, (own) => joinTicks(own, ticks));
}

function joinTicks(a: readonly number[], b: readonly number[]): readonly number[] {
  if (a === b) return b;
  let aLeads = 0;
  while (aLeads < TICKS && a[aLeads] <= b[aLeads]) aLeads++;
  if (aLeads === TICKS) return b;
  let bLeads = 0;
  while (bLeads < TICKS && b[bLeads] <= a[bLeads]) bLeads++;
  if (bLeads === TICKS) return a;
  const ticks = a.slice();
  for (let slot = bLeads; slot < TICKS; slot++) ticks[slot] = Math.max(a[slot], b[slot]);
  return ticks;
}

function joinChildren(a: Clock['children'], b: Clock['children']): Clock['children'] {
  if (a === b || a === undefined) return b;
  if (b === undefined) return a;
  const children = a.slice();
  let isA = true;
  let isB = true;
  for (let slot = 0; slot < CHILDREN; slot++) {
    children[slot] = join(a[slot], b[slot]);
    isA &&= children[slot] === a[slot];
    isB &&= children[slot] === b[slot];
  }
  return isB ? b : isA ? a : children;
}

/** Keeps the parts of `b` where the two agree, so that clocks which meet often come to share them. */
export function join(a: Clock, b: Clock): Clock {
  if (a === b || a === ZERO) return b;
  if (b === ZERO) return a;
  const ticks = joinTicks(a.ticks, b.ticks);
  const children = joinChildren(a.children, b.children);
  if (ticks === b.ticks && children === b.children) return b;
  return ticks === a.ticks && children === a.children ? a : { ticks, children };
}
