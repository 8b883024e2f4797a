// Splits an irregular mesh into parts, and measures them. Faces that lie back to back are never joined, so the two sides
// of a double-sided surface are two parts, however each is cut into triangles.

import type { Thread, Vector } from '../../index.js';
import type { Numbers } from './geometry.js';
import { type Given, pass } from './passes.js';

/** Faces whose normals have a cosine under this lie back to back. */
const BACK_TO_BACK = -0.9999;
/** Under this they are either a sharp rim, or the two sides of a warped quadrilateral, cut along different diagonals. */
const FOLDED = -0.9;
/** An edge with more faces than this joins none. */
const MOST_AROUND = 16;
/** A thread sums this many faces, so that a large part's sums take few atomics. */
export const RUN = 32;

/** A thread for each corner of a face. */
export const weld = pass(
  'weldVertices',
  ['welded', 'vertexTable'],
  (a, t, c) => {
    if (a.irregular[0] === 0) return;
    const vertex = a.faces[t.global.x];
    const place = c.vectorAt(t, a.vertices, t.index(vertex) * 3);
    let key = t.u32(0);
    for (let axis = 0; axis < 3; axis++) {
      const bits = place[axis] === 0 ? t.u64(0) : t.bitcast(t.f64(place[axis]), 'u64');
      key = c.hash(t, t.i32(key ^ t.u32(bits)), t.i32(bits >> 32));
    }
    let held = -1;
    for (let probe = 0; probe < a.vertexTable.length; probe++) {
      held = t.atomicCompareExchange(a.vertexTable, (key + t.u32(probe)) & (a.vertexTable.length - 1), -1, vertex);
      if (held < 0) break;
      const other = c.vectorAt(t, a.vertices, t.index(held) * 3);
      if (t.all(other === place)) break;
    }
    a.welded[t.global.x] = held < 0 ? vertex : held;
  },
  {},
);

/** A thread for each half-edge. A face with two corners in one place is left out, and its neighbours meet each other. */
export const listHalfEdges = pass(
  'listHalfEdges',
  ['edgeTable', 'next', 'leads', 'parents', 'backs'],
  (a, t, c) => {
    if (a.irregular[0] === 0) return;
    const edge = t.i32(t.global.x);
    if (edge < a.parents.length) a.parents[edge] = edge;
    a.backs[edge] = c.CREASED;
    a.leads[edge] = 0;
    const ids = t.load(a.welded, edge - (edge % 3), 3);
    if (ids[0] === ids[1] || ids[1] === ids[2] || ids[2] === ids[0]) return;
    const low = Math.min(a.welded[edge], c.endOf(a.welded, edge));
    const high = Math.max(a.welded[edge], c.endOf(a.welded, edge));
    for (let probe = 0; probe < a.edgeTable.length; probe++) {
      const slot = (c.hash(t, low, high) + t.u32(probe)) & (a.edgeTable.length - 1);
      const held = t.atomicCompareExchange(a.edgeTable, slot, -1, edge);
      if (held < 0) {
        a.leads[edge] = 1;
        return;
      }
      const [from, to] = [a.welded[held], c.endOf(a.welded, held)];
      if (Math.min(from, to) === low && Math.max(from, to) === high) {
        t.atomicStore(a.next, edge, t.atomicExchange(a.next, held, edge));
        return;
      }
    }
  },
  {},
);

/**
 * Union-find. A parent is always less than its child, so a set's root is its least node, in whatever order the threads
 * ran.
 */
function rootOf(t: Thread, parents: Numbers, start: number): number {
  let node = start;
  let parent = t.atomicLoad(parents, node);
  while (parent >= 0 && parent < node) {
    const above = t.atomicLoad(parents, parent);
    if (above < parent) t.atomicStore(parents, node, above);
    node = parent;
    parent = above;
  }
  return node;
}

function unite(t: Thread, c: { rootOf: typeof rootOf }, parents: Numbers, first: number, second: number): void {
  let one = first;
  let other = second;
  while (one !== other) {
    const roots = [c.rootOf(t, parents, one), c.rootOf(t, parents, other)];
    const high = Math.max(roots[0], roots[1]);
    other = Math.min(roots[0], roots[1]);
    if (high === other) break;
    one = t.atomicCompareExchange(parents, high, high, other);
    if (one < 0 || one >= high) break;
  }
}

/**
 * There is a thread for each half-edge, and the first half-edge in an edge's list does that edge's work. Where several
 * solids meet, the sharpest convex pair of faces is joined first, which keeps each solid's faces together.
 */
