// What the passes that orient a mesh have in common: their arrays, their constants, and the making of their kernels.
// A part is a set of faces that are joined by edges. It is identified by the number of its first face.

import { memoise } from '../../base/containers/memoise.js';
import { type Kernel, kernel, type Thread } from '../../index.js';
import type { Numbers, Real } from './geometry.js';
import { endOf, hash } from './normals.js';
import { type Tree, type Walks, walkOptions } from './walks.js';

/** The lengths of a part's records in `parts` and in `sums`. */
export const [PART, SUMS] = [4, 8];

const CONSTANTS = {
  PART,
  SUMS,
  // The fields of `parts`.
  FACES: 0,
  /** The number of faces that are wound like the first, minus the number that are not. */
  MAJORITY: 1,
  /**
   * One plus the number of the part that this one lies back to back with. It is -1 if there are several, or if some
   * face has none.
   */
  BACKED_BY: 2,
  /** 1 or -1 for a part that encloses a positive or a negative volume, and 0 for a sheet. */
  VOLUME: 3,
  // The fields of `sums`. The first two are vectors, weighted by area.
  NORMAL: 0,
  CENTRE: 3,
  AREA: 6,
  CONES: 7,
  // The fields of `flags`.
  DOUBTFUL: 0,
  HAS_BARE_PART: 1,
  OUTSIDE_IS_DOUBLE_SIDED: 2,
  // In `backs`, for a half-edge whose face has no other against it.
  SMOOTH: -1,
  CREASED: -2,
  /** The edge's only other face is folded almost against this one. */
  RIM: -3,
} as const;

const schemaOf = (real: Real) =>
  ({
    ...{ vertices: `${real}[]`, faceNormals: `${real}[]`, frames: `${real}[]`, corners: `${real}[]` },
    ...{ moments: `${real}[]`, faces: 'i32[]', order: 'i32[]', children: 'i32[]', irregular: 'i32[]', leaves: 'i32' },
    /** The faces again, with one number for all the vertices that are in one place. */
    welded: 'i32[]',
    vertexTable: 'i32[]',
    edgeTable: 'i32[]',
    /** The half-edges of each edge form a linked list through this array. */
    next: 'i32[]',
    leads: 'u8[]',
    /** A union-find forest. Node 2f is face f as it is given, and 2f + 1 is that face reversed. */
    parents: 'i32[]',
    /** For each face, twice its part, plus one if it is wound against the part's first face. */
    labels: 'i32[]',
    /** For each half-edge, the face that lies back to back with its own there. */
    backs: 'i32[]',
    /** For each welded vertex, whether two faces lie back to back at it. */
    folded: 'i32[]',
    /** For each leaf that votes, how many other parts enclose it. */
    depths: 'u8[]',
    parts: 'i32[]',
    sums: 'f64[]',
    verdicts: 'i32[]',
    flags: 'i32[]',
    stage: 'i32',
  }) as const;

export type PassArray = Exclude<keyof ReturnType<typeof schemaOf>, 'leaves' | 'stage'>;
export type Given = Tree & Readonly<Record<PassArray, Numbers>> & { readonly stage: number };
export type Common = Walks &
  typeof CONSTANTS & { readonly EPSILON: number; readonly endOf: typeof endOf; readonly hash: typeof hash };

/** `extras` are the helpers and constants that `body` needs beside the common ones. */
export function pass<Extras extends object>(
  name: string,
  writes: readonly PassArray[],
  body: (a: Given, t: Thread, c: Common & Extras) => void,
  extras: Extras,
): (real: Real) => Kernel {
  const only = (type: string) => Object.fromEntries(Object.entries(extras).filter(([, one]) => typeof one === type));
  return memoise((real: Real) => {
    const { helpers, constants } = walkOptions(real, true);
    return kernel(schemaOf(real) as Kernel['schema'], body as never, {
      name,
      writes,
      helpers: { ...helpers, endOf, hash, ...only('function') },
      constants: { ...constants, ...CONSTANTS, EPSILON: real === 'f32' ? 2 ** -23 : 2 ** -52, ...only('number') },
      maxThreads: 128,
    });
  });
}
