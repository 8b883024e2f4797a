// Decides whether pseudonormals can be trusted: the mesh must bound a solid, and have no face or edge too thin to tell sides by.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread, type Vector } from '../../index.js';
import type { Numbers, Real } from './geometry.js';
import { type Tree, type Walks, walkOptions } from './walks.js';

type Given = Tree & Readonly<Record<'faces' | 'order' | 'twins' | 'faceNormals' | 'irregular', Numbers>>;
type Helpers = Walks & {
  readonly ROUNDING: number;
  readonly pierces: typeof pierces;
  readonly crossesAny: typeof crossesAny;
};

/** Whether the segment passes through the triangle by more than rounding could explain. */
function pierces(t: Thread, c: Helpers, from: Vector, to: Vector, triangle: Numbers): boolean {
  const first = t.vector(c.vectorAt(t, triangle, 0) - from);
  const second = t.vector(c.vectorAt(t, triangle, 3) - from);
  const third = t.vector(c.vectorAt(t, triangle, 6) - from);
  const normal = t.normalize(t.cross(t.normalize(second - first), t.normalize(third - first)));
  const line = t.vector(to - from);
  const before = -t.dot(normal, first);
  const after = before + t.dot(normal, line);
  const slack = c.ROUNDING * Math.sqrt(t.dot(from, from) + t.dot(line, line) + t.dot(first, first));
  if (Math.min(before, after) > -slack || Math.max(before, after) < slack) return false;
  const way = t.normalize(line);
  const x = t.dot(way, t.cross(first, second));
  const y = t.dot(way, t.cross(second, third));
  const z = t.dot(way, t.cross(third, first));
  return Math.min(x, y, z) >= 0 || Math.max(x, y, z) <= 0;
}

/** Whether an edge of this leaf passes through a triangle that it does not touch at an end. */
function crossesAny(a: Given, t: Thread, c: Helpers, own: Numbers, ids: Numbers): boolean {
  const stack = t.array('i32', c.DEEPEST);
  let depth = 1;
  for (let step = 0; step < a.leaves && depth > 0; step++) {
    const node = t.index(stack[--depth]);
    for (let slot = 2 * node; slot < 2 * node + 2; slot++) {
      const box = t.load(a.boxes, slot * 6, 6);
      let apart = false;
      for (let axis = 0; axis < 3; axis++) {
        apart =
          apart ||
          Math.min(own[axis], own[3 + axis], own[6 + axis]) > box[3 + axis] ||
          Math.max(own[axis], own[3 + axis], own[6 + axis]) < box[axis];
      }
      const child = a.children[slot];
      if (!apart && child >= 0) stack[depth++] = child;
      if (apart || child >= 0) continue;
      const theirs = t.load(a.faces, t.index(a.order[~child]) * 3, 3);
      const triangle = t.load(a.corners, t.index(~child) * 12, 12);
      for (let edge = 0; edge < 3; edge++) {
        let touches = false;
        for (let i = 0; i < 3; i++) touches = touches || theirs[i] === ids[edge] || theirs[i] === ids[(edge + 1) % 3];
        if (
          !touches &&
          c.pierces(t, c, c.vectorAt(t, own, 3 * edge), c.vectorAt(t, own, 3 * ((edge + 1) % 3)), triangle)
        )
          return true;
      }
    }
  }
  return false;
}

function inspect(a: Given, t: Thread, c: Helpers): void {
  const leaf = t.i32(t.global.x);
  const face = t.index(a.order[leaf]);
  const own = t.load(a.corners, t.global.x * 12, 12);
  const origin = c.vectorAt(t, own, 0);
  let regular = a.frames[t.global.x * 12 + 11] > c.ROUNDING * (a.frames[t.global.x * 12 + 9] + t.norm(origin));
  for (let edge = 3 * face; edge < 3 * face + 3; edge++) {
    const twin = a.twins[edge];
    regular =
      regular &&
      twin >= 0 &&
      a.twins[twin] === edge &&
      t.dot(c.vectorAt(t, a.faceNormals, 3 * face), c.vectorAt(t, a.faceNormals, twin - (twin % 3))) > -0.999;
  }
  if (regular && t.atomicLoad(a.irregular, 0) === 0) {
    // On the surface of a solid the winding number is a half. It differs on a part that is inside another, or is inside
    // out.
    const centre = t.vector(origin + (c.vectorAt(t, own, 3) - origin + (c.vectorAt(t, own, 6) - origin)) / 3);
    regular =
      Math.abs(c.winding(a, t, c, centre, leaf) - 0.5) < 0.3 &&
      !c.crossesAny(a, t, c, own, t.load(a.faces, 3 * face, 3));
  }
  if (!regular) t.atomicStore(a.irregular, 0, 1);
}

/** A thread for each leaf. `irregular` must start as 0. */
export const survey = memoise((real: Real) => {
  const { helpers, constants } = walkOptions(real, true);
  const array = `${real}[]` as const;
  return kernel(
    {
      ...{ frames: array, corners: array, boxes: array, moments: array, faceNormals: array, leaves: 'i32' },
      ...{ children: 'i32[]', faces: 'i32[]', order: 'i32[]', twins: 'i32[]', irregular: 'i32[]' },
    } as const,
    inspect as never,
    {
      name: 'surveyMesh',
      writes: ['irregular'],
      helpers: { ...helpers, pierces, crossesAny },
      constants: { ...constants, ROUNDING: real === 'f32' ? 2e-6 : 1e-13 },
      maxThreads: 128,
    },
  );
});
