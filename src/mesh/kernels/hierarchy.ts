// Builds a bounding-volume hierarchy over triangles in Morton order, all nodes at once (Karras, 2012).
// Node 0 is the root. Node n's children are slots 2n and 2n + 1, and a child is a node, or ~leaf.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread } from '../../index.js';
import { GEOMETRY, type Numbers, type Real } from './geometry.js';

/** The tree's greatest depth: Morton keys have 30 bits, and the indices that break their ties have 26. */
export const DEEPEST = 58;

/** Puts two zeros between each of ten bits. */
function spread(bits: number): number {
  let x = (bits | (bits << 16)) & 0x30000ff;
  x = (x | (x << 8)) & 0x300f00f;
  x = (x | (x << 4)) & 0x30c30c3;
  return (x | (x << 2)) & 0x9249249;
}

export const mortonKeys = memoise((real: Real) =>
  kernel(
    { vertices: `${real}[]`, faces: 'i32[]', least: `${real}[]`, most: `${real}[]`, keys: 'i32[]' },
    ({ vertices, faces, least, most, keys }, t, { spread }) => {
      const side = Math.max(most[0] - least[0], most[1] - least[1], most[2] - least[2]);
      let key = 0;
      for (let axis = 0; axis < 3; axis++) {
        let sum = 0;
        for (let corner = 0; corner < 3; corner++)
          sum += vertices[t.index(faces[3 * t.global.x + corner]) * 3 + axis] - least[axis];
        key |= spread(Math.min(1023, t.i32((sum / (3 * side)) * 1024))) << axis;
      }
      keys[t.global.x] = key;
    },
    { name: 'mortonKeys', writes: ['keys'], helpers: { spread } },
  ),
);

/** The leading bits that two leaves share, or -1 if the second does not exist. */
function shared(t: Thread, keys: Numbers, i: number, j: number): number {
  if (j < 0 || j >= keys.length) return -1;
  return keys[i] === keys[j] ? 32 + t.i32(Math.clz32(i ^ j)) : t.i32(Math.clz32(keys[i] ^ keys[j]));
}

/** A thread for each node. `slots` gets the slot of each leaf, and then of each node. */
export const linkNodes = memoise(() =>
  kernel(
    { keys: 'i32[]', children: 'i32[]', slots: 'i32[]' },
    ({ keys, children, slots }, t, { shared }) => {
      const node = t.i32(t.global.x);
      const way = shared(t, keys, node, node + 1) > shared(t, keys, node, node - 1) ? 1 : -1;
      const outside = shared(t, keys, node, node - way);
      let reach = 2;
      while (reach < keys.length && shared(t, keys, node, node + reach * way) > outside) reach *= 2;
      let span = 0;
      for (let step = reach >> 1; step > 0; step >>= 1)
        if (shared(t, keys, node, node + (span + step) * way) > outside) span += step;
      const end = node + span * way;
      const common = shared(t, keys, node, end);
      let near = 0;
      for (let step = reach >> 1; step > 0; step >>= 1)
        if (shared(t, keys, node, node + (near + step) * way) > common) near += step;
      const split = node + near * way + Math.min(way, 0);
      for (let side = 0; side < 2; side++) {
        const child = split + side;
        const isLeaf = child === (side === 0 ? Math.min(node, end) : Math.max(node, end));
        children[2 * node + side] = isLeaf ? ~child : child;
        slots[isLeaf ? child : keys.length + child] = 2 * node + side;
      }
      if (node === 0) slots[keys.length] = -1;
    },
    { name: 'linkNodes', writes: ['children', 'slots'], helpers: { shared } },
  ),
);

/**
 * Fits the nodes' bounds from the bottom up. A thread climbs from each leaf, and the second thread to reach a node
 * continues with both children. `visits` must start even, and ends even. Nothing is done if `wanted[0]` is 0. Each slot
 * has a box, and eight numbers for winding: the area-weighted centre, the squared radius from it, the sum of areas
 * times normals, and the total area.
 */
export const fitNodes = memoise((real: Real) =>
  kernel(
    {
      corners: `${real}[]`,
      slots: 'i32[]',
      visits: 'i32[]',
      wanted: 'i32[]',
      boxes: `${real}[]`,
      moments: `${real}[]`,
    },
    ({ corners, slots, visits, wanted, boxes, moments }, t, { vectorAt, REAL, DEEPEST }) => {
      if (wanted[0] === 0) return;
      const own = t.load(corners, 12 * t.global.x, 12);
      const box = t.array(REAL, 6);
      const moment = t.array(REAL, 8);
      const normal = t.cross(vectorAt(t, own, 3) - vectorAt(t, own, 0), vectorAt(t, own, 6) - vectorAt(t, own, 0));
      for (let axis = 0; axis < 3; axis++) {
        box[axis] = Math.min(own[axis], own[3 + axis], own[6 + axis]);
        box[3 + axis] = Math.max(own[axis], own[3 + axis], own[6 + axis]);
        moment[axis] = own[axis] + (own[3 + axis] - own[axis] + (own[6 + axis] - own[axis])) / 3;
        moment[4 + axis] = (own[10] * normal[axis]) / 2;
      }
      moment[7] = own[9];
      let slot = t.index(slots[t.global.x]);
      for (let depth = 0; depth < DEEPEST && slot >= 0; depth++) {
        moment[3] = 0;
        for (let axis = 0; axis < 3; axis++) {
          const farthest = Math.max(moment[axis] - box[axis], box[3 + axis] - moment[axis]);
          moment[3] += farthest * farthest;
        }
        t.store(boxes, 6 * slot, box);
        t.store(moments, 8 * slot, moment);
        t.fence();
        if ((t.atomicAdd(visits, slot >> 1, 1) & 1) === 0) return;
        t.fence();
        const other = slot ^ 1;
        const area = t.atomicLoad(moments, 8 * other + 7);
        // In the order of the slots, so that the result does not depend on which thread came second.
        const isLeft = (slot & 1) === 0;
        const total = moment[7] + area;
        const share = total > 0 ? (isLeft ? area : moment[7]) / total : 0.5;
        for (let axis = 0; axis < 3; axis++) {
          box[axis] = Math.min(box[axis], t.atomicLoad(boxes, 6 * other + axis));
          box[3 + axis] = Math.max(box[3 + axis], t.atomicLoad(boxes, 6 * other + 3 + axis));
          const centre = t.atomicLoad(moments, 8 * other + axis);
          const left = isLeft ? moment[axis] : centre;
          moment[axis] = left + share * ((isLeft ? centre : moment[axis]) - left);
          moment[4 + axis] += t.atomicLoad(moments, 8 * other + 4 + axis);
        }
        moment[7] = total;
        slot = slots[t.threads.x + (slot >> 1)];
      }
    },
    { name: 'fitNodes', writes: ['visits', 'boxes', 'moments'], helpers: GEOMETRY, constants: { REAL: real, DEEPEST } },
  ),
);
