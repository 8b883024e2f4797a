// Checks a mesh, and works out what queries need of each triangle.

import { memoise } from '../../base/containers/memoise.js';
import { type DType, kernel } from '../../index.js';
import { GEOMETRY, type Real } from './geometry.js';

/** Squares of distances must stay finite in f32. */
const LARGEST = 1e17;

/** Copies the faces, with 0 for a bad index, so that what follows a fault is still safe to run. */
export const checkFaces = memoise((dtype: DType) =>
  kernel(
    { given: `${dtype as 'i32'}[]`, count: 'i32', faces: 'i32[]' },
    ({ given, count, faces }, t) => {
      const vertex = given[t.global.x];
      const known = vertex >= 0 && vertex < count;
      t.assert(known, 'a face names a vertex that the mesh does not have', vertex, count, Math.trunc(t.global.x / 3));
      faces[t.global.x] = known ? vertex : 0;
    },
    { name: 'checkFaces', writes: ['faces'] },
  ),
);

export const checkVertices = memoise((real: Real) =>
  kernel(
    { given: `${real}[]`, vertices: `${real}[]` },
    ({ given, vertices }, t, { LARGEST }) => {
      const value = given[t.global.x];
      const sound = Math.abs(value) < LARGEST;
      t.assert(
        sound,
        'a coordinate of a vertex is NaN, or not under 1e17',
        t.global.x % 3,
        3,
        Math.trunc(t.global.x / 3),
      );
      vertices[t.global.x] = sound ? value : 0;
    },
    { name: 'checkVertices', writes: ['vertices'], constants: { LARGEST } },
  ),
);

/**
 * For each leaf, in the given order of faces: its frame; its three corners, its area and its weight in winding numbers,
 * in 12 numbers; and which corner of the face the frame starts from.
 */
export const describeTriangles = memoise((real: Real) =>
  kernel(
    { vertices: `${real}[]`, faces: 'i32[]', order: 'i32[]', frames: `${real}[]`, corners: `${real}[]`, turns: 'u8[]' },
    ({ vertices, faces, order, frames, corners, turns }, t, { vectorAt }) => {
      const leaf = t.global.x;
      const face = t.index(order[leaf]);
      const all = t.array('f64', 15);
      for (let i = 0; i < 15; i++) all[i] = vertices[t.index(faces[3 * face + (Math.trunc(i / 3) % 3)]) * 3 + (i % 3)];
      let turn = 0;
      let longest = t.f64(-1);
      for (let i = 0; i < 3; i++) {
        const edge = t.vector(vectorAt(t, all, 3 * i + 3) - vectorAt(t, all, 3 * i));
        turn = t.dot(edge, edge) > longest ? i : turn;
        longest = Math.max(longest, t.dot(edge, edge));
      }
      const origin = vectorAt(t, all, 3 * turn);
      const base = t.vector(vectorAt(t, all, 3 * turn + 3) - origin);
      const apex = t.vector(vectorAt(t, all, 3 * turn + 6) - origin);
      const u = t.vector(t.normalize(base) + t.vector(longest > 0 ? 0 : 1, 0, 0));
      const normal = t.cross(u, apex);
      // With no area, any direction across the edge serves.
      const flat = t.dot(normal, normal) <= 1e-28 * longest;
      const other = t.cross(u, t.vector(Math.abs(u.x) < 0.6 ? 1 : 0, Math.abs(u.x) < 0.6 ? 0 : 1, 0));
      const v = t.normalize(t.cross(flat ? other : normal, u));
      const length = Math.sqrt(longest);
      const height = flat ? 0 : t.dot(apex, v);
      t.store(frames, 12 * leaf, [...origin, ...u, ...v, length, t.dot(apex, u), height]);
      t.store(corners, 12 * leaf, [...t.load(all, 0, 9), (length * height) / 2, 1, 0]);
      turns[leaf] = turn;
    },
    { name: 'describeTriangles', writes: ['frames', 'corners', 'turns'], helpers: GEOMETRY },
  ),
);