export const joinFaces = pass(
  'joinFaces',
  ['parents', 'backs', 'folded'],
  (a, t, c) => {
    if (a.irregular[0] === 0 || a.leads[t.global.x] === 0) return;
    // Sorted, so that ties do not depend on the order in which the list grew.
    const around = t.array('i32', c.MOST_AROUND);
    let count = 0;
    for (let edge = t.i32(t.global.x); edge >= 0; edge = a.next[edge]) {
      if (count === c.MOST_AROUND) return;
      let at = count++;
      for (; at > 0 && around[at - 1] > edge; at--) around[at] = around[at - 1];
      around[at] = edge;
    }
    let backed = 0;
    for (let i = 0; i < count * count && count > 2; i++) {
      const [edge, other] = [around[i % count], around[Math.trunc(i / count)]];
      const normal = c.vectorAt(t, a.faceNormals, edge - (edge % 3));
      const cosine = t.dot(normal, c.vectorAt(t, a.faceNormals, other - (other % 3)));
      if (a.welded[edge] !== a.welded[other] && cosine < c.BACK_TO_BACK) backed |= 1 << (i % count);
    }
    let joined = 0;
    for (let round = 0; 2 * round + 1 < count; round++) {
      let best = -1;
      let sharpest = -Infinity;
      let isSmooth = false;
      for (let i = 0; i < count; i++) {
        const edge = around[i];
        const normal = c.vectorAt(t, a.faceNormals, edge - (edge % 3));
        const from = c.vectorAt(t, a.vertices, t.index(a.welded[edge]) * 3);
        const way = t.normalize(c.vectorAt(t, a.vertices, t.index(c.endOf(a.welded, edge)) * 3) - from);
        for (let j = i + 1; j < count; j++) {
          const other = around[j];
          const theirs = c.vectorAt(t, a.faceNormals, other - (other % 3));
          const agree = a.welded[edge] !== a.welded[other];
          const cosine = agree ? t.dot(normal, theirs) : -t.dot(normal, theirs);
          const both = (1 << i) | (1 << j);
          // A face that has an exact back has no other, so a fold there is a rim.
          const isFolded = cosine < ((backed & both) !== 0 ? c.BACK_TO_BACK : c.FOLDED);
          if (agree && isFolded) {
            const isRim = count === 2 && cosine >= c.BACK_TO_BACK;
            a.backs[edge] = isRim ? c.RIM : Math.trunc(other / 3);
            a.backs[other] = isRim ? c.RIM : Math.trunc(edge / 3);
            t.atomicStore(a.folded, a.welded[edge], 1);
            t.atomicStore(a.folded, a.welded[other], 1);
          }
          if (isFolded || (joined & both) !== 0) continue;
          // Only the sole two faces of an edge can be joined if they disagree, or if one has no normal.
          if (count > 2 && (!agree || t.dot(normal, normal) * t.dot(theirs, theirs) === 0)) continue;
          const turn = Math.round(1000 * Math.atan2(t.dot(way, t.cross(normal, theirs)), cosine));
          if (turn <= sharpest) continue;
          sharpest = turn;
          best = i * c.MOST_AROUND + j;
          isSmooth = cosine > 0.5;
        }
      }
      if (best < 0) return;
      const [i, j] = [Math.trunc(best / c.MOST_AROUND), best % c.MOST_AROUND];
      const [edge, other] = [around[i], around[j]];
      joined |= (1 << i) | (1 << j);
      if (isSmooth && a.backs[edge] < 0) a.backs[edge] = c.SMOOTH;
      if (isSmooth && a.backs[other] < 0) a.backs[other] = c.SMOOTH;
      const reversed = a.welded[edge] === a.welded[other] ? 1 : 0;
      for (let side = 0; side < 2; side++)
        c.unite(t, c, a.parents, 2 * Math.trunc(edge / 3) + side, 2 * Math.trunc(other / 3) + (side ^ reversed));
    }
  },
  { rootOf, unite, BACK_TO_BACK, FOLDED, MOST_AROUND },
);

/** A corner of a face in f64, measured from the first corner of its part. */
function cornerOf(a: Given, t: Thread, part: number, corner: number): Vector {
  const place = t.array('f64', 3);
  for (let axis = 0; axis < 3; axis++) {
    const origin = t.f64(a.vertices[t.index(a.faces[3 * part]) * 3 + axis]);
    place[axis] = a.vertices[t.index(a.faces[corner]) * 3 + axis] - origin;
  }
  return t.vector(place);
}

