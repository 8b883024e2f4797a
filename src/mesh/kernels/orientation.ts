// Decides which parts of a doubtful mesh are inside out, from the winding number just outside each. A part with nothing
// around it must enclose a positive volume. A part inside a solid is a cavity or a nested solid, and is reversed only
// if that solid is. Each pass has a thread for each leaf.

import type { Thread } from '../../index.js';
import { type Common, type Given, pass } from './passes.js';

/** About this many of a part's faces vote. */
const VOTERS = 1024;
const DEEPEST_PART = 255;
/** What a face finds just outside its part. The order breaks ties. */
const FINDINGS = { IN_REVERSED_MATTER: 1, IN_THE_OPEN: 2, IN_MATTER: 3 };

/**
 * The weights that faces get in turn. With every volume positive, the winding number counts the parts around a point.
 * With the parts as they are given, its sign tells matter from reversed matter.
 */
export const STAGES = { OUTWARD: 0, AS_GIVEN: 1, BY_VERDICT: 2 };

/** Where the record of this thread's part starts. */
function recordOf(a: Given, t: Thread, c: Common): number {
  return t.index(a.labels[a.order[t.global.x]] >> 1) * c.PART;
}

/** 1 if this thread's face is wound like most of its part, and otherwise -1. */
function senseOf(a: Given, t: Thread, c: Common, record: number): number {
  return (a.labels[a.order[t.global.x]] & 1) === (a.parts[record + c.MAJORITY] < 0 ? 1 : 0) ? 1 : -1;
}

/**
 * The record of the part that this one is only the back of, or -1. Of two parts that back each other, the first is
 * kept. The two sides of a sheet are left to cancel each other, unless they belong to a double-sided mesh.
 */
function frontOf(a: Given, t: Thread, c: Common, record: number): number {
  const front = t.index(a.parts[record + c.BACKED_BY] - 1) * c.PART;
  if (front < 0) return -1;
  if (a.parts[front + c.VOLUME] === 0 && a.flags[c.HAS_BARE_PART] !== 0 && a.flags[c.OUTSIDE_IS_DOUBLE_SIDED] === 0)
    return -1;
  const isMutual = t.index(a.parts[front + c.BACKED_BY] - 1) * c.PART === record;
  return isMutual && record < front ? -1 : front;
}

/** Whether another part is only the back of this one, and covers all of it. */
function isDoubleSided(a: Given, t: Thread, c: Common & { frontOf: typeof frontOf }, record: number): boolean {
  const back = t.index(a.parts[record + c.BACKED_BY] - 1) * c.PART;
  if (back < 0 || t.index(a.parts[back + c.BACKED_BY] - 1) * c.PART !== record) return false;
  return c.frontOf(a, t, c, back) === record;
}

/** The height above this thread's face at which a probe is safe from rounding, or 0 if the face does not vote. */
function clearanceOf(a: Given, t: Thread, c: Common & { VOTERS: number }, record: number): number {
  const every = t.u32(Math.ceil(a.parts[record + c.FACES] / c.VOTERS));
  if (c.hash(t, a.order[t.global.x], 1) % every !== 0) return 0;
  const frame = t.load(a.frames, 12 * t.global.x, 12);
  const origin = c.vectorAt(t, frame, 0);
  const clearance = 4e-6 * frame[9] + 4 * c.EPSILON * t.norm(origin);
  return frame[11] > 8 * clearance ? clearance : 0;
}

/** The winding number at this height above the centre of this thread's face. */
function windingAbove(a: Given, t: Thread, c: Common, height: number): number {
  const own = t.load(a.corners, 12 * t.global.x, 12);
  const origin = c.vectorAt(t, own, 0);
  const towardsCentre = t.vector((c.vectorAt(t, own, 3) - origin + (c.vectorAt(t, own, 6) - origin)) / 3);
  const normal = c.vectorAt(t, a.faceNormals, t.index(a.order[t.global.x]) * 3);
  return c.winding(a, t, c, t.vector(origin + (towardsCentre + normal * height)), -1);
}

const HELPERS = {
  recordOf,
  senseOf,
  frontOf,
  isDoubleSided,
  clearanceOf,
  windingAbove,
  VOTERS,
  DEEPEST_PART,
  ...FINDINGS,
  ...STAGES,
};

export const weigh = pass(
  'weighFaces',
  ['corners'],
  (a, t, c) => {
    if (a.flags[c.DOUBTFUL] === 0) return;
    const record = c.recordOf(a, t, c);
    const volume = a.parts[record + c.VOLUME];
    let sign = a.stage === c.OUTWARD && volume < 0 ? -1 : 1;
    if (a.stage === c.BY_VERDICT) {
      const verdict = a.verdicts[Math.trunc(record / c.PART)];
      const finding = verdict & 3;
      if (volume === 0) sign = verdict < 0 ? -1 : 1;
      else if (finding === c.IN_THE_OPEN) sign = volume;
      // In a solid whose outside has one side, a surface with two is a wall between two materials.
      else if (finding > 0 && a.flags[c.OUTSIDE_IS_DOUBLE_SIDED] === 0 && c.isDoubleSided(a, t, c, record)) sign = 0;
      else if (finding === c.IN_REVERSED_MATTER) sign = -1;
    }
    a.corners[12 * t.global.x + 10] = c.frontOf(a, t, c, record) >= 0 ? 0 : sign * c.senseOf(a, t, c, record);
  },
  HELPERS,
);

/**
 * Parts can overlap, so a part with a volume is judged by what its least enclosed face finds. A sheet has no outside,
 * so its faces vote, and it is reversed if the winding number on it is mostly negative.
 */
export const probe = pass(
  'probeParts',
  ['depths', 'verdicts', 'flags'],
  (a, t, c) => {
    if (a.flags[c.DOUBTFUL] === 0) return;
    const record = c.recordOf(a, t, c);
    const part = Math.trunc(record / c.PART);
    const volume = a.parts[record + c.VOLUME];
    const clearance = c.clearanceOf(a, t, c, record);
    if (clearance === 0 || (a.stage === c.OUTWARD && volume === 0)) return;
    const outward = volume === 0 ? 1 : volume * c.senseOf(a, t, c, record);
    let winding = 0;
    for (let side = 0; side < (volume === 0 ? 2 : 1); side++)
      winding += c.windingAbove(a, t, c, (1 - 2 * side) * outward * clearance);
    if (volume === 0) {
      t.atomicAdd(a.verdicts, part, winding / 2 < -0.25 ? -1 : 1);
    } else if (a.stage === c.OUTWARD) {
      a.depths[t.global.x] = Math.min(Math.round(Math.abs(winding)), c.DEEPEST_PART);
      if (Math.abs(winding) < 0.5 && c.isDoubleSided(a, t, c, record))
        t.atomicStore(a.flags, c.OUTSIDE_IS_DOUBLE_SIDED, 1);
    } else {
      const finding = winding > 0.5 ? c.IN_MATTER : winding < -0.5 ? c.IN_REVERSED_MATTER : c.IN_THE_OPEN;
      t.atomicMax(a.verdicts, part, 4 * (c.DEEPEST_PART - a.depths[t.global.x]) + finding);
    }
  },
  HELPERS,
);
