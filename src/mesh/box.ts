// The box around a mesh on the host, and the move that puts its centre at the origin.

import type { HostMesh } from './formats/builder.js';

export type Triple = readonly [x: number, y: number, z: number];

export interface Box {
  readonly min: Triple;
  readonly max: Triple;
}

export function byAxis(value: (axis: number) => number): Triple {
  return [value(0), value(1), value(2)];
}

export const centreOf = ({ min, max }: Box): Triple => byAxis((axis) => min[axis] / 2 + max[axis] / 2);
export const sidesOf = ({ min, max }: Box): Triple => byAxis((axis) => max[axis] - min[axis]);

/** Vertices that no face uses are not part of the surface, and do not count. */
export function boxOf({ vertices, faces }: HostMesh): Box {
  const extreme = (pick: (a: number, b: number) => number): Triple =>
    byAxis((axis) => {
      let best = vertices[3 * faces[0] + axis];
      for (let i = 1; i < faces.length; i++) best = pick(best, vertices[3 * faces[i] + axis]);
      return best;
    });
  return { min: extreme(Math.min), max: extreme(Math.max) };
}

/** Adds a share of each side at both its ends. A side of no length takes its share of the longest. */
export function enlarged(box: Box, share: number): Box {
  const sides = sidesOf(box);
  const pad = byAxis((axis) => share * (sides[axis] || Math.max(...sides) || 1));
  return { min: byAxis((axis) => box.min[axis] - pad[axis]), max: byAxis((axis) => box.max[axis] + pad[axis]) };
}

/**
 * Coordinates in which a box is centred and about one unit long, so that f32's precision goes to the shape and not its
 * offset, and powers of lengths stay in range. The unit is a power of two, so scaling rounds nothing.
 */
export class Frame {
  readonly origin: Triple;
  readonly unit: number;

  constructor(box: Box) {
    this.origin = centreOf(box);
    this.unit = 2 ** Math.round(Math.log2(Math.max(...sidesOf(box)) || 1));
  }

  point(point: Triple): Triple {
    return byAxis((axis) => (point[axis] - this.origin[axis]) / this.unit);
  }

  box({ min, max }: Box): Box {
    return { min: this.point(min), max: this.point(max) };
  }

  points(points: Float64Array, dtype: 'f32' | 'f64'): Float32Array | Float64Array {
    const moved = dtype === 'f32' ? new Float32Array(points.length) : new Float64Array(points.length);
    for (let i = 0; i < points.length; i++) moved[i] = (points[i] - this.origin[i % 3]) / this.unit;
    return moved;
  }
}