/** A thread for each run of faces. */
export const sumParts = pass(
  'sumParts',
  ['parents', 'labels', 'parts', 'sums'],
  (a, t, c) => {
    if (a.irregular[0] === 0) return;
    const start = t.i32(t.global.x) * c.RUN;
    const end = Math.min(start + c.RUN, a.leaves);
    for (let face = start; face < end; face++) a.labels[face] = c.rootOf(t, a.parents, 2 * face);
    const sums = t.array('f64', c.SUMS);
    let faces = 0;
    let majority = 0;
    for (let face = start; face < end; face++) {
      const part = a.labels[face] >> 1;
      const sense = 1 - 2 * (a.labels[face] & 1);
      const first = c.cornerOf(a, t, part, 3 * face);
      const second = c.cornerOf(a, t, part, 3 * face + 1);
      const third = c.cornerOf(a, t, part, 3 * face + 2);
      const normal = t.vector(t.cross(second - first, third - first) * (sense / 2));
      const area = t.norm(normal);
      for (let axis = 0; axis < 3; axis++) {
        sums[c.NORMAL + axis] += normal[axis];
        sums[c.CENTRE + axis] += (area * (first[axis] + second[axis] + third[axis])) / 3;
      }
      sums[c.AREA] += area;
      sums[c.CONES] += t.dot(first, normal) / 3;
      faces++;
      majority += sense;
      if (face + 1 < end && a.labels[face + 1] >> 1 === part) continue;
      const record = t.index(part) * c.PART;
      for (let field = 0; field < c.SUMS; field++) {
        t.atomicAdd(a.sums, t.index(part) * c.SUMS + field, sums[field]);
        sums[field] = 0;
      }
      t.atomicAdd(a.parts, record + c.FACES, faces);
      t.atomicAdd(a.parts, record + c.MAJORITY, majority);
      faces = 0;
      majority = 0;
    }
  },
  { rootOf, cornerOf, RUN },
);

/**
 * A thread for each face that may name a part. A part has a volume if its normals cancel, or if they mostly do and it
 * bulges. Unless all parts have a positive one and all their faces agree, the mesh is doubtful.
 */
export const measureParts = pass(
  'measureParts',
  ['parts', 'flags'],
  (a, t, c) => {
    const record = t.global.x * c.PART;
    if (a.irregular[0] === 0 || a.parts[record + c.FACES] === 0) return;
    const sums = t.load(a.sums, t.global.x * c.SUMS, c.SUMS);
    const area = sums[c.AREA];
    if (area === 0) return;
    const opening = t.vector(c.vectorAt(t, sums, c.NORMAL) / area);
    const openness = t.norm(opening);
    // An open part's volume depends on where its cones meet, so they are moved to its centre.
    const volume = sums[c.CONES] - t.dot(opening, c.vectorAt(t, sums, c.CENTRE)) / 3;
    const encloses = openness < 1e-3 || (openness < 0.6 && Math.abs(volume) > 0.01 * area * Math.sqrt(area));
    const majority = a.parts[record + c.MAJORITY];
    const sign = encloses ? (volume < 0 === majority < 0 ? 1 : -1) : 0;
    a.parts[record + c.VOLUME] = sign;
    if (sign <= 0 || majority !== a.parts[record + c.FACES]) t.atomicStore(a.flags, c.DOUBTFUL, 1);
  },
  {},
);

/**
 * A thread for each face. A part is backed by another if the two lie back to back at all its vertices, and along all
 * its edges but the smooth ones, which may be diagonals of a polygon that the other has cut differently.
 */
export const findBacks = pass(
  'findBacks',
  ['parts', 'flags'],
  (a, t, c) => {
    if (a.flags[c.DOUBTFUL] === 0) return;
    const part = a.labels[t.global.x] >> 1;
    const at = t.index(part) * c.PART + c.BACKED_BY;
    for (let edge = 3 * t.global.x; edge < 3 * t.global.x + 3; edge++) {
      const known = t.atomicLoad(a.parts, at);
      if (known < 0) return;
      const back = a.backs[edge];
      // Two sheets that meet at a rim may be the top and the bottom of a thin solid.
      const isSolidsRim = back === c.RIM && a.parts[t.index(part) * c.PART + c.VOLUME] === 0;
      let isBare = back === c.CREASED || isSolidsRim || a.folded[a.welded[edge]] === 0;
      const other = back < 0 ? part : a.labels[back] >> 1;
      if (other !== part && known !== other + 1) {
        const held = t.atomicCompareExchange(a.parts, at, 0, other + 1);
        isBare = isBare || (held !== 0 && held !== other + 1);
      }
      if (!isBare) continue;
      t.atomicStore(a.parts, at, -1);
      if (a.sums[t.index(part) * c.SUMS + c.AREA] > 0) t.atomicStore(a.flags, c.HAS_BARE_PART, 1);
    }
  },
  {},
);
