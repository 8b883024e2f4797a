// Angle-weighted pseudonormals (Bærentzen and Aanæs, 2005), and the pairing of edges that they need.

import { memoise } from '../../base/containers/memoise.js';
import { kernel, type Thread } from '../../index.js';
import { GEOMETRY, type Numbers, type Real } from './geometry.js';

/** Half-edge 3f + i runs from corner i of face f to the next. */
export function endOf(faces: Numbers, edge: number): number {
  return faces[edge % 3 === 2 ? edge - 2 : edge + 1];
}

export function hash(t: Thread, from: number, to: number): number {
  const mixed = t.u32(Math.imul(from, 0x9e3779b1) ^ Math.imul(to, 0x85ebca6b));
  const again = t.u32(Math.imul(mixed ^ (mixed >>> 15), 0x2c1b3c6d));
  return again ^ (again >>> 16);
}

/** `table` starts as all -1, and its length is a power of two. Of half-edges with the same ends it keeps the first. */
export const listEdges = memoise(() =>
  kernel(
    { faces: 'i32[]', table: 'i32[]' },
    ({ faces, table }, t, { endOf, hash }) => {
      const edge = t.i32(t.global.x);
      const from = faces[edge];
      const to = endOf(faces, edge);
      for (let probe = 0; probe < table.length; probe++) {
        const slot = (hash(t, from, to) + t.u32(probe)) & (table.length - 1);
        const held = t.atomicCompareExchange(table, slot, -1, edge);
        if (held < 0) return;
        if (faces[held] === from && endOf(faces, held) === to) {
          t.atomicMin(table, slot, edge);
          return;
        }
      }
    },
    { name: 'listEdges', writes: ['table'], helpers: { endOf, hash } },
  ),
);

/** Finds each half-edge's opposite, or -1. In a closed, oriented manifold, each is the opposite of its own. */
export const pairEdges = memoise(() =>
  kernel(
    { faces: 'i32[]', table: 'i32[]', twins: 'i32[]' },
    ({ faces, table, twins }, t, { endOf, hash }) => {
      const to = faces[t.global.x];
      const from = endOf(faces, t.i32(t.global.x));
      let held = -1;
      for (let probe = 0; probe < table.length; probe++) {
        held = table[(hash(t, from, to) + t.u32(probe)) & (table.length - 1)];
        if (held < 0 || (faces[held] === from && endOf(faces, held) === to)) break;
      }
      twins[t.global.x] = held;
    },
    { name: 'pairEdges', writes: ['twins'], helpers: { endOf, hash } },
  ),
);

/** `vertexNormals` must start as zeros. */
export const sumNormals = memoise((real: Real) =>
  kernel(
    { vertices: `${real}[]`, faces: 'i32[]', faceNormals: `${real}[]`, vertexNormals: `${real}[]` },
    ({ vertices, faces, faceNormals, vertexNormals }, t, { vectorAt }) => {
      const face = t.global.x;
      const all = t.array('f64', 15);
      for (let i = 0; i < 15; i++) all[i] = vertices[t.index(faces[3 * face + (Math.trunc(i / 3) % 3)]) * 3 + (i % 3)];
      const product = t.cross(vectorAt(t, all, 3) - vectorAt(t, all, 0), vectorAt(t, all, 6) - vectorAt(t, all, 0));
      const normal = t.normalize(product);
      t.store(faceNormals, 3 * face, normal);
      for (let corner = 0; corner < 3; corner++) {
        const here = vectorAt(t, all, 3 * corner);
        const cosine = t.dot(vectorAt(t, all, 3 * corner + 3) - here, vectorAt(t, all, 3 * corner + 6) - here);
        const angle = Math.atan2(t.dot(product, normal), cosine);
        for (let axis = 0; axis < 3; axis++)
          t.atomicAdd(vertexNormals, t.index(faces[3 * face + corner]) * 3 + axis, angle * normal[axis]);
      }
    },
    { name: 'sumNormals', writes: ['faceNormals', 'vertexNormals'], helpers: GEOMETRY },
  ),
);
