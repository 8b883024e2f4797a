// Helpers for kernels: the nearest triangle and the winding number, through the hierarchy or over all triangles.
// Each traversal is bounded by the size of the tree, so that it still ends if a fault left the tree unbuilt.

import type { Thread, Vector } from '../../index.js';
import { GEOMETRY, type Geometry, type Numbers, type Real } from './geometry.js';
import { DEEPEST } from './hierarchy.js';

export type Tree = Readonly<Record<'frames' | 'corners' | 'children' | 'boxes' | 'moments', Numbers>> & {
  readonly leaves: number;
};

export interface Walks extends Geometry {
  readonly REAL: Real;
  readonly TREE: boolean;
  readonly DEEPEST: number;
  readonly FAR: number;
  readonly nearestLeaf: typeof nearestLeaf;
  readonly winding: typeof winding;
}

/** A cluster is approximated as one dipole when it is this far away, as the square of a multiple of its radius. */
const FAR = 2.5 ** 2;

function nearestLeaf(a: Tree, t: Thread, c: Walks, p: Vector): number {
  let best = Infinity;
  let nearest = 0;
  if (c.TREE) {
    const stack = t.array('i32', c.DEEPEST);
    const bounds = t.array(c.REAL, c.DEEPEST);
    let depth = 0;
    let node = 0;
    for (let step = 0; step < 2 * a.leaves; step++) {
      if (node >= 0) {
        const box = t.load(a.boxes, t.index(node) * 12, 12);
        const pair = t.load(a.children, t.index(node) * 2, 2);
        const left = c.squaredToBox(box, 0, p);
        const right = c.squaredToBox(box, 6, p);
        if (Math.max(left, right) < best) {
          stack[depth] = left < right ? pair[1] : pair[0];
          bounds[depth++] = Math.max(left, right);
        }
        node = left < right ? pair[0] : pair[1];
        if (Math.min(left, right) < best) continue;
      } else {
        const squared = c.squaredToTriangle(t, c, a.frames, ~node, p);
        nearest = squared < best ? ~node : nearest;
        best = Math.min(best, squared);
      }
      while (depth > 0 && bounds[depth - 1] >= best) depth--;
      if (depth === 0) break;
      node = stack[--depth];
    }
  } else {
    for (let leaf = 0; leaf < a.leaves; leaf++) {
      const squared = c.squaredToTriangle(t, c, a.frames, leaf, p);
      nearest = squared < best ? leaf : nearest;
      best = Math.min(best, squared);
    }
  }
  return nearest;
}

/** The generalised winding number, without the leaf `skipped`. Far clusters count as dipoles (Barill et al., 2018). */
function winding(a: Tree, t: Thread, c: Walks, p: Vector, skipped: number): number {
  let sum = 0;
  if (c.TREE) {
    const stack = t.array('i32', c.DEEPEST);
    let depth = 1;
    for (let step = 0; step < a.leaves && depth > 0; step++) {
      const node = t.index(stack[--depth]);
      const pair = t.load(a.children, node * 2, 2);
      const moments = t.load(a.moments, node * 16, 16);
      for (let side = 0; side < 2; side++) {
        const towards = t.vector(c.vectorAt(t, moments, 8 * side) - p);
        const squared = t.dot(towards, towards);
        if (squared > c.FAR * moments[8 * side + 3]) {
          const inverse = t.rsqrt(squared);
          sum += (t.dot(towards * inverse, c.vectorAt(t, moments, 8 * side + 4)) * inverse * inverse) / (4 * Math.PI);
        } else if (pair[side] >= 0) stack[depth++] = pair[side];
        else if (~pair[side] !== skipped) sum += c.windingOf(t, c, a.corners, ~pair[side], p);
      }
    }
  } else {
    for (let leaf = 0; leaf < a.leaves; leaf++) sum += c.windingOf(t, c, a.corners, leaf, p);
  }
  return sum;
}

export function walkOptions(
  REAL: Real,
  TREE: boolean,
): { helpers: typeof GEOMETRY; constants: Record<string, number | boolean | Real> } {
  return { helpers: { ...GEOMETRY, ...{ nearestLeaf, winding } }, constants: { REAL, TREE, DEEPEST, FAR } };
}
