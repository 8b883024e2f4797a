// The signed distance of each point, or of each node of a grid.

import { memoise } from '../../base/containers/memoise.js';
import { type Kernel, kernel, type Thread, type Vector } from '../../index.js';
import type { Numbers, Real } from './geometry.js';
import { type Tree, type Walks, walkOptions } from './walks.js';

export interface Form {
  readonly GRID: boolean;
  /** The ways of finding a sign that the kernel has. With both, `irregular` chooses. */
  readonly NORMALS: boolean;
  readonly WINDING: boolean;
  readonly CLOSEST: boolean;
}

const GRID_NUMBERS = ['x0', 'y0', 'z0', 'dx', 'dy', 'dz'] as const;
const GRID_COUNTS = ['nx', 'ny', 'nz', 'firstX'] as const;
/** A block takes a brick of the grid, so that its threads walk much the same nodes. */
export const BRICK = [4, 4, 8] as const;

type Arrays =
  | 'points'
  | 'distances'
  | 'closest'
  | 'closestFaces'
  | 'order'
  | 'turns'
  | 'faces'
  | 'twins'
  | 'faceNormals'
  | 'vertexNormals'
  | 'irregular';
type Given = Tree &
  Readonly<Record<Arrays, Numbers>> &
  Readonly<Record<(typeof GRID_NUMBERS | typeof GRID_COUNTS)[number], number>>;
type Helpers = Walks & Form & { readonly isBehind: typeof isBehind };

function isBehind(a: Given, t: Thread, c: Helpers, leaf: number, part: number, away: Vector): boolean {
  const face = t.index(a.order[leaf]);
  const corner = 3 * face + ((part + a.turns[leaf]) % 3);
  if (part < 3) return t.dot(away, c.vectorAt(t, a.vertexNormals, t.index(a.faces[corner]) * 3)) < 0;
  const twin = part < 6 ? a.twins[corner] : -1;
  const across = twin < 0 ? 0 : t.dot(away, c.vectorAt(t, a.faceNormals, twin - (twin % 3)));
  return t.dot(away, c.vectorAt(t, a.faceNormals, 3 * face)) + across < 0;
}

function measure(a: Given, t: Thread, c: Helpers): void {
  const place = t.array(c.REAL, 3);
  let at = t.global.x;
  if (c.GRID) {
    const deep = Math.ceil(a.nz / 8);
    const wide = Math.ceil(a.ny / 4);
    const i = Math.trunc(t.block.x / (deep * wide)) * 4 + ((t.local.x >> 6) & 1) * 2 + ((t.local.x >> 4) & 1);
    const j = (Math.trunc(t.block.x / deep) % wide) * 4 + ((t.local.x >> 2) & 3);
    const k = (t.block.x % deep) * 8 + ((t.local.x >> 5) & 1) * 4 + (t.local.x & 3);
    if (i >= a.nx || j >= a.ny || k >= a.nz) return;
    at = (i * a.ny + j) * a.nz + k;
    place[0] = a.x0 + (a.firstX + i) * a.dx;
    place[1] = a.y0 + j * a.dy;
    place[2] = a.z0 + k * a.dz;
  } else {
    for (let axis = 0; axis < 3; axis++) place[axis] = a.points[3 * at + axis];
  }
  const p = t.vector(place);
  const leaf = c.nearestLeaf(a, t, c, p);
  const frame = t.load(a.frames, t.index(leaf) * 12, 12);
  const offset = c.offsetFrom(t, c, frame, p);
  const u = c.vectorAt(t, frame, 3);
  const v = c.vectorAt(t, frame, 6);
  const away = t.vector(u * offset.x + v * offset.y + t.cross(u, v) * offset.z);
  const distance = Math.sqrt(offset.x * offset.x + offset.y * offset.y + offset.z * offset.z);
  let inside = false;
  let byWinding = c.WINDING;
  if (c.WINDING && c.NORMALS) byWinding = a.irregular[0] !== 0;
  if (c.WINDING) if (byWinding && distance < Infinity) inside = c.winding(a, t, c, p, -1) > 0.5;
  if (c.NORMALS) if (!byWinding) inside = c.isBehind(a, t, c, leaf, t.i32(offset.w), away);
  a.distances[at] = inside && distance > 0 ? -distance : distance;
  if (c.CLOSEST) {
    t.store(a.closest, 3 * at, t.vector(p - away));
    a.closestFaces[at] = a.order[leaf];
  }
}

/** `arrays` has the type of each array that it is given. */
export const query = memoise((real: Real, tree: boolean, form: Form, arrays: Kernel['schema']) => {
  const { helpers, constants } = walkOptions(real, tree);
  const numbers = form.GRID
    ? [...GRID_NUMBERS.map((name) => [name, 'f64']), ...GRID_COUNTS.map((name) => [name, 'i32'])]
    : [];
  return kernel({ ...arrays, leaves: 'i32', ...Object.fromEntries(numbers) }, measure as never, {
    name: 'signedDistance',
    writes: ['distances', 'closest', 'closestFaces'],
    helpers: { ...helpers, isBehind },
    constants: { ...constants, ...form },
    maxThreads: 128,
  });
});
